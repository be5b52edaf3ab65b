"""Error against the exact guide's ELBO gap along training, beside Theorem 4's term.

python benchmarks/elbo_gap.py OUT_FOLDER [--seeds 4]
"""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
from numpyro.infer import SVI

from ssdl_ppl import SparseBNN, SparseELBO, SpikeSlabGuide, as_posterior, likelihoods, theory

N_ROWS, NOISE_SD, POWER, N_STEPS, STRIDE = 1000, 0.2, 0.5, 6000, 200


def truth(X: np.ndarray) -> np.ndarray:
    return 2 * np.maximum(X[:, 0] - X[:, 1], 0) - 1.5 * np.maximum(X[:, 2], 0)


def trajectories(n_seeds: int) -> pd.DataFrame:
    """The exact guide has S ones even while training is dense, so it has an ELBO at every step."""
    rng = np.random.default_rng(0)
    X, X_test = rng.uniform(-1, 1, (N_ROWS, 10)), rng.uniform(-1, 1, (2000, 10))
    y = truth(X) + rng.normal(0, NOISE_SD, N_ROWS)
    model = SparseBNN(
        10, (8, 8), 15, likelihood_power=POWER, likelihood=likelihoods.Normal(NOISE_SD)
    )
    guide = SpikeSlabGuide(model)
    svi = SVI(
        model, guide, optax.adam(optax.cosine_decay_schedule(0.02, N_STEPS)), SparseELBO(N_STEPS)
    )
    advance = jax.jit(
        lambda state: jax.lax.scan(
            lambda state, _: svi.update(state, X, y, batch_size=128), state, length=STRIDE
        )[0]
    )
    rows = []
    for seed in range(n_seeds):
        state = svi.init(jax.random.key(seed), X, y)
        for step in range(STRIDE, N_STEPS + 1, STRIDE):
            state = advance(state)
            posterior = as_posterior(model, guide, svi.get_params(state), X, y)
            error = np.mean((posterior.sample_outputs(X_test, 300) - truth(X_test)) ** 2)
            rows.append({"seed": seed, "step": step, "elbo": posterior.elbo, "error": error})
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, default=4)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    table = trajectories(options.seeds)
    best = table.loc[table["elbo"].idxmax()]
    table["gap"] = best["elbo"] - table["elbo"]

    noise = {"likelihood_power": POWER, "noise_sd": NOISE_SD}
    per_nat = theory.optimisation_term(1, n_rows=N_ROWS, **noise)
    oracle = theory.oracle_bound(
        theory.rate(N_ROWS, theory.NetworkClass.of(10, (8, 8), 15), "gaussian"), **noise
    )
    far = table[table["gap"] > 50]
    measured = np.median((far["error"] - best["error"]) / far["gap"])
    print(f"Error per nat: {measured:.2e} measured, {per_nat:.2e} in Theorem 4.")
    print(f"The best guide's error is {best['error']:.4f}; the oracle bound is {oracle:.2f}.")

    figure, axes = plt.subplots(figsize=(6.5, 4), layout="constrained")
    shown = table[table["gap"] > 0.5]
    points = axes.scatter(shown["gap"], shown["error"], c=shown["step"], s=14)
    gaps = np.geomspace(0.5, shown["gap"].max(), 100)
    axes.loglog(gaps, oracle + per_nat * gaps, "-", color="0.3", label="Theorem 4's bound")
    axes.loglog(
        gaps,
        best["error"] + per_nat * gaps,
        "--",
        color="0.3",
        label="best error + Theorem 4's term",
    )
    axes.set(xlabel="ELBO gap to the best guide found (nats)", ylabel="mean squared error of f")
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(0, 0.88))
    figure.colorbar(points, label="step")
    figure.savefig(options.out / "elbo_gap.png", dpi=90)


if __name__ == "__main__":
    main()

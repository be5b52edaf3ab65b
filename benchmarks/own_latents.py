"""Whether `fit_svi` gives a model's own latents their true spread.

python benchmarks/own_latents.py OUT.csv [--runs N]

The model is y = network(X) + β t + τ z[group] on 150 rows, in which t is confounded with X.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
from results import resumed

from ssdl_ppl import compare, fit_mcmc, fit_svi, sparse_network

TRUTH, N_GROUPS = {"beta": 0.5, "tau": 0.7}, 10


def model(X, y=None, *, t, group):
    beta = numpyro.sample("beta", dist.Normal(0, 2))
    tau, sigma = (numpyro.sample(name, dist.HalfNormal(1)) for name in ("tau", "sigma"))
    with numpyro.plate("groups", N_GROUPS):
        z = numpyro.sample("z", dist.Normal())
    network = sparse_network("net", X, hidden=(4,), n_active=8, activation="tanh")
    f = numpyro.deterministic("f", network + beta * t + tau * z[group])
    with numpyro.plate("rows", len(X)):
        numpyro.sample("y", dist.Normal(f, sigma), obs=y)


def run(seed):
    rng = np.random.default_rng(seed)
    X, group = rng.normal(size=(150, 4)), np.arange(150) % N_GROUPS
    t = X[:, 0] + 0.5 * X[:, 1] + rng.normal(0, 0.4, 150)
    y = np.tanh(X[:, 0]) + 0.5 * X[:, 1] + TRUTH["beta"] * t
    y += rng.normal(0, TRUTH["tau"], N_GROUPS)[group] + rng.normal(0, 0.4, 150)
    options = {"model_kwargs": {"t": t, "group": group}, "seed": seed, "progress": False}
    fit, exact = fit_svi(model, X, y, **options), fit_mcmc(model, X, y, n_draws=1000, **options)
    row = {}
    for label, own in (("default", fit), ("guides", fit.start)):
        ratios, draws = compare(own, exact, X).sites["sd_ratio"], own.sample(4000)
        for name, truth in TRUTH.items():
            lower, upper = np.quantile(draws[name], (0.025, 0.975))
            row |= {
                f"{label}_{name}_sd": ratios[name],
                f"{label}_{name}_held": lower < truth < upper,
            }
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    table = resumed(options.out, [{"seed": seed} for seed in range(options.runs)], run)
    print(table.iloc[:, 1:].astype(float).agg(["mean", "min", "max"]).T)


if __name__ == "__main__":
    main()

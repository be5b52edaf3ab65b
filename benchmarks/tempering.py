"""What α does, when the assumed noise is right and when it is a third of the truth.

python benchmarks/tempering.py OUT_FOLDER [--seeds 4]
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from ssdl_ppl import ConvergenceWarning, SparseBNN, fit_svi, likelihoods

TRUE_SD, POWERS = 0.3, (0.1, 0.25, 0.5, 0.75, 1.0)
ASSUMED = {"right noise (0.3)": 0.3, "wrong noise (0.1)": 0.1}
MEASURES = {
    "error": "Squared error of the mean of f",
    "coverage": "95% intervals that cover the true f",
    "false_inputs": "False inputs included, of 8",
}


def truth(X: np.ndarray) -> np.ndarray:
    return np.sin(2 * X[:, 0]) + X[:, 1] ** 2


def measure(noise: str, power: float, seed: int) -> dict:
    rng = np.random.default_rng(seed)
    X, X_test = rng.uniform(-1, 1, (500, 10)), rng.uniform(-1, 1, (1000, 10))
    y, likelihood = truth(X) + rng.normal(0, TRUE_SD, len(X)), likelihoods.Normal(ASSUMED[noise])
    model = SparseBNN(
        10, (16,), 30, likelihood_power=power, likelihood=likelihood, activation="tanh"
    )
    posterior = fit_svi(model, X, y, n_starts=2, seed=seed, progress=False)
    draws, f = posterior.sample_outputs(X_test, 400), truth(X_test)
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
    return {
        "noise": noise,
        "power": power,
        "error": np.mean((draws.mean(0) - f) ** 2),
        "coverage": np.mean((lower <= f) & (f <= upper)),
        "false_inputs": posterior.feature_inclusion[2:].sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, default=4)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", ConvergenceWarning)
    table = pd.DataFrame(measure(*run) for run in product(ASSUMED, POWERS, range(options.seeds)))
    summary = table.groupby(["noise", "power"]).agg(["mean", "sem"])
    print(summary.round(3).to_string())

    figure, panels = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
    for axes, (name, title) in zip(panels, MEASURES.items(), strict=True):
        for noise in ASSUMED:
            values = summary.loc[noise, name]
            axes.errorbar(POWERS, values["mean"], values["sem"], marker="o", label=noise)
        axes.set(title=title, xlabel="α", ylim=(0, None))
    panels[1].axhline(0.95, color="0.3", linestyle="--", linewidth=1)
    panels[0].legend(frameon=False)
    figure.savefig(options.out / "tempering.png", dpi=90)


if __name__ == "__main__":
    main()

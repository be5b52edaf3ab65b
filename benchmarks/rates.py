"""Error against n for Hölder targets, by the default regressor and by the penalised ELBO's choice.

python benchmarks/rates.py OUT_FOLDER [--sizes 250 1000 4000 16000] [--seeds 10] [--only default]

Finished searches are kept in the folder's rates.csv, so an interrupted run resumes.
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from results import resumed
from scipy import stats

from ssdl_ppl import (
    ConvergenceWarning,
    GaussianSlab,
    SparseBNN,
    SparseBNNRegressor,
    UniformSlab,
    likelihoods,
    select_architecture,
)

NOISE_SD, POWER, N_OCTAVES = 0.5, 0.9, 14


@dataclass(frozen=True)
class Curve:
    n_features: int
    smoothness: float
    as_in_paper: bool = False
    by_default: bool = False

    @property
    def name(self) -> str:
        how = ", as in the paper" * self.as_in_paper + ", the default" * self.by_default
        return f"d = {self.n_features}, β = {self.smoothness}{how}"

    @property
    def slope(self) -> float:
        return -2 * self.smoothness / (2 * self.smoothness + self.n_features)

    def truth(self, X: np.ndarray) -> np.ndarray:
        """A Weierstrass sum, β-Hölder and no smoother anywhere, scaled to a variance near 1.

        Octave k has the amplitude 2^-kβ. In two dimensions it is a product of two waves, along
        axes that turn from one octave to the next, so no change of variables makes it 1-D.
        """
        total = np.zeros(len(X))
        for k in range(N_OCTAVES):
            turn = np.array([[np.cos(k), -np.sin(k)], [np.sin(k), np.cos(k)]])
            axes = X @ turn if self.n_features == 2 else X
            waves = np.sqrt(2) * np.cos(np.pi / 2 * 2**k * axes + k + 1)
            total += 2 ** (-k * self.smoothness) * waves.prod(1)
        return total * np.sqrt(1 - 4**-self.smoothness)

    def candidates(self, n_rows: int) -> list[SparseBNN]:
        slab, shapes = (
            (UniformSlab(8), [(20, 20)])
            if self.as_in_paper
            else (GaussianSlab(2), [(64,), (16, 16)])
        )
        settings = {
            "likelihood_power": POWER,
            "likelihood": likelihoods.Normal(NOISE_SD),
            "slab": slab,
        }
        models = []
        for hidden in shapes:
            size = SparseBNN(self.n_features, hidden, 1, **settings).n_coefficients
            budgets = [S for S in (8, 16, 32, 64, 128) if min(size, 2.5 * n_rows**0.5) >= S]
            models += [SparseBNN(self.n_features, hidden, S, **settings) for S in budgets[-3:]]
        return models


CURVES = [
    Curve(1, 0.5),
    Curve(1, 0.8),
    Curve(2, 0.5),
    Curve(2, 1.5),
    Curve(1, 0.5, as_in_paper=True),
    Curve(1, 0.8, by_default=True),
]


def measure(n_steps: int, curve: str, n_rows: int, seed: int) -> dict:
    (target,) = (known for known in CURVES if known.name == curve)
    rng = np.random.default_rng([seed, n_rows])
    X, X_test = (rng.uniform(-1, 1, (n, target.n_features)) for n in (n_rows, 2000))
    y = target.truth(X) + rng.normal(0, NOISE_SD, n_rows)
    if target.by_default:
        estimator = SparseBNNRegressor(random_state=seed).fit(X, y)
        draws, truth = estimator.sample_predictive(X_test, 50, noise=False), target.truth(X_test)
        of_mean = np.mean((estimator.predict(X_test) - truth) ** 2)
        return {"error": np.mean((draws - truth) ** 2), "error_of_mean": of_mean}
    best = select_architecture(
        X,
        y,
        target.candidates(n_rows),
        prior="paper" if target.as_in_paper else "open",
        seed=seed,
        n_starts=1,
        n_steps=n_steps,
        progress=False,
    ).best
    # The theorems bound the error of a draw from the guide, not that of its mean.
    draws = best.model.forward(best.sample_coefficients(50), X_test)
    error = np.mean((draws - target.truth(X_test)) ** 2)
    chosen = {"hidden": best.model.hidden, "n_active": best.model.n_active, "elbo": best.elbo}
    return {"error": error} | chosen


def report(table: pd.DataFrame, curves: list[Curve], out: Path) -> None:
    size = (3 * len(curves) + 0.5, 3.3)
    figure, (panels,) = plt.subplots(
        1, len(curves), figsize=size, layout="constrained", sharey=True, squeeze=False
    )
    for curve, axes in zip(curves, panels, strict=True):
        rows = table[table["curve"] == curve.name]
        slopes = [
            np.polyfit(np.log(own["n_rows"]), np.log(own["error"]), 1)[0]
            for _, own in rows.groupby("seed")
        ]
        margin = stats.sem(slopes) * stats.t.ppf(0.975, len(slopes) - 1)
        print(
            f"{curve.name}: slope {np.mean(slopes):.2f} ± {margin:.2f}, minimax {curve.slope:.2f}"
        )
        typical = np.exp(np.log(rows["error"]).groupby(rows["n_rows"]).mean())
        sizes = typical.index.to_numpy()
        axes.loglog(rows["n_rows"], rows["error"], ".", color="C0", alpha=0.5)
        axes.loglog(sizes, typical, color="C0", label=f"measured, {np.mean(slopes):.2f}")
        minimax = typical.iloc[0] * (sizes / sizes[0]) ** curve.slope
        axes.loglog(sizes, minimax, "--", color="0.3", label=f"minimax, {curve.slope:.2f}")
        axes.set(title=curve.name, xlabel="rows")
        axes.legend(title="Slope", frameon=False, loc="lower left")
    panels[0].set_ylabel("mean squared error of f")
    figure.savefig(out / "rates.png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[250, 1000, 4000, 16_000])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--only", default="", help="the curves whose names hold this text")
    options = parser.parse_args()
    curves = [curve for curve in CURVES if options.only in curve.name]
    warnings.simplefilter("ignore", ConvergenceWarning)
    jobs = [
        {"curve": curve.name, "n_rows": n_rows, "seed": seed}
        for curve in curves
        for seed, n_rows in product(range(options.seeds), options.sizes)
    ]
    table = resumed(options.out / "rates.csv", jobs, partial(measure, options.steps))
    report(table, curves, options.out)


if __name__ == "__main__":
    main()

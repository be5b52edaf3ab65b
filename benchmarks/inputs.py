"""Whether the default regressor's input probabilities can be trusted.

python benchmarks/inputs.py DATA_FOLDER OUT_FOLDER [--only calibration twins noise]

For the calibration, the folder holds a NAME.npz for each table, with X, y, and `acts`, which says
for each column whether y depends on it. Finished fits are kept in OUT_FOLDER, so a run resumes.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from results import resumed
from sklearn.metrics import brier_score_loss, log_loss

from ssdl_ppl import ConvergenceWarning, SparseBNNRegressor

BINS = [0, 0.05, 0.3, 0.7, 0.95, 1.01]


def by_column(prefix: str, values: np.ndarray) -> dict:
    return {f"{prefix}_{j}": float(value) for j, value in enumerate(values)}


def calibration(folder: Path, out: Path) -> None:
    def measure(table: str) -> dict:
        data = np.load(folder / table)
        fit = SparseBNNRegressor(random_state=0).fit(data["X"], data["y"])
        picked = np.isin(fit.input_names_, fit.select_features(0.1))
        row = by_column("said", fit.feature_inclusion_) | by_column("acts", data["acts"])
        return row | by_column("picked", picked) | {"converged": fit.diagnostics_.converged}

    jobs = [{"table": path.name} for path in sorted(folder.glob("*.npz"))]
    table = resumed(out / "calibration.csv", jobs, measure)
    for rows in (table[:20], table):
        said, acts, picked = (
            rows.filter(like=name).stack().dropna().to_numpy()
            for name in ("said", "acts", "picked")
        )
        print(
            f"{len(rows)} tables: Brier {brier_score_loss(acts, said):.3f}, "
            f"log loss {log_loss(acts, said.clip(1e-3, 1 - 1e-3)):.3f}, "
            f"{(picked > acts).sum()} of {picked.sum():.0f} picks idle, "
            f"{rows['converged'].sum()} converged"
        )
    inputs = pd.DataFrame({"said": said, "acts": acts})
    bins = inputs.groupby(pd.cut(said, BINS, right=False), observed=True)
    print(bins.mean().assign(count=bins.size()).round(2))


def twins(folder: Path, out: Path) -> None:
    def measure(seed: int) -> dict:
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(300, 8))
        X[:, 1] = 0.999 * X[:, 0] + np.sqrt(1 - 0.999**2) * X[:, 1]
        y = X[:, 0] + np.sin(2 * X[:, 2]) + rng.normal(size=300)
        fit = SparseBNNRegressor(random_state=seed).fit(X, y)
        sets = dict(fit.credible_sets().itertuples(index=False))
        return by_column("said", fit.feature_inclusion_[:2]) | {"set": sets.get(("x0", "x1"), 0)}

    print(resumed(out / "twins.csv", [{"seed": seed} for seed in range(4)], measure).round(2))


def noise(folder: Path, out: Path) -> None:
    def measure(seed: int) -> dict:
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(300, 50)), rng.normal(size=300)
        return {"largest": SparseBNNRegressor(random_state=seed).fit(X, y).feature_inclusion_.max()}

    print(resumed(out / "noise.csv", [{"seed": seed} for seed in range(10)], measure).round(2))


PARTS = {part.__name__: part for part in (calibration, twins, noise)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in options.only:
        PARTS[name](options.folder, options.out)


if __name__ == "__main__":
    main()

"""Test scores of the default regressor.

python benchmarks/accuracy.py DATA_FOLDER [--sets yacht friedman] [--splits 0 1 2] [--select]
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from problems import SYNTHETIC, load_split

from ssdl_ppl import SparseBNNRegressor, select_architecture
from ssdl_ppl.estimators.scores import regression_scores


def by_elbo(X: np.ndarray, y: np.ndarray, seed: int) -> SparseBNNRegressor:
    """The single posterior that the default search by penalised ELBO chooses."""
    scaled = (X - X.mean(0)) / X.std(0), (y - y.mean()) / y.std()
    best = select_architecture(*scaled, seed=seed, progress=False).spread
    return SparseBNNRegressor.of_posterior(best, X, y)


def score(folder: Path, name: str, split: int, select: bool) -> dict:
    X, y, X_test, y_test = load_split(folder, name, split)
    started = time.perf_counter()
    estimator = by_elbo(X, y, split) if select else SparseBNNRegressor(random_state=split).fit(X, y)
    row = {"set": name, "split": split, "seconds": time.perf_counter() - started}
    row["n_active"] = estimator.n_active_
    if name in SYNTHETIC:
        row["least_true"] = estimator.feature_inclusion_[:5].min()
        row["most_false"] = estimator.feature_inclusion_[5:].max()
    return row | regression_scores(estimator, X_test, y_test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", default=["yacht", "energy", "concrete", "friedman"])
    parser.add_argument("--splits", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--select", action="store_true", help="score the ELBO's choice instead")
    options = parser.parse_args()
    rows = []
    for name in options.sets:
        for split in options.splits:
            rows.append(score(options.folder, name, split, options.select))
            print(pd.DataFrame(rows[-1:]).round(3).to_dict("records")[0], file=sys.stderr)
    table = pd.DataFrame(rows)
    columns = ["rmse", "log_density", "coverage95", "coverage50", "seconds"]
    print(table.groupby("set", sort=False)[columns].agg(["mean", "sem"]).round(3).to_string())
    real = table[~table["set"].isin(SYNTHETIC)]
    if len(real):
        pooled = np.average(real["coverage95"], weights=real["n_rows"])
        print(
            f"95% intervals cover {pooled:.1%} of the real sets' {real['n_rows'].sum()} test rows."
        )


if __name__ == "__main__":
    main()

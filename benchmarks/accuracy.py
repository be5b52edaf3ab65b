"""Test scores of the default regressor and its peers, as a table for the docs.

python benchmarks/accuracy.py DATA_FOLDER OUT_FOLDER [--methods ssdl bart] [--splits 0 1 2]

The peers need the extra: pip install ".[peers]". Finished fits are kept in OUT_FOLDER/accuracy.csv,
so an interrupted run resumes.
"""

import argparse
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from peers import PEERS, peer_scores
from problems import SYNTHETIC, load_split
from results import resumed, sampling_facts

from ssdl_ppl import SparseBNNRegressor, select_architecture
from ssdl_ppl.estimators.scores import regression_scores


def by_default(X: np.ndarray, y: np.ndarray, seed: int) -> SparseBNNRegressor:
    return SparseBNNRegressor(random_state=seed).fit(X, y)


def by_elbo(X: np.ndarray, y: np.ndarray, seed: int) -> SparseBNNRegressor:
    """The single posterior that the default search by penalised ELBO chooses."""
    scaled = (X - X.mean(0)) / X.std(0), (y - y.mean()) / y.std()
    best = select_architecture(*scaled, seed=seed, progress=False).spread
    return SparseBNNRegressor.of_posterior(best, X, y)


OURS = {"ssdl": by_default, "select": by_elbo}


def measure(folder: Path, name: str, split: int, method: str) -> dict:
    X, y, X_test, y_test = load_split(folder, name, split)
    if method in PEERS:
        return peer_scores(method, X, y, X_test, y_test, split)
    started = time.perf_counter()
    estimator = OURS[method](X, y, split)
    row = {"seconds": time.perf_counter() - started}
    if name in SYNTHETIC:
        row["least_true"] = estimator.feature_inclusion_[:5].min()
        row["most_false"] = estimator.feature_inclusion_[5:].max()
    if method == "ssdl":
        row |= sampling_facts(estimator)
        for name, n_weights in (("rmse_sparse", None), ("rmse_300", 300)):
            errors = estimator.to_sparse(n_weights=n_weights).predict(X_test) - y_test
            row[name] = np.sqrt(np.mean(errors**2))
    return row | regression_scores(estimator, X_test, y_test)


def markdown(table: pd.DataFrame) -> str:
    """Means and standard errors over the splits."""
    formats = {
        "rmse": "{mean:.3f} ± {sem:.3f}",
        "log_density": "{mean:.2f} ± {sem:.2f}",
        "coverage95": "{mean:.1%}",
        "coverage50": "{mean:.1%}",
        "seconds": "{mean:.0f}",
    }
    lines = [
        ["Set", "Method", "RMSE", "Log density", "95% cover", "50% cover", "Seconds"],
        ["---"] * 7,
    ]
    for key, rows in table.dropna(subset="rmse").groupby(["name", "method"], sort=False):
        cells = [form.format(**rows[name].agg(["mean", "sem"])) for name, form in formats.items()]
        # One split has no standard error.
        lines.append([*key, *(cell.removesuffix(" ± nan") for cell in cells)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", help="by default the folder's, and two synthetic ones")
    parser.add_argument("--splits", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", choices=[*OURS, *PEERS], default=["ssdl", *PEERS])
    options = parser.parse_args()
    sets = options.sets or [*sorted(path.stem for path in options.folder.glob("*.csv")), *SYNTHETIC]
    jobs = [
        {"name": name, "split": split, "method": method}
        for name, split, method in product(sets, options.splits, options.methods)
    ]
    table = resumed(options.out / "accuracy.csv", jobs, partial(measure, options.folder))
    (options.out / "accuracy.md").write_text(markdown(table), encoding="utf-8")
    print(markdown(table))


if __name__ == "__main__":
    main()

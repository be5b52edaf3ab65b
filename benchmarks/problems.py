"""The problems of the benchmarks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

SYNTHETIC = ("friedman", "bai")


def load_split(folder: Path, name: str, split: int) -> tuple[np.ndarray, ...]:
    """Training X and y, then test X and y.

    A real set is NAME.csv, with the target last, and NAME.splits.json: {"test": [rows, ...]}.
    """
    if name in SYNTHETIC:
        return _synthetic(name, np.random.default_rng(split))
    table = pd.read_csv(folder / f"{name}.csv").to_numpy(float)
    test_rows = json.loads((folder / f"{name}.splits.json").read_text())["test"][split]
    train, test = np.delete(table, test_rows, axis=0), table[test_rows]
    return train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]


def load_fold(path: Path, fold: int) -> tuple[pd.DataFrame, pd.Series, np.ndarray]:
    """An everyday table's X and y, and which rows the fold tests on."""
    X = pd.read_csv(path, keep_default_na=False, na_values=[""])
    return X, X.pop("target"), np.arange(len(X)) % 4 == fold


def _synthetic(name: str, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Only the first five inputs matter, and the noise has sd 1."""
    X = rng.uniform(size=(6000, 100)) if name == "friedman" else rng.uniform(-1, 1, (8000, 200))
    x1, x2, x3, x4, x5 = X[:, :5].T
    if name == "friedman":
        f = 10 * np.sin(np.pi * x1 * x2) + 20 * (x3 - 0.5) ** 2 + 10 * x4 + 5 * x5
    else:
        f = 7 * x2 / (1 + x1**2) + 5 * np.sin(x3 * x4) + 2 * x5
    y = f + rng.normal(size=len(X))
    return X[:-5000], y[:-5000], X[-5000:], y[-5000:]

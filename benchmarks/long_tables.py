"""Whether a long table's inclusions and intervals are as honest as a shorter one's.

python benchmarks/long_tables.py OUT_FOLDER [--rows 20000 200000] [--tables 10]

Each table has 30 columns, and neighbours correlate at 0.7. A column acts with probability 0.4, and
the effects shrink with the root of the rows, so that they are as hard to find as on 300 rows.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from results import resumed

from ssdl_ppl import SparseBNNRegressor

SHAPES = (lambda x: x, lambda x: x, np.abs, lambda x: np.sin(1.5 * x), lambda x: np.tanh(2 * x))
N_COLUMNS, N_NEW_ROWS = 30, 2000


def run(rows, seed):
    """A seed has the same effects at every size, but for their scale."""
    rng, lags = np.random.default_rng(seed), np.subtract.outer(*[range(N_COLUMNS)] * 2)
    acts, shapes = rng.random(N_COLUMNS) < 0.4, rng.integers(len(SHAPES), size=N_COLUMNS)
    sizes = rng.normal(0, 0.4, N_COLUMNS) * (300 / rows) ** 0.5
    X = rng.normal(size=(rows + N_NEW_ROWS, N_COLUMNS)) @ np.linalg.cholesky(0.7 ** abs(lags)).T
    effects = np.column_stack([SHAPES[k](x) for k, x in zip(shapes, X.T, strict=True)])
    f = (effects - effects.mean(0)) / effects.std(0) @ (sizes * acts)
    fit = SparseBNNRegressor(random_state=seed, verbose=False)
    p = fit.fit(X[:rows], f[:rows] + rng.normal(size=rows)).feature_inclusion_
    lower, upper = fit.predict_interval(X[rows:], 0.9, noise=False).T
    return {
        "brier": np.mean((p - acts) ** 2),
        "cover90": np.mean((lower < f[rows:]) & (f[rows:] < upper)),
        "low": (p < 0.05).sum(),
        "low_acting": acts[p < 0.05].sum(),
        "high": (p > 0.95).sum(),
        "high_acting": acts[p > 0.95].sum(),
        "chains": len(fit.posteriors_),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--tables", type=int, default=10)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    jobs = [{"rows": n, "seed": seed} for seed in range(options.tables) for n in options.rows]
    print(resumed(options.out / "long_tables.csv", jobs, run).groupby("rows").mean().T)


if __name__ == "__main__":
    main()

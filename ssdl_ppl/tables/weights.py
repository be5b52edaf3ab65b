"""Row weights as repeated rows, for the statistics that have no weighted form."""

import numpy as np

_MOST_REPEATED_ROWS = 100_000
"""Repeats lengthen a table up to this. Larger weights are scaled down, which moves no quantile."""


def repeated[A: np.ndarray](values: A, weights: np.ndarray | None) -> A:
    """Each row as often as its weight says. Fractions carry over to the next row.

    Weights that add up to fewer than the rows are scaled up, so that a short table loses few.
    """
    if weights is None:
        return values
    size = np.clip(weights.sum(), len(weights), max(len(weights), _MOST_REPEATED_ROWS))
    ends = np.floor(np.cumsum(weights * (size / weights.sum())) + 0.5).astype(int)
    return values.repeat(np.diff(ends, prepend=0), axis=0)  # type: ignore[return-value]


def mean_and_sd(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis."""
    if weights is None:
        return values.mean(0), values.std(0)
    mean = np.average(values, 0, weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, 0, weights))

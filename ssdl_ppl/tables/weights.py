"""What row weights mean, and the statistics of weighted rows."""

import numpy as np

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError

_MOST_MEAN_COUNT = 5
"""Whole-number weights with a larger mean are as likely to be a survey's as to count rows."""
_MOST_REPEATED_ROWS = 100_000
"""Repeats lengthen a table up to this. Larger weights are scaled down, which moves no quantile."""


def weighting_of(weights: np.ndarray | None, weighting: str, setting: str = "weighting=") -> str:
    """Whether the weights are "counts" or "relative". `setting` is where a user says which."""
    if checks.one_of("weighting", weighting, ("auto", "counts", "relative")) != "auto":
        return weighting
    if weights is not None and (weights % 1).any():
        return "relative"
    if weights is not None and (mean := weights[weights > 0].mean()) > _MOST_MEAN_COUNT:
        raise InputError(
            f"The weights are whole numbers with a mean of {mean:,.1f}, which can be read in two "
            f"ways. Give {setting}'counts' if each row stands for that many observed rows, or "
            f"{setting}'relative' if they only say how much it matters, as a survey's weights do."
        )
    return "counts"


def as_counts(weights: np.ndarray, weighting: str) -> np.ndarray:
    """Relative weights are scaled to add up to Kish's effective number of rows."""
    if weighting_of(weights, weighting) == "counts":
        return weights
    shares = weights / weights.max()
    return shares * (shares.sum() / (shares @ shares))


def repeated[A: np.ndarray](values: A, weights: np.ndarray | None) -> A:
    """Each row as often as its weight says. Fractions carry over to the next row.

    Weights that add up to fewer than the rows are scaled up, so that a short table loses few.
    """
    if weights is None:
        return values
    size = np.clip(weights.sum(), len(weights), max(len(weights), _MOST_REPEATED_ROWS))
    ends = np.floor(np.cumsum(weights * (size / weights.sum())) + 0.5).astype(int)
    return values.repeat(np.diff(ends, prepend=0), axis=0)


def mean_and_sd(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis."""
    if weights is None:
        return values.mean(0), values.std(0)
    mean = np.average(values, 0, weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, 0, weights))

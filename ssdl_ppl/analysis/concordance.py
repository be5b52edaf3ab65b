"""Harrell's concordance of predicted times with censored ones."""

import numpy as np

from ssdl_ppl.errors import InputError


def concordance(
    event: np.ndarray, time: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Of the pairs whose order is known, the share that `predicted` puts in that order.

    A row that is censored at the time of another's event outlived it. Equal predictions count half.
    """
    weights = np.ones(len(time)) if weights is None else weights
    turns = np.unique(np.rec.fromarrays([time, ~event]), return_inverse=True)[1]
    ranks = np.unique(predicted, return_inverse=True)[1]

    def later(is_counted: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """For each row, the weight of the counted rows in its group that outlived it."""
        keys = groups * len(time) + turns
        order = np.argsort(keys, kind="stable")
        totals = np.append(0, np.cumsum((weights * is_counted)[order]))
        after, end = np.searchsorted(keys[order], [keys + 1, (groups + 1) * len(time)])
        return totals[end] - totals[after]

    everyone = np.ones(len(time), bool)
    if not (n_pairs := (weights * event) @ later(everyone, np.zeros_like(ranks))):
        raise InputError("Concordance needs an event that another row outlived, and y has none.")
    # A higher rank first differs in some bit, so each bit takes one pass, and no pairs are listed.
    agreeing = later(everyone, ranks) / 2
    for bit in range(int(ranks.max()).bit_length()):
        is_high = (ranks >> bit) % 2 == 1
        agreeing += ~is_high * later(is_high, ranks >> (bit + 1))
    return float((weights * event) @ agreeing / n_pairs)

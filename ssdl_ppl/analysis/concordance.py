"""Harrell's concordance of predicted times with censored ones."""

import numpy as np

from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.times import CensoredTimes


def concordance(
    y: CensoredTimes, predicted: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Of the pairs whose order is known, the share that `predicted` puts in that order.

    A row that is censored at the time of another's event outlived it, and one that had not yet
    entered makes no pair with it. Equal predictions count half.
    """
    event, sets, n_turns = y.event, y.risk_sets(), 2 * len(y.time) + 1
    weights = np.ones(len(event)) if weights is None else weights
    # At each time rows enter, then have their events, and then are censored.
    entries, turns = 2 * sets.first, 2 * sets.last + 1 + ~event
    ranks = np.unique(predicted, return_inverse=True)[1]

    def later(is_counted: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """For each row, the weight of the counted rows in its group that outlived it."""
        starts, counted = groups * n_turns, weights * is_counted
        keys = np.append(starts + turns, starts + entries)
        order = np.argsort(keys, kind="stable")
        totals = np.append(0, np.cumsum(np.append(counted, -counted)[order]))
        after, end = np.searchsorted(keys[order], [starts + turns + 1, starts + n_turns])
        return totals[end] - totals[after]

    everyone = np.ones(len(event), bool)
    n_pairs = (weights * event) @ later(everyone, np.zeros_like(ranks))
    if n_pairs <= np.finfo(float).eps * weights.sum() ** 2:  # Sums that cancel leave this much.
        raise InputError("Concordance needs an event that another row outlived, and y has none.")
    # A higher rank first differs in some bit, so each bit takes one pass, and no pairs are listed.
    agreeing = later(everyone, ranks) / 2
    for bit in range(int(ranks.max()).bit_length()):
        is_high = (ranks >> bit) % 2 == 1
        agreeing += ~is_high * later(is_high, ranks >> (bit + 1))
    return float((weights * event) @ agreeing / n_pairs)

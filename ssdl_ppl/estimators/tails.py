"""Whether the effect of a long-tailed input goes on to its farthest values, or levels off.

Heavy-tailed noise forgives the few rows that could tell, so the posterior would carry any trend on
through them, and a new row that is extreme in several columns would get their sum. Squared error
does not forgive, so it makes this one choice of scaling.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri
from sklearn.linear_model import RidgeCV

from ssdl_ppl.estimators.inputs import Inputs
from ssdl_ppl.tables.ranges import Ranges

_CHANCE = 1e-3
"""A tail is long if a Gaussian column of as many rows would reach so far with this chance."""
_KNEE = 2.0
"""In sds from the mean. A levelled tail ends one sd farther."""
_LEAST_GAIN = 0.01
_MOST_WORK, _FEWEST_ROWS = 1e10, 1000
"""Rows × inputs², for the ridge regressions."""


def with_better_tails(inputs: Inputs, codes: np.ndarray, y: np.ndarray) -> Inputs:
    """With the long tails levelled, if that lowers a ridge regression's leave-one-out error."""
    if inputs.ranges is None:
        return inputs
    numbers = slice(len(inputs.encoding.plain))
    farthest = np.abs(inputs.standardised(codes)[:, numbers]).max(0)
    is_long = farthest > -ndtri(_CHANCE / len(y))
    if not is_long.any():
        return inputs
    sds = np.where(is_long, inputs.scaling.scale[numbers], np.inf)
    knees = inputs.scaling.centre[numbers] + _KNEE * sds * [[-1], [1]]
    levelled = replace(inputs, ranges=replace(inputs.ranges, knees=knees))
    most_rows = max(int(_MOST_WORK / len(inputs.owners) ** 2), _FEWEST_ROWS)
    rows = slice(None, None, -(-len(y) // min(most_rows, 100 * _FEWEST_ROWS)))
    targets = Ranges.of(y[:, None]).clipped(y[rows, None])[:, 0]

    def error(own: Inputs) -> float:
        X = np.delete(own.standardised(codes[rows]), list(own.encoding.n_effects), axis=1)
        return -RidgeCV(np.logspace(-2, 4, 13)).fit(X, targets - targets.mean()).best_score_

    return levelled if error(levelled) < (1 - _LEAST_GAIN) * error(inputs) else inputs

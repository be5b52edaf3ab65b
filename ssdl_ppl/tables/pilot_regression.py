"""Two choices about the model's inputs, which a ridge regression makes before the fit."""

from dataclasses import replace

import numpy as np
from scipy import stats
from scipy.special import ndtri
from sklearn.linear_model import RidgeCV

from ssdl_ppl._runtime.limits import LIMITS
from ssdl_ppl.tables.encoding import MOST_INDICATORS
from ssdl_ppl.tables.inputs import Inputs
from ssdl_ppl.tables.ranges import Ranges

_MOST_WORK, _FEWEST_ROWS, _MOST_ROWS = 1e10, 1000, 100_000
"""A regression takes as many rows as keep rows × inputs² within that work."""
_LONG_TAIL_CHANCE = 1e-3
"""A tail is long if a Gaussian column of as many rows would reach so far with this chance."""
_KNEE = 2.0
"""In sds from the mean. A levelled tail ends one sd farther."""
_LEAST_GAIN = 0.01
_ROWS_PER_VALUE, _FALSE_ALARM, _MOST_WITH_EFFECTS = 3, 1e-5, 2


def with_better_tails(inputs: Inputs, codes: np.ndarray, y: np.ndarray) -> Inputs:
    """With the long tails levelled off, if that lowers the leave-one-out error.

    Heavy-tailed noise forgives the few rows that could tell, so the posterior would carry any trend
    on through them. Squared error does not forgive.
    """
    if inputs.ranges is None:
        return inputs
    numbers, X = slice(len(inputs.encoding.plain)), _regressors(inputs, codes)
    is_long = np.abs(X[:, numbers]).max(0) > -ndtri(_LONG_TAIL_CHANCE / len(y))
    if not is_long.any():
        return inputs
    sds = np.where(is_long, inputs.scaling.scale[numbers], np.inf)
    knees = inputs.scaling.centre[numbers] + _KNEE * sds * [[-1], [1]]
    levelled = replace(inputs, ranges=replace(inputs.ranges, knees=knees))
    errors = [-_ridge(own, _tamed(y)).best_score_ for own in (X, _regressors(levelled, codes))]
    return levelled if errors[1] < (1 - _LEAST_GAIN) * errors[0] else inputs


def with_value_effects(
    inputs: Inputs, codes: np.ndarray, y: np.ndarray, *, is_label: bool = False
) -> Inputs:
    """With level effects for the values of a number that also marks groups, as a day's does."""
    if inputs.ranges is None:
        return inputs
    most = min(len(y) / _ROWS_PER_VALUE, LIMITS["categories"])
    values = {
        j: found
        for j in inputs.encoding.plain
        if MOST_INDICATORS < len(found := np.unique(codes[~np.isnan(codes[:, j]), j])) <= most
    }
    if not values:
        return inputs
    X = _regressors(inputs, codes)
    targets = 1.0 * (y[:, None] == np.unique(y)) if is_label else _tamed(y)
    residuals = targets - _ridge(X, targets).predict(X).reshape(targets.shape)
    chances = {j: _chance_of_likeness(codes[:, j], residuals) for j in values}
    likeliest = sorted(chances, key=chances.__getitem__)[:_MOST_WITH_EFFECTS]
    chosen = {j: values[j] for j in likeliest if chances[j] < _FALSE_ALARM}
    if not chosen:
        return inputs
    encoding = inputs.encoding.with_value_effects(chosen)
    return Inputs.of(encoding, codes, inputs.is_named, is_robust=True)


def _chance_of_likeness(values: np.ndarray, residuals: np.ndarray) -> float:
    """A p-value: are rows of one value more alike than rows of the next? A curve cannot do that."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(values)))
    order = shuffled[np.argsort(values[shuffled], kind="stable")]
    distances = np.square(np.diff(residuals[order], axis=0)).sum(1)
    _, starts, counts = np.unique(values[order], return_index=True, return_counts=True)
    # Only two pairs of each kind for a value, since among many zeros the noise may just be smaller.
    starts, ends = (x[1:-1][counts[1:-1] > 1] for x in (starts, starts + counts))
    if not len(starts):
        return 1.0
    tied, apart = distances[np.union1d(starts, ends - 2)], distances[np.union1d(starts, ends) - 1]
    return float(stats.mannwhitneyu(tied, apart, alternative="less").pvalue)


def _regressors(inputs: Inputs, codes: np.ndarray) -> np.ndarray:
    X = inputs.standardised(codes)
    X[:, list(inputs.encoding.n_effects)] = 0
    return X


def _tamed(y: np.ndarray) -> np.ndarray:
    return Ranges.of(y[:, None]).clipped(y[:, None]) - np.median(y)


def _ridge(X: np.ndarray, targets: np.ndarray) -> RidgeCV:
    n_rows = int(np.clip(_MOST_WORK / X.shape[1] ** 2, _FEWEST_ROWS, _MOST_ROWS))
    rows = slice(None, None, -(-len(X) // n_rows))
    return RidgeCV(np.logspace(-2, 4, 13)).fit(X[rows], targets[rows])

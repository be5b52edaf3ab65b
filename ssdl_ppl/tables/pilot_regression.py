"""Choices about the model that a quick regression makes before the fit."""

from collections.abc import Container

import numpy as np
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Lasso, RidgeCV
from sklearn.preprocessing import scale

from ssdl_ppl._runtime.limits import LIMITS
from ssdl_ppl.tables.copies import is_copy
from ssdl_ppl.tables.encoding import MOST_INDICATORS
from ssdl_ppl.tables.inputs import Inputs
from ssdl_ppl.tables.ranges import Ranges

_MOST_WORK = 1e10
"""A regression takes as many rows as keep rows × inputs² within this."""
_FEWEST_ROWS = 1000
"""The floor of that number, so that a wide table's choices do not rest on a few rows."""
_MOST_ROWS = 100_000
"""Its ceiling, which bounds the time for a narrow table."""
_ROWS_PER_VALUE = 3
"""A number can mark groups only if its values have at least this many rows on average."""
_SIGNIFICANCE = 1e-5
"""The p-value below which it does. It is small because every such column is tested."""
_MOST_WITH_EFFECTS = 2
"""How many numbers may get level effects. Each adds a parameter for every value."""
_FOREST_ROWS, _N_TREES, _MOST_TRIED = 2000, 40, 10
"""The last is the inputs tried at each split. They keep a forest to a fraction of a second."""


def with_value_effects(
    inputs: Inputs,
    codes: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    is_label: bool = False,
    without: Container[int] = (),
) -> Inputs:
    """With level effects for the values of a number that also marks groups, as a day's does."""
    if inputs.ranges is None:
        return inputs
    # Copies of a row agree in everything, which shows no group.
    is_first = ~is_copy([*codes.T, y])
    most = min(is_first.sum() / _ROWS_PER_VALUE, LIMITS["categories"])
    values = {
        j: found
        for j in inputs.encoding.plain
        if j not in without
        if MOST_INDICATORS < len(found := np.unique(codes[~np.isnan(codes[:, j]), j])) <= most
    }
    if not values:
        return inputs
    X = _regressors(inputs, codes)
    targets = 1.0 * (y[:, None] == np.unique(y)) if is_label else _clipped_and_centred(y)
    residuals = targets - _ridge(X, targets, weights).predict(X).reshape(targets.shape)
    p_values = {j: _grouping_p_value(codes[is_first, j], residuals[is_first]) for j in values}
    likeliest = sorted(p_values, key=p_values.__getitem__)[:_MOST_WITH_EFFECTS]
    chosen = {j: values[j] for j in likeliest if p_values[j] < _SIGNIFICANCE}
    if not chosen:
        return inputs
    encoding = inputs.encoding.with_value_effects(chosen)
    return Inputs.of(encoding, codes, inputs.is_named, is_robust=True, weights=weights)


def is_explained(
    inputs: Inputs, codes: np.ndarray, y: np.ndarray, is_far: np.ndarray
) -> np.ndarray:
    """Which of the far targets the inputs foretell, as they do a rare group's and no typing error.

    Either a trend of the other rows leads most of the way there, or rows like it are far too.
    """
    found = np.zeros(len(y), bool)
    if not is_far.any():
        return found
    X, offsets = _regressors(inputs, codes), y - np.median(y)
    trend = _ridge(X[~is_far], offsets[~is_far], None).predict(X[is_far])
    found[is_far] = (trend / offsets[is_far] > 0.5) | has_far_neighbours(X, offsets, is_far)
    return found


def has_far_neighbours(X: np.ndarray, offsets: np.ndarray, is_far: np.ndarray) -> np.ndarray:
    """For each far row, whether a forest finds that the rows like it are far on the same side."""
    far, near = np.flatnonzero(is_far), np.flatnonzero(~is_far)
    rows = np.append(far, near[:: -(-len(near) // _FOREST_ROWS)])
    forest = RandomForestRegressor(_N_TREES, oob_score=True, random_state=0)
    # Logarithms, so that one wild target among such rows does not hide them or pass for one.
    unit = np.abs(offsets[near]).max() or np.abs(offsets[far]).min() / 1e6
    sizes = np.arcsinh(offsets[rows] / unit) * is_far[rows]
    return forest.fit(X[rows], sizes).oob_prediction_[: len(far)] / sizes[: len(far)] > 0.5


def unexplained_variance(inputs: Inputs, codes: np.ndarray, y: np.ndarray) -> float:
    """The held-out squared error of the ridge regression, or of a small forest if that is less."""
    X = _regressors(inputs, codes)
    rows = slice(None, None, -(-len(y) // _FOREST_ROWS))
    forest = RandomForestRegressor(
        _N_TREES,
        min_samples_leaf=3,
        max_features=min(X.shape[1], _MOST_TRIED),
        oob_score=True,
        random_state=0,
    )
    share = 1 - forest.fit(X[rows], y[rows]).oob_score_
    return float(min(share * y.var(), -_ridge(X, y, None).best_score_))


def _grouping_p_value(values: np.ndarray, residuals: np.ndarray) -> float:
    """Are residuals closer within a value than between neighbours? No smooth effect does that."""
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


def _clipped_and_centred(y: np.ndarray) -> np.ndarray:
    return Ranges.of(y[:, None]).clipped(y[:, None]) - np.median(y)


def _ridge(X: np.ndarray, targets: np.ndarray, weights: np.ndarray | None) -> RidgeCV:
    affordable = _MOST_WORK / X.shape[1] ** 2
    n_rows = int(np.clip(affordable, _FEWEST_ROWS, _MOST_ROWS))
    rows = slice(None, None, -(-len(X) // n_rows))
    weights = None if weights is None else weights[rows] / weights[rows].mean()
    return RidgeCV(np.logspace(-2, 4, 13)).fit(X[rows], targets[rows], weights)


def predictors_of(inputs: Inputs, codes: np.ndarray, kept: list[int]) -> list[int]:
    """The other inputs that a lasso finds to predict any of the `kept` ones. It never sees y."""
    X = inputs.standardised(codes[:: -(-len(codes) // _MOST_ROWS)])
    X[:, list(inputs.encoding.n_effects)] = 0
    X, others = scale(X), np.setdiff1d(range(X.shape[1]), kept)
    if not len(others):
        return []
    # An idle input passes this with a z of about √(log d), since missing a confounder costs more.
    lasso = Lasso(np.sqrt(max(np.log(len(others)), 2) / len(X)), tol=1e-2)
    slopes = lasso.fit(X[:, others], X[:, kept]).coef_.reshape(len(kept), -1)
    return others[slopes.any(0)].tolist()

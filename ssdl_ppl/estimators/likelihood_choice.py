"""The law of a numeric target, and the units in which the model sees it."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit
from scipy.stats import skew

from ssdl_ppl.estimators.rows import Rows
from ssdl_ppl.likelihoods import (
    Bounded,
    HeteroscedasticMixture,
    Hurdle,
    Likelihood,
    LogTime,
    NegativeBinomial,
    Positive,
)
from ssdl_ppl.likelihoods.counts import LogLinearCount
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.tables import pilot_regression
from ssdl_ppl.tables.ranges import Ranges
from ssdl_ppl.tables.scaling import TargetScaling
from ssdl_ppl.tables.weights import repeated

_LEAST_SKEW = 1.0
"""A target is an amount if it is this skewed, and is near zero."""
_NEAR_ZERO = 4.0
"""The most sds from zero to an amount's mean. Farther off, the bound at zero shapes little."""
_LEAST_ZERO_SHARE = 0.1
"""For a hurdle, which spends an output of the network on the probability of a zero."""
_FEWEST_VALUES = 6
"""With fewer different values a target is a rating or a flag, and has no shape to speak of."""
_FARTHEST = 1e6
"""In standardised units. No network gets so far, and the square still fits in float32."""
_MOST_MEDIAN_COUNT = 100
"""Larger whole numbers are as good as continuous, and those laws fit more shapes."""
_LEAST_DISPERSION = 0.75
"""Of the noise's variance to the mean. A negative binomial law cannot go below 1."""
_FEWEST_COUNT_ROWS = 20
"""Fewer cannot show that."""
_PERCENT_NAME = re.compile("%|percent|pct", re.IGNORECASE)
_SMALL_AMOUNT = 0.25
"""A skewed amount that stays below this gives no sign of a limit at 1."""
_NEAR_HUNDRED, _CROWD_SHARE, _FEWEST_IN_CROWD = 95, 0.005, 5
"""So many rows above 95, and none above 100, show a limit. Ages have about 0.2% there."""


class ScaledTarget(NamedTuple):
    scaling: TargetScaling
    values: np.ndarray
    likelihood: Likelihood
    """Of those scaled values."""


def under(
    likelihood: Likelihood, y: np.ndarray, given: RowArguments, *, is_log: bool
) -> ScaledTarget:
    """The target, scaled to suit a likelihood that the user gave."""
    if isinstance(likelihood, Bounded):
        return _between(likelihood, y, given.sample_weight)
    if likelihood.target == "real":
        scaling = TargetScaling.of(y, is_log, given.sample_weight)
    elif likelihood.target == "amount":
        scaling = _by_size(repeated(y, given.sample_weight))
        likelihood.check_targets(np.sign(scaling.scale) * y)
    else:
        scaling = TargetScaling(0, 1)
    if isinstance(likelihood, LogLinearCount) and likelihood.base_rate == 1:
        likelihood.check_targets(y)
        likelihood = replace(likelihood, base_rate=_mean_rate(y, given))
    if isinstance(likelihood, NegativeBinomial) and given.exposure is not None:
        typical = likelihood.typical_count or _mean_rate(y, given._replace(exposure=None))
        likelihood = replace(likelihood, typical_count=typical)
    return ScaledTarget(scaling, scaling.apply(y), likelihood.rescaled(abs(scaling.scale)))


def for_times(time: np.ndarray, given: RowArguments) -> ScaledTarget:
    scaling = TargetScaling.of(time, True, given.sample_weight)
    values = scaling.apply(time)
    return ScaledTarget(scaling, values, LogTime(_resolution(values[given.event]) / 2))


def is_count(rows: Rows, y: np.ndarray) -> bool:
    """Whether a negative binomial law suits y. Ratings and prices are whole numbers too."""
    if y.min() < 0 or y.max() < 2 or (y % 1).any() or len(y) < _FEWEST_COUNT_ROWS:
        return False
    counts = repeated(y, rows.weights)
    if _upper_limit(y, counts, rows.target):
        return False
    values, sizes = np.unique(counts[counts > 0], return_counts=True)
    if np.ptp(counts) == 0 or np.median(counts[counts > 0]) > _MOST_MEDIAN_COUNT:
        return False
    is_apart_from_zero = _has_many_zeros(counts) and values[sizes.argmax()] > 2
    # A Poisson law has the skew 1/sd, and any mixture of them that is not lopsided has more.
    if is_apart_from_zero or skew(counts) * counts.std() < 0.5 or is_outlier(counts).any():
        return False
    noise = pilot_regression.unexplained_variance(rows.inputs, rows.codes, y)
    return noise >= _LEAST_DISPERSION * y.mean()


def _mean_rate(y: np.ndarray, given: RowArguments) -> float:
    """Half a count stands in for none."""
    weights = np.ones(len(y)) if given.sample_weight is None else given.sample_weight
    exposure = np.ones(len(y)) if given.exposure is None else given.exposure
    return float((weights @ y or weights.min() / 2) / (weights @ exposure))


def chosen(
    y: np.ndarray,
    weights: np.ndarray | None = None,
    name: str | None = None,
    is_foretold: np.ndarray | None = None,
) -> ScaledTarget:
    """If y is no count: limits for a share, a hurdle for many zeros, `Positive`, or symmetry.

    Far values have no say in the law, and only those that are `foretold` have one in the units.
    """
    counted = repeated(y, weights)
    is_real = repeated(np.zeros(len(y), bool) if is_foretold is None else is_foretold, weights)
    if high := _upper_limit(y, counted, name):
        return _between(Bounded(0, high), y, weights)
    is_usual = ~_is_beyond_ends(counted)
    is_amount, has_zeros = _is_amount(y, counted[is_usual]), _has_many_zeros(counted)
    if not (is_amount or has_zeros):
        scaling = TargetScaling.of(counted[is_usual | is_real])
        values = scaling.apply(y).clip(-_FARTHEST, _FARTHEST)
        return ScaledTarget(scaling, values, HeteroscedasticMixture(_resolution(values) / 2))
    scaling = _by_size(counted, is_real)
    values = scaling.apply(y)
    least_scale = _resolution(values[values != 0]) / 2
    if values.min() < 0:
        values = values.clip(-_FARTHEST, _FARTHEST)
        return ScaledTarget(scaling, values, Hurdle(HeteroscedasticMixture(least_scale)))
    law = Positive(least_scale)
    return ScaledTarget(scaling, values, law if values.all() else Hurdle(law))


def _upper_limit(y: np.ndarray, counted: np.ndarray, name: str | None) -> int | None:
    """1 for a share and 100 for a percentage, unless y is too far from both limits to tell."""
    high = 1 if y.max() <= 1 else 100
    if y.min() < 0 or y.max() > high or len(np.unique(counted)) < 3:
        return None
    if min(counted.mean(), high - counted.mean()) > _NEAR_ZERO * counted.std():
        return None
    n_at_top = (counted == high).sum()
    if high == 1:
        is_rescaled = n_at_top == (counted == 0).sum() == 1  # By its own least and greatest value.
        return None if is_rescaled or (y.max() < _SMALL_AMOUNT and _is_amount(y, counted)) else 1
    # Ages and temperatures lie between 0 and 100 too, but do not crowd against 100.
    n_near = (counted > _NEAR_HUNDRED).sum()
    is_crowded = n_near >= max(_CROWD_SHARE * len(counted), _FEWEST_IN_CROWD)
    is_heaped = n_at_top >= max(2, n_near / 2)
    return 100 if is_crowded or is_heaped or _PERCENT_NAME.search(str(name)) else None


def _between(law: Bounded, y: np.ndarray, weights: np.ndarray | None) -> ScaledTarget:
    """y keeps its units, so that a value at a limit stays exactly there."""
    law.check_targets(y)
    law = replace(law, reaches_low=bool(y.min() == law.low), reaches_high=bool(y.max() == law.high))
    shares = (repeated(y, weights) - law.low) / (law.high - law.low)
    inner = shares[(shares > 0) & (shares < 1)]
    if len(inner):
        mean, least = inner.mean(), _resolution(np.append(inner, (0, 1))) / 2
        spread = max(inner.std(), least) / (mean * (1 - mean))
        law = replace(
            law, centre=logit(mean), spread=spread, least_scale=least * (law.high - law.low)
        )
    return ScaledTarget(TargetScaling(0, 1), y, law)


def foretold(rows: Rows, y: np.ndarray) -> np.ndarray:
    """Which targets are far from the others for a reason that the inputs show."""
    return pilot_regression.is_explained(rows.inputs, rows.codes, y, _is_beyond_ends(y))


def is_outlier(y: np.ndarray) -> np.ndarray:
    """Which targets are far from all the others. A long tail that ends in them does not count."""
    is_far = _is_beyond_ends(y)
    if is_far.any() and _is_amount(y, y[~is_far]):
        logs = np.log(np.abs(y[y != 0]))[:, None]
        ranges = Ranges.of(logs)
        is_far[y != 0] &= (logs > ranges.medians + 2 * ranges.reaches[1])[:, 0]
    return is_far


def _is_beyond_ends(y: np.ndarray) -> np.ndarray:
    return Ranges.of(y[:, None]).is_beyond(y[:, None], 0)[:, 0]


def _is_amount(y: np.ndarray, usual: np.ndarray) -> bool:
    if y.min() < 0 < y.max() or len(np.unique(usual)) < _FEWEST_VALUES:
        return False
    sizes = np.abs(usual)
    return bool(sizes.mean() < _NEAR_ZERO * sizes.std() and skew(sizes) > _LEAST_SKEW)


def _has_many_zeros(y: np.ndarray) -> bool:
    """Whether zeros are far commoner than rounding would make any one value."""
    counts = np.unique(y[y != 0], return_counts=True)[1]
    if len(counts) < _FEWEST_VALUES:
        return False
    return bool((y == 0).sum() >= max(_LEAST_ZERO_SHARE * len(y), 3 * counts.max()))


def _by_size(y: np.ndarray, is_real: np.ndarray | None = None) -> TargetScaling:
    """Divide by the mean size, so that zero stays zero. A y that is never positive is mirrored."""
    sizes = np.abs(y[y != 0]) if y.any() else np.ones(1)
    is_kept = False if is_real is None else is_real[y != 0]
    unit = float(sizes[~_is_beyond_ends(sizes) | is_kept].mean())
    return TargetScaling(0.0, -unit if y.min() < 0 >= y.max() else unit)


def _resolution(y: np.ndarray) -> float:
    """How far a typical row's target is from the nearest other value."""
    values, places = np.unique(y, return_inverse=True)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    return float(np.median(np.minimum(gaps[:-1], gaps[1:])[places].clip(max=1)))

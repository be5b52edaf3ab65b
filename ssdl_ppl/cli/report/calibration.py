"""Whether stated probabilities came true on the held-out rows.

The figure and the verdict are both made from one `Calibration`, so they cannot disagree.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import stats

from ssdl_ppl.cli.held_out import HeldOutFit
from ssdl_ppl.cli.report.survival import kaplan_meier
from ssdl_ppl.estimators.scores import coverages
from ssdl_ppl.tables.outcomes import with_events

_FALSE_ALARM = 0.05
"""The most chance that an honest model has any point outside its band."""
_LEVELS = (0.25, 0.5, 0.65, 0.8, 0.9, 0.95)
"""Of the intervals. More would widen each one's band."""
_EDGES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98)
"""Of the bins of probabilities, finer at the ends, where a few points are a large factor."""
_FEWEST_ROWS = 25
"""A bin with fewer joins its neighbour, since its band would say nothing."""
_EVENT_LEVELS = (0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9)
"""The probabilities of having had the event."""
_FEWEST_FOLLOWED = 10
"""A level is left out if censoring and events have left fewer rows by then."""


@dataclass(frozen=True)
class Calibration:
    kind: str
    """What is stated: "intervals", "positive class", "named class" or "events"."""
    stated: np.ndarray
    found: np.ndarray
    sizes: np.ndarray
    """The independent rows of equal weight that each share is worth."""
    levels: tuple[float, ...] = ()
    """Of intervals. An atom at a bound makes the stated probability larger."""

    @cached_property
    def band(self) -> np.ndarray:
        """The least and the greatest shares that chance explains, at all the points together."""
        sizes, level = self.sizes.round().clip(1), 1 - _FALSE_ALARM / len(self.stated)
        return np.divide(stats.binom.interval(level, sizes, self.stated.clip(0, 1)), sizes)

    @property
    def sides(self) -> np.ndarray:
        """-1 for a share below its band, 1 for one above it, and otherwise 0."""
        return 1 * (self.found > self.band[1] + 1e-9) - (self.found < self.band[0] - 1e-9)


def calibration_of(held_out: HeldOutFit) -> Calibration | None:
    """None if the model states no probabilities, or too few rows were followed to check any."""
    if (points := _of_rows(held_out)) is None or held_out.rows.groups is None:
        return points
    # A group's rows miss together, so it is safe to count them as one.
    return replace(points, sizes=np.minimum(points.sizes, held_out.n_units))


def _of_rows(held_out: HeldOutFit) -> Calibration | None:
    truth, predicted, weights = held_out.truth, held_out.predicted, held_out.weights
    if held_out.outcome == "two classes":
        return of_probabilities("positive class", predicted[:, 1], truth == 1, weights)
    if predicted.ndim == 2:
        is_right = predicted.argmax(1) == truth
        return of_probabilities("named class", predicted.max(1), is_right, weights)
    estimator, rows = held_out.estimator, held_out.rows
    if held_out.outcome == "survival":
        censored = with_events(np.zeros(len(truth)), rows.y, rows.entry)
        risks = -np.expm1(estimator.log_predictive_density(rows.X, censored))
        return of_risks(risks, truth["event"], weights)
    if not estimator.likelihood_.has_density:
        return None
    levels = _LEVELS
    shares = list(coverages(estimator, rows.X, truth, levels, weights, rows.exposure))
    stated = [expected or level for level, (_, expected) in zip(levels, shares, strict=True)]
    found, sizes = [share for share, _ in shares], np.full(len(levels), _worth(weights))
    return Calibration("intervals", np.array(stated), np.array(found), sizes, levels)


def of_probabilities(
    kind: str, probabilities: np.ndarray, came_true: np.ndarray, weights: np.ndarray
) -> Calibration:
    places, bins = np.digitize(probabilities, _EDGES), [np.empty(0, int)]
    for place in np.unique(places):
        if min(len(bins[-1]), (places >= place).sum()) >= _FEWEST_ROWS:
            bins.append(np.empty(0, int))
        bins[-1] = np.append(bins[-1], np.flatnonzero(places == place))
    stated, found = (
        np.array([np.average(values[rows], weights=weights[rows]) for rows in bins])
        for values in (probabilities, came_true)
    )
    return Calibration(kind, stated, found, np.array([_worth(weights[rows]) for rows in bins]))


def of_risks(risks: np.ndarray, event: np.ndarray, weights: np.ndarray) -> Calibration | None:
    """`risks` has each row's stated probability of an event by its own time, from its entry on.

    An honest model makes the risks at the events uniform. Censoring hides some, so their law is
    estimated as Kaplan and Meier do.
    """
    levels = [x for x in _EVENT_LEVELS if (risks >= x).sum() >= _FEWEST_FOLLOWED]
    if not levels:
        return None

    def size(level: float) -> float:
        """From Greenwood's variance, under the hazard 1 / (1 - u) of a uniform law."""
        grid = level * (np.arange(50) + 0.5) / 50
        followed = np.array([_worth(weights[risks >= u]) for u in grid])
        return 1 / ((1 - level) * np.mean(1 / ((1 - grid) * followed)))

    found = 1 - kaplan_meier(risks, event, weights, np.array(levels))
    return Calibration("events", np.array(levels), found, np.array(list(map(size, levels))))


def _worth(weights: np.ndarray) -> float:
    """Kish's effective number of rows."""
    return float(weights.sum() ** 2 / (weights @ weights))

"""Where a column's values usually lie, measured so that a few cells cannot move it."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from ssdl_ppl.tables.weights import repeated

SCORES = np.linspace(-3, 3, 61)
"""The normal scores at which a column's quantiles are kept."""
# What counts as an outlier. A reach is the distance from the median to the bulk's edge.
_TAIL = 0.01
"""The share of values on each side of the bulk that may be outliers without moving it."""
_TAIL_REACHES = 2
"""A long tail ends this far from the median, or farther if a Gaussian column often would."""
_OUTLIER_REACHES = 3
"""An outlier is this far beyond the bulk: 9 sds from the mean of a Gaussian column."""
_GROSS_REACHES = 100
"""A gross outlier is this far beyond the ends: over 200 sds in a Gaussian column.

It is read at prediction too, so another value changes what saved models predict.
"""
_MOST_GROSS = 4
"""More gross outliers are no typing errors, so their column is skewed and they are kept."""
_SKEWED_IQRS = 10
"""A bulk of this many interquartile ranges hides the differences between most of its values."""
_SURE_REACHES = 0.5
"""So far past the ends a trend surely goes on. New rows like the old ones seldom pass it."""
_STEP_SCORES, _STEP_WIDTH = (-1.5, -0.6, 0, 0.6, 1.5), 0.12
"""Where a monotone column's soft steps lie, and their width as a share of the outer two's span."""


@dataclass(frozen=True, eq=False)
class Ranges:
    """Robust summaries of each column, along the last axis. Missing values are ignored."""

    quantiles: np.ndarray
    """At `SCORES`."""
    ends: np.ndarray
    """The least and the greatest value that is no outlier, or for inputs no gross one."""
    reaches: np.ndarray
    """From the median down to the 1st percentile, and up to the 99th."""
    is_skewed: np.ndarray
    is_ranked: np.ndarray
    """Whether its largest values hide the differences between the others, so that ranks help."""
    knees: np.ndarray | None = None
    """If given, a column levels off beyond these, within a quarter of their distance."""
    is_monotone: np.ndarray | bool = False
    """Whether a larger value must never be read as a smaller one, however far out it is."""

    @classmethod
    def of(cls, X: np.ndarray, weights: np.ndarray | None = None) -> Self:
        d = X.shape[1]
        parts = np.empty((len(SCORES), d)), np.empty((2, d)), np.empty((2, d)), np.empty(d, bool)
        for j, values in enumerate(X.T):
            is_known = ~np.isnan(values)
            known = repeated(values[is_known], None if weights is None else weights[is_known])
            parts[0][:, j], parts[1][:, j], parts[2][:, j], parts[3][j] = _measured(known)
        return cls(*parts, is_ranked=parts[-1])

    @classmethod
    def of_inputs(cls, X: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """The ends take in every training value but the gross outliers, so none is altered."""
        self = cls.of(X, weights)
        while (is_long := self.is_beyond(X, 0) & ~self.is_gross_outlier(X)).any():
            inside = np.vstack([self.ends, np.where(is_long, X, self.medians)[is_long.any(1)]])
            self = replace(self, ends=np.array([inside.min(0), inside.max(0)]))
        by_chance = ndtri(_TAIL / 2 / len(X)) / ndtri(_TAIL)
        farthest = max(_TAIL_REACHES, by_chance) * self.reaches
        has_tail = np.abs(self.ends - self.medians) > farthest
        return replace(self, is_ranked=self.is_skewed | has_tail.any(0))

    @property
    def medians(self) -> np.ndarray:
        return self.quantiles[len(SCORES) // 2]

    def is_beyond(self, X: np.ndarray, n_reaches: float) -> np.ndarray:
        low, high = self._limits(n_reaches)
        return (low > X) | (high < X)

    def is_gross_outlier(self, X: np.ndarray) -> np.ndarray:
        """Too far out to be the same measurement. In a skewed column nothing is."""
        is_exempt = self.is_skewed | self.is_monotone
        return self.is_beyond(X, _GROSS_REACHES) & ~is_exempt & (self.reaches[0] > 0)

    def clipped(self, X: np.ndarray) -> np.ndarray:
        """Unchanged up to one reach past the ends, and levelling off smoothly within another."""
        return _levelled(X, self._limits(1), self.reaches)

    def scores(self, values: np.ndarray, column: int | np.integer) -> np.ndarray:
        """Ranks among the column's values, on the scale of a standard normal."""
        knots, tie = np.unique(self.quantiles[:, column], return_inverse=True)
        return np.interp(values, knots, np.bincount(tie, SCORES) / np.bincount(tie))

    @property
    def derived(self) -> list[tuple[int, str]]:
        """The column and the name of each input that `transformed` appends."""
        ranks = [(j, "rank") for j in np.flatnonzero(self.is_ranked).tolist()]
        steps = product(np.flatnonzero(self.is_monotone).tolist(), range(len(_STEP_SCORES)))
        return ranks + [(j, f"step {k + 1}") for j, k in steps]

    def _steps(self, values: np.ndarray, column: int | np.integer) -> np.ndarray:
        """Rising shapes, in place of the additive path's waves, which rise and fall."""
        knots = np.interp(_STEP_SCORES, SCORES, self.quantiles[:, column])
        span = np.ptp(knots) or np.ptp(self.ends[:, column]) or 1
        return np.tanh((values[:, None] - knots) / (_STEP_WIDTH * span))

    def doubted(self, X: np.ndarray) -> np.ndarray:
        """How much of each value lies where no training row shows whether a trend goes on.

        It is 0 near the ends, and from one reach past them all that lies beyond.
        """
        excess = X - X.clip(*self.ends)
        reach = np.where(excess < 0, *self.reaches)
        distance = np.divide(np.abs(excess), reach, np.zeros(X.shape), where=reach > 0)
        doubted = excess * ((distance - _SURE_REACHES) / (1 - _SURE_REACHES)).clip(0, 1)
        if np.any(self.is_monotone):
            doubted = np.where(self.is_monotone, X - self.clipped(X), doubted)
        return np.nan_to_num(doubted)

    def transformed(self, design: np.ndarray, continuation: np.ndarray | None = None) -> np.ndarray:
        """Hold in the design's first columns, which these describe, and append the `derived`.

        A gross outlier becomes its column's median. A far value is clipped, or keeps the share of
        its `doubted` part that its row's `continuation` says.
        """
        own, rest = np.split(design, [len(self.medians)], axis=1)
        if self.is_beyond(own, _SURE_REACHES).any():
            own = np.where(self.is_gross_outlier(own), self.medians, own)
        elif not self.derived and self.knees is None:
            return design
        ranks = [self.scores(own[:, j], j)[:, None] for j in np.flatnonzero(self.is_ranked)]
        steps = [self._steps(own[:, j], j) for j in np.flatnonzero(self.is_monotone)]
        if continuation is None:
            own = self.clipped(own)
        else:
            own = own + (continuation[:, None] - 1) * self.doubted(own)
        if self.knees is not None:
            own = _levelled(own, self.knees, np.ptp(self.knees, axis=0) / [[4], [4]])
        return np.hstack([own, rest, *ranks, *steps])

    def _limits(self, n_reaches: float) -> np.ndarray:
        return self.ends + n_reaches * self.reaches * [[-1], [1]]


def _levelled(X: np.ndarray, limits: np.ndarray, rooms: np.ndarray) -> np.ndarray:
    """Unchanged between the limits, and smoothly held within the room beyond each."""
    result = X.clip(*limits)
    if not (is_far := result != X).any():
        return result
    rows, columns = np.nonzero(is_far)
    excess = X[rows, columns] - result[rows, columns]
    room = rooms[(excess > 0).astype(int), columns]
    result[rows, columns] += room * np.tanh(excess / np.where(room > 0, room, 1))
    return result


def _measured(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    values = np.sort(values)
    median = values[len(values) // 2]
    # Without the median's ties, a column that is mostly zeros is measured by its other values.
    others = values[values != median] if values[0] < values[-1] else values
    inset = min(int(np.ceil(_TAIL * len(others))), (len(others) - 1) // 4)
    bulk = np.array([min(others[inset], median), max(others[-1 - inset], median)])
    reaches = np.abs(bulk - median).clip(np.ptp(bulk) / 4)
    low, high = bulk + _OUTLIER_REACHES * reaches * [-1, 1]
    ends = values[(low <= values) & (values <= high)][[0, -1]]
    spread = others[-1 - len(others) // 4] - others[len(others) // 4]
    is_skewed = 0 < _SKEWED_IQRS * spread < others[-1 - inset] - others[inset]
    low, high = ends + _GROSS_REACHES * reaches * [-1, 1]
    is_skewed |= np.count_nonzero((values < low) | (high < values)) > _MOST_GROSS
    quantiles = np.interp(ndtr(SCORES) * len(values) - 0.5, np.arange(len(values)), values)
    return quantiles if is_skewed else quantiles.clip(*ends), ends, reaches, is_skewed

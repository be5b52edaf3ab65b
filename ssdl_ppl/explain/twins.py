"""Columns that nearly repeat each other, so that one cannot be set without the other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtr
from scipy.stats import rankdata

from ssdl_ppl.tables.encoding import Column
from ssdl_ppl.tables.ranges import SCORES

_LEAST_SHARE = 0.9
"""Of each one's variation, which the other explains. It is a variance inflation of 10."""
_FEWEST_ROWS = 20
"""Beyond one for each level. With fewer, two columns may agree by chance."""
_N_BINS = 32
"""A number is cut at this many quantiles, to see whether it tells a category's level."""


@dataclass(frozen=True, eq=False)
class Twins:
    """The near twins of one column, and how they follow it. It holds no row of the table."""

    leader: int
    places: Sequence[int] = ()
    """Of the twins, among the table's columns."""
    knots: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """The leader's quantiles, or its levels and last a gap."""
    codes: np.ndarray = field(default_factory=lambda: np.zeros((0, 1)))
    """Each twin's typical code at each knot."""

    def along(self, columns: Sequence[Column], grid: np.ndarray) -> dict[int, np.ndarray]:
        """For each twin, its code at each of the leader's `grid`."""
        if has_levels := columns[self.leader].kind == "category":
            nearest = np.nan_to_num(grid, nan=-1).astype(int)
        else:
            nearest = np.abs(grid[:, None] - self.knots).argmin(1)
        found = {}
        for j, codes in zip(self.places, self.codes, strict=True):
            is_stepped = has_levels or columns[j].kind == "category"
            found[j] = codes[nearest] if is_stepped else _extended(grid, self.knots, codes)
        return found


def find_twins(
    columns: Sequence[Column], sample: np.ndarray, places: np.ndarray, leaders: Sequence[int]
) -> list[Twins]:
    """For each of `leaders`. `sample` has the codes of the columns at `places`, which hold them."""
    values = {j: _Values.of(columns[j], own) for j, own in zip(places, sample.T, strict=True)}

    def of_leader(leader: int) -> Twins:
        own, levels = values[leader], np.append(np.arange(len(columns[leader].levels)), np.inf)
        pairs = {j: own.paired(other) for j, other in values.items() if j != leader}
        pairs = {j: pair for j, pair in pairs.items() if pair and _are_twins(*pair)}
        if not pairs:
            return Twins(leader)
        knots = levels if own.is_category else _quantiles(own.codes)
        codes = np.array([_typical(first, second, knots) for first, second in pairs.values()])
        return Twins(leader, list(map(int, pairs)), knots, codes)

    return list(map(of_leader, leaders))


@dataclass(frozen=True)
class _Values:
    codes: np.ndarray
    is_category: bool

    @classmethod
    def of(cls, column: Column, codes: np.ndarray) -> "_Values":
        """A category's gap is a level."""
        is_category = column.kind == "category"
        return cls(np.where(is_category & np.isnan(codes), np.inf, codes), is_category)

    def paired(self, other: "_Values") -> "list[_Values]":
        """On the rows that have both. Empty if one is fixed there."""
        pair = [self, other]
        if not (has_both := ~np.isnan(self.codes + other.codes)).all():
            pair = [_Values(own.codes[has_both], own.is_category) for own in pair]
        is_telling = has_both.sum() > _FEWEST_ROWS and all(x.cells.any() for x in pair)
        return pair if is_telling else []

    @cached_property
    def ranks(self) -> np.ndarray:
        """Centred, and with a length of 1."""
        centred = rankdata(self.codes) - (len(self.codes) + 1) / 2
        return centred / np.linalg.norm(centred)

    @cached_property
    def cells(self) -> np.ndarray:
        """The number of each row's level or bin."""
        values, cells = np.unique(self.codes, return_inverse=True)
        if self.is_category or len(values) <= _N_BINS:
            return cells
        bins = rankdata(self.codes) * _N_BINS // (len(cells) + 1)
        return np.unique(bins, return_inverse=True)[1]

    @cached_property
    def spread(self) -> float:
        return self.spread_within(np.zeros(len(self.codes), int))

    def spread_within(self, cells: np.ndarray) -> float:
        """The variance of the ranks, or of the levels' indicators, about each cell's mean."""
        sizes = np.bincount(cells)
        if self.is_category:
            pairs, counts = np.unique(cells + len(sizes) * self.cells, return_counts=True)
            squares = len(cells) - (counts**2 / sizes[pairs % len(sizes)]).sum()
        else:
            squares = ((self.ranks - (np.bincount(cells, self.ranks) / sizes)[cells]) ** 2).sum()
        spare = len(cells) - len(sizes)
        return squares / spare if spare >= _FEWEST_ROWS else np.inf


def _are_twins(first: _Values, second: _Values) -> bool:
    if not (first.is_category or second.is_category):
        return (first.ranks @ second.ranks) ** 2 >= _LEAST_SHARE
    return all(
        own.spread_within(other.cells) <= (1 - _LEAST_SHARE) * own.spread
        for own, other in ((first, second), (second, first))
    )


def _typical(leader: _Values, twin: _Values, grid: np.ndarray) -> np.ndarray:
    """Between numbers, the value of the same rank. Otherwise the median, or the commonest level."""
    if not (leader.is_category or twin.is_category):
        matched = np.sort(twin.codes)[:: 1 if leader.ranks @ twin.ranks > 0 else -1]
        knots, starts, sizes = np.unique(np.sort(leader.codes), True, return_counts=True)
        return _extended(grid, knots, matched[starts + sizes // 2])
    typical = []
    for code in grid:
        if leader.is_category:
            is_near = leader.codes == code
        else:
            is_near = leader.cells == leader.cells[np.abs(leader.codes - code).argmin()]
        near = twin.codes[is_near] if is_near.any() else twin.codes
        levels, counts = np.unique(near, return_counts=True)
        typical.append(levels[counts.argmax()] if twin.is_category else _median(near, twin.codes))
    return np.where(np.isinf(typical), np.nan, typical)


def _median(near: np.ndarray, column: np.ndarray) -> float:
    """A value that is one row's own gives way to the column's nearest quantile."""
    if np.count_nonzero(column == (median := np.median(near))) != 1:
        return median
    return min(_quantiles(column), key=lambda quantile: abs(quantile - median))


def _quantiles(codes: np.ndarray) -> np.ndarray:
    """Between the rows' values. A number with a few common values has just those."""
    values = np.unique(codes[~np.isnan(codes)])
    if len(values) <= min(_N_BINS, len(codes) / 4):
        return values
    return np.unique(np.nanquantile(codes, ndtr((SCORES[1:] + SCORES[:-1]) / 2)))


def _extended(grid: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Linear between the knots, and beyond them with the slope from the first to the last."""
    slope = (values[-1] - values[0]) / (np.ptp(knots) or 1)
    return np.interp(grid, knots, values) + slope * (grid - grid.clip(knots[0], knots[-1]))

"""Columns that nearly repeat each other, so that one cannot be set without the other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from ssdl_ppl.tables.encoding import Column


@dataclass(frozen=True)
class TwinSettings:
    """What makes two columns near twins."""

    least_share: float = 0.9
    """Of each one's variation, which the other explains. It is a variance inflation of 10."""
    fewest_rows: int = 20
    """Beyond one for each level. With fewer, two columns may agree by chance."""
    n_bins: int = 32
    """A number is cut at this many quantiles, to see whether it tells a category's level."""


SETTINGS = TwinSettings()


def twin_codes(
    columns: Sequence[Column], sample: np.ndarray, leader: int, grid: np.ndarray
) -> dict[int, np.ndarray]:
    """For each near twin of a column of `sample`: its typical code at each of that one's `grid`."""
    twins = {}
    for j, column in enumerate(columns):
        pair = _Values.paired((columns[leader], column), sample[:, [leader, j]])
        if j != leader and pair and _are_twins(*pair):
            twins[j] = _typical(pair[0], pair[1], grid)
    return twins


@dataclass(frozen=True)
class _Values:
    codes: np.ndarray
    is_category: bool

    @classmethod
    def paired(cls, columns: Sequence[Column], codes: np.ndarray) -> "list[_Values]":
        """On the rows that have both, where a category's gap is a level. Empty if one is fixed."""
        is_category = np.array([column.kind == "category" for column in columns])
        codes = np.where(is_category & np.isnan(codes), np.inf, codes)
        codes = codes[~np.isnan(codes).any(1)]
        if len(codes) <= SETTINGS.fewest_rows or (codes == codes[0]).all(0).any():
            return []
        return list(map(cls, codes.T, is_category))

    def cells(self) -> np.ndarray:
        """The number of each row's level or bin."""
        values, cells = np.unique(self.codes, return_inverse=True)
        if self.is_category or len(values) <= SETTINGS.n_bins:
            return cells
        bins = rankdata(self.codes) * SETTINGS.n_bins // (len(cells) + 1)
        return np.unique(bins, return_inverse=True)[1]

    def spread_within(self, cells: np.ndarray) -> float:
        """The variance of the ranks, or of the levels' indicators, about each cell's mean."""
        sizes = np.bincount(cells)
        if self.is_category:
            pairs, counts = np.unique(cells + len(sizes) * self.cells(), return_counts=True)
            squares = len(cells) - (counts**2 / sizes[pairs % len(sizes)]).sum()
        else:
            ranks = rankdata(self.codes)
            squares = ((ranks - (np.bincount(cells, ranks) / sizes)[cells]) ** 2).sum()
        spare = len(cells) - len(sizes)
        return squares / spare if spare >= SETTINGS.fewest_rows else np.inf


def _are_twins(first: _Values, second: _Values) -> bool:
    if not (first.is_category or second.is_category):
        return _rank_correlation(first, second) ** 2 >= SETTINGS.least_share
    one_cell = np.zeros(len(first.codes), int)
    return all(
        own.spread_within(other.cells()) <= (1 - SETTINGS.least_share) * own.spread_within(one_cell)
        for own, other in ((first, second), (second, first))
    )


def _rank_correlation(first: _Values, second: _Values) -> float:
    return np.corrcoef(rankdata(first.codes), rankdata(second.codes))[0, 1]


def _typical(leader: _Values, twin: _Values, grid: np.ndarray) -> np.ndarray:
    """Between numbers, the value of the same rank. Otherwise the median, or the commonest level."""
    if not (leader.is_category or twin.is_category):
        matched = np.sort(twin.codes)[:: 1 if _rank_correlation(leader, twin) > 0 else -1]
        knots, starts, sizes = np.unique(np.sort(leader.codes), True, return_counts=True)
        values = matched[starts + sizes // 2]
        slope = (values[-1] - values[0]) / (knots[-1] - knots[0])
        return np.interp(grid, knots, values) + slope * (grid - grid.clip(knots[0], knots[-1]))
    cells, typical = leader.cells(), []
    for code in np.where(np.isnan(grid), np.inf, grid):
        if leader.is_category:
            is_near = leader.codes == code
        else:
            is_near = cells == cells[np.abs(leader.codes - code).argmin()]
        near = twin.codes[is_near] if is_near.any() else twin.codes
        levels, counts = np.unique(near, return_counts=True)
        typical.append(levels[counts.argmax()] if twin.is_category else np.median(near))
    return np.where(np.isinf(typical), np.nan, typical)

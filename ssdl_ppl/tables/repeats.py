"""Rows that repeat exactly, and whether chance can explain them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import poisson

type _Column = np.ndarray | pd.Series


@dataclass(frozen=True)
class RepeatSettings:
    """The evidence that identical rows are copies, and no coincidences."""

    least_excess: int = 10
    """Identical pairs must be this many times what is expected."""
    significance: float = 1e-3
    """And a Poisson count must be this unlikely to reach their number."""
    few_kinds: int = 20
    """With no more different rows than this, a value that only one of them has is not rare."""
    least_expected: float = 0.1
    """A row of values so common that independent columns give it this often is never a copy."""


SETTINGS = RepeatSettings()


def row_numbers(columns: Iterable[_Column]) -> np.ndarray:
    """A number for each row, which the rows that equal it share."""
    return _numbered(sum(_hashes(_numbered(own), j) for j, own in enumerate(columns)))


def originals(columns: Sequence[_Column]) -> np.ndarray:
    """For each row, the first that it is a copy of, or itself if it is new or a coincidence."""
    rows = np.arange(len(columns[0]))
    if any(pd.Series(own).is_unique for own in columns[::-1][:10]):
        return rows
    numbers = row_numbers(columns)
    firsts = np.unique(numbers, return_index=True)[1]
    if len(firsts) == len(rows):
        return rows
    codes = [_numbered(own) for own in columns]
    n_pairs, expected = _n_pairs(numbers), _expected_pairs(codes, _n_pairs(numbers))
    if (
        n_pairs < SETTINGS.least_excess * expected
        or poisson.sf(n_pairs - 1, expected) > SETTINGS.significance
    ):
        return rows
    # A value that no other kind of row has is rare, unless there are only a few kinds.
    chances, itself = np.ones(len(firsts)), len(firsts) > SETTINGS.few_kinds
    for own in codes:
        chances *= (np.bincount(own[firsts]) - itself)[own[firsts]] / len(firsts)
    return np.where(len(rows) * chances[numbers] < SETTINGS.least_expected, firsts[numbers], rows)


def _expected_pairs(codes: list[np.ndarray], n_identical: float) -> float:
    """Where rows coincide by chance, many more agree in all columns but one.

    Those pairs, times the odds that two rows agree in that column, estimate the identical ones
    however the other columns depend on each other. The column that explains most is taken.
    """
    total, n_rows = sum(_hashes(own, j) for j, own in enumerate(codes)), len(codes[0])
    n_different, expected = n_rows * (n_rows - 1) / 2 - n_identical, 0.0
    for j, own in enumerate(codes):
        n_near = _n_pairs(_numbered(total - _hashes(own, j))) - n_identical
        n_agreeing = _n_pairs(own) - n_identical
        expected = max(expected, n_near * (n_agreeing + 1) / (n_different - n_agreeing + 1))
    return expected


def _numbered(values: _Column) -> np.ndarray:
    return pd.factorize(values, use_na_sentinel=False)[0]


def _hashes(codes: np.ndarray, column: int) -> np.ndarray:
    return pd.util.hash_array(codes + (column << 32))


def _n_pairs(numbers: np.ndarray) -> float:
    counts = np.bincount(numbers).astype(float)
    return counts @ (counts - 1) / 2

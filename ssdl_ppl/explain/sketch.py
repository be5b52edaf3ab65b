"""What an estimator learns of its training rows, so as to explain itself while keeping none."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ssdl_ppl._runtime.types import Record
from ssdl_ppl.explain.twins import Twins, find_twins
from ssdl_ppl.tables.encoding import MOST_INDICATORS, Column, Encoding

_N_BACKGROUND = 100
"""Each row that is explained is compared with all of these."""
_N_SWEEPS = 4
"""How often each of those may give way to a row that brings their means closer."""
_TWIN_ROWS = 1000
"""So many show which columns are near twins, and how one follows the other."""
_MOST_COLUMNS = 256
"""Of a wider table, only the columns that the predictions use are sketched."""


def sampled_rows(codes: np.ndarray, weights: np.ndarray, most: int) -> np.ndarray:
    """Row numbers in a random order, each as often as its weight asks, scaled down to `most`.

    The rows that they name are the same whether a row has a weight of 2 or stands there twice.
    """
    keys = np.zeros(len(codes), np.uint64)
    for values in codes.T:
        keys = pd.util.hash_array(keys) ^ pd.util.hash_array(values)
    order = np.argsort(keys, kind="stable")
    totals = np.cumsum(weights[order])
    n_rows = min(max(round(totals[-1]), np.count_nonzero(weights)), most)
    rows = order[np.searchsorted(totals, (np.arange(n_rows) + 0.5) * totals[-1] / n_rows, "right")]
    return np.random.default_rng(0).permutation(rows)


def representatives(drawn: list[np.ndarray], real: list[np.ndarray]) -> np.ndarray:
    """The numbers of some drawn rows whose means are near the real rows', as few random ones' are.

    Each list has the rows' inputs and their predictions. Each slice of the real predictions gets
    one row, which keeps their spread. The predictions' mean, which is the base value, counts as
    much as those of all the inputs together.
    """
    parts = [own - target.mean(0) for own, target in zip(drawn, real, strict=True)]
    features = np.hstack([part / (np.linalg.norm(part) or 1) for part in parts])
    order = np.argsort(drawn[1][:, -1], kind="stable")
    edges = np.quantile(real[1][:, -1], np.linspace(0, 1, _N_BACKGROUND + 1))
    starts, stops = (
        np.searchsorted(drawn[1][order, -1], edges, side) for side in ("left", "right")
    )
    # A slice that no drawn row falls in has its neighbours to choose from.
    spare = len(order) // _N_BACKGROUND // 4 + 1
    slices = [order[max(a - spare, 0) : b + spare] for a, b in zip(starts, stops[1:], strict=False)]
    chosen = np.array([rows[len(rows) // 2] for rows in slices])
    for number, rows in _N_SWEEPS * list(enumerate(slices)):
        others = features[chosen].sum(0) - features[chosen[number]]
        chosen[number] = rows[((others + features[rows]) ** 2).sum(1).argmin()]
    return chosen


def level_counts(column: Column, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The rows at each level of a category, and last those that lack it. Empty for other kinds."""
    if column.kind != "category":
        return np.zeros(0)
    numbers, is_known = np.where(np.isnan(codes), len(column.levels), codes), ~(codes < 0)
    return np.bincount(numbers[is_known].astype(int), weights[is_known], len(column.levels) + 1)


@dataclass(frozen=True, eq=False)
class Sketch:
    """`background` and `sample` are codes, of the table's `columns` alone."""

    columns: np.ndarray
    background: np.ndarray
    counts: np.ndarray
    """The `level_counts` of all the table's columns, end to end."""
    twins: list[Twins]
    """Of the columns that are likely to act."""
    sample: np.ndarray | None = None
    """Training rows, if it has those in the place of `twins`."""

    @classmethod
    def of(
        cls,
        encoding: Encoding,
        codes: np.ndarray,
        weights: np.ndarray,
        background: np.ndarray,
        used: np.ndarray,
        likely: np.ndarray,
    ) -> Self:
        columns = used if codes.shape[1] > _MOST_COLUMNS else np.arange(codes.shape[1])
        rows = sampled_rows(codes, weights, _TWIN_ROWS)
        for j in columns:
            # A rare level needs a row too, to show what its twin is then.
            if 0 < len(encoding.columns[j].levels) <= MOST_INDICATORS:
                unmet = np.flatnonzero(~np.isin(codes[:, j], codes[rows, j]) & (weights > 0))
                rows = np.append(rows, unmet[np.unique(codes[unmet, j], return_index=True)[1]])
        counts = [level_counts(own, codes[:, j], weights) for j, own in enumerate(encoding.columns)]
        leaders = np.intersect1d(likely, columns).tolist()
        twins = find_twins(encoding.columns, codes[rows][:, columns], columns, leaders)
        return cls(columns, background[:, columns], np.concatenate(counts), twins)

    def background_codes(self, encoding: Encoding) -> np.ndarray:
        """With every column of the table. Those that were not kept do not act, and hold 0."""
        codes = np.zeros((len(self.background), len(encoding.columns)))
        codes[:, self.columns] = self.background
        return codes

    def counts_of(self, encoding: Encoding, column: int) -> np.ndarray:
        sizes = [(len(own.levels) + 1) * (own.kind == "category") for own in encoding.columns]
        return self.counts[sum(sizes[:column]) :][: sizes[column]]

    def twins_of(self, encoding: Encoding, leader: int, X: np.ndarray) -> Twins:
        """The codes X stand in for the training rows if nothing is known of this column's twins."""
        if known := [own for own in self.twins if own.leader == leader]:
            return known[0]
        places, sample = np.arange(X.shape[1]), X[:: -(-len(X) // _TWIN_ROWS)]
        if self.sample is not None and leader in self.columns:
            places, sample = self.columns, self.sample
        return find_twins(encoding.columns, sample, places, [leader])[0]

    def to_record(self) -> Record:
        # Most columns have no twin, and each array is an entry of the archive.
        twins = [vars(own) if own.places else {"leader": own.leader} for own in self.twins]
        return vars(self) | {"twins": twins}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        twins: Record = {"twins": [Twins(**own) for own in record["twins"]]}
        return cls(**record | twins)

"""What an estimator keeps of its training rows, so as to explain itself without them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ssdl_ppl.tables.encoding import MOST_INDICATORS, Column, Encoding


@dataclass(frozen=True)
class KeptRowSettings:
    """How many rows are kept. All of them enlarge the saved file."""

    n_background: int = 100
    """Each row that is explained is compared with all of these."""
    n_sweeps: int = 4
    """How often each of those may give way to a row that brings their means closer."""
    n_sampled: int = 1000
    """They show which columns are near twins, and how one follows the other."""
    most_columns: int = 256
    """Of a wider table, only the columns that the predictions use are kept."""


SETTINGS = KeptRowSettings()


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


def representatives(design: np.ndarray, predictions: np.ndarray, n_rows: int) -> np.ndarray:
    """Rows whose means are near those of all the rows, which a random choice would miss.

    Each slice of the sorted predictions gives one row, which keeps their spread. The predictions'
    mean, which is the base value, counts as much as those of all the inputs together.
    """
    if len(design) <= n_rows:
        return np.arange(len(design))
    parts = [part - part.mean(0) for part in (design, predictions)]
    features = np.hstack([part / (np.linalg.norm(part) or 1) for part in parts])
    slices = np.array_split(np.argsort(predictions[:, -1], kind="stable"), n_rows)
    chosen = np.array([rows[len(rows) // 2] for rows in slices])
    for number, rows in SETTINGS.n_sweeps * list(enumerate(slices)):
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
class KeptRows:
    """`background` and `sample` are codes, of the table's `columns` alone."""

    columns: np.ndarray
    background: np.ndarray
    sample: np.ndarray
    counts: np.ndarray
    """The `level_counts` of all the table's columns, end to end."""

    @classmethod
    def of(
        cls,
        encoding: Encoding,
        codes: np.ndarray,
        weights: np.ndarray,
        background: np.ndarray,
        used: np.ndarray,
    ) -> Self:
        columns = used if codes.shape[1] > SETTINGS.most_columns else np.arange(codes.shape[1])
        rows = sampled_rows(codes, weights, SETTINGS.n_sampled)
        for j in columns:
            # A rare level needs a row too, to show what its twin is then.
            if 0 < len(encoding.columns[j].levels) <= MOST_INDICATORS:
                unmet = np.flatnonzero(~np.isin(codes[:, j], codes[rows, j]) & (weights > 0))
                rows = np.append(rows, unmet[np.unique(codes[unmet, j], return_index=True)[1]])
        counts = [level_counts(own, codes[:, j], weights) for j, own in enumerate(encoding.columns)]
        return cls(columns, background[:, columns], codes[rows][:, columns], np.concatenate(counts))

    def background_codes(self, encoding: Encoding) -> np.ndarray:
        """With every column of the table. Those that were not kept do not act, and hold 0."""
        codes = np.zeros((len(self.background), len(encoding.columns)))
        codes[:, self.columns] = self.background
        return codes

    def counts_of(self, encoding: Encoding, column: int) -> np.ndarray:
        sizes = [(len(own.levels) + 1) * (own.kind == "category") for own in encoding.columns]
        return self.counts[sum(sizes[:column]) :][: sizes[column]]

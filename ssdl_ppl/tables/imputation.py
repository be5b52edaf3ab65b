"""The law of a row's inputs, and so that of an unknown cell given the rest of its row.

Numbers follow a Gaussian copula over their training quantiles. A missing category is drawn by the
levels' shares. One that is new acts as a known level does, each as likely as another, unless its
column has level effects, whose prior then serves.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc

from ssdl_ppl._runtime.types import Record
from ssdl_ppl.tables.encoding import UNSEEN, Encoding
from ssdl_ppl.tables.ranges import SCORES, Ranges
from ssdl_ppl.tables.weights import repeated

N_COMPLETIONS = 50
"""Versions of a row with unknown cells. More resolve their law better, and are slower."""
_FEWEST_GAPS = 20
"""From this many gaps in a column, the model has learned what one means."""
_MOST_LINKED = 128
"""Columns in the copula. Each row with a gap solves a linear system of about this size."""
_MOST_ROWS = 10_000
"""Rows that estimate the correlations. More are slower, and less noisy."""
CONTINUATIONS = np.random.default_rng(0).permutation(
    np.linspace(-0.25, 1.25, N_COMPLETIONS).clip(0)
)
"""For each completion, the share of a trend that goes on past the training range. In a sixth it
stops, and in a sixth it goes on in full or steepens, so that the usual intervals hold both."""


@dataclass(frozen=True, eq=False)
class Imputation:
    encoding: Encoding
    ranges: Ranges
    knows_gaps: np.ndarray
    linked: np.ndarray
    """The columns of `ranges` that the copula joins. The others are independent."""
    correlation: np.ndarray
    doubts_trends: bool = True
    """If not, every trend is sure to level off past the training range."""

    @classmethod
    def of(
        cls,
        encoding: Encoding,
        ranges: Ranges,
        codes: np.ndarray,
        importance: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> Self:
        """Of a wide table, only the columns of most `importance` are linked."""
        plain, varies = encoding.plain, np.flatnonzero(ranges.reaches[0] > 0)
        order = np.argsort(-importance[plain[varies]], kind="stable")
        linked = varies[order[:_MOST_LINKED]]
        numbers = repeated(np.arange(len(codes)), weights)
        rows = codes[numbers[:: -(-len(numbers) // _MOST_ROWS)]]
        scores = np.nan_to_num(_scores(ranges, rows[:, plain], linked))
        scores -= scores.mean(0)
        # The ridge matters only with about as many columns as rows. Ledoit and Wolf's would also
        # shrink the correlation of near duplicates, which makes a gap in one of them harmless.
        ridge = (len(linked) / len(rows)) ** 2 + 1e-6
        covariance = scores.T @ scores / len(rows) + ridge * np.eye(len(linked))
        spread = np.sqrt(covariance.diagonal())
        correlation = covariance / spread / spread[:, None]
        knows_gaps = np.isnan(codes).sum(0) >= _FEWEST_GAPS
        return cls(encoding, ranges, knows_gaps, linked, correlation)

    def flags(self, codes: np.ndarray) -> dict[str, np.ndarray]:
        """The cells of each kind that training did not prepare the model for."""
        plain, is_far = self.encoding.plain, np.zeros(codes.shape, bool)
        is_far[:, plain] = self.ranges.is_beyond(codes[:, plain], 1) & (self.ranges.reaches[0] > 0)
        is_unseen = codes == UNSEEN
        is_unseen[:, plain] = False
        return {"missing": np.isnan(codes) & ~self.knows_gaps, "unseen": is_unseen, "far": is_far}

    def is_unknown(self, codes: np.ndarray) -> np.ndarray:
        flags, plain = self.flags(codes), self.encoding.plain
        flags["far"][:, plain] &= self.ranges.is_gross_outlier(codes[:, plain])
        flags["unseen"][:, [column.has_effects for column in self.encoding.columns]] = False
        return flags["missing"] | flags["unseen"] | flags["far"]

    def is_doubted(self, codes: np.ndarray) -> np.ndarray:
        """The cells to which a trend may or may not go on."""
        is_doubted, plain = np.zeros(codes.shape, bool), self.encoding.plain
        if self.doubts_trends:
            rows = self.ranges.is_beyond(codes[:, plain], 0).any(1)
            is_doubted[np.ix_(rows, plain)] = self.ranges.doubted(codes[rows][:, plain]) != 0
        return is_doubted

    def completions(self, codes: np.ndarray) -> Iterator[np.ndarray]:
        """`n_completions` copies of the codes, with stratified draws in the unknown cells."""
        is_unknown, n_copies = self.is_unknown(codes), N_COMPLETIONS
        columns = np.flatnonzero(is_unknown.any(0)).tolist()
        strata = qmc.LatinHypercube(codes.shape[1], scramble=False, rng=0).random(n_copies)
        # A monotone column tells nothing of a gap, or the prediction could go against it.
        (given := codes.copy())[:, self.encoding.plain[np.flatnonzero(self.ranges.is_monotone)]] = (
            np.nan
        )
        # Each row starts at a place of its own, so that different rows' gaps are independent.
        starts = pd.util.hash_pandas_object(pd.DataFrame(given), index=False) % n_copies
        order = (np.arange(n_copies)[:, None] + starts.to_numpy(int)) % n_copies
        levels = {j: strata[order, j] for j in columns}
        drawn = self._numbers(given, is_unknown, levels)
        for j in set(columns) - set(drawn):
            shares = np.array(self.encoding.columns[j].shares[:-1])
            by_share = np.searchsorted(np.cumsum(shares)[:-1], levels[j] * shares.sum())
            drawn[j] = np.where(np.isnan(codes[:, j]), by_share, strata[:, [j]] * len(shares) // 1)
        for number in range(n_copies):
            completed = codes.copy()
            for j, values in drawn.items():
                completed[:, j] = np.where(is_unknown[:, j], values[number], codes[:, j])
            yield completed

    def invented(self, gap_shares: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """The codes of rows that are drawn whole, with each column's share of gaps."""
        plain, columns = self.encoding.plain, self.encoding.columns
        codes, normals = np.zeros((n_rows, len(columns))), rng.normal(size=(n_rows, len(plain)))
        normals[:, self.linked] = normals[:, self.linked] @ np.linalg.cholesky(self.correlation).T
        # The nearest quantile, since a value in between may be one that the column cannot have.
        knots = np.searchsorted((SCORES[1:] + SCORES[:-1]) / 2, normals)
        values = np.vstack([self.ranges.ends[0], self.ranges.quantiles[1:-1], self.ranges.ends[1]])
        codes[:, plain] = np.take_along_axis(values, knots, 0)
        for j, column in enumerate(columns):
            if shares := column.shares[:-1]:
                codes[:, j] = rng.choice(len(shares), n_rows, p=np.divide(shares, sum(shares)))
            elif known := column.known:
                codes[:, j] = np.take(known, np.searchsorted(known, codes[:, j]), mode="clip")
        return np.where(rng.random(codes.shape) < gap_shares, np.nan, codes)

    def _numbers(
        self, codes: np.ndarray, is_unknown: np.ndarray, levels: dict[int, np.ndarray]
    ) -> dict[int, np.ndarray]:
        """Values (completions, rows) for the numbers and dates among `levels`' columns."""
        plain, linked = self.encoding.plain, self.encoding.plain[self.linked]
        normals = {j: ndtri(own) for j, own in levels.items()}
        scores = _scores(self.ranges, codes[:, plain], self.linked)
        for row, is_wanted in enumerate(is_unknown[:, linked]):
            if not is_wanted.any():
                continue
            is_given = ~is_wanted & ~np.isnan(scores[row])
            cross = self.correlation[np.ix_(is_given, is_wanted)]
            slopes = np.linalg.solve(self.correlation[np.ix_(is_given, is_given)], cross)
            root = np.linalg.cholesky(
                self.correlation[np.ix_(is_wanted, is_wanted)] - cross.T @ slopes
            )
            noise = root @ [normals[j][:, row] for j in linked[is_wanted]]
            means = scores[row, is_given] @ slopes
            for j, mean, own in zip(linked[is_wanted], means, noise, strict=True):
                normals[j][:, row] = mean + own
        return {
            j: np.interp(normals[j], SCORES, self.ranges.quantiles[:, place])
            for place, j in enumerate(plain)
            if j in normals
        }

    def to_record(self) -> Record:
        return {name: x for name, x in vars(self).items() if name not in ("encoding", "ranges")}


def _scores(ranges: Ranges, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    values = np.where(ranges.is_gross_outlier(values), np.nan, values)
    scores = [ranges.scores(values[:, j], j) for j in columns]
    return np.reshape(scores, (len(columns), len(values))).T

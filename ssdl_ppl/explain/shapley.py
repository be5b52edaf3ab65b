"""Shapley contributions of a row's columns, against a background of other rows.

A coalition of columns is worth the mean, over the background, of the prediction for a row that has
those columns from the explained row and the others from the background's. That is a mean of one
game for each background row, and in each game only the columns in use that differ are players.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import comb

from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.own_warnings import held_back, warn
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl.errors import DataWarning
from ssdl_ppl.explain.expectations import Expectations
from ssdl_ppl.explain.explanation import Explanation
from ssdl_ppl.explain.fitted import Fitted
from ssdl_ppl.explain.input_sums import InputSums
from ssdl_ppl.tables.design import Design

_MOST_EXACT = 7
"""A game of at most this many columns is solved exactly, from all of its coalitions."""
_N_ORDERS = 100
"""Random orders of the columns, shared out over the background. Each also runs backward."""
_GAMES_AT_ONCE = 16
"""More make fewer calls of the likelihood, and take more memory."""
_MOST_SILENT_GAMES = 500
"""More take long enough to show their progress."""


class _Plan(NamedTuple):
    """The contributions in one game are `weights` @ the worths of the `coalitions`."""

    coalitions: np.ndarray
    """Boolean, of shape (players, coalitions)."""
    weights: np.ndarray


@cache
def _exact_plan(n_players: int) -> _Plan:
    coalitions = np.arange(2**n_players) >> np.arange(n_players)[:, None] & 1 == 1
    n_others = coalitions.sum(0) - coalitions
    return _Plan(coalitions, (2 * coalitions - 1) / (n_players * comb(n_players - 1, n_others)))


def _ordered_plan(keys: np.ndarray) -> _Plan:
    """Players join by their keys, and then in reverse. That is exact for interactions of two."""
    ranks, sizes = keys.argsort().argsort()[:, None], np.arange(len(keys) + 1)
    gains = (ranks + 1 == sizes) / 2 - (ranks == sizes) / 2
    return _Plan(np.hstack([ranks < sizes, ranks >= sizes]), np.hstack([gains, -gains]))


class Shapley:
    """`owners` has the table's column for each input of the design.

    `scale` turns expectations, along their last axis, into the quantity that is explained.
    """

    def __init__(
        self,
        expectations: Expectations,
        scale: Callable[[np.ndarray], np.ndarray],
        background: Design,
        owners: np.ndarray,
        n_columns: int,
    ) -> None:
        self._expectations, self._scale = expectations, scale
        self._members = [InputSums(member, owners) for member in expectations.mixture.members]
        self._is_used = np.hstack([_by_column(own, n_columns) for own in self._members])
        self._background_rows = [_versions(background, row) for row in range(len(background))]
        self.n_games = max(len(background), _N_ORDERS)
        """About so many for each row that is explained."""
        self.base_value = self.predictions(background).mean(0)

    def predictions(self, X: Design) -> np.ndarray:
        return self._scale(self._expectations.with_predictions(X)[1])

    def of_row(self, X: Design, row: int) -> tuple[np.ndarray, np.ndarray]:
        """The contributions to the prediction, (columns, outputs), and those under each draw."""
        n_outputs = len(self.base_value)
        overall = np.zeros((len(self._is_used), n_outputs))
        by_draw = np.zeros((*self._is_used.shape, n_outputs))
        for batch in batched(self._games(_versions(X, row)), _GAMES_AT_ONCE):
            players, weights, outputs = zip(*batch, strict=True)
            known, rows = self._expectations.given(
                [np.concatenate(own, axis=1) for own in zip(*outputs, strict=True)]
            )
            ends = np.cumsum([own.shape[1] for own in weights])[:-1]
            for total, worths in zip((by_draw, overall), known.with_predictions(rows), strict=True):
                parts = np.split(self._scale(worths), ends)
                for columns, own, part in zip(players, weights, parts, strict=True):
                    total[columns] += np.tensordot(own, part, 1)
        # Otherwise rounding would leave a trace where a draw does not use a column.
        return overall, np.where(self._is_used[..., None], by_draw, 0)

    def _games(self, row: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, list[np.ndarray]]]:
        """The players, their weights on some coalitions, and each member's outputs for those."""
        shares = [own.shares(row, np.arange(len(own.owners))) for own in self._members]
        sums = [own.bias + part.sum(0) for own, part in zip(self._members, shares, strict=True)]
        # Every row meets the same orders, so that its result depends on no other row.
        rng, n_rows = np.random.default_rng(0), len(self._background_rows)
        n_orders = -(-_N_ORDERS // n_rows)
        for other in self._background_rows:
            keys = rng.random((n_orders, len(self._is_used)))
            inputs = [own.differing(row, other) for own in self._members]
            owners = [own.owners[j] for own, j in zip(self._members, inputs, strict=True)]
            if not len(players := np.unique(np.concatenate(owners))):
                continue
            if len(players) <= _MOST_EXACT:
                plans = [_exact_plan(len(players))]
            else:
                plans = [_ordered_plan(own[players]) for own in keys]
            changes = [
                own.shares(other, j) - part[j]
                for own, j, part in zip(self._members, inputs, shares, strict=True)
            ]
            for plan in plans:
                outputs = []
                for member, whole, change, own in zip(
                    self._members, sums, changes, owners, strict=True
                ):
                    is_absent = ~plan.coalitions[np.searchsorted(players, own)]
                    mixed = np.tensordot(change, is_absent.astype(float), (0, 0))
                    mixed += whole[..., None]
                    outputs.append(member.outputs(mixed))
                yield players, plan.weights / (n_rows * len(plans)), outputs


def _by_column(member: InputSums, n_columns: int) -> np.ndarray:
    """Whether each draw uses each of the table's columns, as (columns, draws)."""
    is_used = np.zeros((n_columns, len(member.is_used)), bool)
    draws, inputs = np.nonzero(member.is_used)
    is_used[member.owners[inputs], draws] = True
    return is_used


def _versions(X: Design, row: int) -> np.ndarray:
    """The row alone, or if it has unknown cells, the completions that `predict` would use."""
    if X.is_incomplete is None or not X.is_incomplete[row]:
        return X.X[[row]]
    return np.vstack(list(X.completions(np.array([row]))))


def explanation_of(
    fitted: Fitted,
    X: Design,
    cells: pd.DataFrame,
    background: Design | None,
    level: float,
    target_name: str | None,
    n_jobs: int | None,
    show: bool | None,
) -> Explanation:
    """`cells` are the rows of X as the user gave them."""
    others, baseline = _background(fitted, background)
    X, columns = fitted.for_points(X), (fitted.inputs.acting_owners, len(fitted.inputs.names))
    shapley = Shapley(fitted.expectations, fitted.as_explained, others, *columns)

    def of_row(row: int) -> np.ndarray:
        values, by_draw = shapley.of_row(X, row)
        lower, upper = fitted.expectations.interval(by_draw, level)
        advance(1)
        # A column that few draws use has the central interval [0, 0], which misses its mean.
        return np.array([values, np.minimum(lower, values), np.maximum(upper, values)])

    is_long = len(X) * shapley.n_games > _MOST_SILENT_GAMES
    with progress_bar("Explaining", len(X), show=show if is_long else False) as advance:
        rows = run_all(of_row, range(len(X)), n_jobs, local=True)
    n_outputs = len(shapley.base_value)
    arrays = *np.stack(rows, 1), np.tile(shapley.base_value, (len(X), 1)), shapley.predictions(X)
    values, lower, upper, base, predictions = (x[..., 0] if n_outputs == 1 else x for x in arrays)
    labels = None if fitted.classes is None else fitted.classes[-n_outputs:]
    about = cells, level, fitted.target.quantity(fitted.law, target_name), labels, baseline
    return Explanation(values, lower, upper, base, predictions, *about)


def _background(fitted: Fitted, given: Design | None) -> tuple[Design, str]:
    """The rows that an explanation compares with, and what to call their mean."""
    if given is not None:
        return fitted.for_points(given), "the background's average"
    codes = fitted.sketch.background_codes(fitted.inputs.encoding)
    if len(codes) == 1:
        warn(
            "This model's file has no background, so each row is compared with one typical row. "
            "Give some rows as background, or fit it again.",
            DataWarning,
        )
    with held_back(DataWarning):  # These rows are not the user's to mend.
        return fitted.design(codes), "the training average" if len(codes) > 1 else "a typical row"

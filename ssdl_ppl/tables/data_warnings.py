"""Warnings about flaws in the rows that an estimator is given."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdl_ppl._runtime import own_warnings
from ssdl_ppl.errors import DataWarning

_FLAG_PHRASES = {
    "missing": "gaps in",
    "unseen": "unseen levels in",
    "far": "values far outside the training range in",
}

_MOST_LISTED = 8
"""Further rows or columns are only counted, to keep a message short."""
_MOST_COUNTS = 5
"""So few different groups, all at least 1, look like counts. More would warn of real groups."""


def of_new_rows(flags: Mapping[str, np.ndarray], names: Sequence[str]) -> None:
    def counted(cells: np.ndarray) -> list[str]:
        return [f"{names[j]!r} ({n} row(s))" for j, n in enumerate(cells.sum(0)) if n]

    found = [
        f"{_FLAG_PHRASES[k]} {_listed(counted(cells))}" for k, cells in flags.items() if cells.any()
    ]
    if found:
        _warn(
            f"X has {'; '.join(found)}. An unknown cell widens its row's interval. So does a far "
            "value, since a trend may go on to it or level off."
        )


def of_outlying_inputs(is_outlier: np.ndarray, names: Sequence[str], labels: pd.Index) -> None:
    """It names no value, nor does the next, since a model file and a report keep the warnings."""
    if cells := [f"{names[j]!r} in row {labels[i]}" for i, j in np.argwhere(is_outlier).tolist()]:
        _warn(
            f"These inputs are so far from the rest of their columns that they count as missing: "
            f"{_listed(cells)}. Check them for typing errors."
        )


def of_outlying_targets(is_outlier: np.ndarray, labels: pd.Index, *, is_absorbed: bool) -> None:
    if rows := [str(label) for label in labels[is_outlier]]:
        effect = "The noise's heavy tail absorbs that" if is_absorbed else "That may sway the fit"
        _warn(
            f"The target is far from its other values in row(s) {_listed(rows)}. {effect}; check "
            "for a typing error."
        )


def of_columns(notes: Sequence[str]) -> None:
    if notes:
        _warn(" ".join(notes))


def of_weights_as_groups(groups: ArrayLike) -> None:
    """Other libraries' `fit` takes weights as its third argument, where ours takes groups."""
    values = np.asarray(groups)
    if values.ndim > 1 or values.dtype.kind not in "iuf" or not (values >= 0).all():
        return
    is_named = "weight" in str(getattr(groups, "name", "")).lower()
    are_counts = len(np.unique(values)) <= _MOST_COUNTS and values.min() >= 1
    if is_named or are_counts or (values % 1).any():
        _warn(
            "The third argument of fit is groups, but these look like weights. They only say which "
            "rows belong together, and every row counts the same. Pass weights as "
            "sample_weight=, and groups as text."
        )


def of_zero_times(is_zero: np.ndarray, stand_in: float, labels: pd.Index) -> None:
    if rows := [str(label) for label in labels[is_zero]]:
        _warn(
            f"The time is 0 in row(s) {_listed(rows)}, and is read as {stand_in:g}, which is half "
            "the shortest other time."
        )


def of_huge_inputs(is_huge: np.ndarray, names: Sequence[str]) -> None:
    if found := [repr(names[j]) for j in np.flatnonzero(is_huge.any(0)).tolist()]:
        _warn(f"X has values in {_listed(found)} that are too large to compute with, and were cut.")


def of_copies(n_copies: int, consequence: str) -> None:
    if n_copies:
        _warn(f"{n_copies} row(s) are exact copies of an earlier one. {consequence}")


def _listed(items: list[str]) -> str:
    n_more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + f" and {n_more} more" * (n_more > 0)


def _warn(message: str) -> None:
    own_warnings.warn(message, DataWarning)

"""Warnings about flaws in the rows that an estimator is given."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssdl_ppl.errors import DataWarning

_PACKAGE = str(Path(__file__).parents[1])
_MOST_LISTED, _MOST_COUNTS = 8, 5
_DOUBTS = {
    "missing": "gaps in",
    "unseen": "unseen levels in",
    "far": "values far outside the training range in",
}


def of_new_rows(doubts: Mapping[str, np.ndarray], names: Sequence[str]) -> None:
    def counted(cells: np.ndarray) -> list[str]:
        return [f"{names[j]!r} ({n} row(s))" for j, n in enumerate(cells.sum(0)) if n]

    found = [
        f"{_DOUBTS[k]} {_listed(counted(cells))}" for k, cells in doubts.items() if cells.any()
    ]
    if found:
        _warn(
            f"X has {'; '.join(found)}. An unknown cell widens its row's interval, and an effect "
            "levels off far from the training rows."
        )


def of_wild_inputs(
    is_wild: np.ndarray, values: np.ndarray, names: Sequence[str], labels: Any
) -> None:
    places = np.argwhere(is_wild)
    if cells := [f"{names[j]!r} in row {labels[i]} ({values[i, j]:g})" for i, j in places]:
        _warn(
            f"These inputs are so far from the rest of their columns that they count as missing: "
            f"{_listed(cells)}. Check them for typing errors."
        )


def of_wild_targets(is_wild: np.ndarray, y: np.ndarray, labels: Any, *, is_absorbed: bool) -> None:
    if rows := [f"{labels[i]} ({y[i]:g})" for i in np.flatnonzero(is_wild)]:
        effect = "The noise's heavy tail absorbs that" if is_absorbed else "That may sway the fit"
        _warn(
            f"The target is far from its other values in row(s) {_listed(rows)}. {effect}; check "
            "for a typing error."
        )


def of_columns(notes: Sequence[str]) -> None:
    if notes:
        _warn(" ".join(notes))


def of_weights_as_groups(groups: Any) -> None:
    """Other libraries' `fit` takes weights in that place."""
    values = np.asarray(groups)
    if values.dtype.kind not in "iuf" or not (values >= 0).all():
        return
    is_named = "weight" in str(getattr(groups, "name", "")).lower()
    are_counts = len(np.unique(values)) <= _MOST_COUNTS and values.min() >= 1
    if is_named or are_counts or (values % 1).any():
        _warn(
            "The third argument of fit is groups, but these look like weights. They only say which "
            "rows are held out together, and every row counts the same. If they are groups, give "
            "them as text."
        )


def of_huge_inputs(is_huge: np.ndarray, names: Sequence[str]) -> None:
    if found := [repr(names[j]) for j in np.flatnonzero(is_huge.any(0)).tolist()]:
        _warn(f"X has values in {_listed(found)} that are too large to compute with, and were cut.")


def of_copies(n_copies: int, consequence: str) -> None:
    if n_copies:
        _warn(
            f"{n_copies} row(s) repeat an earlier one exactly, which is more than chance explains. "
            + consequence
        )


def _listed(items: list[str]) -> str:
    n_more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + f" and {n_more} more" * (n_more > 0)


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, skip_file_prefixes=(_PACKAGE,))

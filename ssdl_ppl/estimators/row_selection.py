"""The rows that a fit reads: all but those that have no weight or no exposure."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from ssdl_ppl._runtime import checks, row_checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.tables.weights import as_counts


class CountedRows(NamedTuple):
    """The arguments of `fit`, without the rows that add nothing to the likelihood."""

    X: Any
    y: Any
    groups: Any
    given: RowArguments
    is_kept: np.ndarray | None
    """Of the rows that were given, unless all are."""


def counted_rows(X: Any, y: Any, groups: Any, given: RowArguments, weighting: str) -> CountedRows:
    """A row of weight 0 is left out unread, so its other cells may be anything."""
    X = checks.as_pandas(X)
    if not given.given or y is None:
        return CountedRows(X, y, groups, given, None)
    X = X if hasattr(X, "shape") else np.asarray(X)
    n_rows = X.shape[0] if X.shape else 0
    labels = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(n_rows)
    weights = np.ones(n_rows)
    if given.sample_weight is not None:
        weights = row_checks.weights(given.sample_weight, n_rows)
    is_kept, exposure = weights > 0, None
    if given.exposure is not None:
        exposure = row_checks.exposures(given.exposure, n_rows, allow_zero=True, only=is_kept)
        is_unexposed = is_kept & (exposure == 0)
        is_impossible = is_unexposed & (_by_row("y", y, n_rows).ravel() != 0)
        if is_impossible.any():
            raise InputError(
                f"Row {labels[is_impossible.argmax()]} has an exposure of 0 but a count above 0, "
                f"as {is_impossible.sum()} row(s) do. Correct them, or give them a weight of 0."
            )
        is_kept &= ~is_unexposed
    weights = as_counts(weights * is_kept, weighting) if is_kept.any() else weights
    # Weights of 1 are no weights, and give the very same fit.
    unequal = None if (weights[is_kept] == 1).all() else weights
    given = given._replace(sample_weight=unequal, exposure=exposure)
    if is_kept.all():
        return CountedRows(X, y, groups, given, None)
    rows = np.flatnonzero(is_kept)
    groups = None if groups is None else _by_row("groups", groups, n_rows)[rows]
    y = _by_row("y", y, n_rows)[rows]
    y = y.tolist() if y.dtype == object else y  # Their type is that of the rows that are left.
    return CountedRows(_safe_indexing(X, rows), y, groups, given.of_rows(rows), is_kept)


def _by_row(name: str, values: object, n_rows: int) -> np.ndarray:
    if (array := np.asarray(values)).shape[:1] != (n_rows,):
        raise InputError(f"X has {n_rows} rows but {name} has shape {array.shape}.")
    return array

"""The first step of a fit: from the user's arguments to checked and encoded rows."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing, check_X_y

from ssdl_ppl._runtime import checks, own_warnings, row_checks
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import DataWarning, InputError
from ssdl_ppl.estimators.defaults import Params, is_papers
from ssdl_ppl.models.row_arguments import NO_ARGUMENTS, RowArguments
from ssdl_ppl.tables import data_warnings
from ssdl_ppl.tables.copies import is_copy
from ssdl_ppl.tables.groups import Groupings, group_table
from ssdl_ppl.tables.inputs import Inputs
from ssdl_ppl.tables.weights import as_counts, weighting_of


class Rows(NamedTuple):
    """The arguments of `fit`, checked. The estimator keeps none of it until the fit succeeds."""

    inputs: Inputs
    codes: np.ndarray
    y: np.ndarray
    groupings: Groupings | None
    """Each row's numbers in them are `given.groups`."""
    target: str | None
    labels: pd.Index
    """Of the rows, as the user knows them."""
    is_kept: np.ndarray
    """Which of the rows that were given these are."""
    given: RowArguments = NO_ARGUMENTS

    @property
    def weights(self) -> np.ndarray | None:
        return self.given.sample_weight

    @property
    def is_copy(self) -> np.ndarray:
        """Whether each row equals an earlier one in all that the fit is told of it."""
        extras = [own for x in self.given.given.values() for own in x.reshape(len(x), -1).T]
        return is_copy([*extras, *self.codes.T, self.y])


def prepared_rows(
    X: TableLike, y: ArrayLike, groups: TableLike | None, given: RowArguments, params: Params
) -> Rows:
    """For a sparse network: with the weights as counts of rows, and far values held in."""
    weighting_of(None, params["weighting"])
    if checks.one_of("repeats", params["repeats"], ("keep", "drop")) == "drop":
        with own_warnings.held_back(DataWarning):
            whole = checked_rows(X, y, groups, given)
        is_first = whole.is_kept.copy()
        is_first[whole.is_kept] = ~whole.is_copy
        weights = 1 if given.sample_weight is None else np.ravel(given.sample_weight)
        given = given._replace(sample_weight=np.where(is_first, weights, 0))
    rows = checked_rows(X, y, groups, given, params["weighting"], is_robust=not is_papers(params))
    if (ranges := rows.inputs.ranges) is not None:
        plain, names = rows.inputs.encoding.plain, rows.inputs.names
        is_outlier = ranges.is_gross_outlier(rows.codes[:, plain])
        data_warnings.of_outlying_inputs(is_outlier, [names[j] for j in plain], rows.labels)
    return rows


def checked_rows(
    X: Any,
    y: Any,
    groups: Any = None,
    given: RowArguments = NO_ARGUMENTS,
    weighting: str = "counts",
    *,
    is_robust: bool = False,
) -> Rows:
    """A row without weight or exposure is left out unread, so its other cells may be anything."""
    target = name if isinstance(name := getattr(y, "name", None), str) else None
    X, is_kept = checks.as_pandas(X), None
    labels = X.index if isinstance(X, pd.DataFrame) else None
    if given.given and y is not None:
        X = X if hasattr(X, "shape") else np.asarray(X)
        labels = pd.RangeIndex(X.shape[0] if X.shape else 0) if labels is None else labels
        given, is_kept = _counted(y, given, weighting, labels)
    if is_kept is not None and not is_kept.all():
        kept = np.flatnonzero(is_kept)
        X, y, given = (
            _safe_indexing(X, kept),
            _by_row("y", y, len(is_kept))[kept],
            given.of_rows(kept),
        )
        y = y.tolist() if y.dtype == object else y  # Their type is that of the rows that are left.
    inputs, codes = Inputs.learn(X, is_robust=is_robust, weights=given.sample_weight)
    codes, y = check_X_y(codes, y, ensure_all_finite=False, ensure_min_samples=2)
    data_warnings.of_columns(inputs.encoding.notes)
    is_kept = np.ones(len(y), bool) if is_kept is None else is_kept
    labels = pd.RangeIndex(len(is_kept)) if labels is None else labels
    groupings = None
    if groups is not None:
        groupings, numbers = Groupings.learn(group_table(groups, len(is_kept))[is_kept])
        data_warnings.of_weights_as_groups(groups)
        given = given._replace(groups=numbers)
    return Rows(inputs, codes, y, groupings, target, labels[is_kept], is_kept, given)


def _counted(
    y: object, given: RowArguments, weighting: str, labels: pd.Index
) -> tuple[RowArguments, np.ndarray]:
    """The checked arguments, and which rows add to the likelihood."""
    weights = np.ones(n_rows := len(labels))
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
    return given._replace(sample_weight=unequal, exposure=exposure), is_kept


def _by_row(name: str, values: object, n_rows: int) -> np.ndarray:
    if (array := np.asarray(values)).shape[:1] != (n_rows,):
        raise InputError(f"X has {n_rows} rows but {name} has shape {array.shape}.")
    return array

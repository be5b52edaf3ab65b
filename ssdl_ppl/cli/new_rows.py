"""Reading new rows as a model's training table was read, and noting where they differ from it."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from ssdl_ppl.cli import terminal
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.tables.cells import Table
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.encoding import UNSEEN, Column, mark_as_read
from ssdl_ppl.tables.groups import group_table
from ssdl_ppl.tables.reading import read_table

_LEAST_INCLUSION = 0.05
"""An input with a lower inclusion probability barely acts, so it is never noted as out of range."""
_LAYOUT = ("sheet", "separator", "header_row", "encoding")


def read_as_trained(estimator: BaseEstimator, path: Path, given: Conventions) -> Table:
    """Read as the training table was, unless an option says otherwise. Its layout may differ."""
    of_file = estimator.provenance_.get("reading")
    fitted = of_file or estimator.inputs_.encoding.reading
    # A model without the reading of a file has met a workbook's numbers without formats.
    own = replace(given.as_trained(fitted), as_shown=bool(of_file), keeps_empty_rows=True)
    table = _in_either_layout(estimator, path, own)
    # A file that was saved in another locale has both another separator and another decimal mark.
    is_resaved = table.conventions.separator not in (None, fitted.get("separator") or ",")
    if is_resaved and given.decimal is None and (mark := table.evident_mark()):
        return replace(table, conventions=replace(table.conventions, decimal=mark))
    return table


def _in_either_layout(estimator: BaseEstimator, path: Path, own: Conventions) -> Table:
    fitted = own.fitted or {}
    layout = {
        n: fitted[n] for n in _LAYOUT if fitted.get(n) is not None and getattr(own, n) is None
    }
    if not layout:
        return read_table(path, own)
    names = [
        column.name for column in estimator.inputs_.encoding.columns if column.kind != "unused"
    ]
    for conventions in (own, replace(own, **layout)):
        with suppress(InputError):
            if all(map((table := read_table(path, conventions)).find, names)):
                return table
    return read_table(path, own)


def model_inputs(estimator: BaseEstimator, table: Table) -> pd.DataFrame:
    """The model's columns, typed as they were in training, and under its names."""
    columns = estimator.inputs_.encoding.columns
    if not estimator.inputs_.is_named:
        if table.cells.shape[1] != len(columns):
            raise InputError(
                f"The model was fitted without column names, so {table.source} must have exactly "
                f"its {len(columns)} inputs, not {table.cells.shape[1]} columns."
            )
        table = replace(table, cells=table.cells.set_axis(estimator.input_names_, axis=1))

    def read(column: Column) -> pd.Series | float:
        if column.kind == "unused":
            return np.nan
        return column.read(table, table.column(column.name, by_number=False))

    X = pd.DataFrame({column.name: read(column) for column in columns}, table.cells.index)
    mark_as_read(X, table.conventions.fitted or {})
    return X


def row_notes(
    estimator: BaseEstimator, codes: np.ndarray, groups: pd.DataFrame | None = None
) -> list[str]:
    """For each row, the inputs that are out of range, imputed or unseen, and the new groups."""
    kinds = np.array([column.kind for column in estimator.inputs_.encoding.columns])
    is_category, (low, high) = kinds == "category", estimator.feature_range_
    matters = getattr(estimator, "feature_inclusion_", 1) > _LEAST_INCLUSION
    flags = {
        "out of range": ((low > codes) | (high < codes)) & matters & ~is_category,
        "imputed": np.isnan(codes),
        "unseen category": (codes == UNSEEN) & is_category,
    }
    names, notes = dict.fromkeys(flags, np.array(estimator.input_names_, object)), [""] * len(codes)
    if groups is not None:
        groupings = estimator.fitted_.groupings
        flags["new group"] = groupings.places(group_table(groups, len(codes))) < 0
        names["new group"] = np.array(groupings.names, object)
    for row in np.flatnonzero(np.any([flag.any(1) for flag in flags.values()], axis=0)):
        found = {label: names[label][flag[row]] for label, flag in flags.items()}
        notes[row] = "; ".join(f"{k}: {', '.join(own)}" for k, own in found.items() if len(own))
    return notes


def group_labels(estimator: BaseEstimator, table: Table) -> pd.DataFrame | None:
    """Those of the model's groupings that the table has, with a note of any that it lacks."""
    if not isinstance(estimator, SparseEstimator) or not (groupings := estimator.fitted_.groupings):
        return None
    found = {}
    for name, labels in zip(groupings.names, groupings.labels, strict=True):
        if column := table.find(name):
            found[name] = table.read(column, "category", list(filter(None, labels)))
        else:
            terminal.note(f"{table.source} has no column {name!r}, so each row is of a new group.")
    return pd.DataFrame(found) if found else None

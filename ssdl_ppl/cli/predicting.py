"""`ssdl predict`."""

import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from ssdl_ppl._runtime import checks
from ssdl_ppl.cli import terminal, writing
from ssdl_ppl.errors import DataWarning, InputError
from ssdl_ppl.estimators.tabular import TableEstimator
from ssdl_ppl.io.loading import load
from ssdl_ppl.tables.cells import Table, level_places
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.encoding import UNSEEN, Column
from ssdl_ppl.tables.reading import read_table
from ssdl_ppl.tables.training import class_labels

_LEAST_INCLUSION = 0.05
"""An input that is used less than this cannot put a row in doubt by its size."""
_LAYOUT = ("sheet", "separator", "header_row", "encoding")


def run(
    model: Path, path: Path, given: Conventions, out: Path | None, keep: Sequence[str], level: float
) -> None:
    checks.fraction("--level", level)
    estimator = load(model)
    if not isinstance(estimator, TableEstimator):
        raise InputError(f"{model} holds no estimator; open it in Python with ssdl_ppl.load.")
    table = _table(estimator, path, given)
    for message in table.notes:
        terminal.note(message)
    writing.check_format(out, len(table.cells))
    kept = pd.DataFrame({name: table.text(name) for name in map(table.column, keep)})
    X = _inputs(estimator, replace(table, remedy="correct the cell, or name it with --missing"))
    # Each row's note says the same.
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        predictions = _predictions(estimator.set_params(verbose=True), X, level)
    predictions["note"] = _row_notes(estimator, estimator._codes(X))
    kept.columns = [f"input_{name}" if name in predictions else name for name in kept]
    writing.write_table(pd.concat([kept, predictions], axis=1), out)
    if out is not None:
        terminal.note(f"Wrote {len(predictions)} rows to {out}")
    if n_noted := (predictions["note"] != "").sum():
        terminal.note(f"{n_noted} row(s) have a note.")
    if target := table.find(estimator.provenance_.get("target") or ""):
        # Without --out, standard output is the CSV.
        scores = _scores(estimator, predictions, table, target, level)
        print(terminal.printable(scores), file=sys.stdout if out else sys.stderr)


def _table(estimator: TableEstimator, path: Path, given: Conventions) -> Table:
    """Read as the training table was, wherever neither an option nor the file says otherwise."""
    fitted = estimator.provenance_.get("reading") or {}
    marks: Any = {
        n: getattr(given, n) or tuple(fitted.get(n, ())) for n in ("missing", "not_missing")
    }
    # Models from before format 3, and from Python, have met a workbook's numbers as it stores them.
    own = replace(given, fitted=fitted, as_shown=bool(fitted), keeps_empty_rows=True, **marks)
    layout = {
        n: fitted[n] for n in _LAYOUT if fitted.get(n) is not None and getattr(given, n) is None
    }
    if not layout:
        return read_table(path, own)
    names = [
        column.name for column in estimator._inputs.encoding.columns if column.kind != "unused"
    ]
    for conventions in (own, replace(own, **layout)):
        with suppress(InputError):
            if all(map((table := read_table(path, conventions)).find, names)):
                return table
    return read_table(path, own)


def _inputs(estimator: TableEstimator, table: Table) -> pd.DataFrame:
    """The model's columns, typed as they were in training, and under its names."""
    columns = estimator._inputs.encoding.columns
    if not estimator._inputs.is_named:
        if table.cells.shape[1] != len(columns):
            raise InputError(
                f"The model was fitted without column names, so {table.source} must have exactly "
                f"its {len(columns)} inputs, not {table.cells.shape[1]} columns."
            )
        table = replace(table, cells=table.cells.set_axis(estimator.input_names_, axis=1))

    def read(column: Column) -> Any:
        if column.kind == "unused":
            return np.nan
        return column.read(table, table.column(column.name, by_number=False))

    return pd.DataFrame({column.name: read(column) for column in columns}, table.cells.index)


def _predictions(estimator: Any, X: pd.DataFrame, level: float) -> pd.DataFrame:
    if is_classifier(estimator):
        columns = {"label": estimator.predict(X).astype(str)}
        if hasattr(estimator, "predict_proba"):
            names = (f"p_{label}" for label in estimator.classes_)
            columns |= dict(zip(names, estimator.predict_proba(X).T, strict=True))
    elif estimator._has_density:
        values = (*estimator.predict(X, return_std=True), *estimator.predict_interval(X, level).T)
        columns = dict(zip(("mean", "sd", "lower", "upper"), values, strict=True))
    else:
        columns = {"mean": estimator.predict(X)}
    return pd.DataFrame(columns, X.index)


def _row_notes(estimator: TableEstimator, codes: np.ndarray) -> list[str]:
    kinds = np.array([column.kind for column in estimator._inputs.encoding.columns])
    is_category, (low, high) = kinds == "category", estimator.feature_range_
    matters = getattr(estimator, "feature_inclusion_", 1) > _LEAST_INCLUSION
    flags = {
        "out of range": ((low > codes) | (high < codes)) & matters & ~is_category,
        "imputed": np.isnan(codes),
        "unseen category": (codes == UNSEEN) & is_category,
    }
    names, notes = np.array(estimator.input_names_, dtype=object), [""] * len(codes)
    for row in np.flatnonzero(np.any([flag.any(1) for flag in flags.values()], axis=0)):
        found = {label: names[flag[row]] for label, flag in flags.items()}
        notes[row] = "; ".join(f"{k}: {', '.join(own)}" for k, own in found.items() if len(own))
    return notes


def _scores(
    estimator: TableEstimator, predictions: pd.DataFrame, table: Table, target: str, level: float
) -> str:
    classes = [str(label) for label in getattr(estimator, "classes_", ())]
    try:
        y = table.read(target, "category" if classes else "number", classes).dropna()
    except InputError as error:
        return f"The predictions were not scored. {error}"
    if y.empty:
        return f"The predictions were not scored, because {target!r} is empty."
    rows = predictions.loc[y.index]
    if "label" in rows:
        said = level_places(rows["label"], classes)
        truths = (level_places(own.astype(str), classes) for own in (y, class_labels(y)))
        is_wrong = np.all([np.not_equal(said, truth) for truth in truths], axis=0)
        figures = f"error rate {is_wrong.mean():.1%}"
    else:
        figures = f"root mean squared error (RMSE) {np.sqrt(np.mean((rows['mean'] - y) ** 2)):.4g}"
    if "lower" in rows:
        coverage = y.between(rows["lower"], rows["upper"]).mean()
        figures += f"; coverage of the {100 * level:g}% intervals {coverage:.1%}"
    return (
        f"On the {len(y)} rows that have {target!r}: {figures}. Rows that were fitted flatter it."
    )

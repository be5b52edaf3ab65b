"""`ssdl predict`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from ssdl_ppl import checks, storage
from ssdl_ppl.cli import terminal
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.table import TableEstimator
from ssdl_ppl.loading import load
from ssdl_ppl.progress import progress_bar
from ssdl_ppl.tables.design import inputs_named
from ssdl_ppl.tables.numbers import looks_numeric
from ssdl_ppl.tables.reading import Table, read_table

_BLOCK_ROWS = 8192


def predict(model: Path, path: Path, out: Path | None, keep: Sequence[str], level: float) -> None:
    checks.fraction("--level", level)
    if out is not None:
        storage.check_writable(out)
        if out.resolve() in (model.resolve(), path.resolve()):
            raise InputError(f"--out would overwrite the input {out}.")
    estimator = load(model)
    if not isinstance(estimator, TableEstimator):
        raise InputError(f"{model} holds no estimator; open it in Python with ssdl_ppl.load.")
    table = read_table(path)
    for message in table.notes:
        terminal.note(message)
    kept = table.cells[list(dict.fromkeys(map(table.column, keep)))].map(_as_text)
    X = _inputs(estimator, table)

    blocks = []
    with progress_bar("Predicting", len(X), show=len(X) > _BLOCK_ROWS) as advance:
        for start in range(0, len(X), _BLOCK_ROWS):
            blocks.append(_predictions(estimator, X[start : start + _BLOCK_ROWS], level))
            advance(len(blocks[-1]))
    predictions = pd.concat(blocks).set_axis(kept.index)
    taken = {*predictions, "note"}
    kept.columns = [f"input_{name}" if name in taken else _as_text(name) for name in kept]
    result = kept.join(predictions)
    result["note"] = _range_notes(estimator, np.asarray(X))
    if out is None:
        result.to_csv(sys.stdout, index=False, lineterminator="\n")
    else:
        with storage.replacing(out) as temporary:
            result.to_csv(temporary, index=False)
        terminal.note(f"Wrote {len(result)} rows to {out}")


def _predictions(estimator: Any, X: Any, level: float) -> pd.DataFrame:
    if is_classifier(estimator):
        columns = {"label": [_as_text(str(label)) for label in estimator.predict(X)]}
        if hasattr(estimator, "predict_proba"):
            names = (f"p_{label}" for label in estimator.classes_)
            columns |= dict(zip(names, estimator.predict_proba(X).T, strict=True))
        return pd.DataFrame(columns)
    if not estimator._has_density:
        return pd.DataFrame({"mean": estimator.predict(X)})
    (mean, sd), bounds = estimator.predict(X, return_std=True), estimator.predict_interval(X, level)
    return pd.DataFrame({"mean": mean, "sd": sd, "lower": bounds[:, 0], "upper": bounds[:, 1]})


def _inputs(estimator: TableEstimator, table: Table) -> pd.DataFrame | np.ndarray:
    if hasattr(estimator, "feature_names_in_"):
        return inputs_named(table, list(estimator.feature_names_in_))
    if table.cells.shape[1] != estimator.n_features_in_:
        raise InputError(
            f"The model was fitted without column names, so {table.path} must have exactly its "
            f"{estimator.n_features_in_} inputs, not {table.cells.shape[1]} columns."
        )
    return inputs_named(table, list(table.cells)).to_numpy()


def _range_notes(estimator: TableEstimator, X: np.ndarray) -> list[str]:
    """For each row, the inputs in use that lie outside their training range."""
    low, high = estimator.feature_range_
    outside = ((low > X) | (high < X)) & (getattr(estimator, "feature_inclusion_", 1) > 0.05)
    names = np.array(estimator.input_names_, dtype=object)
    return ["out of range: " + "; ".join(names[row]) if row.any() else "" for row in outside]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless a quote leads it."""
    is_formula = len(cell) > 1 and cell.startswith(("=", "+", "-", "@")) and not looks_numeric(cell)
    return f"'{cell}" if is_formula else cell

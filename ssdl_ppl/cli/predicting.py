"""`ssdl predict`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ssdl_ppl import checks, storage
from ssdl_ppl.cli import terminal
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.regressor import SparseBNNRegressor
from ssdl_ppl.loading import load
from ssdl_ppl.progress import progress_bar
from ssdl_ppl.tables.design import inputs_named
from ssdl_ppl.tables.numbers import looks_numeric
from ssdl_ppl.tables.reading import Table, read_table

_BLOCK_ROWS = 8192
_RESULT_COLUMNS = ("mean", "sd", "lower", "upper", "note")


def predict(model: Path, path: Path, out: Path | None, keep: Sequence[str], level: float) -> None:
    checks.fraction("--level", level)
    if out is not None:
        storage.check_writable(out)
        if out.resolve() in (model.resolve(), path.resolve()):
            raise InputError(f"--out would overwrite the input {out}.")
    estimator = load(model)
    if not isinstance(estimator, SparseBNNRegressor):
        raise InputError(f"{model} holds a bare posterior; open it in Python with ssdl_ppl.load.")
    table = read_table(path)
    for message in table.notes:
        terminal.note(message)
    kept = table.cells[list(dict.fromkeys(map(table.column, keep)))].map(_as_text)
    kept.columns = [f"input_{name}" if name in _RESULT_COLUMNS else _as_text(name) for name in kept]
    X = _inputs(estimator, table)

    blocks = []
    with progress_bar("Predicting", len(X), show=len(X) > _BLOCK_ROWS) as advance:
        for start in range(0, len(X), _BLOCK_ROWS):
            rows = X[start : start + _BLOCK_ROWS]
            mean, sd = estimator.predict(rows, return_std=True)
            blocks.append(np.column_stack([mean, sd, estimator.predict_interval(rows, level)]))
            advance(len(rows))
    result = kept.join(pd.DataFrame(np.vstack(blocks), kept.index, _RESULT_COLUMNS[:-1]))
    result["note"] = _range_notes(estimator, np.asarray(X))
    if out is None:
        result.to_csv(sys.stdout, index=False, lineterminator="\n")
    else:
        with storage.replacing(out) as temporary:
            result.to_csv(temporary, index=False)
        terminal.note(f"Wrote {len(result)} rows to {out}")


def _inputs(estimator: SparseBNNRegressor, table: Table) -> pd.DataFrame | np.ndarray:
    if hasattr(estimator, "feature_names_in_"):
        return inputs_named(table, list(estimator.feature_names_in_))
    if table.cells.shape[1] != estimator.n_features_in_:
        raise InputError(
            f"The model was fitted without column names, so {table.path} must have exactly its "
            f"{estimator.n_features_in_} inputs, not {table.cells.shape[1]} columns."
        )
    return inputs_named(table, list(table.cells)).to_numpy()


def _range_notes(estimator: SparseBNNRegressor, X: np.ndarray) -> list[str]:
    """For each row, the inputs in use that lie outside their training range."""
    low, high = estimator.feature_range_
    outside = ((low > X) | (high < X)) & (estimator.feature_inclusion_ > 0.05)
    names = np.array(estimator.input_names_, dtype=object)
    return ["out of range: " + "; ".join(names[row]) if row.any() else "" for row in outside]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless a quote leads it."""
    is_formula = len(cell) > 1 and cell.startswith(("=", "+", "-", "@")) and not looks_numeric(cell)
    return f"'{cell}" if is_formula else cell

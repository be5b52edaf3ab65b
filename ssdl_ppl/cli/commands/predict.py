"""`ssdl predict`."""

import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ssdl_ppl.cli import terminal
from ssdl_ppl.cli.options import ModelPath, Reading, TablePath, with_groups
from ssdl_ppl.errors import DataWarning, InputError

if TYPE_CHECKING:
    import pandas as pd

    from ssdl_ppl.estimators.tabular import TableEstimator
    from ssdl_ppl.tables.cells import Table


@with_groups
def predict(
    model: ModelPath,
    table: TablePath,
    reading: Reading,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="CSV, .xlsx or .parquet. By default, standard output."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Copy a column to the result. Repeatable."),
    ] = None,
    level: Annotated[float, typer.Option(metavar="P", help="The intervals' probability.")] = 0.95,
) -> None:
    """For every row of a table, write the mean, sd and an interval, or the class probabilities."""
    import pandas as pd

    from ssdl_ppl._runtime import checks
    from ssdl_ppl.cli import files, new_rows, result_table
    from ssdl_ppl.estimators.tabular import TableEstimator
    from ssdl_ppl.io.loading import load

    files.check_outputs([out], [model, table])
    conventions = files.conventions(reading)
    checks.fraction("--level", level)
    estimator = load(model)
    if not isinstance(estimator, TableEstimator):
        raise InputError(f"{model} holds no estimator; open it in Python with ssdl_ppl.load.")
    found = new_rows.read_as_trained(estimator, table, conventions)
    for message in found.notes:
        terminal.note(message)
    result_table.check_format(out, len(found.cells))
    kept = pd.DataFrame({name: found.text(name) for name in map(found.column, keep or [])})
    remedy = "correct the cell, or name it with --missing"
    X = new_rows.model_inputs(estimator, replace(found, remedy=remedy))
    # Each row's note says the same.
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        predictions = _predictions(estimator.set_params(verbose=True), X, level)
    predictions["note"] = new_rows.row_notes(estimator, estimator._codes(X))
    kept.columns = [f"input_{name}" if name in predictions else name for name in kept]
    result_table.write_table(pd.concat([kept, predictions], axis=1), out)
    if out is not None:
        terminal.note(f"Wrote {len(predictions)} rows to {out}")
    if n_noted := (predictions["note"] != "").sum():
        terminal.note(f"{n_noted} row(s) have a note.")
    if target := found.find(estimator.provenance_.get("target") or ""):
        # Without --out, standard output is the CSV.
        scores = _scores(estimator, predictions, found, target, level)
        print(terminal.printable(scores), file=sys.stdout if out else sys.stderr)


def _predictions(estimator: "TableEstimator", X: "pd.DataFrame", level: float) -> "pd.DataFrame":
    import pandas as pd
    from sklearn.base import is_classifier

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


def _scores(
    estimator: "TableEstimator",
    predictions: "pd.DataFrame",
    table: "Table",
    target: str,
    level: float,
) -> str:
    """A sentence on the error and the coverage, for a table that has the target."""
    import numpy as np

    from ssdl_ppl.tables.cells import level_places
    from ssdl_ppl.tables.training import class_labels

    classes = [str(label) for label in getattr(estimator, "classes_", ())]
    try:
        y = table.read(target, "category" if classes else "number", classes).dropna()
    except InputError as error:
        return f"The predictions were not scored. {error}"
    if y.empty:
        return f"The predictions were not scored, because {target!r} is empty."
    rows = predictions.loc[y.index]
    if "label" in rows:
        predicted = level_places(rows["label"], classes)
        truths = (level_places(own.astype(str), classes) for own in (y, class_labels(y)))
        is_wrong = np.all([np.not_equal(predicted, truth) for truth in truths], axis=0)
        figures = f"error rate {is_wrong.mean():.1%}"
    else:
        figures = f"root mean squared error (RMSE) {np.sqrt(np.mean((rows['mean'] - y) ** 2)):.4g}"
    if "lower" in rows:
        coverage = y.between(rows["lower"], rows["upper"]).mean()
        figures += f"; coverage of the {100 * level:g}% intervals {coverage:.1%}"
    return (
        f"On the {len(y)} rows that have {target!r}: {figures}. Rows that were fitted flatter it."
    )

"""`ssdl predict`."""

import math
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ssdl_ppl._runtime.own_warnings import held_back
from ssdl_ppl.cli import terminal
from ssdl_ppl.cli.options import ModelPath, Reading, TablePath, with_option_sets
from ssdl_ppl.errors import DataWarning, InputError

if TYPE_CHECKING:
    import numpy as np
    from sklearn.base import BaseEstimator

    from ssdl_ppl.tables.cells import Table


@with_option_sets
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
    intervals: Annotated[
        bool, typer.Option("--intervals", help="For classes: an interval for each probability.")
    ] = False,
    exposure: Annotated[
        str | None,
        typer.Option(metavar="COL", help="For a count. By default, the column that the fit had."),
    ] = None,
    times: Annotated[
        str | None,
        typer.Option(metavar="T1,T2", help="For a time: the probability of no event by these."),
    ] = None,
) -> None:
    """For every row of a table, write a prediction and its interval, or the class probabilities."""
    import pandas as pd
    from sklearn.base import BaseEstimator, is_classifier

    from ssdl_ppl._runtime import checks
    from ssdl_ppl.cli import files, new_rows, predictions, result_table, saved_model
    from ssdl_ppl.estimators.tabular import codes_of
    from ssdl_ppl.loading import load

    files.check_outputs([out], [model, table])
    conventions = files.conventions(reading)
    checks.fraction("--level", level)
    estimator = load(model)
    if not isinstance(estimator, BaseEstimator):
        raise InputError(f"{model} holds no estimator; open it in Python with ssdl_ppl.load.")
    if times is not None and estimator.kind != "survival":
        raise InputError(f"--times is for a model that was fitted with --event; {model} was not.")
    if intervals and not hasattr(estimator, "posteriors_"):
        raise InputError(f"--intervals needs probabilities, and {model} gives only a label.")
    at = {} if times is None else _times(times)
    with saved_model.checked_on_failure(estimator, model):
        found = new_rows.read_as_trained(estimator, table, conventions)
        for message in found.notes:
            terminal.note(message)
        result_table.check_format(out, len(found.cells))
        kept = pd.DataFrame({name: found.text(name) for name in map(found.column, keep or [])})
        remedy = "correct the cell, or name it with --missing"
        X = new_rows.model_inputs(estimator, replace(found, remedy=remedy))
        exposures = _exposures(estimator, found, exposure)
        groups = new_rows.group_labels(estimator, found)
        rows = {} if groups is None else {"groups": groups}
        estimator.set_params(verbose=True)
        # Each row's note says the same.
        with held_back(DataWarning):
            if is_classifier(estimator):
                result = predictions.of_classes(estimator, X, level if intervals else None, **rows)
            elif estimator.kind == "survival":
                result = predictions.of_times(estimator, X, level, at, **rows)
            else:
                result = predictions.of_numbers(estimator, X, level, exposure=exposures, **rows)
        result["note"] = new_rows.row_notes(estimator, codes_of(estimator, X), groups)
    kept.columns = [f"input_{name}" if name in result else name for name in kept]
    result_table.write_table(pd.concat([kept, result], axis=1), out)
    if out is not None:
        terminal.note(f"Wrote {len(result):,} rows to {out}")
    if n_noted := (result["note"] != "").sum():
        terminal.note(f"{n_noted:,} row(s) have a note.")
    are_rates = exposures is None and "exposure" in estimator.provenance_
    if (target := found.find(estimator.provenance_.get("target") or "")) and not are_rates:
        # Without --out, standard output is the CSV.
        scores = predictions.scores(estimator, result, found, target, level)
        print(terminal.printable(scores), file=sys.stdout if out else sys.stderr)


def _times(text: str) -> dict[str, float]:
    with suppress(ValueError):
        times = {part.strip(): float(part) for part in text.split(",")}
        if all(0 <= time < math.inf for time in times.values()):
            return times
    raise InputError(f"--times takes numbers of 0 or more, as in 365,730; not {text!r}.")


def _exposures(
    estimator: "BaseEstimator", table: "Table", given: str | None
) -> "np.ndarray | None":
    from ssdl_ppl.estimators.scores import outcome_of
    from ssdl_ppl.tables.outcomes import read_checked

    fitted = estimator.provenance_.get("exposure")
    if given is not None and outcome_of(estimator) != "count":
        raise InputError("--exposure is for a model of counts, and this is none.")
    if name := (fitted and table.find(fitted)) if given is None else table.column(given):
        return read_checked(table, name, "new exposure", table.cells.index).to_numpy()
    if fitted:
        terminal.note(
            f"{table.source} has no column {fitted!r}, so each prediction is for an exposure of 1. "
            "--exposure names another column."
        )
    return None

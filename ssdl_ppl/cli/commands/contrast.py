"""`ssdl contrast`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ssdl_ppl.cli import terminal
from ssdl_ppl.cli.options import ModelPath, Reading, TablePath, with_option_sets
from ssdl_ppl.errors import InputError


@with_option_sets
def contrast(
    model: ModelPath,
    table: TablePath,
    reading: Reading,
    column: Annotated[str, typer.Option(metavar="COL", help="The input to change.")],
    before: Annotated[str, typer.Option("--from", metavar="A", help="Its value before.")],
    after: Annotated[str, typer.Option("--to", metavar="B", help="Its value after.")],
    by: Annotated[
        str | None, typer.Option(metavar="COL", help="Also for each of its values, as subgroups.")
    ] = None,
    ratio: Annotated[bool, typer.Option("--ratio", help="Divide, and do not subtract.")] = False,
    level: Annotated[float, typer.Option(metavar="P", help="The intervals' probability.")] = 0.95,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="CSV, .xlsx or .parquet. By default, standard output."),
    ] = None,
) -> None:
    """Write how the mean prediction changes if a column goes from A to B in every row."""
    from ssdl_ppl._runtime import checks
    from ssdl_ppl.cli import files, new_rows, result_table, saved_model
    from ssdl_ppl.tables.outcomes import read_checked

    files.check_outputs([out], [model, table])
    result_table.check_format(out, 0)
    conventions, level = files.conventions(reading), checks.fraction("--level", level)
    estimator = saved_model.sparse_estimator(model)
    with saved_model.checked_on_failure(estimator, model):
        found = new_rows.read_as_trained(estimator, table, conventions)
        for message in found.notes:
            terminal.note(message)
        column, by = found.column(column), by and found.column(by)
        names = [name for name in estimator.input_names_ if found.find(name) == column]
        if not names:
            raise InputError(f"{column!r} is no input of {model}.")
        remedy = "correct the cell, or name it with --missing"
        X = new_rows.model_inputs(estimator, replace(found, remedy=remedy))
        if by and by not in X:
            X[by] = found.read(by)
        weights = None
        if weight := found.find(estimator.provenance_.get("weight") or ""):
            weights = read_checked(found, weight, "weight", X.index)
            terminal.note(f"The rows are weighted by {weight!r}.")
        result = estimator.set_params(verbose=True).contrast(
            X,
            names[0],
            before,
            after,
            by=by,
            scale="ratio" if ratio else "difference",
            level=level,
            groups=new_rows.group_labels(estimator, found),
            sample_weight=weights,
        )
    result = result.astype({"label": str} if "label" in result else {})
    result_table.write_table(result.reset_index(), out)
    fitted = estimator.fitted_
    quantity = fitted.target.quantity(fitted.law, estimator.provenance_.get("target"))
    if fitted.classes is not None:
        quantity = "probability" + f" of {fitted.classes[-1]}" * (len(fitted.classes) == 2)
    terminal.note(
        f"This is the change in the mean {quantity}. It is the effect of changing {column!r} only "
        "if the model has every common cause of that and the target."
    )

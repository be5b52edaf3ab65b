"""`ssdl explain`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ssdl_ppl.cli import terminal
from ssdl_ppl.cli.options import ModelPath, Reading, TablePath, with_option_sets
from ssdl_ppl.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from ssdl_ppl.explain.explanation import Explanation

_FIGURES = (".png", ".jpg", ".svg", ".pdf")


@with_option_sets
def explain(
    model: ModelPath,
    table: TablePath,
    reading: Reading,
    row: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="A row of data, from 1. Repeatable; by default all."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="CSV, .xlsx or .parquet, or waterfall plots as .png, .svg or .pdf. By default, "
            "CSV on standard output.",
        ),
    ] = None,
    level: Annotated[float, typer.Option(metavar="P", help="The intervals' probability.")] = 0.95,
) -> None:
    """For rows of a table, write what each column adds to the prediction, with an interval."""
    from ssdl_ppl._runtime import checks
    from ssdl_ppl.cli import files, new_rows, result_table, saved_model

    files.check_outputs([out], [model, table])
    conventions, suffix = files.conventions(reading), out.suffix.lower() if out else ""
    checks.fraction("--level", level)
    if suffix in (".html", ".htm"):
        raise InputError(f"Cannot write {suffix} files; name it .csv, .xlsx, .png or .pdf.")
    estimator = saved_model.sparse_estimator(model)
    with saved_model.checked_on_failure(estimator, model):
        found = new_rows.read_as_trained(estimator, table, conventions)
        for message in found.notes:
            terminal.note(message)
        numbers = _row_numbers(row, len(found.cells), table)
        if suffix in _FIGURES and suffix != ".pdf" and len(numbers) > 1:
            raise InputError(f"A {suffix} file holds one plot; give one --row, or name it .pdf.")
        n_classes = len(getattr(estimator, "classes_", ()))
        n_lines = len(numbers) * estimator.n_features_in_ * (n_classes if n_classes > 2 else 1)
        result_table.check_format(out, n_lines)
        remedy = "correct the cell, or name it with --missing"
        X = new_rows.model_inputs(estimator, replace(found, remedy=remedy))
        X = X.iloc[[number - 1 for number in numbers]].set_axis(numbers)
        explanation = estimator.set_params(verbose=True).explain(X, level=level)
    if out is not None and suffix in _FIGURES:
        _write_plots(explanation, out)
    else:
        result_table.write_table(_as_table(explanation), out)
        terminal.note(
            f"Contributions lead from {explanation.baseline} to the {explanation.quantity}."
        )
    if out is not None:
        terminal.note(f"Wrote the explanation of {len(numbers)} row(s) to {out}")


def _row_numbers(given: list[int] | None, n_rows: int, table: Path) -> list[int]:
    for number in given or ():
        if not 1 <= number <= n_rows:
            raise InputError(f"--row must lie in 1..{n_rows}, the rows of {table}, not {number}.")
    return list(dict.fromkeys(given or range(1, n_rows + 1)))


def _as_table(explanation: "Explanation") -> "pd.DataFrame":
    """Cells of all kinds share one column, so they become text."""
    import pandas as pd

    def text(cell: object) -> str:
        idle = {float: ".0", pd.Timestamp: " 00:00:00"}.get(type(cell), "")
        return "" if pd.isna(cell) else str(cell).removesuffix(idle)

    table = explanation.to_frame()
    return table.assign(
        **{name: table[name].map(text) for name in ("label", "value") if name in table}
    )


def _write_plots(explanation: "Explanation", path: Path) -> None:
    import matplotlib.pyplot as plt
    from matplotlib.backends.backend_pdf import PdfPages

    from ssdl_ppl.io import storage

    def save(place: int, write: "Callable[[Figure], object]") -> None:
        figure = explanation.plot(place)
        figure.suptitle(f"Row {explanation.data.index[place]}. {figure.get_suptitle()}")
        write(figure)
        plt.close(figure)

    plt.switch_backend("agg")
    with storage.replacing(path) as temporary:
        if path.suffix.lower() != ".pdf":
            return save(0, lambda figure: figure.savefig(temporary, dpi=150))
        with PdfPages(temporary) as pages:
            for place in range(len(explanation.data)):
                save(place, pages.savefig)

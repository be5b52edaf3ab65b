"""The commands and their options."""

import io
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from ssdl_ppl._version import __version__
from ssdl_ppl.cli import cache
from ssdl_ppl.cli.interrupts import exiting_on_interrupt
from ssdl_ppl.cli.options import (
    AsJson,
    Columns,
    ModelPath,
    Reading,
    Seed,
    TablePath,
    Task,
    settings_option,
    with_groups,
)
from ssdl_ppl.cli.terminal import note
from ssdl_ppl.errors import DivergenceError, InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Sparse Bayesian neural networks: predictions, intervals and the inputs that matter."""


@app.command()
def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save the data and the model here.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Fit real data on diabetes, and score the fit on patients that it has not seen."""
    from ssdl_ppl.cli import demonstrating

    demonstrating.run(out, seed)


@app.command()
@with_groups
def fit(
    table: TablePath,
    columns: Columns,
    reading: Reading,
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Where to save the model.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a page about the fit.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show how the table is read, and fit nothing.")
    ] = False,
    task: Task = None,
    group: Annotated[
        str | None,
        typer.Option(metavar="COL", help="Keep rows with one value here together in splits."),
    ] = None,
    settings: Annotated[
        list[str] | None, settings_option("An estimator argument, as in hidden=16,16.")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Score a fit on a held-out fifth of the rows, then fit all of them and save the model."""
    from ssdl_ppl.cli import files

    if out is None and not dry_run:
        raise InputError("Give --out MODEL to save the model, or --dry-run to fit nothing.")
    files.check_outputs([out, report], [table])
    data = files.training_data(table, reading, columns, group=group, task=task)
    if dry_run or out is None:
        from ssdl_ppl.cli import showing

        return showing.dry_run(data, as_json)
    from ssdl_ppl.cli import fitting

    return fitting.run(data, out, report, settings or [], seed, as_json)


@app.command()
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
    from ssdl_ppl.cli import files, predicting

    files.check_outputs([out], [model, table])
    predicting.run(model, table, files.conventions(reading), out, keep or [], level)


@app.command()
def show(model: ModelPath, as_json: AsJson = False) -> None:
    """Show a saved model's settings, columns, scores and versions."""
    from ssdl_ppl.cli import showing

    showing.saved(model, as_json)


@app.command()
@with_groups
def compare(
    table: TablePath,
    columns: Columns,
    reading: Reading,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the results.")],
    settings: Annotated[
        list[str] | None, settings_option("A setting, as in n_active=8 or max_rows=400.")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Check variational fits of a small network against its exact posterior. Takes minutes."""
    from ssdl_ppl.cli import comparing, files

    data = files.training_data(table, reading, columns, task="regression")
    comparing.run(data, out, settings or [], seed, as_json)


@app.command()
@with_groups
def select(
    table: TablePath,
    columns: Columns,
    reading: Reading,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to save the winner.")],
    prior: Annotated[str, typer.Option(help="Over architectures: open or paper.")] = "open",
    folder: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep the fits, scores and plot here, and resume."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Fits at once; by default, all cores.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Of a Dask cluster to run on.")
    ] = None,
    settings: Annotated[
        list[str] | None, settings_option("A setting, as in n_active=5,10,20.")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Choose depth, width and sparsity by the penalised ELBO, and save the winner."""
    from ssdl_ppl.cli import files, selecting

    files.check_outputs([out], [table])
    data = files.training_data(table, reading, columns, task="regression")
    search = {"prior": prior, "seed": seed, "n_jobs": jobs, "folder": folder}
    selecting.run(data, out, settings or [], scheduler, as_json, **search)


@app.command()
@with_groups
def certify(
    table: TablePath,
    columns: Columns,
    reading: Reading,
    task: Task = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="KIND",
            help="hinge or zero_one for a linear classifier, or sparse for the network. By "
            "default hinge for two classes.",
        ),
    ] = None,
    y_range: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="For regression: limits known in advance."),
    ] = None,
    delta: Annotated[
        float, typer.Option(metavar="P", help="The probability that the certificate is false.")
    ] = 0.05,
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Save the certified model here.")
    ] = None,
    settings: Annotated[list[str] | None, settings_option("An estimator argument.")] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Fit a model, and bound its error on new rows by a theorem. The rows must be independent."""
    from ssdl_ppl.cli import certifying, files

    files.check_outputs([out], [table])
    data = files.training_data(table, reading, columns, task=task or (y_range and "regression"))
    options = {"y_range": y_range, "delta": delta, "seed": seed}
    certifying.run(data, model, out, settings or [], as_json, **options)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if not cache.mended(str(message)):
        note(f"Warning: {message}")


def main() -> None:
    cache.use_cache()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    with exiting_on_interrupt(), warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app()
        except (InputError, DivergenceError, OSError) as error:
            note(f"Error: {error}")
            sys.exit(1 if isinstance(error, DivergenceError) else 2)

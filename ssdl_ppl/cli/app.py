"""The commands and their options."""

import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from ssdl_ppl._version import __version__
from ssdl_ppl.cli.terminal import note
from ssdl_ppl.errors import DivergenceError, InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

TablePath = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV or other delimited file.")]
Target = Annotated[
    str, typer.Option(metavar="COL", help="The column to predict: a name or a number.")
]
Use = Annotated[
    list[str] | None, typer.Option(metavar="COL", help="Use only these inputs. Repeatable.")
]
Drop = Annotated[
    list[str] | None, typer.Option(metavar="COL", help="Leave a column out. Repeatable.")
]
Seed = Annotated[
    int, typer.Option(min=0, max=2**31 - 1, help="The same seed gives the same result.")
]
Task = Annotated[
    str | None,
    typer.Option(
        metavar="regression|classification",
        help="By default, a target of text or of two values is classified.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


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
    from ssdl_ppl.cli import fitting

    fitting.demo(out, seed)


@app.command()
def fit(
    table: TablePath,
    target: Target,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to save the model.")],
    use: Use = None,
    drop: Drop = None,
    task: Task = None,
    group: Annotated[
        str | None,
        typer.Option(metavar="COL", help="Keep rows with one value here together in splits."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="An estimator argument, as in hidden=16,16."
        ),
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Score a fit on a held-out fifth of the rows, then fit all of them and save the model."""
    from ssdl_ppl.cli import fitting

    data = fitting.read_training_data(table, target, use, drop, group, out, task)
    fitting.fit(data, out, settings or [], seed, as_json)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `ssdl fit` saved.")],
    table: TablePath,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="By default, standard output.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Copy a column to the result. Repeatable."),
    ] = None,
    level: Annotated[float, typer.Option(metavar="P", help="The intervals' probability.")] = 0.95,
) -> None:
    """For every row of a table, write the mean, sd and an interval, or the class probabilities."""
    from ssdl_ppl.cli import predicting

    predicting.predict(model, table, out, keep or [], level)


@app.command()
def compare(
    table: TablePath,
    target: Target,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the results.")],
    use: Use = None,
    drop: Drop = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="A setting, as in n_active=8 or max_rows=400."
        ),
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Check variational fits of a small network against its exact posterior. Takes minutes."""
    from ssdl_ppl.cli import comparing, fitting

    data = fitting.read_training_data(table, target, use, drop, None, out)
    comparing.run(data, out, settings or [], seed, as_json)


@app.command()
def select(
    table: TablePath,
    target: Target,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to save the winner.")],
    use: Use = None,
    drop: Drop = None,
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
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A setting, as in n_active=5,10,20."),
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Choose depth, width and sparsity by the penalised ELBO, and save the winner."""
    from ssdl_ppl.cli import fitting, selecting

    data = fitting.read_training_data(table, target, use, drop, None, out)
    search = {"prior": prior, "seed": seed, "n_jobs": jobs, "folder": folder}
    selecting.run(data, out, settings or [], scheduler, as_json, **search)


@app.command()
def certify(
    table: TablePath,
    target: Target,
    use: Use = None,
    drop: Drop = None,
    task: Task = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="hinge|zero_one|sparse",
            help="A linear classifier's loss, or the network. By default hinge for two classes.",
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
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="An estimator argument."),
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Fit a model, and bound its error on new rows by a theorem. The rows must be independent."""
    from ssdl_ppl.cli import certifying, fitting

    task = task or (y_range and "regression")
    data = fitting.read_training_data(table, target, use, drop, None, out, task)
    options = {"y_range": y_range, "delta": delta, "seed": seed}
    certifying.run(data, model, out, settings or [], as_json, **options)


def main() -> None:
    # Compiling is most of a small fit. JAX reads these on import, and the user's own values win.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ssdl_ppl"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
        try:
            app()
        except (InputError, DivergenceError, OSError) as error:
            note(f"Error: {error}")
            sys.exit(1 if isinstance(error, DivergenceError) else 2)

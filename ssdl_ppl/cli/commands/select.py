"""`ssdl select`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ssdl_ppl.cli import summaries, terminal
from ssdl_ppl.cli.options import (
    AsJson,
    Columns,
    Reading,
    Seed,
    TablePath,
    settings_option,
    with_option_sets,
)
from ssdl_ppl.cli.settings import MODEL_SETTINGS, Arguments, parse_settings
from ssdl_ppl.errors import InputError

if TYPE_CHECKING:
    from ssdl_ppl.analysis.selection import Selection

_SEARCH_SETTINGS = ("masks", "n_starts", "n_steps")


@with_option_sets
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
    from ssdl_ppl._runtime import checks
    from ssdl_ppl.analysis.candidates import default_candidates
    from ssdl_ppl.analysis.selection import select_architecture
    from ssdl_ppl.cli import files
    from ssdl_ppl.estimators.regressor import SparseBNNRegressor
    from ssdl_ppl.tables.inputs import standardised_design
    from ssdl_ppl.tables.scaling import TargetScaling
    from ssdl_ppl.theory.architectures import PRIORS

    files.check_outputs([out], [table])
    data = files.training_data(table, reading, columns, task="regression")
    checks.one_of("--prior", prior, PRIORS)
    grid, search = _grid_and_search(settings or [])
    X, y = standardised_design(data.X).to_numpy(), data.y.to_numpy()
    y_scaling = TargetScaling.of(y)
    candidates = [
        model.varied(likelihood=model.likelihood.rescaled(y_scaling.scale))
        for model in default_candidates(len(X), X.shape[1], prior, **grid)
    ]
    terminal.note_device()
    terminal.note(f"Fitting {len(candidates)} candidates to {len(X)} standardised rows.")
    with _cluster(scheduler):
        selection = select_architecture(
            X,
            y_scaling.apply(y),
            candidates,
            prior=prior,
            seed=seed,
            n_jobs=jobs,
            folder=folder,
            **search,
        )
    estimator = SparseBNNRegressor.of_posterior(selection.spread, data.X, data.y)
    estimator.provenance_ = data.description()
    estimator.save(out)
    terminal.note(f"Saved the winner to {out}")
    if folder is not None:
        _write_scores(selection, folder)
    inclusion = estimator.summary()["inclusion"].to_dict()
    if as_json:
        rows = json.loads(selection.table.to_json(orient="records"))
        result = {"is_clear": selection.is_clear, "features": inclusion, "candidates": rows}
        print(json.dumps(result, indent=2))
    else:
        _show(selection)
        summaries.show_inputs(estimator)


def _grid_and_search(pairs: Sequence[str]) -> tuple[Arguments, Arguments]:
    """`--set` as the arguments of `default_candidates` and those of `select_architecture`."""
    from ssdl_ppl._runtime import checks

    grid = parse_settings(pairs, MODEL_SETTINGS + _SEARCH_SETTINGS)
    search = {name: grid.pop(name) for name in _SEARCH_SETTINGS if name in grid}
    # A list gives several values to try, and anything else one.
    if "hidden" in grid and not isinstance(grid["hidden"], list):
        grid["hidden"] = [grid["hidden"]]
    if "n_active" in grid:
        given = grid["n_active"]
        values = given if isinstance(given, list | tuple) else [given]
        grid["n_active"] = [checks.whole_number("n_active", value) for value in values]
    return grid, search


@contextmanager
def _cluster(scheduler: str | None) -> Iterator[None]:
    import joblib

    if scheduler is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask; install this package with its [dask] extra."
        ) from None
    with Client(scheduler, timeout=10), joblib.parallel_config(backend="dask"):
        yield


def _write_scores(selection: "Selection", folder: Path) -> None:
    from ssdl_ppl.io import storage

    with storage.replacing(folder / "scores.csv") as temporary:
        selection.table.to_csv(temporary, index=False)
    with storage.replacing(folder / "scores.png") as temporary:
        selection.plot().savefig(temporary, dpi=120)


def _show(selection: "Selection") -> None:
    rows = [
        (
            "-".join(map(str, row.hidden)) or "none",
            str(row.n_active),
            *(
                ("", "")
                if row.failure
                else (f"{row.elbo:.1f} ± {row.elbo_se:.1f}", f"{row.score:.1f}")
            ),
            row.failure or ("close" if row.close else "" if row.settled else "not settled"),
        )
        for row in selection.table.itertuples()
    ]
    terminal.show_table(
        "Candidates, by ELBO + log prior", ("Hidden units", "S", "ELBO", "Score", ""), rows
    )
    print(selection.verdict)

"""`ssdl select`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib

from ssdl_ppl._runtime import checks
from ssdl_ppl.analysis.candidates import default_candidates
from ssdl_ppl.analysis.selection import Selection, select_architecture
from ssdl_ppl.cli import terminal
from ssdl_ppl.cli.settings import MODEL_SETTINGS, parse_settings
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.regressor import SparseBNNRegressor
from ssdl_ppl.io import storage
from ssdl_ppl.tables.inputs import standardised_design
from ssdl_ppl.tables.scaling import TargetScaling
from ssdl_ppl.tables.training import TrainingData
from ssdl_ppl.theory.architectures import PRIORS

_SEARCH_SETTINGS = ("masks", "n_starts", "n_steps")


def run(
    data: TrainingData,
    out: Path,
    pairs: Sequence[str],
    scheduler: str | None,
    as_json: bool,
    **search: Any,
) -> None:
    checks.one_of("--prior", search["prior"], PRIORS)
    settings = parse_settings(pairs, MODEL_SETTINGS + _SEARCH_SETTINGS)
    search |= {name: settings.pop(name) for name in _SEARCH_SETTINGS if name in settings}
    # A list gives several values to try, and anything else one.
    if "hidden" in settings and not isinstance(settings["hidden"], list):
        settings["hidden"] = [settings["hidden"]]
    if "n_active" in settings:
        given = (
            settings["n_active"]
            if isinstance(settings["n_active"], list | tuple)
            else [settings["n_active"]]
        )
        settings["n_active"] = [checks.whole_number("n_active", value) for value in given]
    X, y = standardised_design(data.X).to_numpy(), data.y.to_numpy()
    y_scaling = TargetScaling.of(y)
    candidates = [
        replace(model, likelihood=model.likelihood.rescaled(y_scaling.scale))
        for model in default_candidates(len(X), X.shape[1], search["prior"], **settings)
    ]
    terminal.note_device()
    terminal.note(f"Fitting {len(candidates)} candidates to {len(X)} standardised rows.")
    with _cluster(scheduler):
        selection = select_architecture(X, y_scaling.apply(y), candidates, **search)
    estimator = SparseBNNRegressor.of_posterior(selection.spread, data.X, data.y)
    estimator.provenance_ = data.description()
    estimator.save(out)
    terminal.note(f"Saved the winner to {out}")
    if search["folder"] is not None:
        with storage.replacing(search["folder"] / "scores.csv") as temporary:
            selection.table.to_csv(temporary, index=False)
        with storage.replacing(search["folder"] / "scores.png") as temporary:
            selection.plot().savefig(temporary, dpi=120)
    inclusion = estimator.summary()["inclusion"].to_dict()
    if as_json:
        table = json.loads(selection.table.to_json(orient="records"))
        print(
            json.dumps(
                {"is_clear": selection.is_clear, "features": inclusion, "candidates": table},
                indent=2,
            )
        )
    else:
        _show(selection)
        terminal.show_inputs(estimator)


@contextmanager
def _cluster(scheduler: str | None) -> Iterator[None]:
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


def _show(selection: Selection) -> None:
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

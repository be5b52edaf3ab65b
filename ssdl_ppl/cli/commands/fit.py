"""`ssdl fit`."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ssdl_ppl import errors
from ssdl_ppl._runtime import own_warnings
from ssdl_ppl.cli import summaries, terminal
from ssdl_ppl.cli.options import (
    AsJson,
    Columns,
    Knowledge,
    OutcomeOptions,
    Reading,
    Seed,
    TablePath,
    Task,
    settings_option,
    with_option_sets,
)
from ssdl_ppl.cli.settings import parse_likelihood, parse_settings

if TYPE_CHECKING:
    from ssdl_ppl.estimators.base import SparseEstimator
    from ssdl_ppl.tables.training import TrainingData


@with_option_sets
def fit(
    table: TablePath,
    columns: Columns,
    knowledge: Knowledge,
    outcome: OutcomeOptions,
    reading: Reading,
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Where to save the model.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a page about the fit.")
    ] = None,
    examples: Annotated[
        bool, typer.Option("--examples", help="Let the report show three rows of the table.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show how the table is read, and fit nothing.")
    ] = False,
    task: Task = None,
    settings: Annotated[
        list[str] | None, settings_option("An estimator argument, as in hidden=16,16.")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Score a fit on a held-out fifth of the rows, then fit all of them and save the model."""
    from ssdl_ppl.cli import files
    from ssdl_ppl.tables.outcomes import Outcome

    if out is None and not dry_run:
        raise errors.InputError("Give --out MODEL to save the model, or --dry-run to fit nothing.")
    files.check_outputs([out, report], [table])
    law = None if outcome.likelihood is None else parse_likelihood(outcome.likelihood).target
    asked = Outcome(
        outcome.weight, outcome.exposure, outcome.event, outcome.levels, law, outcome.entry
    )
    data = files.training_data(
        table, reading, columns, knowledge=knowledge, task=task, outcome=asked
    )
    if out is not None and not dry_run:
        estimator = _estimator(data, outcome, settings or [], seed)
        _fit_and_save(estimator, data, out, report, seed, as_json=as_json, examples=examples)
    elif as_json:
        print(json.dumps(data.description(), indent=2))
    else:
        summaries.show_data(data.description())


def _estimator(
    data: "TrainingData", outcome: OutcomeOptions, settings: Sequence[str], seed: int
) -> "SparseEstimator":
    from ssdl_ppl.estimators.classifier import SparseBNNClassifier
    from ssdl_ppl.estimators.regressor import SparseBNNRegressor
    from ssdl_ppl.estimators.survival import SparseBNNSurvival
    from ssdl_ppl.likelihoods import Ordinal
    from ssdl_ppl.tables.weights import weighting_of

    kinds = {"regression": SparseBNNRegressor, "survival": SparseBNNSurvival}
    estimator = kinds.get(data.task, SparseBNNClassifier)(random_state=seed, verbose=True)
    estimator.set_params(**parse_settings(settings, estimator.get_params()))
    estimator.set_params(**_known(data.marked, estimator))
    # Decided once, since the rows of the held-out fit might have looked otherwise.
    weighting = weighting_of(data.weights, outcome.weighting or estimator.weighting, "--weighting ")
    if data.weights is not None:
        estimator.set_params(weighting=weighting)
        data.notes.append(f"The weights are read as {weighting}; --weighting decides that.")
        terminal.note(data.notes[-1])
    if (likelihood := outcome.likelihood) is None:
        return estimator
    if estimator.likelihood is not None:
        raise errors.InputError("Give the likelihood once: by --likelihood, or by --set.")
    law = parse_likelihood(likelihood, data.y.nunique())
    if isinstance(law, Ordinal) and data.y.dtype == object:
        raise errors.InputError("Ordered classes of text need their order, as in --levels A,B,C.")
    return estimator.set_params(likelihood=law)


def _known(marked: Mapping[str, list[str]], estimator: "SparseEstimator") -> dict[str, object]:
    rising, falling = marked["increasing"], marked["decreasing"]
    for name in set(rising) & set(falling):
        raise errors.InputError(f"{name!r} is given to both --increasing and --decreasing.")
    signs = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
    known = {"always_include": marked["always"], "monotonic_cst": signs}
    for name in (name for name, x in known.items() if x and getattr(estimator, name)):
        raise errors.InputError(f"Give {name} once: by its own options, or by --set.")
    return {name: value for name, value in known.items() if value}


def _fit_and_save(
    estimator: "SparseEstimator",
    data: "TrainingData",
    out: Path,
    report: Path | None,
    seed: int,
    *,
    as_json: bool,
    examples: bool,
) -> None:
    from sklearn.base import clone

    from ssdl_ppl.cli import held_out

    terminal.note_device()
    with _own_warnings() as messages:
        # Diagnostics of a fit that is not kept would pass for those of the model.
        with own_warnings.held_back(errors.ConvergenceWarning):
            scored = held_out.fit_and_score(clone(estimator), data, seed)
        terminal.note(f"Fitting all {len(data.y):,} rows.")
        held_out.fit_rows(estimator, data)
    for message in messages:
        terminal.note(f"Warning: {message}")
    scores = scored.scores if scored else None
    estimator.provenance_ = data.description() | {"warnings": messages, "held_out": scores}
    estimator.save(out)
    terminal.note(f"Saved {out}")
    if report is not None:
        from ssdl_ppl.cli.report import write_report

        terminal.note("Drawing the report.")
        write_report(report, estimator, data, scored, with_examples=examples)
        terminal.note(f"Wrote {report}")
    if as_json:
        facts = summaries.input_facts(estimator)
        facts["n_active"] = estimator.posteriors_[0].structure.networks[0].n_active
        print(json.dumps(estimator.provenance_ | facts, indent=2))
    else:
        summaries.show_fit(estimator, scores)


@contextmanager
def _own_warnings() -> Iterator[list[str]]:
    """Collect this package's warnings. Other libraries' concern the machine, and pass through."""
    messages: list[str] = []
    show = warnings.showwarning

    def collect(message: Warning | str, category: type[Warning], *rest: Any, **more: Any) -> None:
        if category.__module__ != errors.__name__:
            show(message, category, *rest, **more)
        elif str(message) not in messages:
            messages.append(str(message))

    with warnings.catch_warnings():
        warnings.showwarning = collect
        yield messages

"""`ssdl fit`."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sklearn.base import clone

from ssdl_ppl import errors
from ssdl_ppl.cli import holding_out, terminal
from ssdl_ppl.cli.settings import parse_settings
from ssdl_ppl.estimators.classifier import SparseBNNClassifier
from ssdl_ppl.estimators.regressor import SparseBNNRegressor
from ssdl_ppl.tables.training import TrainingData


def run(
    data: TrainingData,
    out: Path,
    report: Path | None,
    settings: Sequence[str],
    seed: int,
    as_json: bool,
) -> None:
    kind = SparseBNNRegressor if data.task == "regression" else SparseBNNClassifier
    estimator = kind(random_state=seed, verbose=True)
    estimator.set_params(**parse_settings(settings, estimator.get_params()))
    terminal.note_device()
    with _own_warnings() as doubts:
        # Diagnostics of a fit that is not kept would pass for those of the model.
        with warnings.catch_warnings(action="ignore", category=errors.ConvergenceWarning):
            trial = holding_out.trial(clone(estimator), data, seed)
        terminal.note(f"Fitting all {len(data.y)} rows.")
        estimator.fit(data.X, data.y, data.groups)
    for doubt in doubts:
        terminal.note(f"Warning: {doubt}")
    scores = trial.scores if trial else None
    estimator.provenance_ = data.description() | {"warnings": doubts, "held_out": scores}
    estimator.save(out)
    terminal.note(f"Saved {out}")
    if report is not None:
        from ssdl_ppl.cli.report import write_report

        terminal.note("Drawing the report.")
        write_report(report, estimator, data.X, trial)
        terminal.note(f"Wrote {report}")
    if as_json:
        facts = terminal.input_facts(estimator) | {"n_active": estimator.n_active_}
        print(json.dumps(estimator.provenance_ | facts, indent=2))
    else:
        terminal.show_fit(estimator, scores)


@contextmanager
def _own_warnings() -> Iterator[list[str]]:
    """Collect those about the fit. Other libraries' are about this machine, and pass through."""
    doubts: list[str] = []
    show = warnings.showwarning

    def collect(message: Warning | str, category: type[Warning], *rest: Any, **more: Any) -> None:
        if category.__module__ != errors.__name__:
            show(message, category, *rest, **more)
        elif str(message) not in doubts:
            doubts.append(str(message))

    with warnings.catch_warnings():
        warnings.showwarning = collect
        yield doubts

"""Filling the page's template. Jinja escapes all text, and figures are images that run nothing."""

import base64
import io
import warnings
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from ssdl_ppl._version import __version__
from ssdl_ppl.cli import terminal
from ssdl_ppl.cli.holding_out import Trial
from ssdl_ppl.cli.report import figures, verdicts
from ssdl_ppl.errors import DataWarning
from ssdl_ppl.io import storage

_MOST_EFFECTS, _MOST_INPUTS, _MOST_CONFUSED = 6, 40, 12


def write_report(path: Path, estimator: Any, X: pd.DataFrame, trial: Trial | None) -> None:
    summary = estimator.summary()
    summary["share"] = summary["importance"] / (summary["importance"].sum() or 1)
    used = summary.index[summary["inclusion"] > 0.5].tolist()
    # Text stays text in the SVG, so the browser's fonts draw the scripts that Matplotlib's lack.
    with plt.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.simplefilter("ignore", DataWarning)
        plt.switch_backend("svg")
        trace = figures.elbo_trace(estimator)
        drawn = {
            "effects": {
                name: _address(estimator.plot_partial_dependence(X, name))
                for name in used[:_MOST_EFFECTS]
            },
            "network": _address(estimator.plot_network()) if used else None,
            "trace": trace and _address(trace),
            "held_out": trial and _held_out(trial),
        }
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        about=estimator.provenance_,
        used=used,
        law=verdicts.of_likelihood(estimator.likelihood_),
        inputs=list(summary.head(_MOST_INPUTS).itertuples()),
        other_inclusion=summary["inclusion"].iloc[_MOST_INPUTS:].tolist(),
        sets=terminal.set_rows(estimator),
        diagnostics=estimator.diagnostics_,
        members=[terminal.MEMBER_HEADER, *terminal.member_rows(estimator)],
        settings=estimator.get_params(),
        version=__version__,
        **drawn,
    )
    with storage.replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _held_out(trial: Trial) -> dict[str, Any]:
    estimator: Any = trial.estimator
    scores = trial.scores
    part = {"n_rows": scores["n_rows"], "scores": terminal.score_rows(scores)}
    if "error" not in scores:
        calibration = "coverage95" in scores and _address(figures.coverage(trial))
        return part | {
            "verdict": verdicts.of_regression(scores),
            "fit": _address(figures.predicted_against_observed(trial)),
            "calibration": calibration,
            "calibration_verdict": calibration and verdicts.of_coverage(scores),
        }
    predicted, sureness = estimator.predict(trial.X), estimator.predict_proba(trial.X).max(1)
    is_right = predicted == trial.y.to_numpy()
    if len(estimator.classes_) <= _MOST_CONFUSED:
        part["confusion"] = pd.crosstab(trial.y.to_numpy(), predicted).reindex(
            index=estimator.classes_, columns=estimator.classes_, fill_value=0
        )
    return part | {
        "verdict": verdicts.of_classification(scores),
        "calibration": _address(figures.reliability(sureness, is_right)),
        "calibration_verdict": verdicts.of_sureness(sureness, is_right),
    }


def _address(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Type")))
    plt.close(figure)
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()

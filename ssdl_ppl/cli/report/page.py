"""Filling the page's template. Jinja escapes all text, and figures are images that run nothing."""

import base64
import io
import warnings
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from ssdl_ppl._version import __version__
from ssdl_ppl.cli import summaries
from ssdl_ppl.cli.held_out import HeldOutFit
from ssdl_ppl.cli.report import figures, verdicts
from ssdl_ppl.errors import DataWarning
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.io import storage


@dataclass(frozen=True)
class ReportSettings:
    most_effects: int = 6
    """Partial dependence plots. Each takes many predictions, and lengthens the page."""
    most_inputs: int = 40
    """Rows of the table of inputs. One more row stands for the rest."""
    most_classes: int = 12
    """With more, the confusion matrix is too wide to read, and is left out."""


SETTINGS = ReportSettings()


def write_report(
    path: Path, estimator: SparseEstimator, X: pd.DataFrame, held_out: HeldOutFit | None
) -> None:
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
                name: _data_uri(estimator.plot_partial_dependence(X, name))
                for name in used[: SETTINGS.most_effects]
            },
            "network": _data_uri(estimator.plot_network()) if used else None,
            "trace": trace and _data_uri(trace),
            "held_out": held_out and _held_out_section(held_out),
        }
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        about=estimator.provenance_,
        used=used,
        law=verdicts.of_likelihood(estimator.likelihood_),
        inputs=list(summary.head(SETTINGS.most_inputs).itertuples()),
        other_inclusion=summary["inclusion"].iloc[SETTINGS.most_inputs :].tolist(),
        sets=summaries.credible_set_rows(estimator),
        diagnostics=estimator.diagnostics_,
        members=[summaries.MEMBER_HEADER, *summaries.member_rows(estimator)],
        settings=estimator.get_params(),
        version=__version__,
        **drawn,
    )
    with storage.replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _held_out_section(held_out: HeldOutFit) -> dict[str, object]:
    estimator, scores = held_out.estimator, held_out.scores
    part: dict[str, object] = {"n_rows": scores["n_rows"], "scores": summaries.score_rows(scores)}
    if "error" not in scores:
        calibration = "coverage95" in scores and _data_uri(figures.coverage(held_out))
        return part | {
            "verdict": verdicts.of_regression(scores),
            "fit": _data_uri(figures.predicted_against_observed(held_out)),
            "calibration": calibration,
            "calibration_verdict": calibration and verdicts.of_coverage(scores),
        }
    predicted, confidence = (
        estimator.predict(held_out.X),
        estimator.predict_proba(held_out.X).max(1),
    )
    is_right = predicted == held_out.y.to_numpy()
    if len(estimator.classes_) <= SETTINGS.most_classes:
        part["confusion"] = pd.crosstab(held_out.y.to_numpy(), predicted).reindex(
            index=estimator.classes_, columns=estimator.classes_, fill_value=0
        )
    return part | {
        "verdict": verdicts.of_classification(scores),
        "calibration": _data_uri(figures.reliability(confidence, is_right)),
        "calibration_verdict": verdicts.of_confidence(confidence, is_right),
    }


def _data_uri(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Type")))
    plt.close(figure)
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()

"""Filling the page's template. Jinja escapes all text, and figures are images that run nothing."""

import warnings
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib.pyplot as plt

from ssdl_ppl._version import __version__
from ssdl_ppl.cli import readable, summaries
from ssdl_ppl.cli.held_out import HeldOutFit
from ssdl_ppl.cli.report import effects, figures, held_out_sections, knowledge, verdicts
from ssdl_ppl.cli.report.images import data_uri
from ssdl_ppl.cli.report.sample_rows import sample_rows
from ssdl_ppl.errors import DataWarning
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.scores import outcome_of
from ssdl_ppl.io import storage
from ssdl_ppl.tables.training import TrainingData

_FIRST_INPUTS = 12
"""Rows of the table of inputs that are in view. The others unfold."""
_MOST_INPUTS = 200
"""In all. One more row stands for the rest."""


def write_report(
    path: Path,
    estimator: SparseEstimator,
    data: TrainingData,
    held_out: HeldOutFit | None,
    *,
    with_examples: bool = False,
) -> None:
    """Only `with_examples` does the page show rows of the table."""
    # Text stays text in the SVG, so the browser's fonts draw the scripts that Matplotlib's lack.
    with plt.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.simplefilter("ignore", DataWarning)
        plt.switch_backend("svg")
        has_inputs = bool(estimator.select_features() or len(estimator.credible_sets()))
        sections = {
            "accuracy": held_out and held_out_sections.accuracy(held_out),
            "honesty": held_out and held_out_sections.honesty(held_out),
            "drivers": _drivers(estimator, data),
            "pairs": effects.pairs(estimator, data.X),
            "groups": knowledge.groups(estimator),
            "changes": knowledge.changes(estimator, data),
            "directions": knowledge.directions(estimator),
            "samples": sample_rows(estimator, data) if has_inputs and with_examples else [],
            "technical": _technical(estimator, with_network=has_inputs),
        }
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        about=estimator.provenance_,
        outcome=outcome_of(estimator),
        link=estimator.fitted_.link,
        classes=list(getattr(estimator, "classes_", ())),
        diagnostics=estimator.diagnostics_,
        longest=data.event is not None and readable.plain(data.y.max()),
        percent=readable.percent,
        version=__version__,
        **sections,
    )
    with storage.replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _drivers(estimator: SparseEstimator, data: TrainingData) -> dict[str, object]:
    summary = summaries.input_table(estimator)
    # Those that surely act lead, so that the headline names the first rows of the table.
    summary["acts"] = summary["selected"] | (summary["credible_set"] >= 0)
    summary = summary.sort_values("acts", ascending=False, kind="stable")
    acting = summary.index[summary["acts"]].tolist()
    leaders = [name for name in acting if summary["share"][name] > 0] or acting[:1]
    rows = list(summary.head(_MOST_INPUTS).itertuples())
    return {
        "verdict": verdicts.of_drivers(leaders[:3], summary["selected"].sum(), len(summary)),
        "first": rows[:_FIRST_INPUTS],
        "others": rows[_FIRST_INPUTS:],
        "unlisted": summary["inclusion"].iloc[_MOST_INPUTS:].tolist(),
        "sets": summaries.shared_sets(estimator),
        "effects": effects.single_effects(estimator, data.X, acting),
    }


def _technical(estimator: SparseEstimator, *, with_network: bool) -> dict[str, object]:
    trace = figures.elbo_trace(estimator)
    return {
        "law": verdicts.of_likelihood(estimator.likelihood_),
        "network": data_uri(estimator.plot_network()) if with_network else None,
        "trace": trace and data_uri(trace),
        "members": [summaries.MEMBER_HEADER, *summaries.member_rows(estimator)],
        "settings": estimator.get_params(),
    }

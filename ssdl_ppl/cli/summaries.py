"""The data, the scores and a fitted estimator as rows of text, for the terminal and the report."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from ssdl_ppl.cli.terminal import show_table

if TYPE_CHECKING:
    from ssdl_ppl.estimators.base import SparseEstimator
    from ssdl_ppl.io.storage import Record
    from ssdl_ppl.models.bnn import SparseBNN

MEMBER_HEADER = ("Hidden units", "Likelihood", "Active", "Weight")

_MOST_INPUTS_SHOWN = 25
"""About a screenful. One more row stands for the rest."""
_JSON_DIAGNOSTICS = ("max_rhat", "min_ess", "inclusion_spread")
_SCORES = {
    "rmse": ("Root mean squared error", "{rmse:.4g} (the target's sd is {target_sd:.4g})"),
    "log_density": ("Log density per row", "{log_density:.3f}"),
    "coverage95": ("95% intervals cover", "{coverage95:.1%}"),
    "coverage50": ("50% intervals cover", "{coverage50:.1%}"),
    "expected95": ("The model expects", "{expected95:.1%} and {expected50:.1%}, bounds included"),
    "error": ("Error rate", "{error:.1%} (always the commonest class: {majority_error:.1%})"),
    "log_loss": ("Log loss per row", "{log_loss:.3f}"),
}


def show_data(about: "Record") -> None:
    """Print whichever parts of `TrainingData.description` are in `about`."""
    rows = [
        (label, f"{about[key]:.6g}" if isinstance(about[key], float) else str(about[key]))
        for key, label in (
            ("table", "Table"),
            ("task", "Task"),
            ("target", "Target"),
            ("n_rows", "Rows"),
            ("target_mean", "Mean of the target"),
        )
        if about.get(key) is not None
    ]
    rows += [(f"Rows of {label}", str(count)) for label, count in about.get("classes", {}).items()]
    if rows:
        show_table("Data", ("", ""), rows)
    if "columns" in about:
        columns = [(str(j), *pair) for j, pair in enumerate(about["columns"].items(), 1)]
        show_table("Columns", ("", "Name", "Read as"), columns)


def score_rows(scores: Mapping[str, float]) -> list[tuple[str, str]]:
    return [
        (label, template.format(**scores))
        for key, (label, template) in _SCORES.items()
        if key in scores
    ]


def member_rows(estimator: "SparseEstimator") -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for posterior, weight in zip(estimator.posteriors_, estimator.weights_, strict=True):
        model = cast("SparseBNN", posterior.model)
        units = f"{'-'.join(map(str, model.hidden)) or 'none'} {model.activation}"
        active = f"{model.n_active} of {model.n_coefficients}"
        rows.append((units, type(model.likelihood).__name__, active, f"{weight:.2f}"))
    return rows


def show_fit(estimator: "SparseEstimator", scores: Mapping[str, float] | None) -> None:
    show_table("Members", MEMBER_HEADER, member_rows(estimator))
    print(f"{estimator.diagnostics_}.")
    if scores is not None:
        show_table(f"On {scores['n_rows']} held-out rows", ("", ""), score_rows(scores))
    show_inputs(estimator)


def credible_set_rows(estimator: "SparseEstimator") -> list[tuple[str, str]]:
    """The credible sets that hold several columns."""
    sets = estimator.credible_sets().itertuples(index=False)
    return [
        (", ".join(names), f"{probability:.2f}") for names, probability in sets if len(names) > 1
    ]


def show_inputs(estimator: "SparseEstimator") -> None:
    summary = estimator.summary()
    summary["share"] = summary["importance"].fillna(0) / (summary["importance"].sum() or 1)
    rows = [
        (
            str(row.Index),
            f"{row.inclusion:.2f} ± {row.inclusion_se:.2f}",
            "yes" * row.selected,
            f"{row.share:.0%}",
            "#" * round(20 * row.share),
        )
        for row in summary.head(_MOST_INPUTS_SHOWN).itertuples()
    ]
    if len(rest := summary["inclusion"][_MOST_INPUTS_SHOWN:]):
        rows.append((f"{len(rest)} more", f"at most {rest.max():.2f}", "", "", ""))
    title = "The probability that each input acts, and its share of the importance"
    show_table(title, ("Input", "Inclusion", "Selected", "Importance", ""), rows)
    print("At most a tenth of the selected inputs are expected to be idle.")
    if sets := credible_set_rows(estimator):
        show_table("Correlated inputs, of which one at least acts", ("Inputs", "Probability"), sets)


def input_facts(estimator: "SparseEstimator") -> "Record":
    """The inclusion probabilities, selected inputs and diagnostics, for `--json`."""
    names, diagnostics = estimator.input_names_, estimator.diagnostics_
    figures = {name: getattr(diagnostics, name) for name in _JSON_DIAGNOSTICS}
    return {
        "features": dict(zip(names, estimator.feature_inclusion_.tolist(), strict=True)),
        "feature_se": dict(zip(names, estimator.feature_inclusion_se_.tolist(), strict=True)),
        "selected": estimator.select_features(),
        "credible_sets": estimator.credible_sets().to_dict("records"),
        "diagnostics": {"method": diagnostics.method, "converged": diagnostics.converged}
        | {name: value if math.isfinite(value) else None for name, value in figures.items()},
    }

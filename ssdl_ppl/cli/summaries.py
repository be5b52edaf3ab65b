"""The data, the scores and a fitted estimator as rows of text, for the terminal and the report."""

import math
from collections import Counter
from collections.abc import Callable, Container, Mapping
from typing import TYPE_CHECKING, cast

from ssdl_ppl.cli import readable
from ssdl_ppl.cli.terminal import printable, show_table

if TYPE_CHECKING:
    import pandas as pd

    from ssdl_ppl._runtime.types import Record
    from ssdl_ppl.estimators.base import SparseEstimator
    from ssdl_ppl.models.bnn import SparseBNN

MEMBER_HEADER = ("Members", "Hidden units", "Likelihood", "Active", "Weight")
GROUP_HEADER = ("Grouping", "Groups", "Standard deviation", "90% interval")
SCORE_HEADER = ("", "This model", "Linear model", "No inputs")

_MOST_INPUTS_SHOWN = 25
"""About a screenful. One more row stands for the rest."""
_JSON_DIAGNOSTICS = ("max_rhat", "min_ess", "inclusion_spread", "monte_carlo_error")
_MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "concordance": ("Concordance", "{:.3f}".format),
    "deviance": ("Poisson deviance per row", lambda value: readable.number(value, 4)),
    "rmse": ("Root mean squared error", readable.number),
    "auc": ("Area under the ROC curve (AUC)", "{:.3f}".format),
    "rps": ("Ranked probability score", readable.number),
    "error": ("Error rate", readable.percent),
    "log_loss": ("Log loss per row", "{:.3f}".format),
    "log_density": ("Log density per row", "{:,.3f}".format),
    "coverage95": ("95% intervals cover", readable.percent),
    "coverage50": ("50% intervals cover", readable.percent),
}
_FACTS = {
    "table": "Table",
    "task": "Task",
    "target": "Target",
    "n_rows": "Rows",
    "n_events": "Events",
    "target_mean": "Mean of the target",
}


def show_data(about: "Record") -> None:
    """Print whichever parts of `TrainingData.description` are in `about`."""
    rows = [
        (label, value if isinstance(value, str) else readable.plain(value))
        for key, label in _FACTS.items()
        if (value := about.get(key)) is not None
    ]
    if "levels" in about:
        rows.append(("Order of the classes", " < ".join(about["levels"])))
    rows += [
        (f"Rows of {label}", f"{count:,}") for label, count in about.get("classes", {}).items()
    ]
    if rows:
        show_table("Data", ("", ""), rows)
    if "columns" in about:
        columns = [(str(j), *pair) for j, pair in enumerate(about["columns"].items(), 1)]
        show_table("Columns", ("", "Name", "Read as"), columns)


def score_text(name: str, value: float) -> str:
    return _MEASURES[name][1](value)


def score_rows(scores: Mapping[str, float], names: Container[str] = _MEASURES) -> list[list[str]]:
    """Under `SCORE_HEADER`. A cell is empty where a model has no such score."""
    rows = []
    for name, (label, written) in _MEASURES.items():
        if name in scores and name in names:
            keys = name, f"linear_{name}", f"constant_{name}"
            rows.append([label, *(written(scores[key]) if key in scores else "" for key in keys)])
            if "coverage" in name and (expected := scores.get(f"expected{name[-2:]}")):
                rows[-1][1] += f" (expected: {written(expected)})"
    return rows


def member_rows(estimator: "SparseEstimator") -> list[tuple[str, ...]]:
    """Members that are alike share a row, which counts them."""
    counts = Counter[tuple[str, ...]]()
    for posterior, weight in zip(
        estimator.posteriors_, estimator.fitted_.mixture.weights, strict=True
    ):
        model = cast("SparseBNN", posterior.model)
        units = f"{'-'.join(map(str, model.hidden)) or 'none'} {model.activation}"
        active = f"{model.network.n_active:,} of {model.n_coefficients:,}"
        active = "~" * (0 < (model.active_share or 0) < 1) + active
        counts[units, type(model.likelihood).__name__, active, f"{weight:.2f}"] += 1
    return [(str(count), *row) for row, count in counts.items()]


def show_fit(estimator: "SparseEstimator", scores: Mapping[str, float] | None) -> None:
    show_table("The model", MEMBER_HEADER, member_rows(estimator))
    print(printable(f"{estimator.diagnostics_}."))
    if scores is not None:
        show_table(f"On {scores['n_rows']:,} held-out rows", SCORE_HEADER, score_rows(scores))
    show_inputs(estimator)
    if estimator.fitted_.groupings is not None:
        show_table(
            f"The sd between groups, {group_units(estimator)}", GROUP_HEADER, group_rows(estimator)
        )


def group_units(estimator: "SparseEstimator") -> str:
    law = estimator.likelihood_
    if law.target == "label":
        return "in log odds"
    if law.target == "real" and estimator.fitted_.link != "exp":
        return f"in the units of {estimator.provenance_.get('target') or 'the target'}"
    return (
        "on the scale of a logit" if type(law).__name__ == "Bounded" else "on a logarithmic scale"
    )


def group_rows(estimator: "SparseEstimator") -> list[tuple[str, ...]]:
    """Under `GROUP_HEADER`."""
    groupings, rows = estimator.fitted_.required_groupings(), list[tuple[str, ...]]()
    counts = dict(zip(groupings.names, groupings.n_groups, strict=True))
    for name, estimate, *ends in estimator.group_sd_.itertuples():
        label = f"{name} ({ends.pop()})" if len(ends) > 2 else name
        middle, low, high = (readable.number(x, like=estimate) for x in (estimate, *ends))
        rows.append((label, f"{counts[name]:,}", middle, f"{low} to {high}"))
    return rows


def shared_sets(estimator: "SparseEstimator") -> list[tuple[str, float]]:
    """The credible sets that hold several columns."""
    sets = estimator.credible_sets().itertuples(index=False)
    return [(", ".join(names), probability) for names, probability in sets if len(names) > 1]


def input_table(estimator: "SparseEstimator") -> "pd.DataFrame":
    """The estimator's `summary`, with each input's `share` of the importance."""
    summary = estimator.summary()
    return summary.assign(
        share=summary["importance"].fillna(0) / (summary["importance"].sum() or 1)
    )


def show_inputs(estimator: "SparseEstimator") -> None:
    summary = input_table(estimator)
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
    if sets := [(names, f"{probability:.2f}") for names, probability in shared_sets(estimator)]:
        show_table("Correlated inputs, of which one at least acts", ("Inputs", "Probability"), sets)


def input_facts(estimator: "SparseEstimator") -> "Record":
    """The inclusion probabilities, selected inputs and diagnostics, for `--json`."""
    names, diagnostics = estimator.input_names_, estimator.diagnostics_
    figures = {name: getattr(diagnostics, name) for name in _JSON_DIAGNOSTICS}
    groups = estimator.group_sd_.reset_index() if estimator.fitted_.groupings else None
    return ({} if groups is None else {"group_sd": groups.to_dict("records")}) | {
        "features": dict(zip(names, estimator.feature_inclusion_.tolist(), strict=True)),
        "feature_se": dict(zip(names, estimator.feature_inclusion_se_.tolist(), strict=True)),
        "selected": estimator.select_features(),
        "credible_sets": estimator.credible_sets().to_dict("records"),
        "diagnostics": {"method": diagnostics.method, "converged": diagnostics.converged}
        | {name: value if math.isfinite(value) else None for name, value in figures.items()},
    }

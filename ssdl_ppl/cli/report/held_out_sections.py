"""How good the model is, and whether it is honest: what the page says of the held-out rows."""

import numpy as np
import pandas as pd

from ssdl_ppl.cli import readable, summaries
from ssdl_ppl.cli.held_out import HeldOutFit
from ssdl_ppl.cli.predictions import probability_intervals
from ssdl_ppl.cli.report import figures, survival, verdicts
from ssdl_ppl.cli.report.calibration import calibration_of
from ssdl_ppl.cli.report.images import data_uri
from ssdl_ppl.estimators.measures import MEASURES
from ssdl_ppl.estimators.scores import classes_in_order
from ssdl_ppl.explain.wording import count_text

_MOST_CLASSES = 12
"""With more, the confusion matrix is too wide to read, and is left out."""
_LINEAR_MODELS = {"number": "least-squares", "count": "Poisson", "survival": "Cox"}
_FIGURES = {
    "number": figures.predicted_against_observed,
    "count": figures.counts_by_prediction,
    "survival": survival.curves_by_risk,
}


def accuracy(held_out: HeldOutFit) -> dict[str, object]:
    scores, outcome = held_out.scores, held_out.outcome
    part: dict[str, object] = {
        "outcome": outcome,
        "n_rows": scores["n_rows"],
        "verdict": verdicts.of_accuracy(scores),
        "gain": "gain" in scores and verdicts.of_gain(scores),
        "scores": [summaries.SCORE_HEADER, *summaries.score_rows(scores, MEASURES)],
        "measures": set(scores),
        "linear_model": _LINEAR_MODELS.get(outcome, "logistic"),
    }
    if outcome == "count":
        totals = (held_out.weights @ x for x in (held_out.predicted, held_out.truth))
        part["totals"] = list(map(count_text, totals))
    if outcome in _FIGURES:
        return part | {"figure": data_uri(_FIGURES[outcome](held_out))}
    if "auc" in scores:
        table = threshold_rows(held_out.predicted[:, 1], held_out.truth == 1, held_out.weights)
        return part | {"figure": data_uri(figures.roc(held_out)), "thresholds": table}
    if len(held_out.estimator.classes_) <= _MOST_CLASSES:
        part["confusion"] = _confusion(held_out)
    return part


def threshold_rows(
    probabilities: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
) -> list[list[str]]:
    """Each threshold, the share flagged, the precision, the recall and the false alarms."""

    def share(of: np.ndarray, among: np.ndarray) -> str:
        if not among.any():
            return "none flagged"
        return readable.percent(np.average(of[among], weights=weights[among]))

    # For a rare class the useful thresholds are near its own share.
    rate, everyone = np.average(is_positive, weights=weights), np.ones(len(weights), bool)
    low = [x for x in (0.001, 0.002, 0.005, 0.01, 0.02, 0.05) if x > rate / 4]
    high = [x for x in (0.95, 0.98, 0.99) if 1 - x > (1 - rate) / 4]
    rows = []
    for threshold in (*low, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, *high):
        flagged = probabilities >= threshold
        pairs = (
            (flagged, everyone),
            (is_positive, flagged),
            (flagged, is_positive),
            (flagged, ~is_positive),
        )
        rows.append([f"{100 * threshold:g}%", *(share(*pair) for pair in pairs)])
    return rows


def _confusion(held_out: HeldOutFit) -> pd.DataFrame:
    classes = classes_in_order(held_out.estimator)
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (held_out.truth, held_out.predicted.argmax(1)), held_out.weights)
    return pd.DataFrame(counts, classes, classes).map(count_text)


def honesty(held_out: HeldOutFit) -> dict[str, object] | None:
    if (points := calibration_of(held_out)) is None:
        return None
    estimator, is_binary = held_out.estimator, held_out.outcome == "two classes"
    label = f"“{classes_in_order(estimator)[1]}”" if is_binary else ""
    is_grouped, evidence = (
        held_out.rows.groups is not None,
        f"{len(held_out.truth):,} held-out rows",
    )
    if is_grouped:
        evidence = f"{held_out.n_units:,} held-out groups"
    part: dict[str, object] = {
        "kind": points.kind,
        "verdict": verdicts.of_calibration(points, evidence, label),
        "figure": data_uri(figures.calibration(points, label)),
    }
    stated, found, low, high = (
        list(map(readable.percent, shares))
        for shares in (points.stated, points.found, *points.band)
    )
    if points.levels and not np.array_equal(points.levels, points.stated):
        part["levels"] = [f"{level:.0%}" for level in points.levels]
    part["points"] = list(zip(stated, found, low, high, points.sides, strict=True))
    if held_out.predicted.ndim == 2 and held_out.rows.weights is None and not is_grouped:
        part["sizes"] = list(map(count_text, points.sizes))
    if is_binary and estimator.likelihood_.has_density:
        bounds = probability_intervals(estimator, held_out.rows.X)[:, 1]
        figure = figures.probabilities_in_order(held_out.predicted[:, 1], bounds, label)
        part["intervals"] = data_uri(figure)
    return part

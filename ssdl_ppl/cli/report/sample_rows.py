"""Three rows of the table, each with its prediction and the reasons for it."""

import numpy as np

from ssdl_ppl.cli.predictions import probability_intervals
from ssdl_ppl.cli.readable import percent, plain
from ssdl_ppl.cli.report.images import data_uri
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.scores import classes_in_order, outcome_of, probabilities_in_order
from ssdl_ppl.explain.explanation import Explanation
from ssdl_ppl.explain.wording import cell_text, rounded
from ssdl_ppl.tables.training import TrainingData

_PLACES = {"A low prediction": 0.05, "A middling prediction": 0.5, "A high prediction": 0.95}
_N_BARS = 7
"""Of a waterfall. The other inputs share one more."""
_MOST_CANDIDATES = 2000
"""Enough rows to find those places among, without predicting a long table."""


def sample_rows(estimator: SparseEstimator, data: TrainingData) -> list[dict[str, str]]:
    candidates = data.of_rows(slice(None, None, -(-len(data.y) // _MOST_CANDIDATES)))
    chosen = _chosen(estimator, candidates)
    rows = candidates.of_rows(np.array(list(chosen)))
    explanation = estimator.explain(rows.X)
    describe = _of_class if hasattr(estimator, "classes_") else _of_number
    return [
        {
            "title": f"{title}: {data.row_word} {rows.X.index[j]} of the file",
            "text": describe(estimator, rows.of_rows(slice(j, j + 1)), explanation, j)
            + _reasons(explanation, j),
            "figure": data_uri(explanation.plot(j, n_columns=_N_BARS)),
        }
        for j, title in enumerate(chosen.values())
    ]


def _chosen(estimator: SparseEstimator, data: TrainingData) -> dict[int, str]:
    """Rows by their predictions alone, so that none is picked for being predicted well."""
    if (classes := getattr(estimator, "classes_", None)) is None:
        predicted = estimator.predict(data.X)
    elif outcome_of(estimator) != "classes":
        predicted = probabilities_in_order(estimator, data.X) @ np.arange(len(classes))
    else:
        predicted = estimator.predict_proba(data.X).max(1)
        titles = ("An unsure prediction", "A middling prediction", "A sure prediction")
        return dict(zip(_at_places(predicted), titles, strict=True))
    return dict(zip(_at_places(predicted), _PLACES, strict=True))


def _at_places(values: np.ndarray) -> list[int]:
    return np.argsort(values)[[round(x * (len(values) - 1)) for x in _PLACES.values()]].tolist()


def _of_class(
    estimator: SparseEstimator, row: TrainingData, explanation: Explanation, j: int
) -> str:
    (probabilities,), classes = (
        probabilities_in_order(estimator, row.X),
        classes_in_order(estimator),
    )
    number = 1 if len(probabilities) == 2 else probabilities.argmax()
    text = f"The probability of “{classes[number]}” is {percent(probabilities[number])}"
    if estimator.likelihood_.has_density:
        # Only rounding takes a probability to 0 or 1.
        lower, upper = probability_intervals(estimator, row.X)[0, number].clip(1e-9, 1 - 1e-9)
        text += f" (95% credible interval {percent(lower)} to {percent(upper)})"
    return f"{text}, and the true class is “{row.y.iloc[0]}”."


def _of_number(
    estimator: SparseEstimator, row: TrainingData, explanation: Explanation, j: int
) -> str:
    # As the figure rounds it.
    size = np.abs(explanation.values[j]).max() or abs(explanation.base_values[j])
    prediction, observed = rounded(explanation.predictions[j], size), plain(row.y.iloc[0])
    text, ending = f"The prediction is {prediction}", "The true value is"
    if row.event is not None:
        text = f"The median time is {prediction}"
        ending = "The event came at" if row.event[0] else "There was no event by"
    elif row.exposure is not None:
        text += f" for each unit of exposure, of which this row has {plain(row.exposure[0], 3)}"
    if estimator.likelihood_.has_density:
        bounds = estimator.predict_interval(row.X, **row.at_exposure)[0]
        is_count = outcome_of(estimator) == "count"
        ends = [plain(x) if is_count else rounded(x, min(np.ptp(bounds), abs(x))) for x in bounds]
        span = " to ".join(ends) if np.ptp(bounds) else f"just {ends[0]}"
        text += f", and the 95% interval for the outcome is {span}"
    return f"{text}. {ending} {observed}."


def _reasons(explanation: Explanation, j: int) -> str:
    """The longest bar in each direction, of those that the figure has."""
    output = np.argmax(explanation.predictions[j])
    values, parts = np.atleast_3d(explanation.values)[j, :, output], []
    longest = np.argsort(-np.abs(values), kind="stable")[:_N_BARS]
    for column in longest[np.sort(np.unique(np.sign(values[longest]), return_index=True)[1])]:
        if abs(values[column]) > 0.05 * np.abs(values).max():
            cells = explanation.data.iloc[:, column]
            cell = f"{explanation.columns[column]} = {cell_text(cells.iloc[j], cells)}"
            parts.append(f"{'raised' if values[column] > 0 else 'lowered'} most by {cell}")
    return f" The prediction is {', and '.join(parts)}." if parts else ""

"""The columns that `ssdl predict` writes, and how they score where the table has the target."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier

from ssdl_ppl.cli import readable
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators import measures
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.scores import (
    classes_in_order,
    outcome_of,
    probabilities_in_order,
    share_inside,
)
from ssdl_ppl.posterior import summaries
from ssdl_ppl.tables import outcomes
from ssdl_ppl.tables.cells import Table, level_places
from ssdl_ppl.tables.training import class_labels


def probability_intervals(
    estimator: SparseEstimator,
    X: pd.DataFrame,
    level: float = 0.95,
    groups: pd.DataFrame | None = None,
) -> np.ndarray:
    """Central credible intervals for `probabilities_in_order`, of shape (rows, classes, 2)."""
    estimator.fitted_.require_density("An interval for a probability")
    levels, n_classes = summaries.central_levels(level), len(estimator.classes_)
    return estimator._summarised(
        summaries.probability_quantiles,
        estimator._design(X, groups),
        levels=levels,
        n_classes=n_classes,
    )


def of_classes(
    estimator: BaseEstimator, X: pd.DataFrame, level: float | None, **rows: Any
) -> pd.DataFrame:
    """With a `level`, each probability has an interval. `rows` may have the groups."""
    columns = {"label": estimator.predict(X, **rows).astype(str)}
    if isinstance(estimator, SparseEstimator):
        names = [f"p_{label}" for label in classes_in_order(estimator)]
        columns |= dict(zip(names, probabilities_in_order(estimator, X, **rows).T, strict=True))
        if level is not None:
            bounds = probability_intervals(estimator, X, level, **rows)
            for number, label in enumerate(classes_in_order(estimator)):
                columns[f"lower_{label}"], columns[f"upper_{label}"] = bounds[:, number].T
    return pd.DataFrame(columns, X.index)


def of_numbers(
    estimator: BaseEstimator, X: pd.DataFrame, level: float, **rows: Any
) -> pd.DataFrame:
    if not estimator.likelihood_.has_density:
        return pd.DataFrame({"mean": estimator.predict(X, **rows)}, X.index)
    mean, sd = estimator.predict(X, return_std=True, **rows)
    bounds = estimator.predict_interval(X, level, **rows)
    if outcome_of(estimator) == "count" and (bounds < 2**53).all():
        bounds = bounds.astype(int)
    columns = {"mean": mean, "sd": sd, "lower": bounds[:, 0], "upper": bounds[:, 1]}
    return pd.DataFrame(columns, X.index)


def of_times(
    estimator: BaseEstimator, X: pd.DataFrame, level: float, times: Mapping[str, float], **rows: Any
) -> pd.DataFrame:
    """`times` has those for the survival columns, under their names."""
    lower, upper = estimator.predict_interval(X, level, **rows).T
    columns = {"median": estimator.predict(X, **rows), "lower": lower, "upper": upper}
    if at := list(times.values()):
        survival = estimator.predict_survival(X, at, **rows)
        lower, upper = estimator.predict_survival_interval(X, at, level, **rows)
        for j, name in enumerate(times):
            columns[f"survival_{name}"] = survival[:, j]
            columns[f"lower_{name}"], columns[f"upper_{name}"] = lower[:, j], upper[:, j]
    return pd.DataFrame(columns, X.index)


def scores(
    estimator: BaseEstimator, predictions: pd.DataFrame, table: Table, target: str, level: float
) -> str:
    """A sentence on the error and the coverage, for a table that has the target."""
    classes = [str(label) for label in getattr(estimator, "classes_", ())]
    weight, weights = estimator.provenance_.get("weight"), None
    weight = weight and table.find(weight)
    try:
        y = table.read(target, "category" if classes else "number", classes).dropna()
        if weight:
            given = outcomes.read_checked(table, weight, "weight", y.index)
            y, weights = y[given > 0], given[given > 0].to_numpy()
        if y.empty:
            return f"The predictions were not scored, because {target!r} is empty."
        rows = predictions.loc[y.index]
        if is_classifier(estimator):
            figures = _of_classes(estimator, rows, y, weights)
        elif estimator.kind == "survival":
            figures = _of_times(estimator, rows, table, y, weights)
        else:
            figures = _of_numbers(estimator, rows, y.to_numpy(), weights, level)
    except InputError as error:
        return f"The predictions were not scored. {error}"
    which = f"the {len(y):,} rows that have {target!r}" + f", weighted by {weight!r}" * bool(weight)
    return f"On {which}: {figures}. Rows that were fitted flatter it."


def _of_classes(
    estimator: BaseEstimator, rows: pd.DataFrame, y: pd.Series, weights: np.ndarray | None
) -> str:
    classes = [str(label) for label in classes_in_order(estimator)]
    numbers = np.max([level_places(own.astype(str), classes) for own in (y, class_labels(y))], 0)
    is_wrong = numbers != level_places(rows["label"], classes)
    figures = f"error rate {readable.percent(np.average(is_wrong, weights=weights))}"
    if outcome_of(estimator) == "ordered classes" and numbers.min() >= 0:
        probabilities = rows[[f"p_{label}" for label in classes]].to_numpy()
        score = measures.ranked_probability_score(numbers, probabilities, weights)
        figures += f"; ranked probability score {readable.number(score)}"
    return figures


def _of_times(
    estimator: BaseEstimator,
    rows: pd.DataFrame,
    table: Table,
    y: pd.Series,
    weights: np.ndarray | None,
) -> str:
    if "event" not in estimator.provenance_:
        raise InputError("The model does not know which column marks the events.")
    name = table.column(estimator.provenance_["event"], by_number=False)
    event, entry = outcomes.read_checked(table, name, "event", y.index), None
    if start := estimator.provenance_.get("entry"):
        entry = outcomes.read_entries(table, table.column(start, by_number=False), y)
    times = outcomes.with_events(event, y, entry)
    if np.isnan(score := measures.concordance(times, rows["median"].to_numpy(), weights)):
        raise InputError("No row outlived another's event.")
    return f"concordance {score:.3f}"


def _of_numbers(
    estimator: BaseEstimator,
    rows: pd.DataFrame,
    y: np.ndarray,
    weights: np.ndarray | None,
    level: float,
) -> str:
    mean = rows["mean"].to_numpy()
    error = readable.number(measures.rmse(y, mean, weights), 4)
    figures = [f"root mean squared error (RMSE) {error}"]
    if outcome_of(estimator) == "count" and y.min() >= 0:
        deviance = readable.number(measures.poisson_deviance(y, mean, weights), 4)
        figures.append(f"Poisson deviance per row {deviance}")
    if "lower" in rows:
        share = readable.percent(share_inside(y, rows[["lower", "upper"]].to_numpy(), weights))
        figures.append(f"coverage of the {100 * level:g}% intervals {share}")
    return "; ".join(figures)

"""How well a fitted estimator predicts rows that it has not seen.

A row of weight 2 counts twice in every score.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier

from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.estimators.measures import MEASURES
from ssdl_ppl.estimators.regressor import SparseBNNRegressor
from ssdl_ppl.estimators.survival import SparseBNNSurvival
from ssdl_ppl.likelihoods import Bounded, Hurdle, Ordinal
from ssdl_ppl.tables import labels

type Weights = np.ndarray | None


def share_inside(values: np.ndarray, bounds: np.ndarray, weights: Weights = None) -> float:
    """The rows are on the last axis of `values`, and the first of `bounds`."""
    is_inside = (bounds[:, 0] <= values) & (values <= bounds[:, 1])
    return float(np.average(is_inside, -1, weights).mean())


def outcome_of(estimator: BaseEstimator) -> str:
    """One of "number", "count", "survival", "two classes", "ordered classes" and "classes"."""
    law = getattr(estimator, "likelihood_", None)
    if isinstance(estimator, SparseBNNSurvival):
        return "survival"
    if not is_classifier(estimator):
        return "count" if law is not None and law.target == "count" else "number"
    if len(estimator.classes_) == 2:
        return "two classes"
    return "ordered classes" if isinstance(law, Ordinal) else "classes"


def measured(
    outcome: str, truth: np.ndarray, predicted: np.ndarray, weights: Weights
) -> dict[str, float]:
    """The measures that suit the outcome, but for any that these rows leave undefined."""
    names = {
        "number": ("rmse",),
        "count": ("deviance", "rmse"),
        "survival": ("concordance",),
        "two classes": ("auc", "error", "log_loss"),
        "ordered classes": ("rps", "error", "log_loss"),
        "classes": ("error", "log_loss"),
    }[outcome]
    scores = {name: MEASURES[name].of(truth, predicted, weights) for name in names}
    return {name: value for name, value in scores.items() if not np.isnan(value)}


def coverages(
    estimator: SparseBNNRegressor,
    X: TableLike,
    y: np.ndarray,
    levels: Iterable[float],
    weights: Weights = None,
    exposure: np.ndarray | None = None,
) -> Iterator[tuple[float, float | None]]:
    """For each level, the share of y in its intervals, and any larger share that the model expects.

    An interval that ends on an atom of the law, such as a count, holds more than its level.
    """
    law = estimator.likelihood_
    has_atoms = isinstance(law, Hurdle) or law.target == "count"
    has_atoms |= isinstance(law, Bounded) and (law.reaches_low or law.reaches_high)
    draws = estimator.sample_predictive(X, 400, exposure=exposure) if has_atoms else None
    for level in levels:
        bounds = estimator.predict_interval(X, level, exposure=exposure)
        expected = None if draws is None else share_inside(draws, bounds, weights)
        yield share_inside(y, bounds, weights), expected


def regression_scores(
    estimator: SparseBNNRegressor,
    X: TableLike,
    y: ArrayLike,
    sample_weight: Weights = None,
    exposure: np.ndarray | None = None,
) -> dict[str, float]:
    """Errors, log density and the coverage of intervals."""
    y, mean = np.asarray(y, float), estimator.predict(X, exposure=exposure)
    scores = {"n_rows": len(y)} | measured(outcome_of(estimator), y, mean, sample_weight)
    average = np.full(len(y), np.average(y, weights=sample_weight))
    scores["target_sd"] = MEASURES["rmse"].of(y, average, sample_weight)
    if not estimator.likelihood_.has_density:
        return scores
    densities = estimator.log_predictive_density(X, y, exposure=exposure)
    scores["log_density"] = float(np.average(densities, weights=sample_weight))
    shares = coverages(estimator, X, y, (0.5, 0.95), sample_weight, exposure)
    for percent, (found, expected) in zip((50, 95), shares, strict=True):
        scores[f"coverage{percent}"] = found
        if expected is not None:
            scores[f"expected{percent}"] = expected
    return scores


def classes_in_order(estimator: BaseEstimator) -> np.ndarray:
    """From the lowest if they have an order, and otherwise sorted."""
    ordered = getattr(estimator, "ordered_classes_", None)
    return estimator.classes_ if ordered is None else ordered


def probabilities_in_order(estimator: BaseEstimator, X: TableLike, **rows: Any) -> np.ndarray:
    """With a column for each of `classes_in_order`."""
    order = estimator.classes_.searchsorted(classes_in_order(estimator))
    return estimator.predict_proba(X, **rows)[:, order]


def classification_scores(
    estimator: BaseEstimator, X: TableLike, y: ArrayLike, sample_weight: Weights = None
) -> dict[str, float]:
    """A label that the estimator never saw is an error, and is left out of the other scores."""
    numbers = labels.class_numbers(classes_in_order(estimator), y, np.shape(X)[0])
    y, scores = np.ravel(y), {}
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    if hasattr(estimator, "predict_proba") and (known := numbers >= 0).any():
        probabilities = probabilities_in_order(estimator, X)[known]
        scores = measured(outcome_of(estimator), numbers[known], probabilities, weights[known])
    sizes = np.bincount(np.unique(y, return_inverse=True)[1], weights)
    return {"n_rows": len(y), **scores} | {
        "error": float(np.average(estimator.predict(X) != y, weights=weights)),
        "majority_error": float(1 - sizes.max() / sizes.sum()),
    }


def survival_scores(
    estimator: BaseEstimator, X: TableLike, y: np.ndarray, sample_weight: Weights = None
) -> dict[str, float]:
    """A censored row's density is its probability of lasting that long."""
    density = np.average(estimator.log_predictive_density(X, y), weights=sample_weight)
    scores = measured("survival", y, estimator.predict(X), sample_weight)
    return {"n_rows": len(y), **scores, "log_density": float(density)}


def scores_of(
    estimator: BaseEstimator, X: TableLike, y: Any, **row_arguments: Any
) -> dict[str, float]:
    """`row_arguments` are the `sample_weight` and `exposure` that `fit` takes."""
    if isinstance(estimator, SparseBNNSurvival):
        return survival_scores(estimator, X, y, **row_arguments)
    score = classification_scores if is_classifier(estimator) else regression_scores
    return score(estimator, X, y, **row_arguments)

"""How well a fitted estimator predicts rows that it has not seen."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier

from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.estimators.regressor import SparseBNNRegressor
from ssdl_ppl.likelihoods import Hurdle
from ssdl_ppl.tables import labels


def share_inside(values: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> float:
    return float(np.mean((lower <= values) & (values <= upper)))


def regression_scores(
    estimator: SparseBNNRegressor, X: TableLike, y: ArrayLike
) -> dict[str, float]:
    """Errors, log density and the coverage of intervals.

    An interval that ends on an atom of the law covers more than its level: see `expected50`.
    """
    y = np.asarray(y, float)
    squared_error = np.mean((estimator.predict(X) - y) ** 2)
    scores = {
        "n_rows": len(y),
        "rmse": float(np.sqrt(squared_error)),
        "target_sd": float(y.std()),
    }
    if not estimator._has_density:
        return scores
    scores["log_density"] = float(estimator.log_predictive_density(X, y).mean())
    law = estimator.likelihood_
    has_atoms = isinstance(law, Hurdle) or law.target == "count"
    draws = estimator.sample_predictive(X, 400) if has_atoms else None
    for percent in (50, 95):
        lower, upper = estimator.predict_interval(X, percent / 100).T
        scores[f"coverage{percent}"] = share_inside(y, lower, upper)
        if draws is not None:
            scores[f"expected{percent}"] = share_inside(draws, lower, upper)
    return scores


def classification_scores(estimator: BaseEstimator, X: TableLike, y: ArrayLike) -> dict[str, float]:
    """A label that the estimator never saw is an error, and is left out of the log loss."""
    numbers = labels.class_numbers(estimator.classes_, y, np.shape(X)[0])
    y = np.ravel(y)
    scores = {
        "n_rows": len(y),
        "error": float(np.mean(estimator.predict(X) != y)),
        "majority_error": float(1 - np.unique(y, return_counts=True)[1].max() / len(y)),
    }
    if hasattr(estimator, "predict_proba") and (known := numbers >= 0).any():
        probabilities = estimator.predict_proba(X)[known, numbers[known]]
        scores["log_loss"] = float(-np.log(probabilities.clip(1e-15)).mean())
    return scores


def scores_of(estimator: BaseEstimator, X: TableLike, y: ArrayLike) -> dict[str, float]:
    score = classification_scores if is_classifier(estimator) else regression_scores
    return score(estimator, X, y)

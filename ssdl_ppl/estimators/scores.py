"""How well a fitted regressor predicts rows that it has not seen."""

from typing import Any

import numpy as np

from ssdl_ppl.estimators.regressor import SparseBNNRegressor


def regression_scores(estimator: SparseBNNRegressor, X: Any, y: Any) -> dict[str, float]:
    y = np.asarray(y, float)
    squared_error = np.mean((estimator.predict(X) - y) ** 2)
    scores = {
        "n_rows": len(y),
        "rmse": float(np.sqrt(squared_error)),
        "target_sd": float(y.std()),
        "log_density": float(estimator.log_predictive_density(X, y).mean()),
    }
    for percent in (50, 95):
        lower, upper = estimator.predict_interval(X, percent / 100).T
        scores[f"coverage{percent}"] = float(np.mean((lower <= y) & (y <= upper)))
    return scores

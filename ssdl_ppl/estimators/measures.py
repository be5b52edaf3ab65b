"""Scores of any model. Each takes the truth, the predictions and the weights of the rows."""

from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy
from sklearn.metrics import roc_auc_score

from ssdl_ppl.analysis import concordance as harrell
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.times import censored_times


def rmse(y: np.ndarray, mean: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.sqrt(np.average((y - mean) ** 2, weights=weights)))


def poisson_deviance(y: np.ndarray, mean: np.ndarray, weights: np.ndarray | None) -> float:
    mean = mean.clip(1e-300)
    return float(2 * np.average(xlogy(y, y) - y * np.log(mean) - y + mean, weights=weights))


def error_rate(numbers: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.average(probabilities.argmax(1) != numbers, weights=weights))


def log_loss(numbers: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None) -> float:
    own = probabilities[np.arange(len(numbers)), numbers]
    return float(-np.average(np.log(own.clip(1e-15)), weights=weights))


def auc(numbers: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None) -> float:
    """NaN if the rows are all of one class."""
    if np.ptp(numbers) == 0:
        return np.nan
    return float(roc_auc_score(numbers, probabilities[:, 1], sample_weight=weights))


def ranked_probability_score(
    numbers: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None
) -> float:
    """The squared error of the cumulative probabilities, averaged over the classes' boundaries."""
    is_at_most = numbers[:, None] <= np.arange(probabilities.shape[1] - 1)
    errors = probabilities.cumsum(1)[:, :-1] - is_at_most
    return float(np.average((errors**2).mean(1), weights=weights))


def concordance(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    """NaN if no row outlived another's event."""
    times = censored_times(y)
    try:
        return harrell.concordance(times, predicted, weights)
    except InputError:
        return np.nan


class Measure(NamedTuple):
    of: Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]
    sign: int
    """1 if higher is better, and -1 if lower is."""


MEASURES = {
    "concordance": Measure(concordance, 1),
    "deviance": Measure(poisson_deviance, -1),
    "rmse": Measure(rmse, -1),
    "auc": Measure(auc, 1),
    "rps": Measure(ranked_probability_score, -1),
    "error": Measure(error_rate, -1),
    "log_loss": Measure(log_loss, -1),
}
"""Of those that suit a target, the first is the one that models are compared by."""


def leading_measure(scores: Container[str]) -> str | None:
    return next((name for name in MEASURES if name in scores), None)

"""How much each input matters to a fitted estimator."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats

from ssdl_ppl._runtime.types import Advance


def permutation_importance(
    predict: Callable[[np.ndarray], np.ndarray],
    X: np.ndarray,
    y: np.ndarray,
    columns: np.ndarray,
    rng: np.random.Generator,
    n_repeats: int,
    level: float,
    advance: Advance = lambda amount: None,
) -> pd.DataFrame:
    """The rise in the mean loss when an input is shuffled. It is 0 outside `columns`."""

    def losses(X: np.ndarray) -> np.ndarray:
        means = predict(X)
        if means.shape[1] == 1:
            return (means[:, 0] - y) ** 2
        return -np.log(means[np.arange(len(y)), y].clip(1e-12))

    usual, rises = losses(X), np.zeros((X.shape[1], len(y)))
    orders = [rng.permutation(len(y)) for _ in range(n_repeats)]
    for column in columns:
        for order in orders:
            shuffled = X.copy()
            shuffled[:, column] = X[order, column]
            rises[column] += (losses(shuffled) - usual) / n_repeats
        advance(1)
    mean = rises.mean(1)
    margin = stats.t.ppf((1 + level) / 2, len(y) - 1) * rises.std(1, ddof=1) / np.sqrt(len(y))
    return pd.DataFrame({"importance": mean, "lower": mean - margin, "upper": mean + margin})

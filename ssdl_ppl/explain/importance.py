"""How much each input matters to a fitted estimator."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats

from ssdl_ppl._runtime.types import Advance
from ssdl_ppl.explain.expectations import Expectations
from ssdl_ppl.tables.design import Design

type Losses = Callable[[Design], np.ndarray]
"""Each row's loss, with these inputs in the place of its own."""


def prediction_losses(
    expectations: Expectations, X: Design, y: np.ndarray, *, is_quick: bool = False
) -> Losses:
    """The log loss for classes, and otherwise the squared error of the mean.

    On the few rows of a quick importance, the targets' noise would decide the ranking. There the
    predictions stand in for them, which gives the rise in the loss that the model expects.
    """
    usual = expectations.at(X)
    if (n_classes := usual.shape[2]) > 1:
        shares = expectations.pooled(usual) if is_quick else np.eye(n_classes)[y]
        return lambda X: (
            -(shares * np.log(expectations.pooled(expectations.at(X)).clip(1e-12))).sum(1)
        )
    # Under a link such as exp, one draw can put one shuffled row at many times any target, and
    # that square would outweigh all other rows and inputs.
    plausible = np.append(y, np.median(usual, axis=1))
    low, high = plausible.min() - np.ptp(plausible), plausible.max() + np.ptp(plausible)

    def means(by_draw: np.ndarray) -> np.ndarray:
        return expectations.pooled(by_draw.clip(low, high))[:, 0]

    targets = means(usual) if is_quick else y
    return lambda X: (means(expectations.at(X)) - targets) ** 2


def permutation_importance(
    losses: Callable[[np.ndarray], np.ndarray],
    X: np.ndarray,
    columns: np.ndarray,
    rng: np.random.Generator,
    n_repeats: int,
    level: float,
    advance: Advance = lambda amount: None,
    weights: np.ndarray | None = None,
) -> pd.DataFrame:
    """The rise in the mean loss when a column of codes is shuffled. It is 0 outside `columns`.

    `weights` undo an uneven sample of rows. A shuffled row has the product of its two sources'.
    """
    weights = np.ones(len(X)) if weights is None else weights / weights.mean()
    usual, rises = losses(X), np.zeros(X.shape[::-1])
    orders = [rng.permutation(len(X)) for _ in range(n_repeats)]
    for column in columns:
        for order in orders:
            shuffled = X.copy()
            shuffled[:, column] = X[order, column]
            rises[column] += (losses(shuffled) - usual) * weights * weights[order] / n_repeats
        advance(1)
    mean = rises.mean(1)
    margin = stats.t.ppf((1 + level) / 2, len(X) - 1) * rises.std(1, ddof=1) / np.sqrt(len(X))
    return pd.DataFrame({"importance": mean, "lower": mean - margin, "upper": mean + margin})

"""How much each input matters: the rise in the loss when it is shuffled."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl.errors import InputError
from ssdl_ppl.explain.expectations import Expectations
from ssdl_ppl.explain.fitted import Predictor
from ssdl_ppl.explain.sketch import sampled_rows
from ssdl_ppl.explain.targets import Times
from ssdl_ppl.posterior import survival_summaries
from ssdl_ppl.tables.design import Design
from ssdl_ppl.tables.weights import mean_and_sd

type _Losses = Callable[[Design], np.ndarray]
"""Each row's loss, with these inputs in the place of its own."""

FEW_DRAWS = 48
"""An importance needs only the mean prediction, but needs it again for every shuffle."""
_MOST_ROWS, _ROWS_AT_FIT = 4000, 512
"""Of `importance`, and of `feature_importances_`, which every fit pays for."""


class Observed(NamedTuple):
    codes: np.ndarray
    y: np.ndarray
    """As a `Target` takes it."""
    exposure: np.ndarray | None = None

    def at(self, rows: np.ndarray) -> "Observed":
        exposure = None if self.exposure is None else self.exposure[rows]
        return Observed(self.codes[rows], self.y[rows], exposure)


def importance_table(
    fitted: Predictor, data: Observed, n_repeats: int, level: float, seed: int, show: bool | None
) -> pd.DataFrame:
    if len(data.y) < 2:
        raise InputError("importance needs at least 2 rows to shuffle.")
    rng = np.random.default_rng(seed)
    data = data.at(rng.permutation(len(data.y))[:_MOST_ROWS])
    rises = _rises(fitted, data, _losses(fitted, data, is_quick=False), rng, n_repeats, show)
    mean, n_rows = rises.mean(1), len(data.y)
    margin = stats.t.ppf((1 + level) / 2, n_rows - 1) * rises.std(1, ddof=1) / np.sqrt(n_rows)
    columns = {"importance": mean, "lower": mean - margin, "upper": mean + margin}
    table = pd.DataFrame(columns, pd.Index(fitted.inputs.names, name="input"))
    return table.sort_values("importance", ascending=False, kind="stable")


def expected_importances(
    fitted: Predictor, data: Observed, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """What the model expects of an importance, on a sample of the training rows."""
    boosts = _boosts(data.y, weights, is_label=fitted.law.target == "label")
    data = data.at(rows := sampled_rows(data.codes, weights * boosts, _ROWS_AT_FIT))
    losses = _losses(fitted, data, is_quick=True)
    return _rises(fitted, data, losses, rng, 1, False, 1 / boosts[rows]).mean(1).clip(0)


def _losses(fitted: Predictor, data: Observed, *, is_quick: bool) -> _Losses:
    """No prediction can stand in for a censored time, so its quick importance reads y too."""
    few = fitted.expectations.thinned(FEW_DRAWS)
    if isinstance(fitted.target, Times):
        scaled = fitted.target.standardised(fitted.law, data.y)[0]
        return lambda X: -few.mixture.map_rows(survival_summaries.log_density, X, scaled)
    X = Design(fitted.inputs.standardised(data.codes), exposure=data.exposure)
    return prediction_losses(few, X, data.y, is_quick=is_quick)


def prediction_losses(
    few: Expectations, X: Design, y: np.ndarray, *, is_quick: bool = False
) -> _Losses:
    """The log loss for classes, and otherwise the squared error of the mean.

    On the few rows of a quick importance, the targets' noise would decide the ranking. There the
    predictions stand in for them, which gives the rise in the loss that the model expects.
    """
    usual = few.at(X)
    if (n_classes := usual.shape[2]) > 1:
        shares = few.pooled(usual) if is_quick else np.eye(n_classes)[y]
        return lambda X: -(shares * np.log(few.pooled(few.at(X)).clip(1e-12))).sum(1)

    # Under a link such as exp, one draw can put one shuffled row at many times any target, and
    # that square would outweigh all other rows and inputs.
    plausible = np.append(y, np.median(usual, axis=1))
    low, high = plausible.min() - np.ptp(plausible), plausible.max() + np.ptp(plausible)

    def means(by_draw: np.ndarray) -> np.ndarray:
        return few.pooled(by_draw.clip(low, high))[:, 0]

    targets = means(usual) if is_quick else y
    return lambda X: (means(few.at(X)) - targets) ** 2


def _rises(
    fitted: Predictor,
    data: Observed,
    losses: _Losses,
    rng: np.random.Generator,
    n_repeats: int,
    show: bool | None,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Of each row's loss when a column is shuffled, (columns, rows). An unused column's are 0.

    `weights` undo an uneven sample of rows. A shuffled row has the product of its two sources'.
    """

    def losses_at(codes: np.ndarray) -> np.ndarray:
        return losses(Design(fitted.inputs.standardised(codes), exposure=data.exposure))

    X, columns = data.codes, fitted.used_columns(fitted.mixture.thinned(FEW_DRAWS))
    weights = np.ones(len(X)) if weights is None else weights / weights.mean()
    usual, rises = losses_at(X), np.zeros(X.shape[::-1])
    orders = [rng.permutation(len(X)) for _ in range(n_repeats)]
    with progress_bar("Shuffling", max(len(columns), 1), show=show) as advance:
        for column in columns:
            for order in orders:
                (shuffled := X.copy())[:, column] = X[order, column]
                rise = losses_at(shuffled) - usual
                rises[column] += rise * weights * weights[order] / n_repeats
            advance(1)
    return rises


def _boosts(y: np.ndarray, weights: np.ndarray, *, is_label: bool) -> np.ndarray:
    """How much likelier each row is to be sampled, so that no rare and large effect is missed."""
    if weights.sum() <= _ROWS_AT_FIT:
        return np.ones(len(y))
    if is_label:
        return 1 + weights.sum() / np.bincount(y, weights)[y] / (y.max() + 1) / 4
    values = y.reshape(len(y), -1)[:, 0]
    mean, sd = mean_and_sd(values, weights)
    return 1 + ((values - mean) / (2 * sd or 1)) ** 2

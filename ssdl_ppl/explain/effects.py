"""How much each input matters to a fitted estimator, and how it acts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ssdl_ppl._runtime.types import Advance
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.encoding import Column

_MOST_ROWS_AVERAGED = 200


class Expectations(NamedTuple):
    """E[y | x, θ], or the class probabilities, under some draws of θ."""

    at: Callable[[np.ndarray], np.ndarray]
    """Maps the inputs' codes to an array of shape (rows, draws, 1 or classes)."""
    weights: np.ndarray
    """Of the draws."""


def permutation_importance(
    expectations: Expectations,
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
        means = np.einsum("ijk,j->ik", expectations.at(X), expectations.weights)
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


def grid_for(column: Column, codes: np.ndarray, n_points: int) -> np.ndarray:
    """Codes at which to show an input's effect."""
    if column.kind == "category":
        return np.sort(np.argsort(np.negative(column.shares[:-1]), kind="stable")[:n_points])
    codes = codes[~np.isnan(codes)]
    if not len(codes):
        raise InputError(f"X has no value of {column.name!r}.")
    if len(grid := np.unique(codes)) <= n_points:
        return grid
    central = np.quantile(codes, [0.01, 0.99])
    low, high = central if np.ptp(central) else grid[[0, -1]]
    grid = np.linspace(low, high, n_points)
    if column.kind == "date" and high - low > 2 * 7 * n_points:
        # A whole number of weeks apart, so that the weekday does not jitter the curve.
        return np.floor(low) + 7 * np.round((grid - low) / 7)
    return grid


def partial_dependence(
    expectations: Expectations, X: np.ndarray, column: int, grid: np.ndarray, level: float
) -> list[pd.DataFrame]:
    """For each output: the mean over rows with the input set to each value, and its band."""
    rows = X[np.random.default_rng(0).permutation(len(X))[:_MOST_ROWS_AVERAGED]]
    curves = []
    for value in grid:
        rows[:, column] = value
        curves.append(expectations.at(rows).mean(0))
    weights, tables = expectations.weights, []
    for draws in np.moveaxis(np.array(curves), 2, 0):
        levels = [(1 - level) / 2, (1 + level) / 2]
        lower, upper = np.quantile(draws, levels, axis=1, weights=weights, method="inverted_cdf")
        tables.append(
            pd.DataFrame({"value": grid, "mean": draws @ weights, "lower": lower, "upper": upper})
        )
    return tables

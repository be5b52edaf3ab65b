"""How a fitted estimator's prediction varies with one input."""

import numpy as np
import pandas as pd

from ssdl_ppl.errors import InputError
from ssdl_ppl.explain.expectations import Expectations
from ssdl_ppl.tables.encoding import Column

_MOST_ROWS_AVERAGED = 200
"""Each is predicted at every point of the grid. More are slower, and less noisy."""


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

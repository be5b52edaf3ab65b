"""How a fitted estimator's prediction varies with one input."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
import pandas as pd

from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl.errors import InputError
from ssdl_ppl.explain import effect_table
from ssdl_ppl.explain.expectations import Expectations
from ssdl_ppl.explain.fitted import Fitted
from ssdl_ppl.explain.input_sums import InputSums
from ssdl_ppl.tables.encoding import Column
from ssdl_ppl.tables.inputs import Inputs

# How the rows are averaged. A sample of them would give the wrong level, so all are.
_MOST_ROWS = 5000
"""These meet every draw. Further rows meet `_FEW_DRAWS`, which is enough to set the level."""
_FEW_DRAWS = 24
"""They only measure how the other rows differ from those, so their errors mostly cancel."""
_BLOCK_ROWS = 128
"""Of one job. A layer of so many rows stays in the cache."""
_POINTS_AT_ONCE = 16
"""More make fewer calls of the likelihood, and take more memory."""
_MOST_CURVES = 5
"""Of a pair's second column. More cannot be told apart in a figure."""
_LEAST_SHOWN = 50_000
"""Rows × points, from which the work is long enough to show its progress."""


def effect_of(
    fitted: Fitted,
    codes: np.ndarray,
    position: int,
    n_points: int,
    level: float,
    move_twins: bool,
    n_jobs: int | None,
    show: bool | None,
) -> pd.DataFrame:
    encoding, expectations = fitted.inputs.encoding, fitted.expectations
    columns, (grid, counts) = encoding.columns, _grid(fitted, codes, position, n_points)
    twins = fitted.sketch.twins_of(encoding, position, codes).along(columns, grid)
    settings = {position: grid} | (twins if move_twins else {})
    mean, curves = partial_dependence(expectations, fitted.inputs, codes, settings, n_jobs, show)
    return effect_table.tabulated(
        [mean, *expectations.interval(curves, level)],
        [(columns[j], own) for j, own in settings.items()],
        [columns[j].name for j in twins],
        counts,
        fitted.target.labels,
    )


def _grid(
    fitted: Fitted, codes: np.ndarray, position: int, n_points: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Also the counts of a category's levels."""
    if (column := fitted.inputs.encoding.columns[position]).kind != "category":
        return grid_for(column, codes[:, position], n_points), None
    counts = fitted.sketch.counts_of(fitted.inputs.encoding, position)
    return effect_table.commonest_levels(counts, n_points), counts


def joint_effect_of(
    fitted: Fitted,
    codes: np.ndarray,
    pair: Sequence[int],
    n_points: int,
    level: float,
    move_twins: bool,
    n_jobs: int | None,
    show: bool | None,
) -> pd.DataFrame:
    """The first column's effect at each of a few values of the second."""
    if len(pair) != 2 or pair[0] == pair[1]:
        raise InputError("A pair must have two different columns.")
    encoding, (first, second) = fitted.inputs.encoding, pair
    values, _ = _grid(fitted, codes, second, min(n_points, _MOST_CURVES))
    twins = fitted.sketch.twins_of(encoding, second, codes).along(encoding.columns, values)
    moved, tables = (twins if move_twins else {}) | {second: values}, []
    for k, name in enumerate(effect_table.values_of(encoding.columns[second], values)):
        (held := codes.copy())[:, list(moved)] = [own[k] for own in moved.values()]
        held[:, first] = codes[:, first]
        is_free = move_twins and first not in twins
        tables.append(effect_of(fitted, held, first, n_points, level, is_free, n_jobs, show))
        tables[-1].insert(1, "second_value", name)
    table = pd.concat(tables, ignore_index=True)
    table.attrs = tables[0].attrs
    return table


def deciles_of(column: Column, codes: np.ndarray) -> np.ndarray | None:
    """None for a category."""
    if column.kind == "category":
        return None
    return column.values(np.nanquantile(codes, np.arange(1, 10) / 10, method="nearest"))


def grid_for(column: Column, codes: np.ndarray, n_points: int) -> np.ndarray:
    """Codes at which to show the effect of a number or a date."""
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
    expectations: Expectations,
    inputs: Inputs,
    codes: np.ndarray,
    settings: Mapping[int, np.ndarray],
    n_jobs: int | None,
    show: bool | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Means over the rows: of the prediction, (points, outputs), and (points, draws, outputs).

    `settings` has the columns that move, each with its code at every point.
    """
    points = np.repeat(codes[:1], len(next(iter(settings.values()))), axis=0)
    points[:, list(settings)] = np.column_stack(list(settings.values()))
    grid = inputs.standardised(points)

    def averaged(own: Expectations, rows: np.ndarray) -> np.ndarray:
        """The prediction follows the draws, as one more."""
        members = [InputSums(member, inputs.owners) for member in own.mixture.members]
        moves = [np.isin(member.owners, list(settings)) for member in members]
        moved = [
            member.total(grid, np.flatnonzero(is_moved)) + member.bias[..., None]
            for member, is_moved in zip(members, moves, strict=True)
        ]

        def of_block(start: int) -> np.ndarray:
            X, sums = inputs.standardised(rows[start : start + _BLOCK_ROWS]), []
            rests = [m.total(X, np.flatnonzero(~x)) for m, x in zip(members, moves, strict=True)]
            for batch in batched(range(len(grid)), _POINTS_AT_ONCE):
                outputs = [
                    np.hstack([member.outputs(rest + shares[..., [k]]) for k in batch])
                    for member, rest, shares in zip(members, rests, moved, strict=True)
                ]
                known, numbers = own.given(outputs)
                if own.mixture.groups is not None:  # A row keeps its new group at every point.
                    new = np.tile(-1 - start - np.arange(len(X)), len(batch))
                    new = np.repeat(new[:, None], own.mixture.groups.sds.shape[1], axis=1)
                    numbers = replace(numbers, groups=new, is_averaged=True)
                by_draw, predicted = known.with_predictions(numbers)
                both = np.concatenate([by_draw, predicted[:, None]], axis=1)
                sums += [part.sum(0) for part in np.split(both, len(batch))]
            advance(len(X) * len(own.weights))
            return np.array(sums)

        starts = range(0, len(rows), _BLOCK_ROWS)
        return np.sum(run_all(of_block, starts, n_jobs, local=True), axis=0) / len(rows)

    codes = codes[np.random.default_rng(0).permutation(len(codes))]
    sample, others = codes[:_MOST_ROWS], codes[_MOST_ROWS:]
    few = expectations.thinned(_FEW_DRAWS)
    work = len(sample) * len(expectations.weights) + bool(len(others)) * len(codes) * len(
        few.weights
    )
    is_long = len(codes) * len(grid) >= _LEAST_SHOWN
    with progress_bar("Averaging", work, show=show if is_long else False) as advance:
        curves = averaged(expectations, sample)
        if len(others):
            excess = averaged(few, others) - averaged(few, sample)
            curves += excess[:, -1:] * len(others) / len(codes)
    return curves[:, -1], curves[:, :-1]

"""What the page says of groups, of the inputs that were kept in, and of those that act one way."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ssdl_ppl.cli import readable, summaries
from ssdl_ppl.cli.report.images import blank, data_uri
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.defaults import monotone_signs
from ssdl_ppl.explain.wording import cell_text, short
from ssdl_ppl.tables.training import TrainingData

_MOST_NAMED = 40
"""With more groups, a figure shows them evenly spaced in rank and without their names."""
_MOST_DRAWN = 300
"""More bars would hide each other."""
_MOST_LEVELS = 5
"""Of a category that is kept in: the commonest, against which the next four are set."""


def groups(estimator: SparseEstimator) -> dict[str, object] | None:
    if estimator.fitted_.groupings is None:
        return None
    effects, units = estimator.group_effects(), summaries.group_units(estimator)
    rows, keys = summaries.group_rows(estimator), ["grouping", *{"output"} & set(effects)]
    figures = [
        data_uri(_ranked(own, ", ".join(map(str, key)), units))
        for key, own in effects.groupby(keys, sort=False)
    ]
    name, _, sd, interval = rows[estimator.group_sd_["estimate"].argmax()]
    headline = f"One {name} typically differs from the average one by {sd}, {units}."
    detail = f"That is after allowing for the inputs, and its 90% interval is {interval}."
    table = [summaries.GROUP_HEADER, *rows]
    return {"verdict": (headline, detail), "table": table, "figures": figures}


def _ranked(effects: pd.DataFrame, title: str, units: str) -> Figure:
    ranks = np.unique(np.linspace(0, len(effects) - 1, _MOST_DRAWN).round().astype(int))
    shown, is_named = effects.sort_values("estimate").iloc[ranks], len(effects) <= _MOST_NAMED
    figure, axes = blank((6, max(3, 1.2 + 0.17 * len(shown)) if is_named else 4.4))
    axes.axvline(0, color="0.4", linewidth=1)
    axes.hlines(ranks + 1, shown["lower"], shown["upper"], alpha=0.5)
    axes.plot(shown["estimate"], ranks + 1, "o", markersize=4 if is_named else 1.5)
    if is_named:
        axes.set_yticks(ranks + 1, map(short, shown["group"]), parse_math=False, fontsize="small")
    axes.set_ylabel(short(title) + ", by rank" * (not is_named), parse_math=False)
    axes.set_xlabel(f"difference from the average group, {units}")
    axes.margins(y=0.02)
    return figure


def changes(estimator: SparseEstimator, data: TrainingData) -> list[list[str]]:
    """For each input that is always included: a change of it, and what that does."""
    given, rows = estimator.always_include, []
    for place in estimator._positions([given] if isinstance(given, str | int) else list(given)):
        column = data.X.iloc[:, place]
        first, *others = _values_to_compare(column.dropna())
        for other in others:
            about: dict[str, Any] = {"groups": data.groups, "sample_weight": data.weights}
            change = f"from {cell_text(first, column)} to {cell_text(other, column)}"
            for _, found in estimator.contrast(data.X, place, first, other, **about).iterrows():
                label = f", for “{found['label']}”" if "label" in found else ""
                rows.append([str(column.name), change + label, *_written(found, estimator)])
    return rows


def _values_to_compare(column: pd.Series) -> list[object]:
    if column.dtype == "category":
        counts = column.value_counts()
        return sorted(counts.index) if len(counts) == 2 else counts.index[:_MOST_LEVELS].tolist()
    quartiles = column.quantile([0.25, 0.75], interpolation="nearest").tolist()
    return quartiles if quartiles[0] < quartiles[1] else [column.min(), column.max()]


def _written(found: pd.Series, estimator: SparseEstimator) -> list[str]:
    factor, unit = (100, " points") if hasattr(estimator, "classes_") else (1, "")
    values = factor * found[["estimate", "lower", "upper"]].to_numpy(float)
    middle, low, high = (readable.number(x, 2, like=np.ptp(values)) for x in values)
    # No finite number of draws shows a certainty.
    chance = readable.percent(np.clip(found["probability_positive"], 1e-9, 1 - 1e-9), 0)
    return [middle + unit, f"{low} to {high}", chance]


def directions(estimator: SparseEstimator) -> dict[str, list[str]]:
    signs = monotone_signs(estimator.inputs_, estimator.get_params())
    names = np.array(estimator.input_names_, object)
    found = {"fall": names[signs > 0].tolist(), "rise": names[signs < 0].tolist()}
    return {never: own for never, own in found.items() if own}

"""How the leading inputs act, alone and in pairs: each with a figure and a sentence."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from ssdl_ppl.cli import readable
from ssdl_ppl.cli.report.images import data_uri
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.tabular import codes_of
from ssdl_ppl.explain.figures import effect_figure
from ssdl_ppl.explain.interactions import interaction_table
from ssdl_ppl.explain.wording import cell_text, rounded

_MOST_EFFECTS = 6
"""Partial dependence plots. Each takes many predictions, and lengthens the page."""
_LEAST_TURN = 0.2
"""Of a curve's range. One that comes back by less is said to go one way."""
_MOST_PAIRED = 12
"""The time grows with the square of the inputs that are paired."""
_MOST_PAIRS = 5
"""Those of the table."""
_LEAST_SHARE = 0.01
"""A pair with less of the variance changes few predictions visibly."""
_ROWS_FOR_PAIR = 1000
"""Its figure has five curves, so it averages over fewer rows."""


def single_effects(
    estimator: SparseEstimator, X: pd.DataFrame, names: list[str]
) -> list[dict[str, str]]:
    """On one scale. A near twin of an input that is drawn would only repeat its figure."""
    tables: dict[str, pd.DataFrame] = {}
    for name in names:
        is_twin = any(name in table.attrs["twins"] for table in tables.values())
        if not is_twin and len(tables) < _MOST_EFFECTS:
            tables[name] = estimator.partial_dependence(X, name)
    if not tables:
        return []
    ends = np.concatenate([_drawn(table)[["lower", "upper"]] for table in tables.values()])
    limits = ends.min() - np.ptp(ends) / 20, ends.max() + np.ptp(ends) / 20
    effects, codes, target = [], codes_of(estimator, X), estimator.provenance_.get("target")
    for name, table in tables.items():
        figure = effect_figure(estimator.fitted_, table, codes, estimator._positions(name), target)
        if np.ptp(ends):
            figure.axes[0].set(**{"xlim" if "count" in table else "ylim": limits})
        effects.append({"name": name, "figure": data_uri(figure), "text": described(name, table)})
    return effects


def _drawn(table: pd.DataFrame) -> pd.DataFrame:
    """Of two classes, only the second."""
    is_binary = "label" in table and table["label"].nunique() == 2
    return table[table["label"] == table["label"].iloc[-1]] if is_binary else table


def described(name: str, table: pd.DataFrame) -> str:
    """The direction and size of a partial dependence: of the class that varies most, if any."""
    subject, table = "the average prediction", _drawn(table)
    written: Callable[[float], str] = partial(rounded, size=np.ptp(table["mean"]))
    if "label" in table:
        label, table = max(table.groupby("label"), key=lambda pair: np.ptp(pair[1]["mean"]))
        subject, written = f"the average probability of “{label}”", readable.percent
    mean, values = table["mean"].to_numpy(), [cell_text(x, table["value"]) for x in table["value"]]
    top, bottom = mean.argmax(), mean.argmin()
    if "count" in table:
        return (
            f"Of the values of {name} shown, {subject} is highest for “{values[top]}”, at "
            f"{written(mean[top])}, and lowest for “{values[bottom]}”, at {written(mean[bottom])}."
        )
    if table["value"].dtype.kind == "f":  # Points of a grid, whose last digits mean nothing.
        decimals = 1 - int(np.floor(np.log10(np.ptp(table["value"]) or 1)))
        values = list(map(cell_text, table["value"].round(decimals)))
    stops, least = [0, len(mean) - 1], _LEAST_TURN * np.ptp(mean)
    stops += [top] * int(mean[top] - max(mean[[0, -1]]) > least)
    stops += [bottom] * int(min(mean[[0, -1]]) - mean[bottom] > least)
    legs = [
        f"{'rises' if mean[b] > mean[a] else 'falls'} {f'from {written(mean[a])} ' * (not a)}"
        f"to {written(mean[b])}{f' near {values[b]}' * int(b < len(mean) - 1)}"
        for a, b in pairwise(sorted(stops))
    ]
    return f"As {name} goes from {values[0]} to {values[-1]}, {subject} {', and then '.join(legs)}."


def pairs(estimator: SparseEstimator, X: pd.DataFrame) -> dict[str, object]:
    work = 0.95, estimator.n_jobs, estimator.verbose, _MOST_PAIRED
    table = interaction_table(estimator.fitted_, codes_of(estimator, X), *work).head(_MOST_PAIRS)
    part: dict[str, object] = {"rows": list(table.itertuples()), "most": _MOST_PAIRED}
    if table.empty:
        return part | {"verdict": ("No.", "Fewer than two inputs are likely to act.")}
    first, second, share = table.iloc[0, :3]
    if share < _LEAST_SHARE:
        detail = f"No pair accounts for {_LEAST_SHARE:.0%} of the variation in the predictions."
        return part | {"verdict": ("Hardly: their effects just add up.", detail)}
    headline = f"The effect of {first} depends on {second}."
    detail = f"That strongest pair gives {readable.percent(share)} of the predictions' variation."
    # The curves are drawn along the one that has more values.
    pair = tuple(sorted((first, second), key=lambda name: -X[name].nunique()))
    few = X.iloc[:: -(-len(X) // _ROWS_FOR_PAIR)]
    figure = data_uri(estimator.plot_partial_dependence(few, pair))
    return part | {"verdict": (headline, detail), "figure": figure}

"""Figures of what a fit has learned. Users' names are drawn as they are, never as mathematics."""

import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from ssdl_ppl._runtime.printable import printable
from ssdl_ppl.explain.fitted import Fitted
from ssdl_ppl.explain.partial_dependence import deciles_of
from ssdl_ppl.explain.wording import cell_text, count_text, short, tick_text
from ssdl_ppl.models.sparse_model import PlainNetwork

_MOST_BARS = 20
"""The figure grows with each, and should fit on a page."""


def plot_importance(table: pd.DataFrame, loss: str) -> Figure:
    shown = table.head(_MOST_BARS)
    figure, axes = plt.subplots(figsize=(6.5, 1.2 + 0.3 * len(shown)), layout="constrained")
    axes.barh(range(len(shown)), shown["importance"], xerr=shown["upper"] - shown["importance"])
    axes.set_yticks(range(len(shown)), map(short, shown.index), parse_math=False)
    axes.set(xlabel=f"rise in {loss} when shuffled", ylim=(len(shown) - 0.4, -0.6))
    if len(shown) < len(table):
        axes.set_title(f"The {len(shown)} most important of {len(table)} inputs")
    return figure


def effect_figure(
    fitted: Fitted,
    table: pd.DataFrame,
    codes: np.ndarray,
    places: Sequence[int],
    target: str | None,
) -> Figure:
    """`table` is the partial dependence on the columns at these one or two `places`."""
    first, *second = (fitted.inputs.encoding.columns[j] for j in places)
    quantity, deciles = (
        fitted.target.quantity(fitted.law, target),
        deciles_of(first, codes[:, places[0]]),
    )
    return plot_effect(table, first.name, f"mean {quantity}", deciles, *(x.name for x in second))


def plot_effect(
    table: pd.DataFrame,
    name: str,
    quantity: str,
    deciles: np.ndarray | None,
    second_name: str | None = None,
) -> Figure:
    """Without `deciles` the input is a category, and each level gets a point with a bar."""
    curves = list(table.groupby("label", sort=False)) if "label" in table else [("", table)]
    # Of two classes, one curve says it all.
    curves, lines = curves[1:] if len(curves) == 2 else curves, []
    if "label" in table:
        quantity = "mean probability" + f" of {short(curves[0][0], 20)}" * (len(curves) == 1)
    if second_name is not None:
        curves = _by_second_value(curves, is_category=deciles is None)
    notes = [line for note in table.attrs["notes"] for line in textwrap.wrap(printable(note), 85)]
    height = max(4, 1 + 0.22 * len(curves[0][1])) if deciles is None else 4
    figure, axes = plt.subplots(figsize=(6, height + 0.15 * len(notes)), layout="constrained")
    for number, (_, curve) in enumerate(curves):
        if deciles is None:
            places = np.arange(len(curve)) + 0.5 * ((number + 0.5) / len(curves) - 0.5)
            lines += axes.plot(curve["mean"], places, "o", markersize=5)
            axes.hlines(places, curve["lower"], curve["upper"], color=lines[-1].get_color())
        else:
            lines += axes.plot(curve["value"], curve["mean"], marker="o" if len(curve) < 10 else "")
            axes.fill_between(curve["value"], curve["lower"], curve["upper"], alpha=0.25, lw=0)
    if len(curves) > 1:
        labels = [short(label) for label, _ in curves]
        legend = figure.legend(lines, labels, loc="outside upper center", ncols=5, frameon=False)
        legend.set_title("" if second_name is None else short(second_name, 50))
        for text in (legend.get_title(), *legend.get_texts()):
            text.set_parse_math(False)
    if notes:
        figure.supxlabel("\n".join(notes), x=0.02, ha="left", fontsize="small", parse_math=False)
    effect, own = (axes.xaxis, axes.yaxis) if deciles is None else (axes.yaxis, axes.xaxis)
    effect.set_label_text(printable(quantity), parse_math=False)
    effect.set_major_formatter(PercentFormatter(1) if "label" in table else tick_text)
    own.set_label_text(short(name, 50), parse_math=False)
    if deciles is None:
        first = curves[0][1]
        axes.set_yticks(range(len(first)), map(short, first["value"]), parse_math=False)
        axes.set_ylim(len(first) - 0.5, -0.5)
        axes.locator_params("x", nbins=3)
        axes.grid(axis="y", color="0.92")
        counts = axes.secondary_yaxis("right", ylabel="training rows")
        counts.set_yticks(range(len(first)), [count_text(count) for count in first["count"]])
        return figure
    axes.vlines(deciles, 0, 0.03, transform=axes.get_xaxis_transform(), color="0.3")
    if deciles.dtype.kind == "M":
        own.set_major_formatter(ConciseDateFormatter(own.get_major_locator()))
    else:
        axes.locator_params("x", nbins=6, integer=bool((table["value"] % 1 == 0).all()))
    return figure


def _by_second_value(
    curves: list[tuple[Any, pd.DataFrame]], *, is_category: bool
) -> list[tuple[str, pd.DataFrame]]:
    """Each class's curves, with a category's levels in one order."""
    found, order = [], curves[0][1]["value"].unique()
    for label, own in curves:
        for value, curve in own.groupby("second_value", sort=False):
            text = cell_text(value, own["second_value"])
            curve = curve.set_index("value").loc[order].reset_index() if is_category else curve
            found.append((f"{label}: " * (len(curves) > 1) + text, curve))
    return found


def plot_network(
    network: PlainNetwork, input_names: Sequence[str], output_names: Sequence[str], title: str
) -> Figure:
    """A line's width shows the weight's size within its layer, and its colour the sign."""
    sizes = [len(network.columns), *(len(bias) for _, bias in network.layers)]
    height = np.clip(0.32 * max(sizes) + 1.5, 3, 20)
    figure, axes = plt.subplots(figsize=(3.5 + 1.5 * len(sizes), height), layout="constrained")
    heights = [1 - (np.arange(size) + 0.5) / size for size in sizes]
    for depth, (weights, _) in enumerate(network.layers):
        sources, destinations = np.nonzero(weights)
        values = weights[sources, destinations]
        if depth < len(network.layers) - 1:
            # Each unit goes near its sources, so that fewer lines cross.
            source_heights = heights[depth] @ np.abs(weights) / (np.abs(weights).sum(0) + 1e-12)
            heights[depth + 1] = heights[depth + 1][np.argsort(np.argsort(-source_heights))]
        ends = zip(heights[depth][sources], heights[depth + 1][destinations], strict=True)
        lines = LineCollection(
            [[(depth, a), (depth + 1, b)] for a, b in ends],
            linewidths=0.3 + 3 * np.abs(values) / np.abs(values).max(initial=1e-12),
            colors=np.where(values > 0, "C0", "C3").tolist(),
            alpha=0.7,
        )
        axes.add_collection(lines)
    is_used = network.layers[0][0].any(1)
    keys = {"positive": Line2D([], [], color="C0"), "negative": Line2D([], [], color="C3")}
    if network.additive is not None:
        has_curve = network.additive.reshape(-1, sizes[0], sizes[-1]).any(0)
        for source, destination in np.argwhere(has_curve):
            levels = heights[0][source], heights[-1][destination]
            (keys["own curve"],) = axes.plot([0, len(sizes) - 1], levels, "--", color="0.6", lw=1)
        is_used |= has_curve.any(1)
    for depth, places in enumerate(heights):
        places = places if depth else places[is_used]
        axes.scatter([depth] * len(places), places, 90, "white", edgecolors="0.2", zorder=3)
    style: dict[str, Any] = {"va": "center", "parse_math": False, "textcoords": "offset points"}
    for column, place in zip(network.columns[is_used], heights[0][is_used], strict=True):
        axes.annotate(short(input_names[column]), (0, place), (-10, 0), ha="right", **style)
    for name, place in zip(output_names[-sizes[-1] :], heights[-1], strict=True):
        axes.annotate(short(name), (len(sizes) - 1, place), (10, 0), **style)
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=3, frameon=False)
    axes.set(title=title, xlim=(-0.1, len(sizes) - 0.9), ylim=(0, 1))
    axes.axis("off")
    return figure

"""Figures. Users' names are drawn as they are, never as mathematics."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

_MOST_INPUTS_SHOWN = 12
"""Each gets a bar for every fit, in a panel of fixed height."""


def plot_comparisons(comparisons: Sequence[Mapping[str, Any]]) -> Figure:
    """Several fits against one reference, a colour for each. Each has a `Comparison`'s fields."""
    n_panels = 2 + any(c["inclusion"].notna().any(axis=None) for c in comparisons)
    figure, panels = plt.subplots(1, n_panels, figsize=(4.3 * n_panels, 4.5), layout="constrained")
    means, sds, *inputs = panels
    handles = []
    for i, comparison in enumerate(comparisons):
        rows, style = comparison["rows"], {"color": f"C{i}", "s": 9, "alpha": 0.6, "linewidths": 0}
        error = (rows["mean"] - rows["reference_mean"]) / rows["reference_sd"]
        means.scatter(rows["reference_mean"], error, **style)
        sds.scatter(rows["reference_sd"], rows["sd"] / rows["reference_sd"], **style)
        worst = comparison["worst_rows"].reset_index()
        furthest = worst.loc[worst["error"].abs().idxmax()]
        _ring(means, furthest, "reference_mean", "error", f"C{i}")
        _ring(sds, worst.iloc[0], "reference_sd", "sd_ratio", f"C{i}")
        label = (
            "{guide}: error {mean_error:.2f} (worst {worst_mean_error:.2f}), "
            "sd ratio {sd_ratio:.2f} (worst {worst_sd_ratio:.2f})"
        )
        handles.append(Patch(color=f"C{i}", label=label.format(**comparison)))

    floor = comparisons[0]["noise_floor"]
    means.axhspan(-floor, floor, color="0.85", zorder=0)
    means.margins(0.1)
    means.set(
        title="Mean of f (grey: noise floor)",
        xlabel="reference mean",
        ylabel="error, in reference sds",
    )
    sds.axhline(1, color="0.25", linewidth=1)
    sds.margins(0.1)
    sds.set(
        title="Uncertainty in f",
        xlabel="reference sd",
        ylabel="fit's sd / reference's",
        ylim=(-0.05, None),
    )
    if inputs:
        _draw_inclusion(inputs[0], comparisons)
        handles.insert(0, Patch(color="0.25", label="reference"))
    figure.legend(handles=handles, loc="outside lower center", ncols=n_panels - 1, frameon=False)
    flags = ["The reference has not converged"] * (not comparisons[0]["reference_converged"])
    flags += [
        f"{c['guide']} and the reference differ in {c['mismatch']}"
        for c in comparisons
        if c["mismatch"]
    ]
    if flags:
        figure.suptitle("\n".join(flags), color="firebrick", parse_math=False, wrap=True)
    return figure


def _ring(axes: Axes, row: pd.Series, x: str, y: str, colour: str) -> None:
    axes.scatter(row[x], row[y], s=70, facecolors="none", edgecolors=colour)
    place = {"xytext": (0, 7), "textcoords": "offset points", "ha": "center"}
    axes.annotate(f"row {row['row']:.0f}", (row[x], row[y]), color=colour, size="small", **place)  # type: ignore[arg-type]


def _draw_inclusion(axes: Axes, comparisons: Sequence[Mapping[str, Any]]) -> None:
    first = comparisons[0]["inclusion"].sort_values(["reference", "fit"], ascending=False)
    reference = first["reference"].head(_MOST_INPUTS_SHOWN)
    places, height = np.arange(len(reference)), 0.8 / (len(comparisons) + 1)
    axes.barh(places, reference, height, color="0.25")
    for i, comparison in enumerate(comparisons):
        fit = comparison["inclusion"]["fit"].reindex(reference.index)
        axes.barh(places + (i + 1) * height, fit, height, color=f"C{i}")
    axes.set_yticks(places + 0.4 - height / 2, reference.index, parse_math=False)
    unknown = " (the reference's are unknown)" * bool(reference.isna().all())
    axes.set(title=f"Inputs{unknown}", xlabel="inclusion probability", xlim=(0, 1))
    axes.invert_yaxis()


def plot_scores(table: pd.DataFrame) -> Figure:
    """A selection's scores, as nats behind the winner so that near ties stay visible."""
    figure, axes = plt.subplots(figsize=(7, 4.4), layout="constrained")
    scored = table.dropna(subset="score")
    for (hidden, activation), rows in scored.sort_values("n_active").groupby(
        ["hidden", "activation"]
    ):
        label = f"{'-'.join(map(str, hidden))} {activation}" if hidden else "linear"
        axes.errorbar(
            rows["n_active"], -rows["behind"], 2 * rows["elbo_se"], marker="o", label=label
        )
    axes.plot(table["n_active"].iloc[0], 0, "*", color="black", markersize=15, zorder=3)
    axes.set(
        xscale="log",
        xlabel="active coefficients, S",
        ylabel="score less the winner's (nats, ± 2 se)",
    )
    axes.set_yscale("symlog", linthresh=10)
    axes.set_ylim(top=3)
    budgets = sorted(set(scored["n_active"]))
    axes.set_xticks(budgets, map(str, budgets))
    axes.minorticks_off()
    axes.yaxis.set_major_formatter("{x:g}")
    figure.legend(title="Hidden units", loc="outside right upper", frameon=False)
    return figure


def plot_bound(bounds: np.ndarray, step_name: str, last_step: int | None = None) -> Figure:
    """An empirical bound along a fit. With `last_step`, the values are evenly spaced up to it."""
    figure, axes = plt.subplots(figsize=(6, 3.8), layout="constrained")
    steps = np.linspace(0, len(bounds) - 1 if last_step is None else last_step, len(bounds))
    axes.plot(steps, bounds, marker="." if len(bounds) < 50 else "")
    axes.set(xlabel=step_name, ylabel="empirical bound on the error rate", ylim=(0, None))
    axes.locator_params(axis="x", integer=True)
    return figure

"""The figure of one row's contributions. Users' text is drawn as it is, never as mathematics."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import expit

from ssdl_ppl.explain.wording import rounded, short, tick_text


def plot_waterfall(
    table: pd.DataFrame,
    base_value: float,
    baseline: str,
    quantity: str,
    level: float,
    n_columns: int,
    *,
    is_log_odds: bool,
) -> Figure:
    """`table` has each `column`, with its `value` as text, `contribution`, `lower` and `upper`."""
    table = table[table["contribution"] != 0]
    table = table.sort_values("contribution", key=np.abs, ascending=False, kind="stable")
    n_shown = len(table) if len(table) <= n_columns + 1 else n_columns
    shown, rest = table[:n_shown], table["contribution"][n_shown:]
    steps = np.append(shown["contribution"], [rest.sum()] * bool(len(rest)))
    totals = base_value + np.append(0, steps.cumsum())
    size, places = np.abs(steps).max(initial=0) or abs(base_value), np.arange(1, len(steps) + 1)

    figure, axes = plt.subplots(figsize=(8, 1.7 + 0.33 * len(steps)), layout="constrained")
    axes.use_sticky_edges = False
    axes.barh(places, steps, 0.62, totals[:-1], color=np.where(steps > 0, "C1", "C0").tolist())
    axes.vlines(totals, np.append(0, places), np.append(places, len(totals)), color="0.6", lw=0.8)
    lower, upper = (totals[:n_shown] + shown[end].to_numpy() for end in ("lower", "upper"))
    axes.hlines(places[:n_shown], lower, upper, color="0.1", lw=1.2)
    axes.plot(totals[[0, -1]], [0, len(totals)], "D", color="0.1")
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(tick_text)
    axes.set_xlabel(short(quantity, 50), parse_math=False)

    names = [f"{short(row.column, 24)} = {short(row.value, 24)}" for row in shown.itertuples()]
    names = [baseline, *names, *[f"{len(rest)} other columns"] * bool(len(rest)), "this row"]
    axes.set_yticks(range(len(names)), names, parse_math=False)
    # The base value gets no probability, since that of mean log odds is not the mean probability.
    first, last = rounded(base_value, size), rounded(totals[-1], size)
    last += f"  ({_percent(expit(totals[-1]))})" * is_log_odds
    amounts = [rounded(step, size, "+") for step in steps]
    for number, row in enumerate(shown.itertuples()):
        amounts[number] += f"  ({rounded(row.lower, size)} to {rounded(row.upper, size)})"
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(range(len(names)), [first, *amounts, last])
    for own in (axes, beside):
        own.tick_params("y", length=0)
        plt.setp([own.get_yticklabels()[end] for end in (0, -1)], fontweight="bold")
    for side in (*(axes.spines[name] for name in ("left", "top", "right")), beside.spines["right"]):
        side.set_visible(False)
    axes.set_ylim(len(names) - 0.5, -0.5)
    figure.suptitle(f"What each column adds, with its {100 * level:g}% credible interval")
    return figure


def _percent(probability: float) -> str:
    if 0.001 <= probability <= 0.999:
        return f"{probability:.1%}"
    return "under 0.1%" if probability < 0.5 else "over 99.9%"

"""The model's survival curves beside those that the held-out rows show."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from ssdl_ppl.cli.held_out import HeldOutFit
from ssdl_ppl.cli.readable import plain
from ssdl_ppl.cli.report.images import blank
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.explain.wording import short
from ssdl_ppl.posterior import survival_summaries
from ssdl_ppl.tables.outcomes import with_events
from ssdl_ppl.tables.times import CensoredTimes

_FEWEST_FOLLOWED = 5
"""With fewer rows left, one event takes an observed curve a long way down."""
_BLOCK_ROWS = 256
"""Each row has a number for every time and draw, so a long table is summed in parts."""


def kaplan_meier(
    time: np.ndarray,
    event: np.ndarray,
    weights: np.ndarray,
    at: np.ndarray,
    entry: np.ndarray | None = None,
) -> np.ndarray:
    """The share that has had no event by each time in `at`. SciPy's estimate takes no weights."""
    sets = CensoredTimes(event, time, 0 * time if entry is None else entry).risk_sets()
    shares = np.cumprod(1 - np.bincount(sets.last, weights * event) / sets.totals(weights))
    return np.append(1, shares)[np.searchsorted(sets.times, at, side="right")]


def mean_curves(
    estimator: SparseEstimator,
    X: pd.DataFrame,
    entry: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
) -> np.ndarray:
    """What each draw expects of the rows' curve from the first time on, as (times, draws).

    Each step averages over the rows that have entered. With no late entry, it is the mean curve.
    """
    lasting = estimator.log_predictive_density(X, with_events(np.zeros(len(X)), entry))
    counts = (weights * np.exp(-lasting * (entry > 0)))[:, None] * (entry[:, None] <= times[:-1])
    before, after, at = np.zeros(1), np.zeros(1), estimator._standard_times(times)
    for start in range(0, len(X), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        design = estimator._design(X.iloc[rows])
        curves = estimator._summarised(survival_summaries.curves_by_draw, design, times=at)
        before = before + np.einsum("it,itd->td", counts[rows], curves[:, :-1])
        after = after + np.einsum("it,itd->td", counts[rows], curves[:, 1:])
    steps = np.divide(after, before, out=np.ones_like(after), where=before > 0)
    return np.cumprod(np.insert(steps, 0, 1, axis=0), axis=0)


def curves_by_risk(held_out: HeldOutFit) -> Figure:
    (figure, axes), y, weights = blank((8, 4.4)), held_out.truth, held_out.weights
    thirds = np.array_split(np.argsort(-held_out.predicted, kind="stable"), 3)
    thirds = [rows for rows in thirds if len(rows)]
    # The curves start once a few rows of every third have entered.
    start = max(np.sort(y["entry"][rows])[:_FEWEST_FOLLOWED][-1] for rows in thirds)
    keys: dict[str, Patch | Line2D] = {}
    # Closer together at first, where a curve can fall fast.
    times = start + (y["time"].max() - start) * np.linspace(0, 1, 30) ** 2
    for rows, name, colour in zip(
        thirds, ("low", "middle", "high"), ("C0", "C2", "C1"), strict=False
    ):
        time, event, entry = (y[field][rows] for field in ("time", "event", "entry"))
        X = held_out.rows.X.iloc[rows]
        curves = mean_curves(held_out.estimator, X, entry, weights[rows], times)
        band = np.quantile(curves, (0.025, 0.975), axis=1)
        axes.fill_between(times, *band, color=colour, alpha=0.18, linewidth=0)
        axes.plot(times, curves.mean(1), color=colour)
        followed = np.sort(time)[: max(len(time) - _FEWEST_FOLLOWED + 1, len(time) // 2 + 1)]
        steps = np.append(0, np.quantile(followed, np.linspace(0, 1, 400), method="lower"))
        steps = steps.clip(start)
        seen = kaplan_meier(time, event & (time >= start), weights[rows], steps, entry)
        # As pixels, since the steps are at the rows' own times.
        axes.step(steps, seen, "--", where="post", color=colour, linewidth=1.2, rasterized=True)
        keys[f"{name} risk\n{event.sum():,} events in {len(rows):,} rows"] = Patch(color=colour)
    keys["predicted, with\na 95% band"] = Line2D([], [], color="0.3")
    keys["observed\n(Kaplan-Meier)"] = Line2D([], [], color="0.3", linestyle="--")
    figure.legend(keys.values(), keys, loc="outside right center", frameon=False, labelspacing=1)
    since = f", of those without it at {plain(start, 3)}" if start else ""
    axes.set(ylabel=f"share without the event{since}", ylim=(0, 1.02))
    axes.margins(x=0)
    axes.set_xlabel(short(held_out.rows.y.name), parse_math=False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure

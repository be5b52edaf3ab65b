"""The figures that only the report has."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy import stats

from ssdl_ppl.cli.held_out import HeldOutFit
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.scores import share_inside

_MOST_POINTS = 400
"""More would hide each other, and each one adds to the size of the page."""


def _blank() -> tuple[Figure, Axes]:
    return plt.subplots(figsize=(6, 4), layout="constrained")


def predicted_against_observed(held_out: HeldOutFit) -> Figure:
    (figure, axes), step = _blank(), -(-len(held_out.y) // _MOST_POINTS)
    estimator = held_out.estimator
    X, y = held_out.X[::step], held_out.y.to_numpy()[::step]
    mean = estimator.predict(X)
    is_missed = np.zeros(len(y), bool)
    if "coverage95" in held_out.scores:
        lower, upper = estimator.predict_interval(X).T
        is_missed = (y < lower) | (upper < y)
        axes.vlines(mean, lower, upper, color="C0", alpha=0.18, label="95% interval")
    axes.scatter(mean[~is_missed], y[~is_missed], 12, label="observed")
    if is_missed.any():
        axes.scatter(
            mean[is_missed], y[is_missed], 22, "C3", marker="x", label="outside its interval"
        )
    axes.axline((mean.mean(), mean.mean()), slope=1, color="0.4", linewidth=1)
    axes.set_xlabel(f"predicted {held_out.y.name}", parse_math=False)
    axes.set_ylabel("observed")
    axes.legend(frameon=False)
    return figure


def coverage(held_out: HeldOutFit) -> Figure:
    (figure, axes), y, levels = _blank(), held_out.y.to_numpy(), np.arange(1, 20) / 20
    draws = held_out.estimator.sample_predictive(held_out.X, 2000)
    lower, upper = (np.quantile(draws, (1 + sign * levels) / 2, axis=0) for sign in (-1, 1))
    # Under a hurdle or for counts, an interval with its bounds holds more than its level.
    stated, found = (
        [share_inside(values, *bounds) for bounds in zip(lower, upper, strict=True)]
        for values in (draws, y)
    )
    band = np.divide(stats.binom.interval(0.95, len(y), stated), len(y))
    axes.fill_between(stated, *band, color="0.88", label="within chance")
    axes.plot(stated, found, "o-", label="this model")
    axes.set(xlabel="the interval's stated probability", ylabel="share of the rows inside it")
    return _in_percent(figure, axes)


def reliability(confidence: np.ndarray, is_right: np.ndarray) -> Figure:
    """Accuracy against the predicted class's probability, in bins of equal size."""
    figure, axes = _blank()
    groups = np.array_split(np.argsort(confidence), np.clip(len(confidence) // 25, 1, 10))
    sizes = np.array([len(rows) for rows in groups])
    stated = np.array([confidence[rows].mean() for rows in groups]).clip(max=1)
    band = np.divide(stats.binom.interval(0.95, sizes, stated), sizes)
    axes.vlines(stated, *band, color="0.85", linewidth=7, label="within chance")
    axes.plot(stated, [is_right[rows].mean() for rows in groups], "o", label="this model")
    axes.set(xlabel="stated probability of the class named", ylabel="share that was right")
    return _in_percent(figure, axes)


def _in_percent(figure: Figure, axes: Axes) -> Figure:
    axes.axline((0, 0), slope=1, color="0.4", linewidth=1)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="upper left")
    return figure


def elbo_trace(estimator: SparseEstimator) -> Figure | None:
    """None if the members have no guides, or reached their budget too late to show a trend."""
    if not all(hasattr(member, "history") for member in estimator.posteriors_):
        return None
    histories = [member.history.dropna(subset="elbo") for member in estimator.posteriors_]
    if max(map(len, histories)) < 2:
        return None
    figure, axes = _blank()
    for number, history in enumerate(histories):
        axes.plot(history["step"], history["elbo"], marker=".", label=str(number))
    axes.set(xlabel="step", ylabel="ELBO (nats)")
    figure.legend(title="Member", loc="outside right upper", frameon=False)
    return figure

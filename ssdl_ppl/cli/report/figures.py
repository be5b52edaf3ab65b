"""The figures that only the report has."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.metrics import roc_curve

from ssdl_ppl.cli.held_out import HeldOutFit
from ssdl_ppl.cli.report.calibration import Calibration
from ssdl_ppl.cli.report.images import blank
from ssdl_ppl.cli.summaries import score_text
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.explain.wording import short
from ssdl_ppl.posterior.results import GuidePosterior

_MOST_POINTS = 400
"""More would hide each other, and each one adds to the size of the page."""
_CALIBRATION_LABELS = {
    "intervals": ("the interval's stated probability", "share of the rows inside it"),
    "positive class": ("stated probability of {}", "share that was {}"),
    "named class": ("stated probability of the class named", "share that was right"),
    "events": ("stated probability of the event so far", "share that had had it"),
}


def _models(held_out: HeldOutFit, measure: str) -> list[tuple[str, str, np.ndarray, str]]:
    """The name, the score, the predictions and the colour of this model and of the linear one."""
    own, linear = (score_text(measure, held_out.scores[x + measure]) for x in ("", "linear_"))
    return [
        ("This model", own, held_out.predicted, "C0"),
        ("Linear model", linear, held_out.linear, "0.45"),
    ]


def _side_by_side(target: str) -> tuple[Figure, list[Axes]]:
    figure, panels = plt.subplots(
        1, 2, figsize=(10, 4.4), sharex=True, sharey=True, layout="constrained"
    )
    for axes in panels:
        axes.set_xlabel(f"predicted {target}", parse_math=False)
    panels[0].set_ylabel(f"observed {target}", parse_math=False)
    return figure, list(panels)


def predicted_against_observed(held_out: HeldOutFit) -> Figure:
    figure, panels = _side_by_side(short(held_out.rows.y.name))
    y = held_out.truth
    for axes, (name, score, mean, colour) in zip(panels, _models(held_out, "rmse"), strict=True):
        # As pixels, so that the page holds no row's exact target, and stays small.
        axes.scatter(mean, y, 14, colour, alpha=0.5, linewidths=0, rasterized=True)
        axes.axline((y.mean(), y.mean()), slope=1, color="0.2", linewidth=1)
        axes.set_title(f"{name}: typical error {score}")
    return figure


def counts_by_prediction(held_out: HeldOutFit) -> Figure:
    """Single counts are mostly noise, so each point is the mean of rows with like predictions."""
    name, exposure = short(held_out.rows.y.name, 20), held_out.rows.exposure
    figure, panels = _side_by_side(f"mean {name}" if exposure is None else f"{name} per exposure")
    # As rates, so that the exposure earns neither model any credit.
    exposure = np.ones(len(held_out.truth)) if exposure is None else exposure
    y, weights = held_out.truth / exposure, held_out.weights * exposure
    middle = np.average(y, weights=weights)
    models = _models(held_out, "deviance")
    for axes, (name, score, mean, colour) in zip(panels, models, strict=True):
        rates = mean / exposure
        for rows in np.array_split(np.argsort(rates), np.clip(len(y) // 20, 1, 10)):
            shares = weights[rows] / weights[rows].sum()
            observed = shares @ y[rows]
            error = 1.96 * np.linalg.norm(shares * (y[rows] - observed))
            axes.errorbar(shares @ rates[rows], observed, error, fmt="o", color=colour)
        axes.axline((middle, middle), slope=1, color="0.2", linewidth=1)
        axes.set_title(f"{name}: deviance {score}")
    return figure


def roc(held_out: HeldOutFit) -> Figure:
    (figure, axes), label = blank((5.2, 4.4)), short(held_out.estimator.classes_[1], 16)
    for name, score, probabilities, colour in _models(held_out, "auc"):
        curve = roc_curve(held_out.truth, probabilities[:, 1], sample_weight=held_out.weights)
        axes.plot(*curve[:2], color=colour, label=f"{name}: AUC {score}")
    axes.plot([0, 1], [0, 1], ":", color="0.6", label="Guessing: AUC 0.500")
    axes.set_xlabel("false alarms among the other rows")
    axes.set_ylabel(f"share of the rows of {label} caught", parse_math=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="lower right")
    return figure


def calibration(points: Calibration, label: str) -> Figure:
    """`label` is the positive class, if there is one."""
    (figure, axes), is_outside = blank((5.6, 4.4)), points.sides != 0
    axes.vlines(points.stated, *points.band, color="0.82", linewidth=9, label="within chance")
    axes.plot([0, 1], [0, 1], color="0.4", linewidth=1)
    for rows, style, name in (
        (~is_outside, "oC0", "observed"),
        (is_outside, "XC3", "beyond chance"),
    ):
        if rows.any():
            axes.plot(points.stated[rows], points.found[rows], style, label=name, clip_on=False)
    texts = _CALIBRATION_LABELS[points.kind]
    for axis, text in zip((axes.xaxis, axes.yaxis), texts, strict=True):
        axis.set_label_text(text.format(short(label, 16)), parse_math=False)
    _stretch_ends(axes, "xy", min(points.band.min(), points.found.min()))
    axes.legend(frameon=False, loc="upper left")
    return figure


def probabilities_in_order(probabilities: np.ndarray, bounds: np.ndarray, label: str) -> Figure:
    (figure, axes), n_rows = blank((5.6, 4.4)), len(probabilities)
    places = np.unique(np.linspace(0, n_rows - 1, _MOST_POINTS).round().astype(int))
    rows = np.argsort(probabilities)[places]
    axes.vlines(places + 1, *bounds[rows].T, color="C0", alpha=0.35, label="95% credible interval")
    axes.plot(places + 1, probabilities[rows], ".", color="0.1", ms=2.5, label="probability")
    axes.set_xlabel("held-out rows, from the lowest probability to the highest")
    axes.set_ylabel(f"probability of {short(label, 24)}", parse_math=False)
    axes.locator_params("x", integer=True)
    _stretch_ends(axes, "y")
    axes.legend(frameon=False, loc="upper left")
    return figure


def _stretch_ends(axes: Axes, which: str, least: float = 0) -> None:
    """On this scale a share is as precise near 0 or 1 as in the middle."""
    scale = (lambda p: np.arcsin(np.sqrt(np.clip(p, 0, 1))), lambda angle: np.sin(angle) ** 2)
    start = max((x for x in (0.1, 0.5, 0.75) if x < least), default=0)
    ticks = [0, 0.05, 0.25, 0.5, 0.75, 0.95, 1] if start < 0.5 else [0.5, 0.75, 0.9, 0.95, 0.99, 1]
    for name in which:
        getattr(axes, f"set_{name}scale")("function", functions=scale)
        axes.set(**{f"{name}ticks": ticks, f"{name}lim": (start, 1)})
        getattr(axes, f"{name}axis").set_major_formatter(PercentFormatter(1, decimals=0))


def elbo_trace(estimator: SparseEstimator) -> Figure | None:
    """None if the members have no guides, or reached their budget too late to show a trend."""
    guides = [own for own in estimator.posteriors_ if isinstance(own, GuidePosterior)]
    histories = [own.history.dropna(subset="elbo") for own in guides]
    if max(map(len, histories), default=0) < 2:
        return None
    figure, axes = blank()
    for number, history in enumerate(histories):
        axes.plot(history["step"], history["elbo"], marker=".", label=str(number))
    axes.set(xlabel="step", ylabel="ELBO (nats)")
    figure.legend(title="Member", loc="outside right upper", frameon=False)
    return figure

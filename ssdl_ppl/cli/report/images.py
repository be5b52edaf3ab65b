"""A figure as an image in the page, with ticks that a person can read."""

import base64
import io
from itertools import pairwise

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, ScalarFormatter
from matplotlib.transforms import Bbox

from ssdl_ppl.explain.wording import tick_text

_GAP = 3
"""The least room around a tick's label, in points."""


def blank(size: tuple[float, float] = (6, 4)) -> tuple[Figure, Axes]:
    return plt.subplots(figsize=size, layout="constrained")


def data_uri(figure: Figure) -> str:
    """This closes the figure."""
    tidy_ticks(figure)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Type")))
    plt.close(figure)
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def tidy_ticks(figure: Figure) -> None:
    """Write numbers in full, with no offset or exponent, and thin those that would touch."""
    shown = [axes for axes in figure.axes if axes.axison]
    for axis in (axis for axes in shown for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
            # A year has no separator.
            if max(map(abs, axis.get_view_interval())) < 1e4 and not _is_tiny(axis):
                formatter.set_useOffset(False)
            else:
                axis.set_major_formatter(tick_text)
    figure.draw_without_rendering()
    # Levels are named on the vertical axis, and their figures grow to give each one room.
    for axis in (axes.xaxis for axes in shown):
        while _labels_touch(axis):
            axis.set_major_locator(FixedLocator(list(_labels(axis))[::2]))
            figure.draw_without_rendering()


def _is_tiny(axis: Axis) -> bool:
    return max(map(abs, axis.get_view_interval())) < 1e-4


def _labels(axis: Axis) -> dict[float, Bbox]:
    """The room that each label in view takes, by its place."""
    low, high = sorted(axis.get_view_interval())
    pairs = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=False)
    return {at: label.get_window_extent() for at, label in pairs if low <= at <= high}


def _labels_touch(axis: Axis) -> bool:
    gap = _GAP * axis.axes.figure.dpi / 72
    return any(a.padded(gap).overlaps(b.padded(gap)) for a, b in pairwise(_labels(axis).values()))

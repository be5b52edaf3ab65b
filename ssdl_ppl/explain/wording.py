"""Names and numbers as a figure shows them."""

import math
from collections.abc import Sequence
from numbers import Real

import pandas as pd

from ssdl_ppl._runtime.printable import printable


def short(text: object, most: int = 32) -> str:
    """A long name would squeeze the plot out of its figure, and a control character break it."""
    text = printable(str(text))
    return text if len(text) <= most else text[: most - 1] + "…"


def rounded(number: float, size: float, sign: str = "") -> str:
    """With the decimals that give three digits to a number of this `size`."""
    decimals = 2 - math.floor(math.log10(size)) if size > 0 else 0
    if decimals > 8 or abs(number) >= 1e15:
        return f"{number:{sign}.3g}"
    return f"{round(number, decimals):{sign}z,.{max(decimals, 0)}f}"


def cell_text(value: object) -> str:
    if pd.isna(value):
        return "missing"
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    # A year has no separator.
    number = float(value)
    return f"{number:,.0f}" if 1e4 <= abs(number) < 1e15 else f"{number:.4g}"


def count_text(count: float) -> str:
    """Rows with weights need not add up to a whole number."""
    return f"{count:,.0f}" if count >= 100 else f"{count:.3g}"


def tick_text(number: float, place: object = None) -> str:
    return f"{number:z,.10g}"


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    return ", ".join(map(short, names[:most])) + more

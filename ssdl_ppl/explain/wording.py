"""Names and numbers as a figure shows them."""

import math
from collections.abc import Sequence
from numbers import Real

import pandas as pd

from ssdl_ppl._runtime.printable import printable

_MOST_TYPED_DIGITS = 8
"""A number with more was computed, and its last digits tell a reader nothing."""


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


def cell_text(value: object, column: pd.Series | None = None) -> str:
    """A number as it was typed, or else with the digits that tell its `column`'s rows apart."""
    if pd.isna(value):
        return "missing"
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    number, digits = float(value), _MOST_TYPED_DIGITS
    if float(f"{number:.{digits}g}") != number:
        values = pd.to_numeric(pd.Series(column), errors="coerce")
        spread = values.max() - values.min()
        digits = max(4, 4 + int(math.log10(abs(number) / spread))) if spread > 0 else 4
    # A year has no separator.
    if 1e4 <= abs(number) < 1e15:
        return f"{number:,.{max(digits, len(f'{abs(number):.0f}'))}g}"
    return f"{number:.{digits}g}"


def count_text(count: float) -> str:
    """Rows with weights need not add up to a whole number."""
    return f"{count:,.0f}" if count >= 100 else f"{count:.3g}"


def tick_text(number: float, place: object = None) -> str:
    return f"{number:z,.10g}"


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    return ", ".join(map(short, names[:most])) + more

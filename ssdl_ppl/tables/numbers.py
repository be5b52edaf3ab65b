"""Text cells as numbers."""

import re

import numpy as np
import pandas as pd

from ssdl_ppl.errors import InputError

_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."})
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+"


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def to_numbers(cells: pd.DataFrame, *, comma_separated: bool) -> pd.DataFrame:
    """Floats, with NaN for a missing value. Any other cell that is no number is an error."""
    if _has_decimal_commas(cells, comma_separated):
        # Swapped, not replaced, so that a point among decimal commas is refused.
        readable = cells.apply(lambda column: column.str.translate(str.maketrans(",.", ".,")))
    else:
        readable = cells
    numbers = readable.apply(pd.to_numeric, errors="coerce").astype(float)
    for name in cells:
        unread = cells[name][~np.isfinite(numbers[name])]
        strays = unread[~unread.str.casefold().isin(_MISSING)]
        if len(strays):
            raise InputError(
                f"Column {name!r} has {strays.iloc[0]!r} on line {strays.index[0]}, which is not a "
                "plain number; correct the cell, or leave the column out with --drop."
            )
    return numbers


def _has_decimal_commas(cells: pd.DataFrame, comma_separated: bool) -> bool:
    """Whether some cell shows it: 1,5 does, but 1,500 might mean thousands."""
    if comma_separated and any(cells[name].str.contains(r"\d\.\d").any() for name in cells):
        return False
    for name in cells:
        with_comma = cells[name][cells[name].str.fullmatch(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")]
        if not with_comma.str.fullmatch(_MAYBE_THOUSANDS).all():
            return True
    return False

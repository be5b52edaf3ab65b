"""Text cells as numbers."""

import math
import re
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ssdl_ppl.errors import InputError

_MINUS, _GAPS = "\N{MINUS SIGN}\N{EN DASH}", " '\u2019\u00a0\u202f\u2009"
_CURRENCIES = "$€£¥₹"
_UNIT = f"[%{_CURRENCIES}]"


def _pattern(decimal: str, thousands: str) -> str:
    """As spreadsheets show it: with any currency or percent sign, and a loss as (5) or 5-."""
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_GAPS}][0-9]{{3}})+"
    if thousands == ",":  # In lakhs.
        whole += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
    size = f"(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+{_MINUS}]?[0-9]+)?"
    sign, gap = f"[-+{_MINUS}]?", "[ \u00a0\u202f]?"
    amount = f"(?:[{_CURRENCIES}]{gap}{sign})?{size}(?:{gap}{_UNIT})?"
    return f"(?:{sign}{amount}|\\({amount}\\)|{amount}-)"


_WITH = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_ANY = f"(?:{_WITH['.']}|{_WITH[',']})"
_FIRST_CELLS = 100
"""PyArrow is slow to refuse a column of words, so a long one is first tried on this many cells."""


def looks_numeric(cell: str) -> bool:
    return re.fullmatch(_ANY, cell) is not None


def are_numeric(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(_ANY)


def are_mostly_numeric(cells: pd.Series) -> bool:
    """Half are enough, but among other text a final minus is that of a grade, as in 4+, 4, 4-."""
    is_numeric = are_numeric(cells)
    return bool(is_numeric.all() or (is_numeric & ~cells.str.endswith("-")).mean() >= 0.5)


def are_whole(values: np.ndarray) -> bool:
    """Whether all are whole numbers or missing."""
    return not (np.floor(values) < values).any()


def decimal_marks(cells: pd.Series) -> dict[str, pd.Series]:
    """For each mark, the cells that can only be read with it: 1,5 is one, but 1,500 is not."""
    point, comma = (cells.str.fullmatch(pattern) for pattern in _WITH.values())
    found = {".": cells[point & ~comma], ",": cells[comma & ~point]}
    return {mark: shown for mark, shown in found.items() if len(shown)}


def plain_numbers(cells: pd.Series, decimal: str, gaps: Collection[str]) -> pd.Series | None:
    """Floats, if each cell is one of the lower-case `gaps` or a finite number to PyArrow.

    It takes only a sign, digits, a point and an exponent, and reads those as `to_numbers` does.
    """
    text = pa.array(cells.array)
    if len(text) > _FIRST_CELLS and _parsed(text[:_FIRST_CELLS], decimal, gaps) is None:
        return None
    values = _parsed(text, decimal, gaps)
    return None if values is None else pd.Series(values, cells.index, name=cells.name, copy=False)


def _parsed(text: pa.Array, decimal: str, gaps: Collection[str]) -> np.ndarray | None:
    is_gap = pc.is_in(pc.ascii_lower(text), pa.array(gaps, text.type))
    if pc.any(is_gap).as_py():
        text = pc.if_else(is_gap, pa.scalar(None, text.type), text)
    if decimal == ",":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        values = np.array(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    return values if np.isfinite(values).sum() + text.null_count == len(text) else None


def to_numbers(
    cells: pd.Series, given: str | None, elsewhere: Callable[[], set[str]], where: str
) -> pd.Series:
    """Floats for cells that all look numeric. `elsewhere` gives other columns' decimal marks."""

    def refuse(shown: pd.Series, reason: str) -> InputError:
        return InputError(
            f"Column {cells.name!r} has {shown.iloc[0]!r} on {where} {shown.index[0]}, {reason}."
        )

    own = decimal_marks(cells)
    if given is None and len(own) == 2:
        rarer, commoner = sorted(own.values(), key=len)
        raise refuse(rarer, f"whose decimal mark is not that of {commoner.iloc[0]!r}; correct it")
    mark = given or next(iter(own), None)
    if mark != "." and given is None:
        # A lone point or comma before three digits may be either kind of mark.
        has_point, has_comma = (cells.str.contains(sign, regex=False) for sign in ".,")
        if mark is None:
            mark = _by_other_columns(has_point.any(), has_comma.any(), elsewhere)
        elif has_point.any() and not (has_point & has_comma).any():
            mark = None
        if mark is None:
            unclear = cells[has_point if has_point.any() else has_comma]
            raise refuse(unclear, "which can be read two ways; give --decimal . or --decimal ,")
    assert mark is not None
    if other := [shown for sign, shown in own.items() if sign != mark]:
        raise refuse(other[0], f"which is no number with the decimal mark {mark!r}")
    plain = cells.str.replace("^(.*)-$", r"-\1", regex=True)
    plain = plain.str.replace(f"^\\(|[{_MINUS}]", "-", regex=True)
    plain = plain.str.replace(f"[^-+0-9eE{mark}]", "", regex=True).str.replace(",", ".")
    numbers = plain.astype(object).map(_float).astype(float)
    if (is_unread := ~numbers.abs().lt(math.inf)).any():
        raise refuse(cells[is_unread], "which is no finite number")
    return numbers


def _float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _by_other_columns(
    has_point: bool, has_comma: bool, elsewhere: Callable[[], set[str]]
) -> str | None:
    if not (has_point or has_comma):
        return "."
    marks = elsewhere()
    if not has_comma:
        return None if "," in marks else "."
    return next(iter(marks)) if len(marks) == 1 and not has_point else None

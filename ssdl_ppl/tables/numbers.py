"""Text cells as numbers."""

import math
import re
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ssdl_ppl.tables.conventions import CellError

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
_MEASURE = "^[^ ]*[0-9]((?:[a-z°µμ℃℉]| +[A-Za-z°µμΩ℃℉])[A-Za-z°²³/.]*[23]?)$"
_FEW_MEASURES = 10
"""Up to this many values that recur, such as 36 months and 60 months, serve as categories."""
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


def unit_of(cells: pd.Series) -> str | None:
    """The unit, such as kg, that follows a number in nearly every cell."""
    measures = cells[cells.str.fullmatch(_MEASURE)]
    measures = measures[~are_numeric(measures)]  # The e2 of 1e2 is no unit.
    if measures.nunique() <= min(_FEW_MEASURES, len(cells) / 2):
        return None
    unit = measures.str.replace(_MEASURE, r"\1", regex=True).str.strip().mode()[0]
    return unit if are_numeric(without_unit(cells, unit)).mean() >= 0.9 else None


def without_unit(cells: pd.Series, unit: str | None) -> pd.Series:
    """A cell that lacks it is emptied, since 950 beside 1.5k is not in thousands."""
    if unit is None:
        return cells
    return cells.str.removesuffix(unit).str.rstrip().where(cells.str.endswith(unit), "")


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


def shows_mark(cells: pd.Series, mark: str) -> bool:
    """A quick look at whether the first cells can only be read with this mark."""
    own, other = (re.compile(_WITH[sign]) for sign in (mark, ".,".replace(mark, "")))
    first = cells.array[:_FIRST_CELLS].dropna()
    return any(own.fullmatch(cell) and not other.fullmatch(cell) for cell in first)


def decimal_mark(
    cells: pd.Series,
    elsewhere: Callable[[], set[str]] = set,
    *,
    has_semicolons: bool = False,
    is_new: bool = False,
) -> str | None:
    """The mark of a column of numbers, or None if it has no point or comma.

    A lone point or comma before three digits may be either kind of mark. In training, the column
    settles which, or else the marks `elsewhere` in the table. One new row settles nothing for
    another, so there such a cell has a decimal point or is refused.
    """
    if not len(marked := cells[cells.str.contains("[.,]", na=False)]):
        return None
    own = decimal_marks(marked)
    if len(own) == 2:
        rarer, commoner = sorted(own.values(), key=len)
        raise CellError(rarer, f"whose decimal mark is not that of {commoner.iloc[0]!r}")
    mark, shown = next(iter(own.items()), (None, marked[:0]))
    unclear = marked[are_numeric(marked) & ~marked.index.isin(shown.index)]
    if unclear.empty:
        return mark
    has_point, has_comma = (unclear.str.contains(sign, regex=False).any() for sign in ".,")
    if is_new and (has_comma or mark == ","):
        mark = None
    elif mark == "," and has_point:
        mark = "," if shown.str.contains(".", regex=False).any() else None
    elif mark is None and has_comma:
        mark = min(elsewhere()) if len(elsewhere()) == 1 and not has_point else None
    elif mark is None:
        # Semicolons go with decimal commas. And what writes the zero of 1.250 writes 950.000 too.
        is_grouped = (
            unclear.str.endswith("0").any() and cells.str.fullmatch("-?[1-9][0-9]?[0-9]?").any()
        )
        is_open = "," in elsewhere() or (has_semicolons and not elsewhere()) or is_grouped
        mark = None if is_open else "."
    if mark is None:
        beside = f" beside {shown.iloc[0]!r}" if len(shown) else ""
        unclear = unclear[unclear.str.contains("," if has_comma else ".", regex=False)]
        raise CellError(unclear, f"which{beside} can be read two ways", "--decimal '.' or ','")
    return mark


def to_numbers(cells: pd.Series, mark: str) -> pd.Series:
    """Floats for cells that all look numeric."""
    if len(other := cells[~cells.str.fullmatch(_WITH[mark])]):
        reason = f"which is no number with the decimal mark {mark!r}"
        raise CellError(other, reason, "--decimal if all cells have another")
    plain = cells.str.replace("^(.*)-$", r"-\1", regex=True)
    plain = plain.str.replace(f"^\\(|[{_MINUS}]", "-", regex=True)
    plain = plain.str.replace(f"[^-+0-9eE{mark}]", "", regex=True).str.replace(",", ".")
    numbers = plain.astype(object).map(_float).astype(float)
    if (is_unread := ~numbers.abs().lt(math.inf)).any():
        raise CellError(cells[is_unread], "which is no finite number")
    return numbers


def _float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan

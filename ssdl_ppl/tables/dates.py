"""Text cells as dates, and dates as numbers."""

from datetime import date, datetime
from typing import Literal

import numpy as np
import pandas as pd
from dateutil import parser

from ssdl_ppl.tables.conventions import CellError

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_TIME = "(?:,?[ T][0-9]{1,2}:[0-9]{2}.*)?"
_YEAR_LAST = "([0-9]{1,2})([-/.])([0-9]{1,2})[-/.](?:[0-9]{4}|[0-9]{2})"
_OTHER_FORMS = (
    "(?:[12][0-9]{3}|0001|9999)[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
    "[12][0-9]{3}-(?:0[1-9]|1[0-2])",
    f"[0-9]{{1,2}}[-. ]+{_MONTH}[-, ]+[0-9]{{2,4}}",
    f"{_MONTH}[- ](?:[0-9]{{1,2}},? )?[0-9]{{4}}",
)
_SHORT_YEAR = f"[0-9]{{1,2}}(?:[-/.][0-9]{{1,2}}[-/.]|[-. ]+{_MONTH}[-, ]+)[0-9]{{2}}{_TIME}"
_MOST_YEARS_AHEAD = 20
"""A column of two-digit years ends at most this far in the future, or else a century earlier."""
_EPOCH = np.datetime64("1970-01-01")


def are_dates(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(f"(?:{'|'.join((_YEAR_LAST, *_OTHER_FORMS))}){_TIME}")


type Century = int | Literal["column", "today"]
"""Two-digit years lie within 50 of this year, of the column's other dates, or of today."""


def order_of(cells: pd.Series, *, is_new: bool) -> str | None:
    """Whether the day or the month is first, or None if no cell depends on it.

    In training one cell can show it for all. Among new rows most must show it, and none the other.
    """
    parts = cells.str.extract(f"^{_YEAR_LAST}").dropna()
    first, second, has_dots = parts[0].astype(int), parts[2].astype(int), parts[1] == "."
    order = "day-first" if (first > 12).any() else "month-first" if (second > 12).any() else None
    is_open = (first != second) & (first <= 12) & (second <= 12)
    n_showing = sorted([(first > 12).sum(), (second > 12).sum()])
    is_unsettled = order is None or (is_new and (n_showing[0] or n_showing[1] <= is_open.sum()))
    if is_unsettled and len(unclear := parts.index[is_open & ~has_dots]):
        option = "--dates day-first or --dates month-first"
        raise CellError(cells[unclear], "which can be read two ways", option)
    return "day-first" if is_open.any() and is_unsettled else order


def to_dates(cells: pd.Series, order: str | None, century: Century) -> pd.Series:
    """For cells that all look like dates."""
    parts = cells.str.extract(f"^{_YEAR_LAST}").dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    # Told that the day is first, pandas would swap ISO dates too, and quietly turn back others.
    is_day_first = cells.index.isin(parts.index) & (order != "month-first")
    dates = pd.concat(_parsed(cells[is_day_first == flag], flag) for flag in (False, True))
    dates = dates.reindex(cells.index)
    months = first if order == "month-first" else second
    if (is_wrong := dates.isna() | cells.index.isin(parts.index[months > 12])).any():
        option = "--dates if all cells have another order" * bool(order and len(parts))
        raise CellError(cells[is_wrong], f"which is no {order + ' ' if order else ''}date", option)
    is_short = cells.str.fullmatch(_SHORT_YEAR).astype(bool)
    if century != "today" and is_short.any():
        years = dates.dt.year
        if (middle := century) == "column":
            middle = middle_year(dates[~is_short]) or _middle_of_short(years[is_short])
        for shift in (-200, -100, 100):
            is_moved = is_short & ((int(middle) + 50 - years) // 100 == shift // 100)
            dates[is_moved] += pd.DateOffset(years=shift)
    return dates


def _parsed(cells: pd.Series, is_day_first: bool) -> pd.Series:
    dates = pd.to_datetime(cells, "coerce", is_day_first, utc=True, format="mixed")
    dates = dates.dt.tz_localize(None).dt.as_unit("us").copy()

    def far(cell: str) -> datetime | None:
        try:
            return parser.parse(cell, dayfirst=is_day_first, ignoretz=True)
        except (ValueError, OverflowError):
            return None

    # Before version 3, pandas parses only the years 1677 to 2262.
    is_far = dates.isna()
    dates[is_far] = np.array([far(cell) for cell in cells[is_far]], "datetime64[us]")
    return dates


def middle_year(dates: pd.Series) -> int | None:
    """Halfway between the first and the last, but for those that only stand for "never"."""
    years = dates.dt.year[dates.dt.year.between(1800, 2200)]
    return int(years.min() + years.max()) // 2 if len(years) else None


def _middle_of_short(short: pd.Series) -> int:
    """The middle of the hundred years in which two-digit years lie closest together."""
    latest = date.today().year + _MOST_YEARS_AHEAD
    years = np.unique(latest - (latest - short) % 100)
    gaps = np.diff(years, append=years[0] + 100)
    # Of equal gaps, as in a full century of births, the one after this year.
    return int(years[np.lexsort((np.abs(years - date.today().year), -gaps))[0]]) - 50


def to_days(dates: pd.Series) -> np.ndarray:
    """Days since 1970, with NaN for a missing date."""
    naive = pd.to_datetime(dates, utc=True).dt.tz_localize(None)
    return (naive.to_numpy() - _EPOCH) / np.timedelta64(1, "D")


def from_days(days: np.ndarray) -> np.ndarray:
    return _EPOCH + np.round(days * 86_400).astype("timedelta64[s]")

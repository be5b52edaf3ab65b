"""Text cells as dates, and dates as numbers."""

import numpy as np
import pandas as pd

from ssdl_ppl.errors import InputError

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_TIME = "(?:,?[ T][0-9]{1,2}:[0-9]{2}.*)?"
_YEAR_LAST = "([0-9]{1,2})([-/.])([0-9]{1,2})[-/.](?:[0-9]{4}|[0-9]{2})"
_OTHER_FORMS = (
    "[12][0-9]{3}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
    "[12][0-9]{3}-(?:0[1-9]|1[0-2])",
    f"[0-9]{{1,2}}[-. ]+{_MONTH}[-, ]+[0-9]{{2,4}}",
    f"{_MONTH}[- ](?:[0-9]{{1,2}},? )?[0-9]{{4}}",
)
_EPOCH = np.datetime64("1970-01-01")


def are_dates(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(f"(?:{'|'.join((_YEAR_LAST, *_OTHER_FORMS))}){_TIME}")


def to_dates(cells: pd.Series, order: str | None, where: str) -> pd.Series:
    """For cells that all look like dates. A time with a zone is converted to UTC."""
    parts = cells.str.extract(f"^{_YEAR_LAST}").dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    if order is None and (first > 12).any():
        order = "day-first"
    elif order is None and (second > 12).any():
        order = "month-first"
    elif order is None and (is_open := (first != second) & (parts[1] != ".")).any():
        place = is_open.idxmax()
        raise InputError(
            f"Column {cells.name!r} has {cells[place]!r} on {where} {place}, which can be read two "
            "ways; give --dates day-first or --dates month-first."
        )
    # Told that the day is first, pandas would swap ISO dates too, and quietly turn back others.
    is_day_first = cells.index.isin(parts.index) & (order != "month-first")
    dates = pd.concat(
        pd.to_datetime(cells[is_day_first == flag], "coerce", flag, utc=True, format="mixed")
        for flag in (False, True)
    ).reindex(cells.index)
    months = first if order == "month-first" else second
    if (is_wrong := dates.isna() | cells.index.isin(parts.index[months > 12])).any():
        place = is_wrong.idxmax()
        raise InputError(
            f"Column {cells.name!r} has {cells[place]!r} on {where} {place}, which is no "
            f"{order + ' ' if order else ''}date; correct the cell, or --drop the column."
        )
    return pd.to_datetime(dates, utc=True).dt.tz_localize(None)


def to_days(dates: pd.Series) -> np.ndarray:
    """Since 1970, with NaN for a missing date."""
    naive = pd.to_datetime(dates, utc=True).dt.tz_localize(None)
    return (naive.to_numpy() - _EPOCH) / np.timedelta64(1, "D")


def from_days(days: np.ndarray) -> np.ndarray:
    return _EPOCH + np.round(days * 86_400).astype("timedelta64[s]")

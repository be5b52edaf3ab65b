"""Time zones. A time without one is in that of its column, so that no clock shifts unasked."""

import re
from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import pandas as pd

from ssdl_ppl.tables.conventions import CellError

_UTC, _SEVERAL = "UTC", "several"
_TIME = r"^(.*?[ T]\d{1,2}:\d\d(?::\d\d?(?:[.,]\d+)?)?(?: ?[AaPp]\.?[Mm]\b\.?)?|.*) *(.*)$"
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+])([01]?\d):?([0-5]\d)?(?: [A-Z]+| ?\(.*\)| ?\[.*\])?")
_HOURS = {"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2}
_HOURS |= {"EEST": 3, "MSK": 3, "SAST": 2, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AWST": 8}
_HOURS |= {"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "EST": -5, "EDT": -4, "MST": -7}
_HOURS |= {"MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10, "CDT": -5}
"""Not BST, CST or IST, each of which is in wide use for two zones or more."""


def of_text(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The cells without their zones, and the name of each one's zone, or "".

    pandas would drop EST, and take UTC+02:00 for two hours behind UTC, as POSIX does.
    """
    parts = cells.astype(object).str.replace("\n", " ").str.extract(_TIME)
    names = {text: _zone(text) for text in parts[1].unique() if text}
    if unknown := [text for text, zone in names.items() if zone is None]:
        reason = "whose time zone is unknown or has several meanings, unlike an offset like -06:00"
        raise CellError(cells[parts[1].isin(unknown)], reason)
    return parts[0].astype(cells.dtype), parts[1].map(lambda text: str(names.get(text, "")))


def of_dates(dates: pd.Series) -> tuple[pd.Series, pd.Series]:
    """As `of_text`. Dates with a zone stay as they are."""
    return dates, pd.Series(str(dates.dt.tz or ""), dates.index, object)


def common(names: pd.Series) -> str | None:
    """The zone of a training column."""
    found = set(names.unique()) - {""}
    return _SEVERAL if len(found) > 1 else min(found, default=None)


def settled(times: pd.Series, names: pd.Series, zone: str | None, cells: pd.Series) -> pd.Series:
    """Instants. They are without a zone only where a second reading would leave them alone."""
    if zone is None and (has_zone := ~names.isin(["", _UTC])).any():
        raise CellError(cells[has_zone], "but this column had no time zone in training")
    if times.dt.tz is not None or (zone in (None, _UTC) and names.isin(["", _UTC]).all()):
        return times
    instants = pd.Series(pd.NaT, times.index, "datetime64[us, UTC]")
    # The first and the last year only stand for "never", and a shift would leave the calendar.
    names = names.replace("", zone).where(times.dt.year.between(2, 9998), _UTC)
    for name, own in times.groupby(names):
        if (known := _zone(name)) is None:
            raise CellError(cells[own.index], "which needs a time zone, as the column has several")
        instants[own.index] = own.dt.tz_localize(known, "NaT", "NaT").dt.tz_convert(_UTC)
    if instants.isna().any():
        raise CellError(cells[instants.isna()], "which needs an offset, as the clocks changed then")
    return instants


def _zone(text: str) -> tzinfo | None:
    if (name := text.strip("()").upper()) in _HOURS:
        return timezone(timedelta(hours=_HOURS[name]))
    if match := _OFFSET.fullmatch(text.upper()):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(text)
    return None

"""Times of day and durations, such as 8:30 PM and 36:00:00, as numbers of days."""

import pandas as pd

from ssdl_ppl.tables.conventions import CellError

_CLOCK = (
    "(?:(-?[0-9]+) days?,? [+]?)?(-)?([0-9]{1,6}):([0-5][0-9])"
    "(?::([0-5][0-9](?:[.,][0-9]+)?))?(?: ?([AaPp])[.]?[Mm][.]?)?"
)


def are_clocks(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(_CLOCK)


def to_days(cells: pd.Series) -> pd.Series:
    """For cells that all look like clocks. Two parts are hours and minutes."""
    parts = cells.astype(object).str.extract(f"^{_CLOCK}$")
    days, hours, minutes = (parts[j].astype(float).fillna(0) for j in (0, 2, 3))
    seconds = parts[4].map(lambda text: text.replace(",", "."), "ignore").astype(float)
    if seconds.notna().any() and (is_unclear := seconds.isna() & (hours > 24)).any():
        raise CellError(
            cells[is_unclear], "which may be hours or minutes, as it has only two parts"
        )
    hours = hours.where(parts[5].isna(), hours % 12 + 12 * parts[5].isin(["P", "p"]))
    size = (3600 * hours + 60 * minutes + seconds.fillna(0)) / 86_400
    return days + size.where(parts[1].isna(), -size)

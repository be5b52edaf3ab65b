"""Whether a column can serve as an input, and what a user should know about it."""

import re

import numpy as np
import pandas as pd

from ssdl_ppl._runtime.limits import LIMITS
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.cells import folded
from ssdl_ppl.tables.numbers import are_whole

_FEW_LEVELS = 20
"""Up to this many different values are too few for their count alone to suggest an id."""
_SURE_ID = re.compile(
    r"(.*[\W_])?(id|uuid)|(row[\W_])?(index|idx)|id[\W_].*|#|no\.?|nr\.?|row|unnamed: 0"
)
_MAYBE_ID = re.compile(r"(.*[\W_])?(no\.?|nr\.?|num|number|code|key|serial|zip|#)")
_DATE = re.compile(r"(.*[\W_])?(date|datetime|timestamp|day|when)([\W_].*)?")
_SERIAL_DAYS = (10_000, 60_000)
"""The years 1927 to 2064, as a spreadsheet counts them."""
_RECENT_DAYS = (36_526, 50_000)
"""The years 2000 to 2036. Few amounts of several values stay within so narrow a range."""
_SENTINELS = (-9999, -999, -99, 999, 9999, 99999)


def _is_named(name: str, pattern: re.Pattern[str]) -> bool:
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    return pattern.fullmatch(folded(words)) is not None


def why_not_labels(values: pd.Series) -> str | None:
    """Why a column of text is no set of categories."""
    counts = values.value_counts()
    counts, n_filled = counts[counts > 0], values.count()
    figures = f"{len(counts)} different values in {n_filled} rows"
    is_wordy = len(counts) > 4 and np.mean([len(text.split()) for text in counts.index]) >= 4
    if is_wordy and (counts == 1).mean() >= 0.3:
        return f"it is free text, with {figures}"
    if len(counts) == n_filled > 2 or len(counts) > max(_FEW_LEVELS, n_filled / 2):
        return f"it looks like an id, with {figures}"
    if len(counts) > LIMITS["categories"]:
        return f"it has {figures}, and the limit is {LIMITS['categories']:,} categories"
    return None


def why_left_out(values: pd.Series) -> str | None:
    """Why a result of `Table.read` is of no use as an input, or None if it is of use."""
    is_gap = pd.isna(cells := values.array)
    if is_gap.all():
        return "it is empty"
    if not is_gap.any() and (cells == cells[0]).all():
        return "it is constant"
    if values.dtype == "category":
        return why_not_labels(values)
    return "it is a row id" if is_row_id(values) else None


def is_row_id(values: pd.Series) -> bool:
    """Whole numbers that never repeat, under a name that says so or counting up under none."""
    if len(values) <= 2 or values.dtype.kind != "f":
        return False
    name = str(values.name)
    is_numbering = name == "1" and values.iloc[0] in (0, 1) and counts_up(values)
    is_likely = len(values) > _FEW_LEVELS and (is_numbering or _is_named(name, _MAYBE_ID))
    is_named = is_likely or _is_named(name, _SURE_ID)
    # Floats round longer ids onto each other.
    return is_named and are_whole(values.to_numpy()) and (values.is_unique or values.max() > 2**53)


def counts_up(values: pd.Series) -> bool:
    return bool(values.diff().iloc[1:].eq(1).all())


def _are_within(values: np.ndarray, low: float, high: float) -> bool:
    return bool(((low <= values) & (values <= high)).all())


def warning_about(values: pd.Series, is_first: bool) -> str | None:
    """What may be wrong with a column that is kept, and the option that would settle it.

    It refuses what both its name and its values show to be dates that have lost their format.
    """
    name = str(values.name)
    if values.dtype == "category":
        labels = pd.Series(values.dropna().unique().tolist())
        if len(variants := labels[labels.map(folded).duplicated(keep=False)].tolist()):
            return f"{name!r} has labels that differ only in case or spacing: {variants[:4]}."
        return None
    if values.dtype.kind != "f":
        return None
    known = values.to_numpy()
    known = known[~np.isnan(known)]
    for mark in [mark for mark in _SENTINELS if mark in known]:
        others = known[known != mark]
        if len(others) and np.abs(others).max() < abs(mark) / 3:
            return f"{name!r} holds {mark}; if that means a missing value, give --missing={mark}."
    advice = "may hold a spreadsheet's count of days; format it as dates there"
    if _is_named(name, _DATE) and _are_within(known, *_SERIAL_DAYS):
        raise InputError(f"Column {name!r} {advice}, or keep it as a number with --use {name!r}.")
    if _are_within(known, *_RECENT_DAYS) and values.nunique() > 4:
        return f"{name!r} is used as a number, but {advice}, so that seasons and weekdays can act."
    is_named = _is_named(name, _SURE_ID) or _is_named(name, _MAYBE_ID)
    if (is_first or is_named) and are_whole(known) and (n_distinct := values.nunique()) > 2:
        is_serial = is_first and n_distinct > max(_FEW_LEVELS, 0.8 * len(values))
        if is_serial or is_named:
            return (
                f"{name!r} is used as a number, but may be an id or a code ({n_distinct} values in "
                f"{values.count()} rows); see --drop, --categorical and --group."
            )
    return None

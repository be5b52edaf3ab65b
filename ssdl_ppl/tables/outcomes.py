"""The columns that qualify a target: weights, an exposure, an event, an entry, an order of classes.

A bad value is refused by its row in the file.
"""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.cells import Table, level_places

ROLES = ("weight", "exposure", "event", "entry")

_RULES = {
    "weight": (lambda x: x >= 0, "a weight must be a number, 0 or more"),
    "exposure": (lambda x: x > 0, "an exposure must be a positive number"),
    "event": (lambda x: x.isin([0, 1]), "--event needs 1 for an event and 0 for a censored time"),
    "count": (lambda x: (x >= 0) & (x % 1 == 0), "a count must be a whole number, 0 or more"),
    "time": (lambda x: x >= 0, "a time to an event must be 0 or more"),
    "entry": (lambda x: x >= 0, "an entry must be a time, 0 or more"),
    "new exposure": (lambda x: x >= 0, "an exposure must be a number, 0 or more"),
}
_TIME_WORD = re.compile(
    r".*time|days?|weeks?|months?|years?|hours?|duration|tenure|surv.*|follow.*|life.*|t|os|[prd]fs"
)
_EVENT_WORD = re.compile(
    r".*status|.*event|fustat|cens.*|dead|death|died|fail.*|churn.*|relapse.*|recur.*|arrest.*"
    r"|observed|delta"
)


@dataclass(frozen=True)
class Outcome:
    """What the user has said of the target. Columns are names or 1-based numbers."""

    weight: str | None = None
    exposure: str | None = None
    event: str | None = None
    levels: str | None = None
    """The classes in order, with commas between them."""
    likelihood_target: str | None = None
    """The `target` of a likelihood that was asked for."""
    entry: str | None = None

    def columns(self, table: Table) -> dict[str, str]:
        """The column for each role that has one."""
        given = {role: getattr(self, role) for role in ROLES}
        return {role: table.column(name) for role, name in given.items() if name is not None}

    def task(self, given: str | None) -> str | None:
        """How the target is read, where these options or `--task` decide it."""
        if self.entry is not None and self.event is None:
            raise InputError("--entry is for a time to an event, so it needs --event too.")
        flags = [f"--{x}" for x in ("exposure", "event", "levels") if getattr(self, x) is not None]
        if len(flags) > 1:
            raise InputError(f"{flags[0]} and {flags[1]} are for different kinds of target.")
        is_label = {flag: flag == "--levels" for flag in flags}
        if self.likelihood_target is not None:
            is_label["--likelihood"] = self.likelihood_target == "label"
        if given is not None:
            is_label[given] = given == "classification"
        if len(set(is_label.values())) > 1:
            first, *_, last = sorted(is_label, key=is_label.__getitem__)
            raise InputError(f"The options ask both for numbers ({first}) and classes ({last}).")
        if not is_label:
            return None
        return "classification" if any(is_label.values()) else "regression"


def read_checked(table: Table, name: str, rule: str, rows: pd.Index) -> pd.Series:
    """The numbers of a weight, exposure, event, entry, count or time column, in those rows."""
    is_valid, wanted = _RULES[rule]
    # Only these rows are read, so that text in a row that is left out does no harm.
    own = replace(table, cells=table.cells.loc[rows], remedy=wanted)
    values = own.read(name, "number")
    _refuse(own, name, ~is_valid(values), wanted)
    return values


def read_entries(table: Table, name: str, time: pd.Series) -> np.ndarray:
    entry = read_checked(table, name, "entry", time.index)
    _refuse(table, name, entry > time, f"a row cannot enter after its time in {time.name!r}")
    return entry.to_numpy()


def with_events(
    event: np.ndarray | pd.Series, time: pd.Series, entry: np.ndarray | None = None
) -> np.ndarray:
    """The y that a survival estimator takes."""
    fields = [event, time, np.zeros(len(time)) if entry is None else entry]
    return np.rec.fromarrays(fields, dtype=[("event", bool), ("time", float), ("entry", float)])


def parse_levels(text: str) -> list[str]:
    levels = [level.strip() for level in next(csv.reader([text], skipinitialspace=True), [])]
    if len(levels) < 2 or "" in levels or len(set(levels)) < len(levels):
        raise InputError(
            f"--levels takes two or more different classes, as in A,B,C; not {text!r}."
        )
    return levels


def in_order(table: Table, labels: pd.Series, levels: Sequence[str], notes: list[str]) -> pd.Series:
    """Class labels as an ordered categorical."""
    name = str(labels.name)
    # A whole number is matched as it is read, or as it is written.
    read, written = (
        level_places(x.astype(str), levels) for x in (labels, table.text(name)[labels.index])
    )
    places = pd.Series(np.maximum(read, written), labels.index)
    _refuse(table, name, places < 0, f"--levels has only {', '.join(levels)}")
    if absent := [level for place, level in enumerate(levels) if place not in places.values]:
        notes.append(f"No row has the level(s) {', '.join(absent)}, so they are left out.")
    firsts = labels.groupby(places).first()
    return places.map(firsts).astype(pd.CategoricalDtype(firsts, ordered=True)).rename(name)


def note_on_censoring(table: Table, y: pd.Series) -> list[str]:
    """A note if the names suggest times to an event, beside a flag for the censored ones."""
    if y.min() < 0 or not _has_word(str(y.name), _TIME_WORD):
        return []
    for name in table.cells.columns.drop(y.name):
        if _has_word(name, _EVENT_WORD) and table.read(name).nunique() == 2:
            return [
                f"{y.name!r} looks like a time to an event, and {name!r} like the flag for it. If "
                f"some times are censored, a plain regression is biased: give --event {name!r}, "
                "with 1 for an event and 0 for a censored time."
            ]
    return []


def _has_word(name: str, pattern: re.Pattern[str]) -> bool:
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return any(pattern.fullmatch(word.lower()) for word in words)


def _refuse(table: Table, name: str, is_bad: pd.Series, wanted: str) -> None:
    if not is_bad.any():
        return
    row, n_more = is_bad.idxmax(), is_bad.sum() - 1
    cell = table.text(name)[row]
    raise InputError(
        f"Column {name!r} {f'has {cell!r}' if cell else 'is empty'} on {table.row_word} {row}"
        f"{f' (and {n_more} more like it)' * bool(n_more)}, but {wanted}."
    )

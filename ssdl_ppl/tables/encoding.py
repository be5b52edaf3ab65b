"""Typed columns as a numeric design, in two steps.

Each cell first gets a code: its number, its days since 1970, or its category's place. A table of
codes has the user's columns, so one can be shuffled or set. The design is then expanded from it.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.preprocessing import OneHotEncoder

from ssdl_ppl._runtime import limits
from ssdl_ppl._runtime.types import Record, TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables import column_checks, dates
from ssdl_ppl.tables.cells import Table, level_places
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.weights import repeated

UNSEEN = -1
"""The code of a category that training did not have. That of a missing value is NaN."""
_CYCLES = {"season": 365.2425, "weekday": 7.0, "time of day": 1.0}
MOST_INDICATORS = 100
"""Indicators let each level act in its own way, but the time of a fit grows with their number."""
_READING = "ssdl_ppl.reading"


@dataclass(frozen=True)
class Column:
    name: str
    kind: str = "number"
    """Or "date", "category" or "unused"."""
    fill: float = 0.0
    """The code that stands in for a missing value."""
    has_gaps: bool = False
    """Whether training rows lacked it, so that being missing is an input of its own."""
    cycles: Sequence[str] = ()
    levels: Sequence[str] = ()
    shares: Sequence[float] = ()
    """Of the levels, and last of the missing values, in training."""
    has_effects: bool = False
    """Whether the design has its level's number, for `LevelEffects`, in place of indicators."""
    known: Sequence[float] = ()
    """For a number or date with effects, which are an input beside it: its values, in order."""
    middle_year: int | None = None
    """Of a date. It decides the century of a new row's two-digit year."""

    @property
    def n_effects(self) -> int:
        """The last is for the levels that training did not have."""
        return (len(self.known) or len(self.levels) + self.has_gaps) + 1

    def level_numbers(self, codes: np.ndarray) -> np.ndarray:
        if self.kind == "category":
            numbers = np.where(np.isnan(codes), self.fill, codes)
        else:
            known = np.array(self.known)
            # A value is still itself after a trip through float32 or a text file.
            nearest = np.searchsorted((known[1:] + known[:-1]) / 2, codes)
            numbers = np.where(np.isclose(codes, known[nearest], 1e-7, 0), nearest, UNSEEN)
        return np.where(numbers == UNSEEN, self.n_effects - 1, numbers)

    @classmethod
    def of(cls, values: pd.Series) -> Self:
        """The encoding of a result of `Table.read`."""
        name, has_gaps = str(values.name), bool(values.isna().any())
        if isinstance(values.dtype, pd.CategoricalDtype):
            counts = values.cat.remove_unused_categories().value_counts().sort_index()
            advice = "merge the rare ones, or leave it out"
            limits.check(f"Column {name!r}", advice, categories=len(counts))
            shares = [*(counts / len(values)), float(values.isna().mean())]
            fill = len(counts) if has_gaps else UNSEEN
            return cls(name, "category", fill, has_gaps, (), list(counts.index), shares)
        is_date = values.dtype.kind == "M"
        codes = dates.to_days(values) if is_date else values.to_numpy()
        codes = codes[~np.isnan(codes)]
        if not len(codes):
            return cls(name, "unused")
        cycles = [
            cycle for cycle, days in _CYCLES.items() if is_date and _covers_cycle(codes, days)
        ]
        self = cls(name, "date" if is_date else "number", float(np.median(codes)), has_gaps, cycles)
        return replace(self, middle_year=dates.middle_year(values)) if is_date else self

    def weighted(self, codes: np.ndarray, weights: np.ndarray) -> Self:
        """With the median, or the levels' shares, of training rows that have weights."""
        is_known = ~np.isnan(codes)
        if self.kind != "category":
            return replace(
                self, fill=float(np.median(repeated(codes[is_known], weights[is_known])))
            )
        places = np.where(is_known, codes, len(self.levels)).astype(int)
        totals = np.bincount(places, weights, len(self.levels) + 1)
        return replace(self, shares=(totals / totals.sum()).tolist())

    def read(self, table: Table, name: str) -> pd.Series:
        """A column of new rows, as this one was read."""
        return table.read(name, self.kind, self.levels, self.middle_year or "today")

    def codes(self, table: Table, name: str) -> np.ndarray:
        if self.kind == "unused":
            return np.zeros(len(table.cells))
        values = self.read(table, name)
        if self.kind != "category":
            return dates.to_days(values) if self.kind == "date" else values.to_numpy(float)
        known = level_places(values.cat.categories, self.levels)
        return np.array([*known, np.nan])[values.cat.codes]

    def values(self, codes: np.ndarray) -> np.ndarray:
        """What the codes of present values stand for."""
        if self.kind == "category":
            return np.array(self.levels, object)[codes.astype(int)]
        return dates.from_days(codes) if self.kind == "date" else codes

    @property
    def indicators(self) -> list[int]:
        """The codes that get a column each. Of two, only the second does."""
        if self.kind != "category" or self.has_effects:
            return []
        codes = list(range(len(self.levels) + self.has_gaps))
        return codes[1:] if len(codes) == 2 else codes


@dataclass(frozen=True)
class Encoding:
    """The design has numbers and dates first, then their cycles, indicators and level numbers."""

    columns: tuple[Column, ...]
    notes: tuple[str, ...] = ()
    """What was left out, or may be an id."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """`Table.reading` of the training table."""

    @classmethod
    def of_numbers(cls, names: Sequence[str], fills: np.ndarray) -> Self:
        pairs = zip(names, fills.tolist(), strict=True)
        return cls(tuple(Column(name, fill=fill) for name, fill in pairs), (), {"styles": []})

    @classmethod
    def of(cls, table: Table, *, with_effects: bool = False) -> Self:
        """Ids and free text are left unused, unless their dtype is float or categorical."""
        columns, notes = [], []
        for name, given in table.cells.items():
            values, reason = table.read(name), None
            if values.dtype == "category" and given.dtype != "category":
                reason, dtype = column_checks.why_not_labels(values), "category"
            elif given.dtype.kind in "iu" and column_checks.is_row_id(values):
                if column_checks.counts_up(values):
                    reason, dtype = "it numbers the rows", "float"
                else:
                    notes.append(f"Kept {name!r} as a number, but it may be an id.")
            elif not values.count():
                notes.append(f"Left out {name!r}: it is empty.")
            if reason:
                notes.append(f"Left out {name!r}: {reason}. With the dtype {dtype} it is kept.")
            column = Column(name, "unused") if reason else Column.of(values)
            has_effects = with_effects and len(column.levels) > MOST_INDICATORS
            columns.append(replace(column, has_effects=has_effects))
        self = cls(tuple(columns), tuple(notes), table.conventions.fitted or table.reading())
        limits.check_shape("With a column for each category, X", len(table.cells), len(self.owners))
        return self

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the design is the table itself, once nothing is missing."""
        is_plain = all(column.kind == "number" for column in self.columns)
        return is_plain and len(self.owners) == len(self.columns)

    def weighted(self, codes: np.ndarray, weights: np.ndarray) -> Self:
        pairs = zip(self.columns, codes.T, strict=True)
        return replace(self, columns=tuple(own.weighted(x, weights) for own, x in pairs))

    def with_value_effects(self, values: Mapping[int, np.ndarray]) -> Self:
        columns = list(self.columns)
        for j, own in values.items():
            columns[j] = replace(columns[j], has_effects=True, known=own.tolist())
        return replace(self, columns=tuple(columns))

    def codes(self, table: Table) -> np.ndarray:
        """Columns are matched by name, and read as they were in training."""
        if table.conventions.fitted is None:
            table = replace(table, conventions=table.conventions.as_trained(self.reading))
        codes = np.empty((len(table.cells), len(self.columns)))
        for j, column in enumerate(self.columns):
            name = "" if column.kind == "unused" else table.column(column.name, by_number=False)
            codes[:, j] = column.codes(table, name)
        return codes

    @cached_property
    def _parts(self) -> dict[str, list[tuple[int, Any]]]:
        """For each kind of design column: the place of its source, and what sets it apart."""
        columns = list(enumerate(self.columns))
        plain = [(j, column) for j, column in columns if column.kind != "category"]
        return {
            "plain": [(j, None) for j, _ in plain],
            "cycles": [(j, (c, wave)) for j, own in plain for c in own.cycles for wave in (0, 1)],
            "gaps": [(j, None) for j, column in plain if column.has_gaps],
            "levels": [(j, code) for j, column in columns for code in column.indicators],
            "effects": [(j, None) for j, column in columns if column.has_effects],
        }

    @cached_property
    def owners(self) -> np.ndarray:
        """For each column of the design, the place of the one that it comes from."""
        return np.array([j for part in self._parts.values() for j, _ in part], int)

    @property
    def plain(self) -> np.ndarray:
        """The numbers and dates, which lead the design."""
        return self.owners[: len(self._parts["plain"])]

    @property
    def n_effects(self) -> dict[int, int]:
        """For each design column of level numbers, how many levels it has."""
        columns = [self.columns[j] for j, _ in self._parts["effects"]]
        places = range(len(self.owners) - len(columns), len(self.owners))
        return {j: own.n_effects for j, own in zip(places, columns, strict=True)}

    @property
    def names(self) -> list[str]:
        """Of the design's columns."""

        def name(kind: str, column: Column, detail: Any) -> str:
            if kind == "cycles":
                return f"{column.name} ({detail[0]} {detail[1] + 1})"
            if kind == "levels" and detail < len(column.levels):
                return f"{column.name} = {column.levels[detail]}"
            if kind == "effects" and column.known:
                return f"{column.name} (level)"
            return column.name if kind in ("plain", "effects") else f"{column.name} is missing"

        parts = self._parts.items()
        return [name(kind, self.columns[j], detail) for kind, part in parts for j, detail in part]

    def design(self, codes: np.ndarray) -> np.ndarray:
        """A missing number is its median, and a category that is unknown is the average one."""
        if self.is_numeric and not np.isnan(codes).any():
            return codes
        filled = np.where(np.isnan(codes), [column.fill for column in self.columns], codes)
        places = {kind: [j for j, _ in part] for kind, part in self._parts.items()}
        waves = [
            np.cos(2 * np.pi * (filled[:, j] / _CYCLES[cycle] - wave / 4))[:, None]
            for j, (cycle, wave) in self._parts["cycles"]
        ]
        blocks = [filled[:, places["plain"]], *waves, np.isnan(codes[:, places["gaps"]])]
        if places["levels"]:
            blocks.append(self._indicators(filled, np.array(places["levels"])))
        blocks += [self.columns[j].level_numbers(codes[:, [j]]) for j in places["effects"]]
        return np.hstack(blocks, dtype=float)

    def _indicators(self, filled: np.ndarray, owners: np.ndarray) -> np.ndarray:
        places = np.unique(owners)
        levels = [self.columns[j].indicators for j in places]
        encoder = OneHotEncoder(categories=levels, handle_unknown="ignore", sparse_output=False)
        indicators = encoder.set_output(transform="default").fit_transform(
            filled[:, places].astype(int)
        )
        shares = [self.columns[j].shares[code] for j, code in self._parts["levels"]]
        return np.where(filled[:, owners] == UNSEEN, shares, indicators)

    def to_record(self) -> Record:
        columns = [asdict(column) for column in self.columns]
        return {"columns": columns, "notes": self.notes, "reading": json.dumps(self.reading)}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        columns = tuple(Column(**column) for column in record["columns"])
        return cls(columns, tuple(record["notes"]), json.loads(record["reading"]))


def _covers_cycle(days: np.ndarray, period: float) -> bool:
    """Whether the dates cover a cycle. Waves fitted to one month a year extrapolate badly."""
    phases = np.unique(days % period)
    widest_gap = np.diff(phases, append=phases[0] + period).max()
    return bool(np.ptp(days) > 1.5 * period and widest_gap < 0.7 * period)


def table_of(X: TableLike, names: Sequence[str] | None = None) -> Table:
    """A DataFrame as a table. With `names`, its columns are taken in order and renamed."""
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
    if names is not None and frame.shape[1] != len(names):
        raise InputError(f"X has {frame.shape[1]} columns, but the model has {len(names)} inputs.")
    fitted = json.loads(frame.attrs.get(_READING, "null"))
    frame = frame.set_axis(names or list(map(str, frame.columns)), axis=1)
    if (repeats := frame.columns.duplicated()).any():
        raise InputError(f"X has two columns named {frame.columns[repeats][0]!r}.")
    return Table("X", frame.reset_index(drop=True), Conventions(fitted=fitted))


def mark_as_read(X: pd.DataFrame, reading: Mapping[str, Any]) -> None:
    """Say that X was read from a file in this way. A model that is fitted to it keeps that."""
    X.attrs[_READING] = json.dumps(reading)  # As text, since pandas copies it for every column.

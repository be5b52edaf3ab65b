"""A table whose text becomes numbers, dates or labels, a column at a time."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from ssdl_ppl.errors import InputError
from ssdl_ppl.tables import dates, numbers
from ssdl_ppl.tables.conventions import Conventions

SLOW_CELLS = 1_000_000
"""A larger table takes long enough to show progress."""
_SAMPLE_CELLS = 200_000
_PLAIN = r"-?[0-9]{1,30}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?"
_TRUTH = {"true": 1.0, "false": 0.0}


def label_of(value: Any) -> str:
    """The text of a category, so that 1, 1.0 and "1" are one label."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def folded(name: str) -> str:
    return " ".join(name.casefold().split())


@dataclass(frozen=True)
class Table:
    source: str
    cells: pd.DataFrame
    """Columns of text, or of values that have a type already. The index counts rows for people."""
    conventions: Conventions = field(default_factory=Conventions)
    notes: tuple[str, ...] = ()
    """What the reader decided, for the user to check."""
    row_word: str = "row"
    remedy: str = "correct the cell, or give the column another dtype, such as category"

    def find(self, name: str) -> str | None:
        """The column of this name, with case and spacing forgiven where that is unambiguous."""
        if name in self.cells:
            return name
        matches = [column for column in self.cells if folded(column) == folded(name)]
        return matches[0] if len(matches) == 1 else None

    def column(self, reference: str, *, by_number: bool = True) -> str:
        """The column that a name or a 1-based number refers to."""
        columns = list(self.cells)
        if (found := self.find(reference)) is not None:
            return found
        if by_number and reference.isdecimal() and 1 <= int(reference) <= len(columns):
            return columns[int(reference) - 1]
        shown = ", ".join(columns[:20]) + (", ..." if len(columns) > 20 else "")
        raise InputError(f"{self.source} has no column {reference!r}; its columns are {shown}.")

    def kind(self, name: str) -> str:
        """One of "number", "date" and "category": by the dtype, or by half of the cells."""
        values = self.cells[name]
        if types.is_complex_dtype(values):
            raise InputError(f"Column {name!r} holds complex numbers.")
        if isinstance(values.dtype, pd.CategoricalDtype):
            return "category"
        if types.is_numeric_dtype(values) or types.is_timedelta64_dtype(values):
            return "number"
        if types.is_datetime64_any_dtype(values):
            return "date"
        if self._is_plain(name):
            return "number"
        filled = self._filled(name)
        if filled.str.lower().isin(_TRUTH).all() or numbers.are_numeric(filled).mean() >= 0.5:
            return "number"
        return "date" if dates.are_dates(filled).mean() >= 0.5 else "category"

    def read(self, name: str, kind: str | None = None, labels: Iterable[str] = ()) -> pd.Series:
        """Floats, dates or a categorical of text, with gaps where values are missing.

        `labels` are a category's known levels, which stay labels even if they look like gaps.
        """
        if (kind := kind or self.kind(name)) == "category":
            values = self._labels(name, labels)
        else:
            values = self._numbers(name) if kind == "number" else self._dates(name)
        return values.reindex(self.cells.index).rename(name)

    def text(self, name: str) -> pd.Series:
        values = self.cells[name].dropna()
        if not isinstance(values.dtype, pd.StringDtype):
            values = values.astype(object).map(label_of).astype("string")
        return values.str.strip().reindex(self.cells.index, fill_value="")

    def _filled(self, name: str, labels: Iterable[str] = ()) -> pd.Series:
        text = self.text(name)
        return text[~text.str.lower().isin(self.conventions.missing_marks(labels))]

    def _labels(self, name: str, known: Iterable[str]) -> pd.Series:
        text = self.text(name)
        if isinstance(self.cells[name].dtype, pd.CategoricalDtype):
            return text[self.cells[name].notna()].astype("category")
        # Among words "none" is a label like any other, and so is "-" beside "+".
        labels = [*known, *self.conventions.not_missing, "none", "-" * ("+" in text.values)]
        return self._filled(name, labels).astype("category")

    def _numbers(self, name: str) -> pd.Series:
        values = self.cells[name]
        if types.is_timedelta64_dtype(values):
            return values / pd.Timedelta(days=1)
        if types.is_numeric_dtype(values):
            values = values.astype(float)
            self._refuse_strays(values, ~np.isinf(values), "finite number")
        elif self._is_plain(name):
            values = values.astype(float)
        elif (filled := self._filled(name)).str.lower().isin(_TRUTH).all():
            values = filled.str.lower().map(_TRUTH).astype(float)
        else:
            self._refuse_strays(filled, numbers.are_numeric(filled), "plain number")
            mark = self.conventions.decimal
            values = numbers.to_numbers(filled, mark, lambda: self._marks, self.row_word)
        marks = [float(mark) for mark in self.conventions.missing if re.fullmatch(_PLAIN, mark)]
        return values.mask(values.isin(marks)) if marks else values

    def _is_plain(self, name: str) -> bool:
        """Whether the column is text that `float` reads rightly, as most columns are."""
        values = self.cells[name]
        if not isinstance(values.dtype, pd.StringDtype) or values.hasnans:
            return False
        decimal = self.conventions.decimal
        has_points = decimal == "." if decimal else "," not in self._marks
        return has_points and bool(values.str.fullmatch(_PLAIN).all())

    def _dates(self, name: str) -> pd.Series:
        if types.is_datetime64_any_dtype(self.cells[name]):
            return self.cells[name]
        filled = self._filled(name)
        self._refuse_strays(filled, dates.are_dates(filled), "date")
        return dates.to_dates(filled, self.conventions.dates, self.row_word)

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the table's numbers show."""
        sample = self.cells.iloc[:: 1 + self.cells.size // _SAMPLE_CELLS]
        texts = [sample[name] for name in sample if isinstance(sample[name].dtype, pd.StringDtype)]
        return set(numbers.decimal_marks(pd.concat(texts).dropna())) if texts else set()

    def _refuse_strays(self, values: pd.Series, is_sound: pd.Series, wanted: str) -> None:
        if len(strays := values[~is_sound]):
            more = f" (and {len(strays) - 1} more like it)" * (len(strays) > 1)
            raise InputError(
                f"Column {values.name!r} has {label_of(strays.iloc[0])!r} on {self.row_word} "
                f"{strays.index[0]}{more}, which is not a {wanted}; {self.remedy}."
            )

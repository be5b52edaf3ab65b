"""A table whose text becomes numbers, dates or labels, a column at a time."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from ssdl_ppl.errors import InputError
from ssdl_ppl.tables import clocks, dates, numbers
from ssdl_ppl.tables.conventions import Conventions

_PLAIN = r"-?[0-9]{1,30}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?"
_FULL_WIDTH = "[\uff05\uff0b-\uff1a]"
"""Digits and their punctuation, as East Asian keyboards type them."""
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), 1.0)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0"), 0.0)
_REMEMBERED = ("sheet", "separator", "header_row", "encoding", "missing", "not_missing")


@dataclass(frozen=True)
class CellSettings:
    """The sizes at which a table counts as large."""

    slow_cells: int = 1_000_000
    """A larger table takes long enough to show progress."""
    sample_cells: int = 200_000
    """About this many are searched for decimal marks. More is slower; fewer may miss a mark."""


SETTINGS = CellSettings()


def takes_long(n_cells: int) -> bool:
    return n_cells > SETTINGS.slow_cells


class StoredNumber(str):
    """The text of a workbook's number, with the value that need not be parsed from it."""

    value: float

    def __new__(cls, text: str, value: float) -> Self:
        self = super().__new__(cls, text)
        self.value = value
        return self

    @classmethod
    def percent(cls, share: float) -> Self:
        value = float(f"{100 * share:.15g}")
        return cls(f"{label_of(value)}%", value)


class UnsavedFormula(str):
    """A workbook's formula that no spreadsheet has computed."""


def label_of(value: object) -> str:
    """The text of a category, so that 1, 1.0 and "1" are one label."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def level_places(labels: Iterable[str], levels: Sequence[str]) -> list[int]:
    """Where each label is among the levels, or -1. Any word for true or false finds another."""
    places = {folded(level): i for i, level in enumerate(levels)}
    if set(places) <= set(_TRUTH):
        meanings = {_TRUTH[word]: i for word, i in places.items()}
        places = {word: meanings[x] for word, x in _TRUTH.items() if x in meanings} | places
    places |= {level: i for i, level in enumerate(levels)}
    return [places.get(label, places.get(folded(label), -1)) for label in labels]


@dataclass(frozen=True)
class Table:
    source: str
    cells: pd.DataFrame
    """Columns of text, or of typed values. The index holds the row numbers that messages show."""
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
        return self._kind(name, self._plain(name))

    def _kind(self, name: str, plain: pd.Series | None) -> str:
        values = self.cells[name]
        if types.is_complex_dtype(values):
            raise InputError(f"Column {name!r} holds complex numbers.")
        if isinstance(values.dtype, pd.CategoricalDtype):
            return "category"
        if types.is_numeric_dtype(values) or types.is_timedelta64_dtype(values):
            return "number"
        if types.is_datetime64_any_dtype(values):
            return "date"
        if plain is not None:
            is_whole = numbers.are_whole(plain.to_numpy())
            return "category" if is_whole and _are_codes(values[plain.notna()]) else "number"
        if _are_codes(filled := self._filled(name)):
            return "category"
        if filled.str.lower().isin(["true", "false"]).all():
            return "number"
        if numbers.are_mostly_numeric(filled) or _are_clocks(filled):
            return "number"
        return "date" if dates.are_dates(filled).mean() >= 0.5 else "category"

    def read(
        self,
        name: str,
        kind: str | None = None,
        labels: Iterable[str] = (),
        century: dates.Century = "column",
    ) -> pd.Series:
        """Floats, dates or a categorical of text, with gaps where values are missing.

        `labels` are a category's known levels, which stay labels even if they look like gaps.
        """
        if self.cells[name].dtype == object:
            self._refuse_formulas(name)
        plain = self._plain(name) if kind in (None, "number") else None
        if (kind := kind or self._kind(name, plain)) == "category":
            values = self._labels(name, labels)
        else:
            values = self._numbers(name, plain) if kind == "number" else self._dates(name, century)
        return values.reindex(self.cells.index).rename(name)

    def text(self, name: str) -> pd.Series:
        values = self.cells[name].dropna()
        if not isinstance(values.dtype, pd.StringDtype):
            # A categorical maps each of its levels once.
            values = values if values.dtype == "category" else values.astype(object)
            values = values.map(label_of).astype("string[pyarrow]")
        return values.str.strip().reindex(self.cells.index, fill_value="")

    def _filled(self, name: str, labels: Iterable[str] = ()) -> pd.Series:
        text = self.text(name)
        if text.str.contains(_FULL_WIDTH).any():
            text = text.str.replace(_FULL_WIDTH, _narrowed, regex=True)
        return text[~text.str.lower().isin(self.conventions.missing_marks(labels))]

    def _labels(self, name: str, known: Iterable[str]) -> pd.Series:
        text = self.text(name)
        if text.str.contains("[^ -~]").any():  # Normalising goes cell by cell.
            text = text.str.normalize("NFC").str.replace("\N{NO-BREAK SPACE}", " ")
        if isinstance(self.cells[name].dtype, pd.CategoricalDtype):
            return text[self.cells[name].notna()].astype("category")
        # Among words "none" is a label like any other, and so is "-" beside "+".
        labels = [*known, *self.conventions.not_missing, "none", "-" * ("+" in text.values)]
        return text[self._filled(name, labels).index].astype("category")

    def _numbers(self, name: str, plain: pd.Series | None) -> pd.Series:
        values = self.cells[name]
        if types.is_timedelta64_dtype(values):
            return values / pd.Timedelta(days=1)
        if types.is_numeric_dtype(values):
            values = values.astype(float)
            self._refuse_invalid(values, ~np.isinf(values), "finite number")
        elif plain is not None:
            values = plain
        elif (filled := self._filled(name)).str.lower().isin(_TRUTH).all():
            values = filled.str.lower().map(_TRUTH).astype(float)
        elif _are_clocks(filled):
            self._refuse_invalid(filled, clocks.are_clocks(filled), "time")
            values = clocks.to_days(filled, self.row_word)
        else:
            values = self._written_numbers(filled)
        marks = [float(mark) for mark in self.conventions.missing if re.fullmatch(_PLAIN, mark)]
        return values.mask(values.isin(marks)) if marks else values

    def _written_numbers(self, filled: pd.Series) -> pd.Series:
        """Cells that have a type keep their value, whatever marks the text beside them has."""
        self._refuse_invalid(filled, numbers.are_numeric(filled), "plain number")
        has_percent = filled.str.contains("%", regex=False)
        if has_percent.any() and not has_percent.all():
            raise InputError(
                f"Column {filled.name!r} has {filled[has_percent].iloc[0]!r} on {self.row_word} "
                f"{has_percent.idxmax()}, but other cells lack the % sign; write them all one way."
            )
        values = _stored(self.cells[filled.name][filled.index])
        if len(text := filled[values.isna()]):
            parsed = numbers.to_numbers(text, self._decimal, lambda: self._marks, self.row_word)
            values = values.fillna(parsed)
        return values

    def _plain(self, name: str) -> pd.Series | None:
        """The numbers of a column of text that needs no look at each cell, as most do not."""
        values = self.cells[name]
        if not isinstance(values.dtype, pd.StringDtype):
            return None
        marks = {self._decimal} if self._decimal else self._marks or {"."}
        if len(marks) > 1:
            return None
        return numbers.plain_numbers(values, min(marks), self.conventions.missing_marks())

    def _dates(self, name: str, century: dates.Century) -> pd.Series:
        if types.is_datetime64_any_dtype(self.cells[name]):
            return self.cells[name]
        filled = self._filled(name)
        self._refuse_invalid(filled, dates.are_dates(filled), "date")
        return dates.to_dates(filled, self._order(name), self.row_word, century)

    def _order(self, name: str) -> str | None:
        fitted = self.conventions.fitted.get("dates", {})
        earlier = next((fitted[own] for own in fitted if folded(own) == folded(name)), None)
        return self.conventions.dates or dates.order_of(self._filled(name)) or earlier

    @cached_property
    def _decimal(self) -> str | None:
        """The user's decimal mark, or else the training table's unless a cell contradicts it."""
        earlier = self.conventions.fitted.get("decimal")
        return self.conventions.decimal or (
            earlier if earlier and self._marks <= {earlier} else None
        )

    def reading(self, date_columns: Iterable[str]) -> dict[str, Any]:
        """The conventions it was read with, which a model saves to read new rows alike."""
        shown = next(iter(self._marks)) if len(self._marks) == 1 else None
        return {name: getattr(self.conventions, name) for name in _REMEMBERED} | {
            "decimal": self.conventions.decimal or shown,
            "dates": {name: self._order(name) for name in date_columns},
        }

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the table's numbers show."""
        sample = self.cells.iloc[:: 1 + self.cells.size // SETTINGS.sample_cells]
        cells = sample.select_dtypes([object, "string"]).to_numpy(object).ravel()
        texts = pd.Series([cell for cell in cells if type(cell) is str], dtype="string[pyarrow]")
        return set(numbers.decimal_marks(texts))

    def _refuse_formulas(self, name: str) -> None:
        for number, cell in self.cells[name].items():
            if isinstance(cell, UnsavedFormula):
                raise InputError(
                    f"Column {name!r} has a formula without a stored value on {self.row_word} "
                    f"{number}; open {self.source} in a spreadsheet program and save it again."
                )

    def _refuse_invalid(self, values: pd.Series, is_valid: pd.Series, wanted: str) -> None:
        if len(invalid := values[~is_valid]):
            more = f" (and {len(invalid) - 1} more like it)" * (len(invalid) > 1)
            raise InputError(
                f"Column {values.name!r} has {label_of(invalid.iloc[0])!r} on {self.row_word} "
                f"{invalid.index[0]}{more}, which is not a {wanted}; {self.remedy}."
            )


def _narrowed(match: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", match[0])


def _stored(cells: pd.Series) -> pd.Series:
    """The values of the cells that are numbers already, and NaN for text."""
    if cells.dtype != object:
        return pd.Series(np.nan, cells.index)
    values = [x if isinstance(x, Real) else getattr(x, "value", np.nan) for x in cells]
    return pd.Series(values, cells.index, float)


def _are_clocks(filled: pd.Series) -> bool:
    """Nearly all cells must be times, since ratios and scores can look like times."""
    return bool(len(filled) and clocks.are_clocks(filled).mean() >= 0.9)


def _are_codes(filled: pd.Series) -> bool:
    """Digits whose leading zeros matter. Those of months, hours and amounts only pad."""
    if not (filled.str.fullmatch("0[0-9]+").any() and filled.str.isdigit().all()):
        return False
    codes = filled.drop_duplicates()
    is_recurring = codes.str.len().max() > 2 and 2 * len(codes) <= len(filled)
    return bool(is_recurring or codes.str.lstrip("0").duplicated().any())

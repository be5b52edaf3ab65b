"""A table whose text becomes numbers, dates or labels, a column at a time."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from ssdl_ppl.errors import InputError
from ssdl_ppl.tables import clocks, dates, numbers, zones
from ssdl_ppl.tables.conventions import CellError, Conventions, Style

_PLAIN = r"-?[0-9]{1,30}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?"
_FULL_WIDTH = "[\uff05\uff0b-\uff1a]"
"""Digits and their punctuation, as East Asian keyboards type them."""
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), 1.0)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0"), 0.0)
_REMEMBERED = ("sheet", "separator", "header_row", "encoding", "missing", "not_missing")

_SLOW_CELLS = 1_000_000
"""A larger table takes long enough to show progress."""
_SAMPLE_CELLS = 200_000
"""About this many are searched for decimal marks. More is slower; fewer may miss a mark."""


def takes_long(n_cells: int) -> bool:
    return n_cells > _SLOW_CELLS


class StoredNumber(str):
    """The text of a workbook's number, with the value that need not be parsed from it."""

    value: float
    is_percent: bool
    """Whether its format shows it as one."""

    def __new__(cls, text: str, value: float, is_percent: bool = False) -> Self:
        self = super().__new__(cls, text)
        self.value, self.is_percent = value, is_percent
        return self


class UnsavedFormula(str):
    """A workbook's formula that no spreadsheet has computed."""


def label_of(value: object) -> str:
    """The text of a category, so that 1, 1.0 and "1" are one label."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def in_points(share: float) -> float:
    """So that 0.07 is 7, and not 7.000000000000001."""
    return float(f"{100 * share:.15g}")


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
    has_options: bool = False
    """Whether a message may name the command line's options."""
    styles: dict[str, Style] = field(default_factory=dict)
    """Of the columns of numbers and dates that have been read."""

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
        if numbers.are_mostly_numeric(filled) or _are_clocks(filled) or numbers.unit_of(filled):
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
        try:
            if (kind := kind or self._kind(name, plain)) == "category":
                values = self._labels(name, labels)
            elif kind == "number":
                values = self._numbers(name, plain)
            else:
                values = self._dates(name, century)
        except CellError as error:
            raise self._refusal(name, error) from None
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
        has_signs = "+" in (text.values if self.conventions.fitted is None else known)
        labels = [*known, *self.conventions.not_missing, "none", "-" * has_signs]
        return text[self._filled(name, labels).index].astype("category")

    def _numbers(self, name: str, plain: pd.Series | None) -> pd.Series:
        values = self.cells[name]
        if types.is_timedelta64_dtype(values):
            return values / pd.Timedelta(days=1)
        if types.is_numeric_dtype(values):
            values = values.astype(float)
            _require(values, ~np.isinf(values), "finite number")
        elif plain is not None:
            mark, text, values = self._plain_mark(name), values, plain
            is_sure = self._given(name).decimal or numbers.shows_mark(text, mark)
            self.styles[name] = Style(mark if is_sure else self._decimal_mark(text))
        elif (filled := self._filled(name)).str.lower().isin(_TRUTH).all():
            values = filled.str.lower().map(_TRUTH).astype(float)
        elif _are_clocks(filled):
            _require(filled, clocks.are_clocks(filled), "time")
            values = clocks.to_days(filled)
        else:
            values = self._written_numbers(name, filled)
        marks = [float(mark) for mark in self.conventions.missing if re.fullmatch(_PLAIN, mark)]
        return values.mask(values.isin(marks)) if marks else values

    def _written_numbers(self, name: str, filled: pd.Series) -> pd.Series:
        """Cells that have a type keep their value, whatever marks the text beside them has."""
        given, cells = self._given(name), self.cells[name][filled.index]
        unit = numbers.unit_of(filled) if self.conventions.fitted is None else given.unit
        text = numbers.without_unit(filled, unit)
        _require(filled, numbers.are_numeric(text), f"number of {unit}" if unit else "plain number")
        stored = _stored(cells)
        text = text[stored.isna()]
        has_sign = text.str.contains("%", regex=False).astype(bool)
        percent = self._percent(given, cells.drop(text.index), text, has_sign)
        mark = given.decimal or self._decimal_mark(text)
        self.styles[name] = Style(mark, percent, unit)
        written = numbers.to_numbers(text, mark or ".")
        if percent == "share":
            written[has_sign] /= 100
        elif percent == "points":
            is_share = cells.map(lambda cell: isinstance(cell, StoredNumber)).astype(bool)
            stored[is_share] = stored[is_share].map(in_points)
        return stored.fillna(written)

    def _percent(
        self, given: Style, typed: pd.Series, text: pd.Series, has_sign: pd.Series
    ) -> str | None:
        """The column's `Style.percent`, once no cell is left that could be a share or points."""
        in_book = typed[[isinstance(cell, StoredNumber) for cell in typed]]
        is_shown = pd.Series([cell.is_percent for cell in in_book], in_book.index, bool)
        bare, percent = text[~has_sign], "points" if has_sign.any() else None
        if self._is_new and given.percent is None and percent:
            raise CellError(text[has_sign], "but this column had no % sign in training")
        if self._is_new:
            percent, bare = given.percent, bare[: len(bare) * (given.percent == "points")]
        elif self.conventions.fitted is None and is_shown.any():
            percent = "share"
        elif self.conventions.as_shown and is_shown.mean() >= 0.5:
            # A partial reading takes a workbook's 5% for 5, as the text that it shows.
            percent, is_shown = "points", is_shown | True
        if percent == "points" and not is_shown.all():
            bare = in_book[~is_shown]
        if percent and len(bare):
            others = "its training cells" if self._is_new else "its other cells"
            raise CellError(bare, f"and so some cells lack the % sign of {others}")
        return percent

    def _plain(self, name: str) -> pd.Series | None:
        """The numbers of a column of text that needs no look at each cell, as most do not."""
        values = self.cells[name]
        given = self._given(name)
        if not isinstance(values.dtype, pd.StringDtype) or given.percent or given.unit:
            return None
        marks = self.conventions.missing_marks()
        return numbers.plain_numbers(values, self._plain_mark(name), marks)

    def _plain_mark(self, name: str) -> str:
        if mark := self._given(name).decimal:
            return mark
        return "," if self._marks == {","} and not self._is_new else "."

    def _decimal_mark(self, text: pd.Series) -> str | None:
        has_semicolons = self.conventions.separator == ";"
        return numbers.decimal_mark(
            text, lambda: self._marks, has_semicolons=has_semicolons, is_new=self._is_new
        )

    def _dates(self, name: str, century: dates.Century) -> pd.Series:
        given, cells = self._given(name), self.cells[name]
        has_zones = self._is_new or self.conventions.fitted is None
        if types.is_datetime64_any_dtype(cells):
            times, own = zones.of_dates(cells := cells.dropna())
            order = given.order
        else:
            _require(cells := self._filled(name), dates.are_dates(cells), "date")
            text, own = zones.of_text(cells) if has_zones else (cells, None)
            order = given.order or dates.order_of(text, is_new=self._is_new)
            times = dates.to_dates(text, order, century)
        if not has_zones:
            return times
        zone = given.zone if self._is_new else zones.common(own)
        self.styles[name] = Style(order=order, zone=zone)
        return zones.settled(times, own, zone, cells)

    @property
    def _is_new(self) -> bool:
        """Whether these are new rows, for a model that knows how its columns were written."""
        return (fitted := self.conventions.fitted) is not None and not fitted.get("is_partial")

    def _given(self, name: str) -> Style:
        """What is settled before a cell is read: by an option, or else by the training table."""
        conventions, style = self.conventions, self._fitted_styles.get(name, Style())
        decimal = conventions.decimal or style.decimal or (conventions.fitted or {}).get("decimal")
        return replace(style, decimal=decimal, order=conventions.dates or style.order)

    @cached_property
    def _fitted_styles(self) -> dict[str | None, Style]:
        styles = (self.conventions.fitted or {}).get("styles", ())
        return {self.find(name): Style(**own) for name, own in styles}

    def reading(self, date_columns: Iterable[str] = ()) -> dict[str, Any]:
        """The conventions of the columns that were read, which a model saves for its new rows."""
        marks = {style.decimal for style in self.styles.values()} - {None}
        decimal = self.conventions.decimal or (marks.pop() if len(marks) == 1 else None)
        usual = (Style(), Style(decimal))
        return {name: getattr(self.conventions, name) for name in _REMEMBERED} | {
            "decimal": decimal,
            "dates": {name: self.styles[name].order for name in date_columns},
            "styles": [[name, vars(own)] for name, own in self.styles.items() if own not in usual],
        }

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the table's numbers show."""
        return set(numbers.decimal_marks(self._sampled_text()))

    def evident_mark(self) -> str | None:
        """The decimal mark that most numbers with a mark need, provided that none has another."""
        texts = self._sampled_text()
        shown = numbers.decimal_marks(texts)
        n_marked = (numbers.are_numeric(texts) & texts.str.contains("[.,]")).sum()
        return next((x for x in shown if len(shown) == 1 and 2 * len(shown[x]) > n_marked), None)

    def _sampled_text(self) -> pd.Series:
        sample = self.cells.iloc[:: 1 + self.cells.size // _SAMPLE_CELLS]
        cells = sample.select_dtypes([object, "string"]).to_numpy(object).ravel()
        return pd.Series([cell for cell in cells if type(cell) is str], dtype="string[pyarrow]")

    def _refuse_formulas(self, name: str) -> None:
        for number, cell in self.cells[name].items():
            if isinstance(cell, UnsavedFormula):
                raise InputError(
                    f"Column {name!r} has a formula without a stored value on {self.row_word} "
                    f"{number}; open {self.source} in a spreadsheet program and save it again."
                )

    def _refusal(self, name: str, error: CellError) -> InputError:
        number, n_more = error.cells.index[0], len(error.cells) - 1
        advice = self.remedy if error.is_stray else "correct the cell"
        if error.option:
            other = "convert the column to numbers or dates with pandas"
            advice += f", or give {error.option}" if self.has_options else f", or {other}"
        return InputError(
            f"Column {name!r} has {label_of(self.cells[name][number])!r} on {self.row_word} "
            f"{number}{f' (and {n_more} more like it)' * bool(n_more)}, {error.reason}; {advice}."
        )


def _require(cells: pd.Series, is_valid: pd.Series, wanted: str) -> None:
    if not is_valid.all():
        raise CellError(cells[~is_valid], f"which is not a {wanted}", is_stray=True)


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

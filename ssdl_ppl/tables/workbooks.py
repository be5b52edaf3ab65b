"""A sheet of an Excel workbook as a `Table`, whose numbers are never parsed from text."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import openpyxl
import pandas as pd
from openpyxl.cell.read_only import EmptyCell, ReadOnlyCell
from openpyxl.utils import range_boundaries

from ssdl_ppl._runtime import limits, private_apis
from ssdl_ppl._runtime.progress import progress_bar, tracked
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.cells import StoredNumber, Table, UnsavedFormula, folded, label_of, takes_long
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.layout import tabulate

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

type Grid = dict[int, list[str]]
"""The rows that hold something, by number."""

_MERGED = re.compile(rb"<(?:\w+:)?mergeCell ref=\"([A-Z]+[0-9]+:[A-Z]+[0-9]+)\"")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")


def read_workbook(path: Path, conventions: Conventions) -> Table:
    with _opened(path, data_only=True) as book:
        sheet = _sheet(book, path, conventions.sheet)
        grid, blanks = _grid(sheet, conventions.as_shown)
        xml = private_apis.sheet_xml(sheet)
    if blanks and _FORMULA.search(xml):
        _mark_formulas(grid, blanks, path, sheet.title)
    merged = [range_boundaries(cells.decode()) for cells in _MERGED.findall(xml)]
    for left, top, _, bottom in merged:
        for number in range(top + 1, min(bottom, max(grid, default=0)) + 1):
            _put(grid, number, left, _cell(grid, top, left))
    width = max(map(len, grid.values()), default=0)
    limits.check_shape(path, len(grid) - 1, width)
    rows = ((number, grid[number] + [""] * (width - len(grid[number]))) for number in sorted(grid))
    cells, places, notes = tabulate(rows, str(path), "row", conventions)
    # Only now across, since a title that filled its row would pass for the header.
    for left, top, right, bottom in merged:
        if len(others := [i for i, j in enumerate(places) if left <= j < right]):
            cells.iloc[cells.index.slice_indexer(top, bottom), others] = _cell(grid, top, left)
    if len(book.sheetnames) > 1 and conventions.sheet is None:
        notes.insert(0, f"Read the sheet {sheet.title!r}; --sheet chooses another.")
    return Table(str(path), cells.apply(_in_one_unit), conventions, tuple(notes))


@contextmanager
def _opened(path: Path, *, data_only: bool) -> Iterator[openpyxl.Workbook]:
    try:
        with zipfile.ZipFile(path) as archive:
            n_bytes = sum(part.file_size for part in archive.infolist())
        limits.check(f"Unpacked, {path}", "save the table as CSV or Parquet", bytes=n_bytes)
        book = openpyxl.load_workbook(path, read_only=True, data_only=data_only, keep_links=False)
        with closing(book):
            yield book
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError):
        raise InputError(f"{path} is no Excel workbook, or is damaged or locked.") from None


def _sheet(book: openpyxl.Workbook, path: Path, wanted: str | None) -> "ReadOnlyWorksheet":
    sheets, names = book.worksheets, [sheet.title for sheet in book.worksheets]
    if wanted is None:
        tables = [sheet for sheet in sheets if _has_table(sheet)]
        shown = [sheet for sheet in tables if sheet.sheet_state == "visible"] or tables
        if len(names := [sheet.title for sheet in shown]) > 1:
            raise InputError(f"{path} has tables in the sheets {names}; choose one with --sheet.")
        return (shown or sorted(sheets, key=lambda sheet: sheet.sheet_state != "visible"))[0]
    if matches := [sheet for sheet in sheets if folded(sheet.title) == folded(wanted)]:
        return matches[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(sheets):
        return sheets[int(wanted) - 1]
    raise InputError(f"{path} has no sheet {wanted!r}; its sheets are {names}.")


def _has_table(sheet: "ReadOnlyWorksheet") -> bool:
    head = sheet.iter_rows(max_row=50, max_col=1000, values_only=True)
    return sum(sum(value is not None for value in row) > 1 for row in head) > 1


def _grid(sheet: "ReadOnlyWorksheet", as_shown: bool) -> tuple[Grid, dict[int, list[int]]]:
    """The sheet's text, and the columns, by row, of cells that were written without a value.

    Not `read_excel`, which fills a rectangle out to any stray cell, however far off.
    """
    n_rows, n_columns = sheet.max_row or 1, sheet.max_column or 1
    # Programs declare too small a size or too large a one, so it serves only for the bar.
    sheet.reset_dimensions()
    grid, blanks = {}, defaultdict(list)
    with progress_bar("Reading", n_rows, show=takes_long(n_rows * n_columns)) as advance:
        for number, row in enumerate(tracked(sheet.rows, n_rows, advance), 1):
            cells = [_text(cell, as_shown) for cell in row]
            for cell in row:
                if cell.value is None and cell.data_type == "n" and hasattr(cell, "column"):
                    blanks[number].append(cell.column)
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                grid[number] = cells
    return grid, blanks


def _text(cell: ReadOnlyCell | EmptyCell, as_shown: bool) -> str:
    if (value := cell.value) is None:
        return ""
    if type(value) not in (int, float):
        return label_of(value)
    code = _without_literals(cell.number_format) if as_shown else ""
    if "%" in code:
        return StoredNumber.percent(value)
    if set(code) == {"0"} and float(value).is_integer():
        return StoredNumber(label_of(value).zfill(len(code)), value)
    return StoredNumber(label_of(value), value)


@cache
def _without_literals(number_format: str) -> str:
    return re.sub(r'"[^"]*"|[\\_*].', "", number_format)


def _in_one_unit(column: pd.Series) -> pd.Series:
    """A cell whose format differs from its column's is not a hundred times as large."""
    stored = [cell for cell in column if isinstance(cell, StoredNumber)]
    n_percents = sum(cell.endswith("%") for cell in stored)
    if not 0 < n_percents < len(stored):
        return column

    def converted(cell: str) -> str:
        is_wanted = 2 * n_percents >= len(stored)
        if not isinstance(cell, StoredNumber) or cell.endswith("%") == is_wanted:
            return cell
        share = cell.value / 100
        return StoredNumber.percent(cell.value) if is_wanted else StoredNumber(str(share), share)

    return pd.Series(map(converted, column), column.index, object)


def _mark_formulas(grid: Grid, blanks: dict[int, list[int]], path: Path, title: str) -> None:
    with _opened(path, data_only=False) as book:
        book[title].reset_dimensions()
        for number, row in enumerate(islice(book[title].rows, max(blanks)), 1):
            for column in blanks.get(number, ()):
                if row[column - 1].data_type == "f":
                    _put(grid, number, column, UnsavedFormula("#N/A"))


def _cell(grid: Grid, number: int, column: int) -> str:
    return next(iter(grid.get(number, [])[column - 1 :]), "")


def _put(grid: Grid, number: int, column: int, cell: str) -> None:
    if cell:
        row = grid.setdefault(number, [])
        row += [""] * (column - len(row))
        row[column - 1] = cell

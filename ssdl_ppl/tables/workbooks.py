"""A sheet of an Excel workbook as a `Table`, whose numbers are never parsed from text."""

import fnmatch
import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import fromstring

import openpyxl
from openpyxl.utils import get_column_letter

from ssdl_ppl._runtime import limits
from ssdl_ppl._runtime.progress import progress_bar, tracked
from ssdl_ppl._runtime.sheet_parser import Cell, SheetParser
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.cells import (
    StoredNumber,
    Table,
    UnsavedFormula,
    folded,
    in_points,
    label_of,
    takes_long,
)
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.layout import tabulate

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

type Grid = dict[int, dict[int, str]]
"""The cells that hold something, by their row and column from 1."""

_STRICT = b"http://purl.oclc.org/ooxml/"


def read_workbook(path: Path, conventions: Conventions) -> Table:
    with _opened(path) as (book, is_computed):
        sheet = _sheet(book, path, conventions.sheet)
        parser = SheetParser(sheet)
        grid = _grid(parser, path, conventions.as_shown, is_computed)
    n_rows, width = max(grid, default=0), max(map(max, grid.values()), default=0)
    for left, top, _, bottom in parser.merged():
        if cell := grid.get(top, {}).get(left):
            for number in range(top + 1, min(bottom, n_rows) + 1):
                grid.setdefault(number, {})[left] = cell
            limits.check_shape(path, len(grid) - 1, width)
    # Empty columns are left out, so that a far-off cell costs no time.
    columns = sorted(set().union(*grid.values()))
    rows = ((number, [grid[number].get(j, "") for j in columns]) for number in sorted(grid))
    cells, places, notes = tabulate(rows, str(path), "row", conventions, numbers=columns)
    # Only now across, since a title that filled its row would pass for the header.
    for left, top, right, bottom in parser.merged():
        if others := [i for i, j in enumerate(places) if left < j <= right]:
            cells.iloc[cells.index.slice_indexer(top, bottom), others] = grid.get(top, {}).get(
                left, ""
            )
    if len(book.sheetnames) > 1 and conventions.sheet is None:
        notes.insert(0, f"Read the sheet {sheet.title!r}; --sheet chooses another.")
    return Table(str(path), cells, conventions, tuple(notes))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[openpyxl.Workbook, bool]]:
    """Also whether the program that saved it says that it computed the formulas."""
    try:
        with zipfile.ZipFile(path) as archive:
            n_bytes = sum(part.file_size for part in archive.infolist())
            limits.check(f"Unpacked, {path}", "save the table as CSV or Parquet", bytes=n_bytes)
            names = fnmatch.filter(archive.namelist(), "*workbook*.xml")
            xml = archive.read(min(names, key=len))
            file = _transitional(archive) if _STRICT in xml else path
        # openpyxl fills in these flags with other defaults than the format's.
        flags = next((x.attrib for x in fromstring(xml).iterfind("{*}calcPr")), {})
        is_stale = flags.get("fullCalcOnLoad") in ("1", "true")
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            yield book, not is_stale and flags.get("calcOnSave") not in ("0", "false")
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, OSError, SyntaxError):
        raise InputError(f"{path} is no Excel workbook, or is damaged or locked.") from None


def _transitional(archive: zipfile.ZipFile) -> io.BytesIO:
    """Strict Open XML under the usual namespaces, which are the only ones that openpyxl knows."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
        for name in archive.namelist():
            xml = archive.read(name)
            for part in (b"spreadsheetml", b"officeDocument", b"drawingml"):
                xml = xml.replace(
                    _STRICT + part, b"http://schemas.openxmlformats.org/%s/2006" % part
                )
            copy.writestr(name, xml)
    return file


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


def _grid(parser: SheetParser, path: Path, as_shown: bool, is_computed: bool) -> Grid:
    """Not a rectangle, which `read_excel` and calamine fill out to any stray cell."""
    grid: Grid = {}
    formulas, width = defaultdict(list), 0
    # Programs declare too small a size or too large a one, so it serves only for the bar.
    n_rows, n_columns = parser.sheet.max_row or 1, parser.sheet.max_column or 1
    with progress_bar("Reading", n_rows, show=takes_long(n_rows * n_columns)) as advance:
        for number, cells in tracked(parser.rows(), n_rows, advance):
            if row := {cell.column: text for cell in cells if (text := _text(cell, as_shown))}:
                grid[number], width = row, max(width, *row)
                corner = f"{get_column_letter(width)}{number}"
                limits.check_shape(f"Up to the cell {corner}, {path}", len(grid) - 1, width)
            for cell in cells:
                for j in cell.formula_columns:
                    formulas[j].append((number, cell.value))
    # XlsxWriter stores 0 for a result that it was not told, and asks to have all computed.
    for j, results in formulas.items():
        if not is_computed and not any(value or value is False for _, value in results):
            for number in (number for number, value in results if value != ""):
                grid.setdefault(number, {})[j] = UnsavedFormula("#N/A")
    return grid


def _text(cell: Cell, as_shown: bool) -> str:
    if (value := cell.value) is None:
        return UnsavedFormula("#N/A") if cell.formula_columns else ""
    if type(value) not in (int, float):
        return label_of(value)
    code, text = _without_literals(cell.number_format), label_of(value)
    if as_shown and "%" in code:
        text = f"{label_of(in_points(value))}%"
    elif as_shown and set(code) == {"0"} and float(value).is_integer():
        text = text.zfill(len(code))
    return StoredNumber(text, value, "%" in code)


@cache
def _without_literals(number_format: str) -> str:
    return re.sub(r'"[^"]*"|[\\_*].', "", number_format)

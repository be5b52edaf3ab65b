"""A text, Excel or Parquet file as a `Table`."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd

from ssdl_ppl import limits
from ssdl_ppl.errors import InputError
from ssdl_ppl.progress import progress_bar, tracked
from ssdl_ppl.tables.cells import SLOW_CELLS, Table, folded, label_of
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.layout import Row, tabulate

_SEPARATORS = "\t;|, "
"""In order of preference: a comma may be a decimal mark, and a space part of a name."""
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 100, 200_000
_REMEDY = "correct the cell, name it with --missing, or give the column to --categorical or --drop"


def read_table(path: Path, conventions: Conventions) -> Table:
    """The file's suffix says what kind it is. Any but those of Excel and Parquet means text."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    limits.check(path, "take a sample of the rows", bytes=path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"Cannot read {suffix} files; save {path} as .xlsx or CSV.")
    if suffix in (".xlsx", ".xlsm"):
        table = _workbook(path, conventions)
    elif conventions.sheet is not None:
        raise InputError(f"--sheet is for .xlsx files, and {path} is not one.")
    else:
        table = (_parquet if suffix in (".parquet", ".pq") else _text)(path, conventions)
    if (repeats := table.cells.columns.duplicated()).any():
        raise InputError(
            f"{path} has two columns named {table.cells.columns[repeats][0]!r}; rename one."
        )
    return replace(table, remedy=_REMEDY)


def _text(path: Path, conventions: Conventions) -> Table:
    encodings = ["utf_8", "utf_16", "cp1252"]
    text = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=encodings).best()
    if text is None:
        raise InputError(f"{path} is not a text file; save it as CSV, .xlsx or .parquet.")
    limits.check(path, "take a sample of the rows", rows=str(text).count("\n") - 1)
    lines = io.StringIO(str(text), newline=None).readlines()
    separator = conventions.separator or _separator(lines)
    rows = _rows(lines, separator, path)
    middle = _rows(lines[len(lines) // 2 :][:1], separator, path)
    width = max((len(row) for _, row in middle), default=0)
    limits.check_shape(path, len(lines) - 1, width)
    with progress_bar("Reading", len(lines), show=len(lines) * width > SLOW_CELLS) as advance:
        cells, notes = tabulate(tracked(rows, len(lines), advance), str(path), "line", conventions)
    return Table(str(path), cells, conventions, tuple(notes), "line")


def _separator(lines: list[str]) -> str:
    """The library's guess, from the middle lines so that a title or footnote cannot mislead it."""
    filled = [line.strip(" \n") for line in lines[:_SAMPLE_LINES] if line.strip(_SEPARATORS + "\n")]
    middle = filled[len(filled) // 4 : len(filled) - len(filled) // 5]
    middle = middle[: 1 + _SAMPLE_CHARACTERS // len(middle[0])] if middle else []
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        separator = sniffer.sniff("\n".join(middle), _SEPARATORS[:-1]).delimiter
    except csv.Error:
        return " " if middle and {" ", "\t"} & set(middle[-1]) else ","
    # Commas that a header of as many words as the rows lacks are decimal marks.
    n_words = len(filled[0].split())
    is_spaced = n_words > 1 and all(len(line.split()) == n_words for line in middle)
    is_decimal = re.search("[0-9],[0-9]+ ", "\n".join(middle)) and "," not in filled[0]
    return " " if separator == "," and is_spaced and is_decimal else separator


def _rows(lines: list[str], separator: str, path: Path) -> Iterator[Row]:
    source = (line.replace("\t", " ").strip() for line in lines) if separator == " " else lines
    reader, last = csv.reader(source, delimiter=separator, skipinitialspace=True), 0
    try:
        for row in reader:
            if reader.line_num == len(lines) > last + 1 and row[-1].endswith("\n"):
                raise csv.Error("a quote is never closed")
            yield last + 1, [cell.strip() for cell in row]
            last = reader.line_num
    except csv.Error as error:
        raise InputError(f"Cannot read line {last + 1} of {path}: {error}.") from None


def _workbook(path: Path, conventions: Conventions) -> Table:
    with _opened(path) as book:
        name = _sheet(book, path, conventions.sheet)
        rows = _filled_rows(book.book[name])
    width = max((len(cells) for _, cells in rows), default=0)
    limits.check_shape(path, len(rows) - 1, width)
    padded = ((number, cells + [""] * (width - len(cells))) for number, cells in rows)
    cells, notes = tabulate(padded, str(path), "row", conventions)
    if len(book.sheet_names) > 1 and conventions.sheet is None:
        notes.insert(0, f"Read the sheet {name!r}; --sheet chooses another.")
    return Table(str(path), cells, conventions, tuple(notes))


def _opened(path: Path) -> pd.ExcelFile:
    try:
        with zipfile.ZipFile(path) as archive:
            n_bytes = sum(part.file_size for part in archive.infolist())
        limits.check(f"Unpacked, {path}", "save the table as CSV or Parquet", bytes=n_bytes)
        return pd.ExcelFile(path, engine="openpyxl")
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, OSError):
        raise InputError(f"{path} is no Excel workbook, or is damaged or locked.") from None


def _filled_rows(sheet: Any) -> list[Row]:
    """Not `read_excel`, which fills a rectangle out to any stray cell, however far off."""
    n_rows, n_columns = sheet.max_row or 1, sheet.max_column or 1
    # Programs declare too small a size or too large a one, so it serves only for the bar.
    sheet.reset_dimensions()
    rows = []
    with progress_bar("Reading", n_rows, show=n_rows * n_columns > SLOW_CELLS) as advance:
        for number, values in enumerate(tracked(sheet.values, n_rows, advance), 1):
            cells = ["" if value is None else label_of(value) for value in values]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append((number, cells))
    return rows


def _sheet(book: pd.ExcelFile, path: Path, wanted: str | None) -> str:
    names = [str(name) for name in book.sheet_names]
    if wanted is None:
        heads = {name: pd.read_excel(book, name, header=None, nrows=50) for name in names}
        tables = [name for name, head in heads.items() if (head.count(axis=1) > 1).sum() > 1]
        if len(tables) > 1:
            raise InputError(f"{path} has tables in the sheets {tables}; choose one with --sheet.")
        return (tables or names)[0]
    if matches := [name for name in names if folded(name) == folded(wanted)]:
        return matches[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise InputError(f"{path} has no sheet {wanted!r}; its sheets are {names}.")


def _parquet(path: Path, conventions: Conventions) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        metadata = pyarrow.parquet.read_metadata(path)
        limits.check_shape(path, metadata.num_rows, metadata.num_columns)
        cells = pd.read_parquet(path)
    except pyarrow.ArrowException:
        raise InputError(f"{path} is no Parquet file, or is damaged.") from None
    is_unnamed = not any(cells.index.names) or cells.columns.isin(cells.index.names).any()
    cells = cells.reset_index(drop=is_unnamed)
    if cells.empty:
        raise InputError(f"{path} has no rows.")
    cells.index += 1
    return Table(str(path), cells.rename(columns=lambda name: str(name).strip()), conventions)

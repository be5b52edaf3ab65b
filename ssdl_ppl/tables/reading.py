"""A text, Excel or Parquet file as a `Table`."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bs4 import UnicodeDammit

from ssdl_ppl._runtime import limits
from ssdl_ppl._runtime.progress import progress_bar, tracked
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.cells import Table, takes_long
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.layout import Row, tabulate
from ssdl_ppl.tables.parquet import read_parquet
from ssdl_ppl.tables.workbooks import read_workbook

if TYPE_CHECKING:
    from _csv import Reader

WORKBOOKS, PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")
OTHER_SHEETS = (".xls", ".xlsb", ".ods", ".numbers")
_SEPARATORS = "\t;|, "
"""In order of preference: a comma may be a decimal mark, and a space part of a name."""
_REMEDY = "correct the cell, name it with --missing, or give the column to --categorical or --drop"

_SAMPLE_LINES = 100
"""More lines outweigh a longer title, and are slower."""
_SAMPLE_CHARACTERS = 200_000
"""Of long lines, only about this much text is taken, to bound `csv.Sniffer`'s time."""


def read_table(path: Path, conventions: Conventions) -> Table:
    """The suffix says what kind it is: Excel, Parquet or else text. A folder is Parquet."""
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"There is no file {path}.")
    limits.check(path, "take a sample of the rows", bytes=path.stat().st_size)
    suffix = PARQUET[0] if path.is_dir() else path.suffix.lower()
    if suffix in OTHER_SHEETS:
        raise InputError(f"Cannot read {suffix} files; save {path} as .xlsx or CSV.")
    if suffix in WORKBOOKS:
        table = read_workbook(path, conventions)
    elif conventions.sheet is not None:
        raise InputError(f"--sheet is for .xlsx files, and {path} is not one.")
    else:
        table = (read_parquet if suffix in PARQUET else _text)(path, conventions)
    if (repeats := table.cells.columns.duplicated()).any():
        raise InputError(
            f"{path} has two columns named {table.cells.columns[repeats][0]!r}; rename one."
        )
    return replace(table, remedy=_REMEDY, has_options=True)


def _decoded(path: Path, conventions: Conventions) -> str:
    if conventions.encoding is None:
        tried = ["utf-8", (conventions.fitted or {}).get("encoding") or "windows-1252"]
        return UnicodeDammit(path.read_bytes() or b"\n", user_encodings=tried).unicode_markup or ""
    try:
        return path.read_bytes().decode(conventions.encoding).removeprefix("\N{BYTE ORDER MARK}")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} with this --encoding: {error}.") from None


def _text(path: Path, conventions: Conventions) -> Table:
    if "\0" in (text := _decoded(path, conventions)):
        raise InputError(
            f"{path} is not a text file; save it as CSV, .xlsx or .parquet, or give its --encoding."
        )
    limits.check(path, "take a sample of the rows", rows=text.count("\n") - 1)
    lines = io.StringIO(text, newline=None).readlines()
    del text  # It is as large as the file.
    separator = conventions.separator or _separator(lines[:_SAMPLE_LINES])
    conventions = replace(conventions, separator=separator)
    middle = _reader(lines[len(lines) // 2 :][:1], separator)
    limits.check_shape(path, len(lines) - 1, width := len(next(middle, ())))
    with progress_bar("Reading", len(lines), show=takes_long(len(lines) * width)) as advance:
        rows = tracked(_rows(lines, separator, path), len(lines), advance)
        cells, _, notes = tabulate(rows, str(path), "line", conventions)
    return Table(str(path), cells, conventions, tuple(notes), "line")


def _reader(lines: Iterable[str], separator: str) -> "Reader":
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _rows(lines: list[str], separator: str, path: Path) -> Iterator[Row]:
    reader, first = _reader(lines, separator), 1
    try:
        for cells in reader:
            if first < reader.line_num == len(lines) and cells[-1].endswith("\n"):
                raise csv.Error("a quote is never closed")
            yield first, list(map(str.strip, cells))
            first = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Cannot read line {first} of {path}: {error}.") from None


def _separator(lines: list[str]) -> str:
    """`csv.Sniffer`'s guess, from the middle lines so that no title or footnote misleads it."""
    filled = [line.strip(" \n") for line in lines if line.strip(_SEPARATORS + "\n")]
    middle = filled[len(filled) // 4 : len(filled) - len(filled) // 5]
    middle = middle[: 1 + _SAMPLE_CHARACTERS // len(middle[0])] if middle else []
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff("\n".join(middle), _SEPARATORS[:-1]).delimiter
    except csv.Error:  # It cannot follow runs of spaces, or a single column.
        return " " if middle and {" ", "\t"} & set(middle[-1]) else ","

"""A text, Excel or Parquet file as a `Table`."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from bs4 import UnicodeDammit

from ssdl_ppl._runtime import limits
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.cells import Table, takes_long
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.layout import tabulate
from ssdl_ppl.tables.lines import Lines, lines_of
from ssdl_ppl.tables.numbers import looks_numeric
from ssdl_ppl.tables.parquet import read_parquet
from ssdl_ppl.tables.workbooks import read_workbook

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


def _checked(text: str, path: Path) -> str:
    if "\0" in text:
        raise InputError(
            f"{path} is not a text file; save it as CSV, .xlsx or .parquet, or give its --encoding."
        )
    limits.check(path, "take a sample of the rows", rows=text.count("\n") - 1)
    return text


def _text(path: Path, conventions: Conventions) -> Table:
    texts = lines_of(_checked(_decoded(path, conventions), path))
    sample = texts[:_SAMPLE_LINES].to_pylist()
    separator = conventions.separator or _separator(sample, conventions)
    lines, conventions = Lines(texts, separator, path), replace(conventions, separator=separator)
    places = np.arange(len(lines))
    width = max((len(row) for _, row in lines.rows(places[len(lines) // 2 :][:1])), default=0)
    limits.check_shape(path, len(lines) - 1, width)
    with progress_bar("Reading", len(lines), show=takes_long(len(lines) * width)) as advance:
        lines = replace(lines, advance=advance)
        cells, _, notes = tabulate(lines.rows(places), str(path), "line", conventions, lines.split)
    return Table(str(path), cells, conventions, tuple(notes), "line")


def _separator(lines: list[str], conventions: Conventions) -> str:
    """`csv.Sniffer`'s guess, from the middle lines so that no title or footnote misleads it."""
    filled = [line.strip(" ") for line in lines if line.strip(_SEPARATORS)]
    middle = filled[len(filled) // 4 : len(filled) - len(filled) // 5]
    middle = middle[: 1 + _SAMPLE_CHARACTERS // len(middle[0])] if middle else []
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        separator = sniffer.sniff("\n".join(middle), _SEPARATORS[:-1]).delimiter
    except csv.Error:
        return " " if middle and {" ", "\t"} & set(middle[-1]) else ","
    if separator == "\t" and _is_aligned(middle[len(middle) // 2 :], conventions):
        return " "
    # Commas that a header of as many words as the rows lacks are decimal marks.
    n_words = len(filled[0].split())
    is_spaced = n_words > 1 and all(len(line.split()) == n_words for line in middle)
    is_decimal = re.search("[0-9],[0-9]+ ", "\n".join(middle)) and "," not in filled[0]
    return " " if separator == "," and is_spaced and is_decimal else separator


def _is_aligned(lines: list[str], conventions: Conventions) -> bool:
    """Whether runs of spaces part several numbers, between the same two tabs of every line."""
    marks = conventions.missing_marks()

    def holds_numbers(cell: str) -> bool:
        words = cell.lower().split()
        return len(words) > 1 and all(looks_numeric(word) or word in marks for word in words)

    columns = zip(*(line.split("\t") for line in lines), strict=False)
    return any(
        all(map(holds_numbers, cells)) and any("  " in cell.strip() for cell in cells)
        for cells in columns
    )

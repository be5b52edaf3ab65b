"""A delimited text file as a table of text cells under column names."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import pandas as pd

from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.numbers import is_missing, looks_numeric, to_numbers

_SEPARATORS = "\t;|, "
"""In order of preference: a comma may be a decimal mark, and a space part of a name."""
_SAMPLE_LINES = 100


@dataclass(frozen=True)
class Table:
    path: Path
    cells: pd.DataFrame
    """Stripped text, indexed by line number in the file."""
    separator: str
    notes: tuple[str, ...]
    """What the reader decided, for the user to check."""

    def find(self, name: str) -> str | None:
        """The column of this name, with case and spacing forgiven where that is unambiguous."""
        if name in self.cells:
            return name
        matches = [column for column in self.cells if _folded(column) == _folded(name)]
        return matches[0] if len(matches) == 1 else None

    def column(self, reference: str, *, by_number: bool = True) -> str:
        """The column that a name or a 1-based number refers to."""
        columns = list(self.cells)
        if found := self.find(reference):
            return found
        if by_number and reference.isdecimal() and 1 <= int(reference) <= len(columns):
            return columns[int(reference) - 1]
        shown = ", ".join(columns[:20]) + (", ..." if len(columns) > 20 else "")
        raise InputError(f"{self.path} has no column {reference!r}; its columns are {shown}.")

    def numbers(self, columns: list[str]) -> pd.DataFrame:
        """These columns as floats, with NaN for a missing value."""
        return to_numbers(self.cells[columns], comma_separated=self.separator == ",")


def read_table(path: Path) -> Table:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    encodings = ["utf_8", "utf_16", "cp1252"]
    text = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=encodings).best()
    if text is None:
        raise InputError(f"{path} is not a text file; save it as CSV.")
    lines = io.StringIO(str(text), newline=None).readlines()
    separator = _separator(lines)
    rows = _rows(lines, separator, path)
    if not rows:
        raise InputError(f"{path} is empty.")
    return _with_header(path, rows, separator)


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def _separator(lines: list[str]) -> str:
    """The library's guess, from the last lines so that a title cannot mislead it."""
    filled = [
        line.strip(" \n") for line in lines[-_SAMPLE_LINES:] if line.strip(_SEPARATORS + "\n")
    ]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff("\n".join(filled[len(filled) // 4 :]), _SEPARATORS[:-1]).delimiter
    except csv.Error:
        return " " if filled and " " in filled[-1] else ","


def _rows(lines: list[str], separator: str, path: Path) -> dict[int, list[str]]:
    """The rows that hold anything, by line number."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"Cannot read line {reader.line_num} of {path}: {error}.") from None
    return {number: row for number, row in rows if any(row)}


def _with_header(path: Path, rows: dict[int, list[str]], separator: str) -> Table:
    """The header is the last row of words above the first row of numbers."""
    width = Counter(len(row) for row in rows.values()).most_common(1)[0][0]
    numbered = list(rows)
    least_filled = min(2, max(sum(map(bool, row)) for row in rows.values()))
    full = [
        n for n in numbered if len(rows[n]) >= width - 1 and sum(map(bool, rows[n])) >= least_filled
    ]
    first = full[0] if full else numbered[0]
    notes = [f"Skipped line {n} above the table." for n in numbered if n < first]
    has_header = not all(looks_numeric(cell) or is_missing(cell) for cell in rows[first])
    body = {n: row for n, row in rows.items() if n > first or (n == first and not has_header)}
    if not body:
        raise InputError(f"{path} has a header but no rows.")
    names = rows[first] if has_header else [""] * width
    if not has_header:
        notes.append(f"Line {first} holds only numbers, so the columns are named 1, 2, ...")
    for number, row in body.items():
        if len(row) < min(width, len(names)) or any(row[len(names) :]):
            raise InputError(
                f"Line {number} of {path} has {len(row)} cells, but line {first} has {len(names)}."
            )
    padded = [(row + [""] * len(names))[: len(names)] for row in body.values()]
    cells = pd.DataFrame(padded, index=list(body), dtype=str)
    kept = [j for j, name in enumerate(names) if name or (cells[j] != "").any()]
    cells = cells[kept].set_axis([names[j] or str(j + 1) for j in kept], axis=1)
    if cells.columns.has_duplicates:
        raise InputError(
            f"{path} has two columns named {cells.columns[cells.columns.duplicated()][0]!r}."
        )
    return Table(path, cells, separator, tuple(notes))

"""A table of results as CSV, a workbook or Parquet. Users' text stays text in each."""

import csv
import re
import sys
from pathlib import Path
from typing import TextIO

import pandas as pd

from ssdl_ppl._runtime.printable import printable
from ssdl_ppl.errors import InputError
from ssdl_ppl.io import storage
from ssdl_ppl.tables.numbers import looks_numeric
from ssdl_ppl.tables.reading import OTHER_SHEETS, PARQUET

_MOST_SHEET_ROWS = 1_048_575
_NOT_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
_FORMULA = re.compile(r"[\s\x00-\x1f\ufeff]*[-+=@].", re.DOTALL)
"""Spreadsheets may skip blanks and control characters before the sign."""


def check_format(path: Path | None, n_rows: int) -> None:
    suffix = path.suffix.lower() if path else ""
    if suffix in (*OTHER_SHEETS, ".xlsm"):
        raise InputError(f"Cannot write {suffix} files; name it .xlsx, .parquet or .csv.")
    if suffix == ".xlsx" and n_rows > _MOST_SHEET_ROWS:
        raise InputError(f"A workbook cannot hold {n_rows:,} rows; write .parquet or .csv.")


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    """The suffix chooses the format. Without a path, CSV goes to standard output."""
    if path is None:
        _write_csv(table, sys.stdout, is_shown=sys.stdout.isatty())
        return
    with storage.replacing(path) as temporary:
        if path.suffix.lower() in PARQUET:
            table.to_parquet(temporary, index=False)
        elif path.suffix.lower() == ".xlsx":
            _write_workbook(table, temporary)
        else:
            _write_csv(table, temporary, is_shown=path.is_char_device())


def _holds(table: pd.DataFrame, pattern: str) -> bool:
    text = (table.columns, *(cells for _, cells in table.select_dtypes(exclude="number").items()))
    return any(re.search(pattern, "".join(cells.tolist())) for cells in text)


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    if _holds(table, _NOT_XML):
        raise InputError("A workbook cannot hold control characters; write .csv.")
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        table.to_excel(book, sheet_name="predictions", index=False)
        for row in book.sheets["predictions"].rows:
            for cell in row:
                if isinstance(cell.value, str):
                    cell.data_type = "s"


def _write_csv(table: pd.DataFrame, place: Path | TextIO, *, is_shown: bool) -> None:
    """Only a terminal gets escapes. A file or a pipe gets each cell as it is."""

    def written(cell: str) -> str:
        # A spreadsheet would run a cell that starts like a formula, unless a quote leads it.
        cell = f"'{cell}" if _FORMULA.match(cell) and not looks_numeric(cell) else cell
        return printable(cell) if is_shown else cell

    text = {name: table[name].map(written) for name in table.select_dtypes(exclude="number")}
    table = pd.DataFrame(dict(table.items()) | text).rename(columns=written)
    # Readers end a row at a bare carriage return, which Python 3.12 would not quote.
    quoting = csv.QUOTE_NONNUMERIC if _holds(table, "\r") else csv.QUOTE_MINIMAL
    end = None if isinstance(place, Path) else "\n"
    table.to_csv(place, index=False, quoting=quoting, lineterminator=end)

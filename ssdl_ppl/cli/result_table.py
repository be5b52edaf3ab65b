"""A table of results as CSV, a workbook or Parquet. Users' text stays text in each."""

import sys
from pathlib import Path

import pandas as pd
from openpyxl.utils.exceptions import IllegalCharacterError

from ssdl_ppl.errors import InputError
from ssdl_ppl.io import storage
from ssdl_ppl.tables.numbers import looks_numeric
from ssdl_ppl.tables.reading import OTHER_SHEETS, PARQUET

_MOST_SHEET_ROWS = 1_048_575


def check_format(path: Path | None, n_rows: int) -> None:
    suffix = path.suffix.lower() if path else ""
    if suffix in (*OTHER_SHEETS, ".xlsm"):
        raise InputError(f"Cannot write {suffix} files; name it .xlsx, .parquet or .csv.")
    if suffix == ".xlsx" and n_rows > _MOST_SHEET_ROWS:
        raise InputError(f"A workbook cannot hold {n_rows:,} rows; write .parquet or .csv.")


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    """The suffix chooses the format. Without a path, CSV goes to standard output."""
    if path is None:
        _quoted(table).to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    with storage.replacing(path) as temporary:
        if path.suffix.lower() in PARQUET:
            table.to_parquet(temporary, index=False)
        elif path.suffix.lower() == ".xlsx":
            _write_workbook(table, temporary)
        else:
            _quoted(table).to_csv(temporary, index=False)


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        try:
            table.to_excel(book, sheet_name="predictions", index=False)
        except IllegalCharacterError:
            raise InputError("A workbook cannot hold control characters; write .csv.") from None
        for row in book.sheets["predictions"].rows:
            for cell in row:
                if isinstance(cell.value, str):
                    cell.data_type = "s"


def _quoted(table: pd.DataFrame) -> pd.DataFrame:
    text = {name: table[name].map(_as_text) for name in table.select_dtypes(exclude="number")}
    return pd.DataFrame(dict(table.items()) | text).rename(columns=_as_text)


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless a quote leads it."""
    is_formula = len(cell) > 1 and cell.startswith(("=", "+", "-", "@")) and not looks_numeric(cell)
    return f"'{cell}" if is_formula else cell

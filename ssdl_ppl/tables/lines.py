"""The lines of a text file as rows of cells.

PyArrow splits most of a long table, with no Python string for a cell. It takes only rows of one
width and plain quoting, so `csv` splits the first lines, which show the width, and any odd ones.
"""

import csv
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ssdl_ppl._runtime.progress import ignore
from ssdl_ppl._runtime.types import Advance
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.layout import Row

if TYPE_CHECKING:
    from _csv import Reader

_BATCH_LINES = 20_000
"""By PyArrow. More take more memory, and with fewer the calls for each column add up."""
_BATCH_BYTES = 100_000_000
"""Of long lines it takes fewer, so that a batch has about this size."""
_ODD_LINES = 100
"""Held as Python strings for `csv`."""


def lines_of(text: str) -> pa.Array:
    """Without their ends. After a final line end, the last is empty."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    whole = pa.array([text], pa.large_string())
    del text  # It is as large as the file.
    return pc.split_pattern(whole, "\n").values


@dataclass(frozen=True)
class Lines:
    texts: pa.Array
    """From `lines_of`. A line's place here is one less than its number."""
    separator: str
    path: Path
    advance: Advance = ignore

    def __len__(self) -> int:
        return len(self.texts) - (self.texts[-1].as_py() == "")

    def rows(self, places: np.ndarray) -> Iterator[Row]:
        """The rows of these lines, one by one."""

        def texts() -> Iterator[str]:
            for start in range(0, len(places), _ODD_LINES):
                batch = places[start : start + _ODD_LINES]
                yield from map(self._ended, batch.tolist(), self.texts.take(batch).to_pylist())
                self.advance(len(batch))

        reader, n_read = self._reader(texts()), 0
        try:
            for row in reader:
                is_long = reader.line_num > n_read + 1 and row[-1].endswith("\n")
                if is_long and places[reader.line_num - 1] + 1 == len(self):
                    raise csv.Error("a quote is never closed")
                yield int(places[n_read]) + 1, [cell.strip() for cell in row]
                n_read = reader.line_num
        except csv.Error as error:
            number = places[n_read] + 1
            raise InputError(f"Cannot read line {number} of {self.path}: {error}.") from None

    def split(
        self, first: int, width: int, are_wanted: Callable[[pa.Table], np.ndarray]
    ) -> tuple[pd.DataFrame, Iterator[Row]]:
        """From line `first` on: the wanted rows of `width` cells, by number, and all the others."""
        is_left = np.arange(len(self)) >= first - 1
        places, parts = np.flatnonzero(self._are_simple(first - 1)), []
        size = min(_BATCH_LINES, 1 + _BATCH_BYTES * len(self) // self.texts.nbytes)
        for start in range(0, len(places), size):
            cells, own = self._cells(places[start : start + size], width)
            is_wanted = are_wanted(cells)
            parts.append(cells if is_wanted.all() else cells.filter(is_wanted))
            is_left[own[is_wanted]] = False
            self.advance(int(is_wanted.sum()))
        table = pa.concat_tables(parts or [_schema(width).empty_table()])
        columns = dict(enumerate(map(pd.arrays.ArrowStringArray, table.columns)))
        frame = pd.DataFrame(columns, places[~is_left[places]] + 1, copy=False)
        return frame, self.rows(np.flatnonzero(is_left))

    def _ended(self, place: int, text: str) -> str:
        return text + "\n" * (place + 1 < len(self.texts))

    def _reader(self, texts: Iterable[str]) -> "Reader":
        if self.separator == " ":
            texts = (text.replace("\t", " ").strip() for text in texts)
        return csv.reader(texts, delimiter=self.separator, skipinitialspace=True)

    def _are_simple(self, start: int) -> np.ndarray:
        """Which lines, from this place on, are whole rows that both libraries split alike."""
        texts = self.texts[: len(self)]
        has_odd_quotes = np.zeros(len(texts), bool)
        quoted = np.flatnonzero(pc.match_substring_regex(texts, '"'))
        if len(quoted := quoted[quoted >= start]):
            is_regular = pc.match_substring_regex(texts, _regular_line(self.separator))
            has_odd_quotes[quoted] = ~np.asarray(is_regular)[quoted]
        # PyArrow skips an empty line, and a byte-order mark that begins its batch.
        is_simple = ~np.asarray(pc.match_substring_regex(texts, r"^(?:\x{FEFF}|[\pZ\pC]*$)"))
        is_simple[: start if self.separator.isascii() else None] = False
        for place in np.flatnonzero(has_odd_quotes).tolist():
            if place >= start:
                start = self._end_of_row(place)
                is_simple[place:start] = False
        return is_simple

    def _end_of_row(self, start: int) -> int:
        """The place after the last line of a row, whose quoted cells may hold line ends."""
        reader = self._reader(
            self._ended(i, self.texts[i].as_py()) for i in range(start, len(self))
        )
        try:
            next(reader)
        except csv.Error:
            return len(self)  # `rows` reports it in its turn.
        return start + reader.line_num

    def _cells(self, places: np.ndarray, width: int) -> tuple[pa.Table, np.ndarray]:
        """The stripped cells of those simple lines that have `width`, and the lines' places."""
        texts, is_even = self.texts.take(places), np.ones(len(places), bool)
        if self.separator == " ":
            texts = pc.utf8_trim_whitespace(texts)
            texts = pc.replace_substring_regex(texts, "[ \t]{2,}|\t", " ")

        def skip(row: pa.csv.InvalidRow) -> str:
            is_even[row.number - 1] = False
            return "skip"

        schema, end = _schema(width), pa.scalar("\n", pa.large_string())
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), end)[0].as_buffer()
        cells = pa.csv.read_csv(
            text,
            # Only without threads does it count the rows.
            pa.csv.ReadOptions(use_threads=False, block_size=len(text), column_names=schema.names),
            pa.csv.ParseOptions(delimiter=self.separator, invalid_row_handler=skip),
            pa.csv.ConvertOptions(column_types=schema, check_utf8=False),
        )
        stripped = [pc.utf8_trim_whitespace(column) for column in cells.columns]
        return pa.table(stripped, schema=schema), places[is_even]


def _schema(width: int) -> pa.Schema:
    return pa.schema([(str(j), pa.large_string()) for j in range(width)])


def _regular_line(separator: str) -> str:
    """A pattern for a line whose quotes enclose whole cells, with no tab or run of spaces
    inside if spaces part them.
    """
    if separator == " ":
        cell = r'(?:[^"\pZ\pC]+|"(?: ?(?:[^" \t]|""))* ?")'
        return rf"^[ \t]*{cell}(?:[ \t]+{cell})*[ \t]*$"
    mark = rf"\x{{{ord(separator):X}}}"
    cell = f'(?:[^"{mark}]*|"(?:[^"]|"")*")'
    return f"^{cell}(?:{mark}{cell})*$"

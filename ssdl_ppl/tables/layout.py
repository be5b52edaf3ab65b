"""Which of a file's rows are the header, the data, and neither."""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import batched, chain, islice, takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd

from ssdl_ppl._runtime import limits
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.cells import UnsavedFormula, folded
from ssdl_ppl.tables.conventions import CellError, Conventions
from ssdl_ppl.tables.numbers import (
    are_numeric,
    decimal_mark,
    looks_numeric,
    plain_numbers,
    to_numbers,
)

type Row = tuple[int, list[str]]
"""The row's number in the file, from 1, and its stripped cells."""

_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}

_SAMPLE_ROWS = 200
"""The header is sought in these first rows. More allow a longer preamble, and are slower."""
_SAMPLE_COLUMNS = 200
"""Of a wider table, about this many evenly spaced columns are examined, to bound the time."""
_BATCH_CELLS = 1_000_000
"""Cells converted at once. Python's strings take several times the memory of a text column."""


class Tabulated(NamedTuple):
    cells: pd.DataFrame
    places: list[int]
    """Of its columns in the file, from 1."""
    notes: list[str]
    """On what was skipped."""


def tabulate(
    rows: Iterator[Row],
    source: str,
    word: str,
    conventions: Conventions,
    numbers: Sequence[int] = (),
) -> Tabulated:
    """Text cells under their names. `word` is "line" or "row".

    With the `numbers` of their columns, the rows are a grid's: cells keep their classes, and a
    number that `rows` leaves out is an empty row.
    """
    is_grid = bool(numbers)
    empty: dict[int, int] = {}

    def filled(rows: Iterator[Row]) -> Iterator[Row]:
        for number, cells in rows:
            if any(cells):
                yield number, cells
            else:
                empty[number] = len(cells)

    later = filled(rows)
    head = list(islice(later, _SAMPLE_ROWS + (conventions.header_row or 0)))
    if not head:
        raise InputError(f"{source} is empty.")
    width = Counter(len(cells) for _, cells in reversed(head)).most_common(1)[0][0]
    limits.check_shape(source, 0, width)
    header, start = _header_and_start(head, width, source, conventions)
    notes = [
        f"Skipped {word} {number} above the data: {_shown(cells)}."
        for place, (number, cells) in enumerate(head[:start])
        if place != header
    ]
    first, names = (head[start][0], [""] * width) if header is None else head[header]
    if header is None and conventions.header_row is None:
        notes.append(
            f"Found no header, so the columns are named 1, 2, ...; --header-row {first} would "
            f"take names from {word} {first}."
        )
    if len(names) == width - 1 > 1 and all(cells[-1:] != [""] for _, cells in head[start:]):
        names = ["", *names]
        notes.append("The header lacks one name, so the first column is taken for row names.")
    n_needed = max((j for j, name in enumerate(names, 1) if name), default=len(names))

    dtype = object if is_grid else "string[pyarrow]"
    repeated: list[int] = []

    def data() -> Iterator[Row]:
        rest = chain(head[start:], later)
        for number, cells in _without_footer(rest, head[start:], word, notes):
            if cells == names and header is not None:
                verb = "Emptied" if conventions.keeps_empty_rows else "Skipped"
                notes.append(f"{verb} {word} {number}, which repeats the header.")
                repeated.append(number)
            elif len(cells) < n_needed or any(cells[len(names) :]):
                raise InputError(
                    f"{word.title()} {number} of {source} has {len(cells)} cells, but {word} "
                    f"{first} has {len(names)}; correct it, or give --separator or --header-row."
                )
            else:
                yield number, (cells + [""] * (len(names) - len(cells)))[: len(names)]

    parts = [
        pd.DataFrame([cells for _, cells in batch], [number for number, _ in batch], dtype=dtype)
        for batch in batched(data(), _BATCH_CELLS // len(names))
    ]
    if not parts:
        raise InputError(f"{source} has a header but no rows.")
    table = _without_totals(pd.concat(parts), word, notes, conventions)
    if conventions.keeps_empty_rows:
        top, bottom = (head[start - 1][0] if start else table.index[0]), table.index[-1]
        # A line without even a separator is no row, unless one cell makes a row.
        gaps = range(top + 1, bottom) if is_grid else [n for n in empty if top < n < bottom]
        gaps = [n for n in gaps if is_grid or empty[n] > 1 or len(names) == 1]
        every = table.index.union(pd.Index(gaps + repeated, int))
        table = table.reindex(every, fill_value="")
        if skipped := [n for n in empty if n > top and n not in every]:
            notes.append(f"Skipped {len(skipped)} empty {word}(s), from {word} {skipped[0]}.")
    kept = [j for j, name in enumerate(names) if name or (table[j] != "").any()]
    places = [numbers[j] if numbers else j + 1 for j in kept]
    labels = [" ".join(names[j].split()) or str(n) for j, n in zip(kept, places, strict=True)]
    return Tabulated(table[kept].set_axis(labels, axis=1), places, notes)


def _shown(cells: list[str]) -> str:
    return repr(" ".join(filter(None, cells))[:60])


def _header_and_start(
    head: list[Row], width: int, source: str, conventions: Conventions
) -> tuple[int | None, int]:
    """The places in `head` of the header, if there is one, and of the first row of data."""
    if conventions.header_row == 0:
        return None, 0
    if conventions.header_row is not None:
        numbers = [number for number, _ in head]
        if conventions.header_row not in numbers:
            raise InputError(f"--header-row {conventions.header_row} is empty in {source}.")
        return (place := numbers.index(conventions.header_row)), place + 1

    return _Sample([cells for _, cells in head], width, conventions.missing_marks()).guess()


class _Sample:
    """The first rows of a file. Their second half shows what a row of data looks like."""

    def __init__(self, rows: list[list[str]], width: int, marks: frozenset[str]) -> None:
        self.rows, self.width, self.marks = rows, width, marks
        self.looked_at = range(0, width, 1 + width // _SAMPLE_COLUMNS)
        late = [cells for cells in rows[len(rows) // 2 :] if len(cells) == width]
        self.numeric = [
            j for j in self.looked_at if operator.gt(*self._count([cells[j] for cells in late]))
        ]

    def _count(self, cells: list[str]) -> tuple[int, int]:
        """How many are numbers, and how many words."""
        n_numbers = sum(map(looks_numeric, cells))
        return n_numbers, sum(cell.lower() not in self.marks for cell in cells) - n_numbers

    def _above_numbers(self, row: int) -> tuple[int, int]:
        return self._count([self.rows[row][j] for j in self.numeric if j < len(self.rows[row])])

    def _recurrences(self, row: int) -> list[bool]:
        """For each column of labels, whether this row's recurs below, as a name would not."""
        cells, found = self.rows[row], []
        for j in set(self.looked_at) - set(self.numeric):
            below = [
                other[j] for other in self.rows[row + 1 :] if j < len(other) and other != cells
            ]
            if j < len(cells) and cells[j] and 2 * len(set(below)) <= len(below):
                found.append(cells[j] in below)
        return found

    def _is_wordy(self, row: int) -> bool:
        """Words above most of the numbers cannot be data."""
        n_numbers, n_words = self._above_numbers(row)
        return n_words > n_numbers and not any(self._recurrences(row))

    def guess(self) -> tuple[int | None, int]:
        rows, width = self.rows, self.width
        counts = [sum(map(bool, cells)) for cells in rows]
        usual = sorted(counts)[len(counts) // 2]
        wide = [i for i in range(len(rows)) if len(rows[i]) >= width - 1 and 2 * counts[i] > usual]
        first, *_ = wide = wide or [0]
        # A title with a number in it may come before the names, but it has gaps.
        begin = next(filter(self._is_wordy, wide[: 3 if counts[first] < usual else 1]), None)
        if begin is not None:
            wordy = list(takewhile(self._is_wordy, range(begin, len(rows))))
            # Beside the names, a title or a row of units has gaps, repeats or brackets.
            header = max(
                reversed(wordy),
                key=lambda i: len({cell for cell in rows[i] if cell and cell[0] not in "(["}),
            )
            return header, wordy[-1] + 1
        cells, recurs = rows[first], self._recurrences(first)
        is_counting = width > 2 and cells in ([str(j + a) for j in range(width)] for a in (0, 1))
        is_named = 2 * sum(recurs) < len(recurs) if recurs else not self.numeric
        has_header = is_counting or is_named or self._above_numbers(first)[1] or len(cells) < width
        return (first, first + 1) if has_header else (None, first)


def _without_footer(
    rows: Iterator[Row], sample: list[Row], word: str, notes: list[str]
) -> Iterator[Row]:
    """Leave out last rows with a remark or a total's name where the data have a number."""
    starts_numeric = 2 * sum(looks_numeric(cells[0]) for _, cells in sample) > len(sample)
    width, pending = max((len(cells) for _, cells in sample), default=0), []
    for number, cells in rows:
        is_alone = width > 1 and not any(cells[1:]) and (starts_numeric or len(cells) < width)
        is_total = _names_a_total(cells[0]) and (starts_numeric or len(cells) < width)
        pending.append((number, cells))
        if not (is_total or (is_alone and not looks_numeric(cells[0]))):
            yield from pending
            pending = []
    notes += [f"Skipped {word} {n} below the data: {_shown(cells)}." for n, cells in pending]


def _names_a_total(cell: str) -> bool:
    return folded(cell).rstrip(":") in _TOTALS


def _without_totals(
    table: pd.DataFrame, word: str, notes: list[str], conventions: Conventions
) -> pd.DataFrame:
    """Among labels, "Total" may be a name like any other, so the rest of its row decides."""
    is_named = [_names_a_total(cell) for cell in table[0].iloc[-len(_TOTALS) :]]
    count = len(list(takewhile(bool, reversed(is_named))))
    if not 0 < count < len(table):
        return table
    above, totals = table.iloc[:-count], []
    for number, row in table.iloc[-count:].iterrows():
        if (above[0] == row[0]).any():
            continue
        if _summarises(row, above, conventions):
            totals.append(number)
            notes.append(f"Skipped {word} {number} below the data: {_shown(list(row))}.")
        else:
            notes.append(f"Kept {word} {number} as data, since its numbers are no sums or means.")
    return table.drop(totals)


def _summarises(row: pd.Series, above: pd.DataFrame, conventions: Conventions) -> bool:
    """Whether most of its cells are their column's sum or mean, or its only gap."""
    votes = []
    for j in row.index[1 :: 1 + len(row) // _SAMPLE_COLUMNS]:
        if not row[j]:
            votes += [True] * bool((above[j] != "").all())
        elif looks_numeric(row[j]):
            cells = pd.concat([above[j], pd.Series(row[j], [row.name], above[j].dtype)])
            try:
                values, last = np.split(_numbers(cells, conventions), [-1])
            except CellError:
                continue
            summaries = np.sum(values) / np.array([1, len(values) or 1])
            votes.append(bool(np.isclose(last, summaries, rtol=0.005, atol=0.005).any()))
        else:
            votes.append(isinstance(row[j], UnsavedFormula))
    return 2 * sum(votes) > len(votes) or not votes


def _numbers(cells: pd.Series, conventions: Conventions) -> np.ndarray:
    """Of those cells that look like numbers."""
    cells = cells.astype("string[pyarrow]")
    values = plain_numbers(cells, conventions.decimal or ".", Conventions().missing_marks())
    if values is None:
        cells = cells[are_numeric(cells)]
        values = to_numbers(cells, conventions.decimal or decimal_mark(cells) or ".")
    return values.dropna().to_numpy()

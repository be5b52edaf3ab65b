"""Which of a file's rows are the header, the data, and neither."""

import operator
from collections import Counter
from collections.abc import Iterator
from itertools import batched, chain, islice, takewhile

import pandas as pd

from ssdl_ppl import limits
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.cells import folded
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.numbers import looks_numeric

type Row = tuple[int, list[str]]
"""A number for people, and stripped cells."""

_SAMPLE_ROWS, _SAMPLE_COLUMNS, _BATCH_CELLS = 200, 200, 1_000_000
_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}


def tabulate(
    rows: Iterator[Row], source: str, word: str, conventions: Conventions
) -> tuple[pd.DataFrame, list[str]]:
    """Text cells under their names, and notes on what was skipped. `word` is "line" or "row"."""
    rows = (row for row in rows if any(row[1]))
    head = list(islice(rows, _SAMPLE_ROWS + (conventions.header_row or 0)))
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

    def data() -> Iterator[Row]:
        for number, cells in _without_footer(chain(head[start:], rows), head[start:], word, notes):
            if cells == names and header is not None:
                notes.append(f"Skipped {word} {number}, which repeats the header.")
            elif len(cells) < n_needed or any(cells[len(names) :]):
                raise InputError(
                    f"{word.title()} {number} of {source} has {len(cells)} cells, but {word} "
                    f"{first} has {len(names)}; correct it, or give --separator or --header-row."
                )
            else:
                yield number, (cells + [""] * (len(names) - len(cells)))[: len(names)]

    # In batches, because Python's strings take several times the memory of a column of text.
    parts = [
        pd.DataFrame([cells for _, cells in batch], [number for number, _ in batch], dtype="string")
        for batch in batched(data(), _BATCH_CELLS // len(names))
    ]
    if not parts:
        raise InputError(f"{source} has a header but no rows.")
    table = pd.concat(parts)
    kept = [j for j, name in enumerate(names) if name or (table[j] != "").any()]
    labels = [" ".join(names[j].split()) or str(j + 1) for j in kept]
    return table[kept].set_axis(labels, axis=1), notes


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
    """Leave out last rows that hold a total, or a remark where the data have a number."""
    starts_numeric = 2 * sum(looks_numeric(cells[0]) for _, cells in sample) > len(sample)
    width, pending = max((len(cells) for _, cells in sample), default=0), []
    for number, cells in rows:
        is_alone = width > 1 and not any(cells[1:]) and (starts_numeric or len(cells) < width)
        is_total = folded(cells[0]).rstrip(":") in _TOTALS and (
            starts_numeric or sum(other[0] == cells[0] for _, other in sample) < 2
        )
        pending.append((number, cells))
        if not (is_total or (is_alone and not looks_numeric(cells[0]))):
            yield from pending
            pending = []
    notes += [f"Skipped {word} {n} below the data: {_shown(cells)}." for n, cells in pending]

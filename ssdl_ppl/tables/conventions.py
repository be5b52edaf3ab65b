"""How a table is written: what its user says, and what a model learned in training."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError

_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "missing", "\\n"}
    | {"?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
    | {"#n/a", "#na", "#value!", "#div/0!", "#num!", "#null!", "#ref!", "#name?", "#spill!"}
    | {"#calc!", "#field!", "#blocked!", "#connect!", "#busy!", "#unknown!", "#getting_data"}
)
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class CellError(Exception):
    """Cells that cannot be read. `Table.read` says where they are, and what to do."""

    def __init__(
        self, cells: pd.Series, reason: str, option: str = "", *, is_stray: bool = False
    ) -> None:
        """A stray cell is not of its column's kind at all."""
        self.cells, self.reason, self.option, self.is_stray = cells, reason, option, is_stray


@dataclass(frozen=True)
class Style:
    """How a column was written in training. What is None, its cells did not show."""

    decimal: str | None = None
    percent: str | None = None
    """With "points" 5% is 5, as text is read. With "share" it is 0.05, as a workbook stores it."""
    unit: str | None = None
    order: str | None = None
    zone: str | None = None


@dataclass(frozen=True)
class Conventions:
    """What is None is worked out from the table."""

    sheet: str | None = None
    separator: str | None = None
    header_row: int | None = None
    """From 1; 0 for none."""
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    """Marks for a missing value, besides the usual ones."""
    not_missing: tuple[str, ...] = ()
    """Usual marks that are labels in a column of text."""
    encoding: str | None = None
    fitted: Mapping[str, Any] | None = None
    """For new rows, `Table.reading` of the training table.

    One that "is_partial" knows only the order of dates. Zones are then ignored, and the rest is
    worked out from the new rows.
    """
    as_shown: bool = True
    """Whether a workbook's number has the text that it has in a CSV, such as 5% or 007."""
    keeps_empty_rows: bool = False

    def __post_init__(self) -> None:
        if self.separator is not None:
            vars(self)["separator"] = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(self.separator) != 1 or self.separator in '"\r\n':
                raise InputError(f"--separator is one character, tab or space: {self.separator!r}.")
        if self.decimal is not None:
            checks.one_of("--decimal", self.decimal, (".", ","))
        if self.dates is not None:
            checks.one_of("--dates", self.dates, ("day-first", "month-first"))

    def as_trained(self, fitted: Mapping[str, Any]) -> Self:
        """For the new rows of a model whose training table had this `Table.reading`."""
        missing = self.missing or tuple(fitted.get("missing", ()))
        not_missing = self.not_missing or tuple(fitted.get("not_missing", ()))
        return replace(self, fitted=fitted, missing=missing, not_missing=not_missing)

    def missing_marks(self, labels: Iterable[str] = ()) -> frozenset[str]:
        """In lower case. One of a column's `labels` is a mark only if the user has named it."""
        return (_MISSING - _lowered(labels)) | _lowered(("", *self.missing))


def _lowered(texts: Iterable[str]) -> set[str]:
    return {text.strip().lower() for text in texts}

"""How a table is written, where its user says so."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError

_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "missing", "\\n"}
    | {"?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
    | {"#n/a", "#na", "#value!", "#div/0!", "#num!", "#null!"}
)
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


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
    fitted: Mapping[str, Any] = field(default_factory=dict)
    """`Table.reading` of a model's training table. It settles what this table leaves open."""
    as_shown: bool = True
    """Whether a workbook's 5% is 5 and its 007 a code, as they are in its CSV."""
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

    def missing_marks(self, labels: Iterable[str] = ()) -> frozenset[str]:
        """In lower case. One of a column's `labels` is a mark only if the user has named it."""
        return (_MISSING - _lowered(labels)) | _lowered(("", *self.missing))


def _lowered(texts: Iterable[str]) -> set[str]:
    return {text.strip().lower() for text in texts}

"""Matching a table's columns to those of a fit, by name."""

from typing import Any

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError

type Names = tuple[str, ...] | None
"""None for an array."""


def names_of(X: object) -> Names:
    columns = getattr(checks.as_pandas(X), "columns", None)
    return None if columns is None else tuple(map(str, columns))


def in_order(X: object, wanted: Names) -> Any:
    """The wanted columns of X. If either side has no names, X stays as it is."""
    if wanted is None or (found := names_of(X := checks.as_pandas(X))) in (None, wanted):
        return X
    assert found is not None
    if absent := sorted(set(wanted) - set(found)):
        if _are_positions(wanted) or _are_positions(found):
            return X
        raise InputError(
            f"X lacks the columns {absent}, which the fit had. Pass an array to match by position."
        )
    places, kept = {name: j for j, name in enumerate(found)}, set(wanted)
    if len(kept) < len(wanted) or sum(name in kept for name in found) > len(kept):
        raise InputError("X, or the table of the fit, has two columns of one name. Rename one.")
    return X.iloc[:, [places[name] for name in wanted]]  # type: ignore[attr-defined]


def _are_positions(names: tuple[str, ...]) -> bool:
    """As a DataFrame has that was made from an array."""
    return names == tuple(map(str, range(len(names))))

"""Checks of the arguments that have an entry for each row. A message names the first bad row."""

from collections.abc import Callable

import numpy as np

from ssdl_ppl.errors import InputError


def weights(values: object, n_rows: int) -> np.ndarray:
    checked = numbers("sample_weight", values, n_rows, "at least 0", lambda x: x >= 0)
    if not checked.any():
        raise InputError("Every sample_weight is zero, so no row would count.")
    return checked


def exposures(
    values: object, n_rows: int, *, allow_zero: bool = False, only: np.ndarray | None = None
) -> np.ndarray:
    if allow_zero:
        return numbers("exposure", values, n_rows, "at least 0", lambda x: x >= 0, only)
    return numbers("exposure", values, n_rows, "above 0", lambda x: x > 0, only)


def events(values: object, n_rows: int, *, only: np.ndarray | None = None) -> np.ndarray:
    wanted = "1 or True where the event happened, and 0 or False where the time is censored"
    return numbers("event", values, n_rows, wanted, lambda x: np.isin(x, (0, 1)), only) == 1


def times(values: object, n_rows: int, *, only: np.ndarray | None = None) -> np.ndarray:
    return numbers("time", values, n_rows, "at least 0", lambda x: x >= 0, only)


def numbers(
    name: str,
    values: object,
    n_rows: int,
    wanted: str,
    is_valid: Callable[[np.ndarray], np.ndarray],
    only: np.ndarray | None = None,
) -> np.ndarray:
    """One number stands for every row. With `only`, the other rows may hold anything."""
    import pandas as pd

    cells = np.asarray(values)
    if cells.shape not in {(), (n_rows,), (n_rows, 1)}:
        raise InputError(f"X has {n_rows} rows but {name} has shape {cells.shape}.")
    cells = np.broadcast_to(cells.ravel(), n_rows)
    if cells.dtype.kind in "mMc":
        raise InputError(f"{name} must hold real numbers, not {cells.dtype}.")
    read = pd.to_numeric(pd.Series(cells), errors="coerce").to_numpy(float, na_value=np.nan)
    is_bad = ~(np.isfinite(read) & is_valid(read)) & (True if only is None else only)
    if is_bad.any():
        row = int(is_bad.argmax())
        label = values.index[row] if isinstance(values, pd.Series) else row
        found = "is missing" if pd.isna(cells[row]) else f"has {cells[row]}"
        others = f", and {is_bad.sum() - 1} more row(s) are at fault" * int(is_bad.sum() > 1)
        raise InputError(f"{name} must be a number, {wanted}, but row {label} {found}{others}.")
    return read

"""Checks of arguments, each with a message that names the argument and its value."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from ssdl_ppl.errors import InputError


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def positive_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive, finite number, not {value!r}.")
    return float(value)


def fraction(name: str, value: object, *, allow_one: bool = False) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or value <= 0
        or not (value < 1 or (allow_one and value == 1))
    ):
        raise InputError(f"{name} must lie in (0, 1{']' if allow_one else ')'}, not {value!r}.")
    return float(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def as_pandas(X: object) -> Any:
    """A Polars, pyarrow or like table as a DataFrame. Anything else is returned as it is."""
    if isinstance(X, np.ndarray) or hasattr(X, "iloc"):
        return X
    import narwhals

    frame = narwhals.from_native(X, eager_only=True, pass_through=True)
    return frame.to_pandas() if isinstance(frame, narwhals.DataFrame) else X


def finite_array(name: str, values: object) -> np.ndarray:
    """Return `values` as an array of numbers. Integers stay integers, for counts and labels.

    Those that JAX would wrap around in 32 bits become floats.
    """
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "iuf":
            array = array.astype(
                np.float64, casting="same_kind" if array.dtype.kind == "c" else "unsafe"
            )
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None
    if not np.isfinite(array).all():
        places = np.argwhere(~np.isfinite(np.atleast_1d(array)))
        raise InputError(
            f"{name} holds {len(places)} NaN or infinite value(s), the first at index "
            f"{places[0].tolist()}. Drop or impute them."
        )
    if array.dtype.kind in "iu" and (array.astype(np.int32) != array).any():
        return array.astype(np.float64)
    return array


def inputs(X: object) -> np.ndarray:
    """Return X as a finite matrix of floats, with a row per observation."""
    array = finite_array("X", X)
    if array.ndim != 2 or 0 in array.shape:
        raise InputError(
            f"X must have shape (rows, features) with at least one of each, not {array.shape}."
        )
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def targets(y: object, n_rows: int) -> np.ndarray:
    """Return y as a finite array of `n_rows` rows; a single column becomes a vector."""
    if y is None:
        raise InputError("y is needed here, but it is None.")
    array = finite_array("y", y)
    if array.shape[:1] != (n_rows,):
        raise InputError(f"X has {n_rows} rows but y has shape {array.shape}.")
    return array[:, 0] if array.shape[1:] == (1,) else array

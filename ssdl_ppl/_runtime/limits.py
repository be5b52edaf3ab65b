"""The largest problems that are taken on. A larger one is refused before memory is spent."""

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError

LIMITS = {
    "bytes": 2_000_000_000,
    "rows": 10_000_000,
    "columns": 20_000,
    "cells": 200_000_000,
    "categories": 100_000,
    "classes": 100,
    "coefficients": 20_000_000,
    "steps": 100_000_000,
    "runs": 10_000,
}


def check(subject: object, advice: str, **counts: int) -> None:
    for unit, count in counts.items():
        if count > LIMITS[unit]:
            raise InputError(
                f"{subject} has {count:,} {unit}, and the limit is {LIMITS[unit]:,} {unit}; "
                f"{advice}."
            )


def effort(name: str, value: object, unit: str, minimum: int = 1) -> int:
    """A whole number of "steps" or "runs" that can be carried out."""
    count = checks.whole_number(name, value, minimum)
    if count > LIMITS[unit]:
        raise InputError(f"{name} must be at most {LIMITS[unit]:,}, not {count:,}.")
    return count


def check_shape(subject: object, n_rows: int, n_columns: int) -> None:
    advice = "take a sample of the rows, or fewer columns"
    check(subject, advice, rows=n_rows, columns=n_columns, cells=n_rows * n_columns)

"""Holding back our own warnings for one caller, whose jobs inherit it and other threads do not.

`warnings.catch_warnings` swaps the filters of the whole process, and two threads that overlap in it
leave them swapped for good. Only a warning that is given through `warn` can be held back here.
"""

import dataclasses
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

type Categories = tuple[type[Warning], ...]

held: ContextVar[Categories] = ContextVar("held", default=())

_SKIPPED = (f"{Path(__file__).parents[1]}{os.sep}", "<string", dataclasses.__file__[:-1])
"""The files that a warning is not laid to: ours, and those that construct a dataclass."""


@contextmanager
def held_back(*categories: type[Warning]) -> Iterator[None]:
    token = held.set(held.get() + categories)
    try:
        yield
    finally:
        held.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the nearest line outside the package, unless the category is held back."""
    if not issubclass(category, held.get()):
        warnings.warn(message, category, skip_file_prefixes=_SKIPPED)

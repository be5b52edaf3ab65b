"""Who called: for messages that are due to one caller and not to another."""

import inspect
from collections.abc import Iterator
from types import FrameType


def callers() -> Iterator[tuple[str, FrameType]]:
    """The module and the frame of each function that is running, from the innermost outward."""
    frame = inspect.currentframe()
    while frame is not None and (frame := frame.f_back) is not None:
        yield frame.f_globals.get("__name__", ""), frame

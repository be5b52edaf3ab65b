"""Stopping the threads of work that nobody waits for any more, as after Ctrl-C."""

import atexit
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

unfinished: set[Path] = set()
"""The files that are being written, for a command to remove if it must exit at once."""

_current: ContextVar["JobGroup | None"] = ContextVar("group", default=None)
_changed = threading.Condition()
_working: list["JobGroup"] = []


class JobGroup:
    """Jobs that one caller waits for. Those that they start in turn are cancelled with them."""

    def __init__(self) -> None:
        self._parent, self._is_cancelled = _current.get(), False

    def cancel(self) -> None:
        self._is_cancelled = True

    @property
    def is_cancelled(self) -> bool:
        return self._is_cancelled or (self._parent is not None and self._parent.is_cancelled)

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        with _changed:
            _working.append(self)
        try:
            stop_if_cancelled()
            yield
        finally:
            _current.reset(token)
            with _changed:
                _working.remove(self)
                _changed.notify_all()

    def __reduce__(self) -> tuple[type["JobGroup"], tuple[()]]:
        """Another process cannot be told, and joblib ends its work."""
        return JobGroup, ()


def stop_if_cancelled() -> None:
    if (group := _current.get()) is not None and group.is_cancelled:
        raise CancelledError


@atexit.register
def _wait_for_threads() -> None:
    """Python crashes if it exits while a thread is inside XLA."""
    with _changed:
        for group in _working:
            group.cancel()
        _changed.wait_for(lambda: not _working)

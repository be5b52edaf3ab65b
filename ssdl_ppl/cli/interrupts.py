"""Ctrl-C and `kill`, which must end a command even while XLA compiles."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console

from ssdl_ppl._runtime.cancellation import unfinished

_KILLS = [own for own in signal.Signals if own.name in ("SIGTERM", "SIGHUP")]
_GRACE_SECONDS = 1.0
"""For the command to stop its workers."""


@contextmanager
def exiting_on_interrupt() -> Iterator[None]:
    """The exit skips Python's own, which would wait for the threads that are compiling."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    (receiver, sender), has_unwound = socket.socketpair(), threading.Event()
    # One that is ignored, as under nohup, stays so.
    kills = [own for own in _KILLS if signal.getsignal(own) == signal.SIG_DFL]

    def watch() -> None:
        while numbers := receiver.recv(1):
            if numbers[0] in (signal.SIGINT, *kills):
                has_unwound.wait(_GRACE_SECONDS)
                _exit(128 + numbers[0])

    sender.setblocking(False)
    earlier = signal.set_wakeup_fd(sender.fileno())
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        for own in kills:
            signal.signal(own, signal.default_int_handler)
        yield
    finally:
        for own in kills:
            signal.signal(own, signal.SIG_DFL)
        signal.set_wakeup_fd(earlier)
        has_unwound.set()
        sender.close()
        watcher.join()
        receiver.close()


def _exit(status: int) -> None:
    with suppress(OSError):  # The terminal may be gone.
        Console(stderr=True).show_cursor()
    for path in unfinished.copy():
        with suppress(OSError):
            path.unlink()
    os._exit(status)

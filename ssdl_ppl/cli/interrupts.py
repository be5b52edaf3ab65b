"""Ctrl-C, which must end a command even while XLA compiles and Python cannot be reached."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

_STATUS = 130
_GRACE_SECONDS = 1.0
"""For the command to remove a half-written file."""


@contextmanager
def exiting_on_interrupt() -> Iterator[None]:
    """The exit skips Python's own, which would wait for the threads that are compiling."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    (receiver, sender), has_unwound = socket.socketpair(), threading.Event()

    def watch() -> None:
        while numbers := receiver.recv(64):
            if signal.SIGINT in numbers:
                has_unwound.wait(_GRACE_SECONDS)
                Console(stderr=True).show_cursor()
                os._exit(_STATUS)

    sender.setblocking(False)
    earlier = signal.set_wakeup_fd(sender.fileno())
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(earlier)
        has_unwound.set()
        sender.close()
        watcher.join()
        receiver.close()

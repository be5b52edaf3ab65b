"""A progress bar on standard error."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from ssdl_ppl._runtime.cancellation import stop_if_cancelled
from ssdl_ppl._runtime.types import Advance


def ignore(amount: float) -> None:
    """An `Advance` that shows nothing."""


class _Advance:
    """Adds to the work done. Threads may share it; in another process it does nothing."""

    def __init__(self, bar: Progress, label: str, total: float, *, log: bool) -> None:
        self._bar, self._label, self._log = bar, label, log
        self._task = bar.add_task(label, total=total)
        self._quarters_logged = 0

    def __call__(self, amount: float) -> None:
        stop_if_cancelled()
        self._bar.advance(self._task, amount)
        quarters = int(self._bar.tasks[0].percentage + 1e-6) // 25
        if self._log and quarters > self._quarters_logged:
            self._quarters_logged = quarters
            self._bar.console.print(f"{self._label}: {25 * quarters}%", highlight=False)

    def __reduce__(self) -> tuple[object, ...]:
        return partial, (ignore,)


@contextmanager
def progress_bar(label: str, total: float, *, show: bool | None) -> Iterator[Advance]:
    """Yield a function that adds to the work done.

    A log file or a notebook cannot redraw a bar, so it gets a line at every quarter. With `show`
    None a log file gets nothing. In a job that nobody waits for, the function raises.
    """
    show = None if show is None else bool(show)
    in_notebook, console = Console().is_jupyter, Console(stderr=True, force_jupyter=False)
    live = console.is_terminal and not in_notebook
    log = not live and (in_notebook if show is None else show)
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    with Progress(*columns, console=console, disable=show is False or not live) as bar:
        advance = _Advance(bar, label, total, log=log)
        yield advance
        advance(total)


def tracked[T](items: Iterable[T], total: int, advance: Advance) -> Iterator[T]:
    """About `total` items, which advance a bar a hundredth at a time."""
    stride = total // 100 + 1
    for count, item in enumerate(items, 1):
        yield item
        if count % stride == 0:
            advance(stride)

"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn


@contextmanager
def progress_bar(
    label: str, total: float, *, show: bool | None
) -> Iterator[Callable[[float], None]]:
    """Yield a function that adds to the work done. Several threads may call it.

    A log file cannot redraw a bar, so it gets a line at every quarter. With `show` None there is a
    bar where one can be drawn, and no lines. Once the block has ended,
    as on Ctrl-C, the function raises, which stops the threads that are still at work.
    """
    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    quarters_logged, ended = 0, False

    def advance(amount: float) -> None:
        nonlocal quarters_logged
        if ended:
            raise CancelledError
        bar.advance(task, amount)
        quarters = int(bar.tasks[0].percentage + 1e-6) // 25
        if show and not live and quarters > quarters_logged:
            quarters_logged = quarters
            console.print(f"{label}: {25 * quarters}%", highlight=False)

    with Progress(*columns, console=console, disable=show is False or not live) as bar:
        task = bar.add_task(label, total=total)
        try:
            yield advance
        finally:
            ended = True

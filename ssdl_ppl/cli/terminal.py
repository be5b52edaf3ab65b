"""Results on standard output, and notes on standard error. Users' text is never read as markup."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ssdl_ppl._runtime.printable import printable


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def note_device() -> None:
    import jax

    first, *others = jax.local_devices()
    note(f"Device: {first.device_kind}" + f" × {1 + len(others)}" * bool(others))


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, show_header=any(header))
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(Text(f"\n{printable(title)}", style="bold"), table)

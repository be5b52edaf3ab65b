"""Results on standard output, and notes on standard error. Users' text is never read as markup."""

import sys
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_MOST_INPUTS_SHOWN = 25


def note(message: str) -> None:
    print(message, file=sys.stderr)


def note_device() -> None:
    import jax

    note(f"Device: {jax.devices()[0].device_kind}")


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, show_header=any(header))
    for name in header:
        table.add_column(Text(name))
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(Text(f"\n{title}", style="bold"), table)


def score_rows(scores: Mapping[str, float]) -> list[tuple[str, str]]:
    return [
        (
            "Root mean squared error",
            f"{scores['rmse']:.4g} (the target's sd is {scores['target_sd']:.4g})",
        ),
        ("Log density per row", f"{scores['log_density']:.3f}"),
        ("95% intervals cover", f"{scores['coverage95']:.1%}"),
        ("50% intervals cover", f"{scores['coverage50']:.1%}"),
    ]


def show_scores(scores: Mapping[str, float]) -> None:
    show_table(f"On {scores['n_rows']} held-out rows", ("", ""), score_rows(scores))


def show_inclusion(inclusion: Mapping[str, float]) -> None:
    ranked = sorted(inclusion.items(), key=lambda item: -item[1])
    rows = [(name, f"{p:.2f}", "#" * round(20 * p)) for name, p in ranked[:_MOST_INPUTS_SHOWN]]
    if rest := ranked[_MOST_INPUTS_SHOWN:]:
        rows.append((f"{len(rest)} more", f"at most {rest[0][1]:.2f}", ""))
    show_table("Probability that the network uses each input", ("Input", "Inclusion", ""), rows)

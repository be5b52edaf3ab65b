"""Results on standard output, and notes on standard error. Users' text is never read as markup."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_MOST_INPUTS_SHOWN = 25
_SCORES = {
    "rmse": ("Root mean squared error", "{rmse:.4g} (the target's sd is {target_sd:.4g})"),
    "log_density": ("Log density per row", "{log_density:.3f}"),
    "coverage95": ("95% intervals cover", "{coverage95:.1%}"),
    "coverage50": ("50% intervals cover", "{coverage50:.1%}"),
    "error": ("Error rate", "{error:.1%} (always the commonest class: {majority_error:.1%})"),
    "log_loss": ("Log loss per row", "{log_loss:.3f}"),
}


def note(message: str) -> None:
    print(message, file=sys.stderr)


def note_device() -> None:
    import jax

    first, *others = jax.local_devices()
    note(f"Device: {first.device_kind}" + f" × {1 + len(others)}" * bool(others))


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, show_header=any(header))
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(Text(f"\n{title}", style="bold"), table)


def score_rows(scores: Mapping[str, float]) -> list[tuple[str, str]]:
    return [
        (label, template.format(**scores))
        for key, (label, template) in _SCORES.items()
        if key in scores
    ]


MEMBER_HEADER = ("Hidden units", "Likelihood", "Active", "Weight")


def member_rows(estimator: Any) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for posterior, weight in zip(estimator.posteriors_, estimator.weights_, strict=True):
        model = posterior.model
        units = f"{'-'.join(map(str, model.hidden)) or 'none'} {model.activation}"
        active = f"{model.n_active} of {model.n_coefficients}"
        rows.append((units, type(model.likelihood).__name__, active, f"{weight:.2f}"))
    return rows


def show_fit(estimator: Any, scores: Mapping[str, float] | None) -> None:
    show_table("Networks in the mixture", MEMBER_HEADER, member_rows(estimator))
    if scores is not None:
        show_table(f"On {scores['n_rows']} held-out rows", ("", ""), score_rows(scores))
    show_inputs(estimator.summary())


def show_inputs(summary: Any) -> None:
    """An estimator's `summary()`."""
    shares = summary["importance"].fillna(0) / (summary["importance"].sum() or 1)
    rows = [
        (str(name), f"{summary['inclusion'][name]:.2f}", f"{share:.0%}", "#" * round(30 * share))
        for name, share in shares.head(_MOST_INPUTS_SHOWN).items()
    ]
    if len(rest := summary["inclusion"][_MOST_INPUTS_SHOWN:]):
        rows.append((f"{len(rest)} more", f"at most {rest.max():.2f}", "", ""))
    title = "The probability that each input is used, and its share of the importance"
    show_table(title, ("Input", "Inclusion", "Importance", ""), rows)

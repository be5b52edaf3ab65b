"""Results on standard output, and notes on standard error. Users' text is never read as markup."""

import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_MOST_INPUTS_SHOWN = 25
_DIAGNOSED = ("max_rhat", "min_ess", "inclusion_spread")
_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SCORES = {
    "rmse": ("Root mean squared error", "{rmse:.4g} (the target's sd is {target_sd:.4g})"),
    "log_density": ("Log density per row", "{log_density:.3f}"),
    "coverage95": ("95% intervals cover", "{coverage95:.1%}"),
    "coverage50": ("50% intervals cover", "{coverage50:.1%}"),
    "expected95": ("The model expects", "{expected95:.1%} and {expected50:.1%}, bounds included"),
    "error": ("Error rate", "{error:.1%} (always the commonest class: {majority_error:.1%})"),
    "log_loss": ("Log loss per row", "{log_loss:.3f}"),
}


def printable(text: str) -> str:
    """With escapes for the characters that a terminal would obey."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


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
    show_table("Members", MEMBER_HEADER, member_rows(estimator))
    print(f"{estimator.diagnostics_}.")
    if scores is not None:
        show_table(f"On {scores['n_rows']} held-out rows", ("", ""), score_rows(scores))
    show_inputs(estimator)


def set_rows(estimator: Any) -> list[tuple[str, str]]:
    """The credible sets that hold several columns."""
    sets = estimator.credible_sets().itertuples(index=False)
    return [(", ".join(names), f"{chance:.2f}") for names, chance in sets if len(names) > 1]


def show_inputs(estimator: Any) -> None:
    summary = estimator.summary()
    summary["share"] = summary["importance"].fillna(0) / (summary["importance"].sum() or 1)
    rows = [
        (
            str(row.Index),
            f"{row.inclusion:.2f} ± {row.inclusion_se:.2f}",
            "yes" * row.selected,
            f"{row.share:.0%}",
            "#" * round(20 * row.share),
        )
        for row in summary.head(_MOST_INPUTS_SHOWN).itertuples()
    ]
    if len(rest := summary["inclusion"][_MOST_INPUTS_SHOWN:]):
        rows.append((f"{len(rest)} more", f"at most {rest.max():.2f}", "", "", ""))
    title = "The probability that each input acts, and its share of the importance"
    show_table(title, ("Input", "Inclusion", "Selected", "Importance", ""), rows)
    print("At most a tenth of the selected inputs are expected to be idle.")
    if sets := set_rows(estimator):
        show_table("Correlated inputs, of which one at least acts", ("Inputs", "Probability"), sets)


def input_facts(estimator: Any) -> dict[str, Any]:
    """For `--json`."""
    names, diagnostics = estimator.input_names_, estimator.diagnostics_
    figures = {name: getattr(diagnostics, name) for name in _DIAGNOSED}
    return {
        "features": dict(zip(names, estimator.feature_inclusion_.tolist(), strict=True)),
        "feature_se": dict(zip(names, estimator.feature_inclusion_se_.tolist(), strict=True)),
        "selected": estimator.select_features(),
        "credible_sets": estimator.credible_sets().to_dict("records"),
        "diagnostics": {"method": diagnostics.method, "converged": diagnostics.converged}
        | {name: value if math.isfinite(value) else None for name, value in figures.items()},
    }

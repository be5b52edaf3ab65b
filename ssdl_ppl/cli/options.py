"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from typer.models import OptionInfo

TablePath = Annotated[
    Path,
    typer.Argument(
        metavar="TABLE", help="A CSV or other text file, .xlsx, or a Parquet file or folder."
    ),
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `ssdl fit` saved.")]
Seed = Annotated[
    int, typer.Option(min=0, max=2**31 - 1, help="The same seed gives the same result.")
]
Task = Annotated[
    str | None,
    typer.Option(
        metavar="TASK",
        help="regression or classification. By default, text or two values are classified.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def settings_option(help: str) -> OptionInfo:
    return typer.Option("--set", metavar="NAME=VALUE", help=help)


def _of_columns(help: str) -> OptionInfo:
    return typer.Option(metavar="COL", help=help, rich_help_panel="Columns: repeat for several")


def _of_reading(metavar: str, help: str, min: int | None = None) -> OptionInfo:
    panel = "Reading the table, where it does not say"
    return typer.Option(metavar=metavar, help=help, rich_help_panel=panel, min=min)


@dataclass(frozen=True)
class Reading:
    sheet: Annotated[str | None, _of_reading("NAME", "Of a workbook: a name or a number.")] = None
    separator: Annotated[str | None, _of_reading("CHAR", "A character, tab or space.")] = None
    header_row: Annotated[
        int | None, _of_reading("N", "The line or row with the names; 0 for none.", min=0)
    ] = None
    decimal: Annotated[str | None, _of_reading("CHAR", "The decimal mark: . or ,")] = None
    dates: Annotated[str | None, _of_reading("ORDER", "day-first or month-first.")] = None
    missing: Annotated[
        list[str] | None, _of_reading("TEXT", "Another mark for a missing value. Repeatable.")
    ] = None
    not_missing: Annotated[
        list[str] | None, _of_reading("TEXT", "A usual mark, such as NA, that is a label here.")
    ] = None
    encoding: Annotated[
        str | None, _of_reading("NAME", "Of text that is not Unicode or Windows-1252.")
    ] = None


@dataclass(frozen=True)
class Columns:
    target: Annotated[
        str, typer.Option(metavar="COL", help="The column to predict: a name or a number.")
    ]
    drop: Annotated[list[str] | None, _of_columns("Leave it out.")] = None
    use: Annotated[
        list[str] | None, _of_columns("Keep it, even if it looks like an id or free text.")
    ] = None
    only: Annotated[list[str] | None, _of_columns("Use just the inputs named this way.")] = None
    categorical: Annotated[
        list[str] | None, _of_columns("Treat its values as labels, even if they are numbers.")
    ] = None


def _of_knowledge(help: str) -> OptionInfo:
    return typer.Option(
        metavar="COL", help=help, rich_help_panel="What you know: repeat for several"
    )


@dataclass(frozen=True)
class Knowledge:
    group: Annotated[
        list[str] | None, _of_knowledge("Rows with one value here share an effect.")
    ] = None
    always: Annotated[
        list[str] | None, _of_knowledge("Keep it in the model, as a treatment or a confounder.")
    ] = None
    increasing: Annotated[
        list[str] | None, _of_knowledge("The prediction never falls as it rises.")
    ] = None
    decreasing: Annotated[
        list[str] | None, _of_knowledge("The prediction never rises as it rises.")
    ] = None


def _of_outcome(metavar: str, help: str) -> OptionInfo:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="The outcome")


@dataclass(frozen=True)
class OutcomeOptions:
    weight: Annotated[
        str | None, _of_outcome("COL", "How much each row counts; 0 leaves it out.")
    ] = None
    weighting: Annotated[
        str | None, _of_outcome("KIND", "Weights are counts of rows, or relative as a survey's.")
    ] = None
    exposure: Annotated[
        str | None, _of_outcome("COL", "For a count: the time or size that it was counted over.")
    ] = None
    event: Annotated[
        str | None, _of_outcome("COL", "For a time: 1 if the event happened then, 0 if censored.")
    ] = None
    entry: Annotated[
        str | None, _of_outcome("COL", "With --event: the time from which a row was observed.")
    ] = None
    levels: Annotated[
        str | None, _of_outcome("A,B,C", "For ordered classes: all of them, the lowest first.")
    ] = None
    likelihood: Annotated[
        str | None, _of_outcome("NAME", "The target's law, such as poisson. By default, chosen.")
    ] = None


def with_option_sets(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass argument as options of their own."""
    own = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(item.annotation).parameters
        for name, item in own.items()
        if hasattr(item.annotation, "__dataclass_fields__")
    }

    @functools.wraps(command)
    def gathered(**values: object) -> None:
        for name, fields in groups.items():
            values[name] = own[name].annotation(**{field: values.pop(field) for field in fields})
        command(**values)

    spread = [
        item.replace(kind=item.KEYWORD_ONLY)
        for name in own
        for item in groups.get(name, {name: own[name]}).values()
    ]
    gathered.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    gathered.__annotations__ = {item.name: item.annotation for item in spread}
    return gathered

"""Whether a target column holds numbers or class labels."""

from collections.abc import Sequence

import pandas as pd

from ssdl_ppl import checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.numbers import is_missing, looks_numeric
from ssdl_ppl.tables.reading import Table

TASKS = ("regression", "classification")
MOST_CLASSES = 100


def inputs_and_target(
    table: Table, names: Sequence[str], target: str, task: str | None, notes: list[str]
) -> tuple[pd.DataFrame, pd.Series, str]:
    """The inputs, the target with NaN where it is missing, and the task. A guess gets a note."""
    task = task and checks.one_of("--task", task, TASKS)
    cells = table.cells[target]
    filled = cells[~cells.map(is_missing)]
    numeric_share = filled.map(looks_numeric).mean() if len(filled) else 1
    # One stray cell must not turn numbers into classes, unless classes were asked for.
    is_text = numeric_share < 1 if task == "classification" else not task and numeric_share < 0.5
    numbers = table.numbers([*names] if is_text else [*names, target])
    # Among words, "none" is a class like any other.
    y = cells.where(cells.str.casefold().eq("none") | ~cells.map(is_missing)) if is_text else None
    y = numbers[target] if y is None else y
    if task is None and (is_text or y.nunique() == 2):
        notes.append(
            f"{target!r} holds {'text' if is_text else 'two values'}, so the task is "
            "classification." + " --task regression overrides that." * (not is_text)
        )
        task = "classification"
    return numbers[list(names)], y, task or "regression"


def as_labels(y: pd.Series) -> pd.Series:
    """Whole numbers as integers, and anything else as text."""
    if y.nunique() > MOST_CLASSES:
        raise InputError(
            f"{y.name!r} has {y.nunique()} different values, and the limit is {MOST_CLASSES} "
            "classes."
        )
    is_whole = pd.api.types.is_float_dtype(y) and (y % 1 == 0).all() and y.abs().max() < 2**53
    return y.astype(int) if is_whole else y.astype(str).astype(object)

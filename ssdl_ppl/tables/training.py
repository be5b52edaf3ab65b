"""Choosing a table's target and inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl._runtime.progress import progress_bar, tracked
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables import column_checks
from ssdl_ppl.tables.cells import Table, takes_long
from ssdl_ppl.tables.encoding import Encoding, table_of

TASKS = ("regression", "classification")
_ROWS_PER_COLUMN = 2000
"""However short a column is, checking it takes as long as this many more rows."""


class TrainingData(NamedTuple):
    X: pd.DataFrame
    """Floats, dates and categoricals."""
    y: pd.Series
    groups: np.ndarray | None
    task: str
    notes: list[str]
    """Every decision, with the option that overrides it."""
    roles: dict[str, str]
    """What became of each column of the table."""
    source: str
    reading: Mapping[str, Any] = {}
    """The table's conventions, for new rows."""

    def description(self) -> dict[str, Any]:
        """The table, its task and the decisions about it, as JSON values."""
        if self.task == "regression":
            target: dict[str, object] = {"target_mean": float(self.y.mean())}
        else:
            counts = self.y.value_counts().sort_index()
            target = {"classes": {str(label): int(count) for label, count in counts.items()}}
        basics = {"table": self.source, "task": self.task, "target": self.y.name}
        return basics | {
            "n_rows": len(self.y),
            **target,
            "columns": self.roles,
            "notes": self.notes,
            "reading": dict(self.reading),
        }


def training_data(
    table: Table,
    target: str,
    *,
    only: Sequence[str] = (),
    use: Sequence[str] = (),
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    group: str | None = None,
    task: str | None = None,
) -> TrainingData:
    """Columns are given by name or 1-based number. One that is asked for is never left out."""
    target, group = table.column(target), None if group is None else table.column(group)
    chosen, used, dropped, labelled = (
        set(map(table.column, names)) for names in (only, use, drop, categorical)
    )
    for name in (chosen | used) & (dropped | {target}) | dropped & (labelled | {target}):
        raise InputError(f"The options give the column {name!r} two roles; choose one.")
    notes, roles = list(table.notes), {target: "target"}
    task = task or ("classification" if target in labelled else None)
    y, task = _target(table, target, task, notes)
    rows, asked_for, inputs = y.index, chosen | used | labelled, {}
    n_rows, width = table.cells.shape
    is_slow = takes_long((n_rows + _ROWS_PER_COLUMN) * width)
    with progress_bar("Checking columns", width, show=is_slow) as advance:
        for place, name in enumerate(tracked(table.cells, width, advance)):
            if name == target:
                continue
            if name not in asked_for and (name in dropped or name == group or chosen):
                roles[name] = "groups the rows" if name == group else "left out, as asked"
                continue
            values = table.read(name, "category" if name in labelled else None).loc[rows]
            if name not in asked_for and (reason := column_checks.why_left_out(values)):
                roles[name] = f"left out: {reason}"
                notes.append(f"Left out {name!r}: {reason}. --use keeps it.")
                continue
            inputs[name], roles[name] = values, _described(values)
            if name not in asked_for and (note := column_checks.warning_about(values, place == 0)):
                notes.append(note)
    if not inputs:
        reasons = "".join(f"; {n!r} is {r}" for n, r in list(roles.items())[1:4])
        raise InputError(f"{table.source} has no input column left besides the target{reasons}.")
    X = pd.DataFrame(inputs)
    if len(not_numbers := X.select_dtypes(exclude=float).columns):
        Encoding.of(table_of(X[not_numbers]), with_effects=True)  # It refuses what is too large.
    if gappy := X.columns[X.isna().any()].tolist():
        notes.append(
            f"Missing values in {_listed(gappy)} are kept: a number or date is filled with its "
            "median, and being missing is an input of its own."
        )
    if task == "regression":
        notes += _leaks(X, y)
    groups = None if group is None else table.text(group).loc[rows].to_numpy()
    roles = {name: roles[name] for name in table.cells}
    reading = table.reading(X.select_dtypes("datetime"))
    return TrainingData(X, y, groups, task, notes, roles, Path(table.source).name, reading)


def _target(table: Table, name: str, task: str | None, notes: list[str]) -> tuple[pd.Series, str]:
    """The values of the rows that have one, and the task. A guess gets a note."""
    task, kind = task and checks.one_of("--task", task, TASKS), table.kind(name)
    if kind == "date" and task != "classification":
        raise InputError(f"The target {name!r} holds dates; turn them into numbers first.")
    is_text = kind == "category" and task != "regression"
    y = table.read(name, "category" if is_text or task == "classification" else "number")
    if task is None and (is_text or y.nunique() == 2):
        task, y = "classification", table.read(name, "category").where(y.notna())
        notes.append(
            f"{name!r} holds {'text' if is_text else 'two values'}, so the task is classification."
            + " --task regression overrides that." * (not is_text)
        )
    if n_gaps := y.isna().sum():
        notes.append(f"Left out {n_gaps} row(s) without a target.")
        marks = set(table.text(name)[y.isna()]) - {"", *table.conventions.missing}
        if is_text and marks:
            notes[-1] += f" If {min(marks)!r} is a class, give --not-missing={min(marks)}."
    if (y := y.dropna()).size < 2:
        raise InputError(f"A fit needs at least 2 rows with a value in {name!r}.")
    if task != "classification":
        return y, "regression"
    limits.check(repr(name), "choose another target or --task", classes=y.nunique())
    return class_labels(y), task


def class_labels(labels: pd.Series) -> pd.Series:
    """Integers if all the labels are whole numbers, and otherwise text."""
    text = labels.astype(str)
    is_whole = text.str.fullmatch(r"-?(0|[1-9][0-9]{0,14})([.,]0+)?").all()
    return (
        text.str.replace("[.,]0+", "", regex=True).astype(int) if is_whole else text.astype(object)
    )


def _described(values: pd.Series) -> str:
    if values.dtype == "category":
        role = f"category, with {values.nunique()} levels"
    else:
        role = "date" if values.dtype.kind == "M" else "number"
    return role + f"; {values.isna().sum()} missing" * values.hasnans


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:8])) + f" and {len(names) - 8} more" * (len(names) > 8)


def _leaks(X: pd.DataFrame, y: pd.Series) -> list[str]:
    numbers = X.select_dtypes(float).head(10_000)
    with np.errstate(all="ignore"):
        closeness = numbers.corrwith(y.head(10_000)).abs() if len(y) > 10 else pd.Series()
    return [
        f"{name!r} gives the target almost exactly; --drop it if new rows will lack it."
        for name in closeness.index[closeness > 0.99999]
    ]

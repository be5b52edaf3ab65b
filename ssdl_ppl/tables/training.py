"""Choosing a table's target and inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl._runtime.progress import progress_bar, tracked
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables import column_checks, labels, outcomes
from ssdl_ppl.tables.cells import Table, label_of, takes_long
from ssdl_ppl.tables.encoding import Encoding, table_of

TASKS = ("regression", "classification")
_OUTCOME_ROLES = {
    "weight": "weighs the rows",
    "exposure": "the exposure",
    "event": "1 for an event, 0 if censored",
    "entry": "the time from which a row was observed",
}
_ROWS_PER_COLUMN = 2000
"""However short a column is, checking it takes as long as this many more rows."""


class TrainingData(NamedTuple):
    X: pd.DataFrame
    """Floats, dates and categoricals."""
    y: pd.Series
    groups: pd.DataFrame | None
    task: str
    notes: list[str]
    """Every decision, with the option that overrides it."""
    roles: dict[str, str]
    """What became of each column of the table."""
    source: str
    reading: Mapping[str, Any] = {}
    """The table's conventions, for new rows."""
    weights: np.ndarray | None = None
    exposure: np.ndarray | None = None
    event: np.ndarray | None = None
    entry: np.ndarray | None = None
    outcome_columns: Mapping[str, str] = {}
    """The names of the "weight", "exposure", "event" and "entry" columns that it has."""
    row_word: str = "row"
    """What the index of X counts in the file."""
    marked: Mapping[str, list[str]] = {}
    """The names of the columns that each of some options gave, such as "always"."""

    def of_rows(self, rows: np.ndarray | slice) -> "TrainingData":
        names = "weights", "exposure", "event", "entry"
        arrays = {name: getattr(self, name) for name in names}
        parts = {name: values[rows] for name, values in arrays.items() if values is not None}
        groups = None if self.groups is None else self.groups.iloc[rows]
        return self._replace(X=self.X.iloc[rows], y=self.y.iloc[rows], groups=groups, **parts)

    @property
    def target(self) -> pd.Series | np.ndarray:
        """The y that an estimator takes."""
        return (
            self.y if self.event is None else outcomes.with_events(self.event, self.y, self.entry)
        )

    def truth(self, classes: np.ndarray | None) -> np.ndarray:
        """The target as an array, with classes as their numbers."""
        if classes is None:
            return np.asarray(self.target)
        return labels.class_numbers(classes, self.y, len(self.y))

    @property
    def at_exposure(self) -> dict[str, Any]:
        """The keyword that a prediction for these rows takes, if any."""
        return {} if self.exposure is None else {"exposure": self.exposure}

    @property
    def row_arguments(self) -> dict[str, Any]:
        """The keywords that a fit to these rows takes."""
        return self.at_exposure | ({} if self.weights is None else {"sample_weight": self.weights})

    def description(self) -> dict[str, Any]:
        """The table, its task and the decisions about it, as JSON values."""
        target: dict[str, object] = dict(self.outcome_columns)
        if self.event is not None:
            target["n_events"] = int(self.event.sum())
        elif self.task == "regression":
            target["target_mean"] = float(np.average(self.y, weights=self.weights))
        else:
            counts = self.y.value_counts().sort_index()
            target["classes"] = {str(label): int(count) for label, count in counts.items()}
            if self.y.dtype == "category":
                target["levels"] = [str(label) for label in counts.index]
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
    groups: Sequence[str] = (),
    marked: Mapping[str, Sequence[str]] | None = None,
    task: str | None = None,
    outcome: outcomes.Outcome | None = None,
) -> TrainingData:
    """Columns are given by name or 1-based number. One that is asked for is never left out.

    `outcome` is None for a command that fits only plain numbers and classes.
    """
    target, groups = table.column(target), list(dict.fromkeys(map(table.column, groups)))
    named = {option: list(map(table.column, own)) for option, own in (marked or {}).items()}
    chosen, used, dropped, labelled = (
        set(map(table.column, names)) for names in (only, use, drop, categorical)
    )
    used = used.union(*named.values())
    for name in (
        (chosen | used) & (dropped | {target})
        | dropped & (labelled | {target})
        | {target} & {*groups}
    ):
        raise InputError(f"The options give the column {name!r} two roles; choose one.")
    notes, roles = list(table.notes), {target: "target"}
    outcome_columns = outcome.columns(table) if outcome else {}
    for role, name in outcome_columns.items():
        if name in chosen | used | labelled | {*groups, *roles}:
            raise InputError(f"The options give the column {name!r} two roles; choose one.")
        roles[name] = _OUTCOME_ROLES[role]
    task = task or ("classification" if target in labelled else None)
    extras: dict[str, Any] = {}
    if outcome is None:
        y, task = _target(table, target, task, notes)
    else:
        y, task, extras = _qualified_target(table, target, task, outcome, notes)
    rows, asked_for, inputs = y.index, chosen | used | labelled, {}
    n_rows, width = table.cells.shape
    is_slow = takes_long((n_rows + _ROWS_PER_COLUMN) * width)
    with progress_bar("Checking columns", width, show=is_slow) as advance:
        for place, name in enumerate(tracked(table.cells, width, advance)):
            if name in roles:
                continue
            if name not in asked_for and (name in dropped or name in groups or chosen):
                roles[name] = "groups the rows" if name in groups else "left out, as asked"
                continue
            values = table.read(name, "category" if name in labelled else None).reindex(rows)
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
    grouped = (
        pd.DataFrame({name: table.read(name, "category") for name in groups}, rows)
        if groups
        else None
    )
    roles = {name: roles[name] for name in table.cells}
    reading = table.reading(X.select_dtypes("datetime"))
    data = TrainingData(X, y, grouped, task, notes, roles, Path(table.source).name, reading)
    return data._replace(
        outcome_columns=outcome_columns, row_word=table.row_word, marked=named, **extras
    )


def _qualified_target(
    table: Table, name: str, task: str | None, outcome: outcomes.Outcome, notes: list[str]
) -> tuple[pd.Series, str, dict[str, Any]]:
    """As `_target`, with any `weights`, `exposure`, `event` and `entry` of those rows."""
    columns, extras = outcome.columns(table), {}
    task = outcome.task(task and checks.one_of("--task", task, TASKS))
    levels = [] if outcome.levels is None else outcomes.parse_levels(outcome.levels)
    if getattr(table.cells[name].dtype, "ordered", False) and task != "regression":
        levels = levels or list(map(label_of, table.cells[name].cat.categories))
    y, task = _target(table, name, task, notes, levels)
    if "weight" in columns:
        weights = outcomes.read_checked(table, columns["weight"], "weight", y.index)
        y, extras["weights"] = y[weights > 0], weights[weights > 0].to_numpy()
        if len(y) < 2:
            raise InputError(f"A fit needs at least 2 rows where {columns['weight']!r} is not 0.")
        if len(y) < len(weights):
            notes.append(f"Left out {len(weights) - len(y):,} row(s) of weight 0.")
    if levels and task == "classification":
        y = outcomes.in_order(table, y, levels, notes)
    elif "event" in columns:
        outcomes.read_checked(table, name, "time", y.index)
        event = outcomes.read_checked(table, columns["event"], "event", y.index).to_numpy(bool)
        if not event.any():
            raise InputError(f"{columns['event']!r} is 0 in every row, so no event was seen.")
        task, extras["event"] = "survival", event
        notes.append(
            f"Where {columns['event']!r} is 1, {name!r} is the time of the event: {event.sum():,} "
            f"rows. The other {(~event).sum():,} are censored, and lasted at least that long."
        )
        if "entry" in columns:
            extras["entry"] = outcomes.read_entries(table, columns["entry"], y)
    elif "exposure" in columns or outcome.likelihood_target == "count":
        outcomes.read_checked(table, name, "count", y.index)
    if "exposure" in columns:
        exposure = outcomes.read_checked(table, columns["exposure"], "exposure", y.index)
        extras["exposure"] = exposure.to_numpy()
    elif task == "regression":
        notes += outcomes.note_on_censoring(table, y)
    return y, task, extras


def _target(
    table: Table, name: str, task: str | None, notes: list[str], levels: Sequence[str] = ()
) -> tuple[pd.Series, str]:
    """The values of the rows that have one, and the task. A guess gets a note."""
    task, kind = task and checks.one_of("--task", task, TASKS), table.kind(name)
    if kind == "date" and task != "classification":
        raise InputError(f"The target {name!r} holds dates; turn them into numbers first.")
    is_text = kind == "category" and task != "regression"
    y = table.read(name, "category" if is_text or task == "classification" else "number", levels)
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


def class_labels(values: pd.Series) -> pd.Series:
    """Integers if all the labels are whole numbers, and otherwise text."""
    text = values.astype(str)
    is_whole = text.str.fullmatch(r"-?(0|[1-9][0-9]{0,14})([.,]0+)?").all()
    return (
        text.str.replace("[.,]0+", "", regex=True).astype(int) if is_whole else text.astype(object)
    )


def _described(values: pd.Series) -> str:
    if values.dtype == "category":
        role = f"category, with {values.nunique()} levels"
    else:
        role = "date" if values.dtype.kind == "M" else "number"
    n_gaps = pd.isna(values.array).sum()
    return role + f"; {n_gaps} missing" * bool(n_gaps)


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:8])) + f" and {len(names) - 8} more" * (len(names) > 8)


def _leaks(X: pd.DataFrame, y: pd.Series) -> list[str]:
    numbers = X.head(10_000).select_dtypes(float)
    with np.errstate(all="ignore"):
        closeness = numbers.corrwith(y.head(10_000)).abs() if len(y) > 10 else pd.Series()
    return [
        f"{name!r} gives the target almost exactly; --drop it if new rows will lack it."
        for name in closeness.index[closeness > 0.99999]
    ]

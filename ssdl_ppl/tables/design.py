"""Choosing a table's target and inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.reading import Table
from ssdl_ppl.tables.targets import as_labels, inputs_and_target


class TrainingData(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    groups: np.ndarray | None
    notes: list[str]
    task: str = "regression"


def training_data(
    table: Table,
    target: str,
    *,
    use: Sequence[str] = (),
    drop: Sequence[str] = (),
    group: str | None = None,
    task: str | None = None,
) -> TrainingData:
    """Columns are given by name or 1-based number. Rows without a target are left out."""
    target = table.column(target)
    group = None if group is None else table.column(group)
    wanted = set(map(table.column, use)) or set(table.cells)
    wanted -= {target, group, *map(table.column, drop)}
    names = [name for name in table.cells if name in wanted]
    if not names:
        raise InputError(f"{table.path} has no input column left besides the target.")
    notes = list(table.notes)
    X, y, task = inputs_and_target(table, names, target, task, notes)
    has_target = y.notna()
    if not has_target.all():
        notes.append(f"Left out {(~has_target).sum()} row(s) without a target.")
    if has_target.sum() < 2:
        raise InputError(f"A fit needs at least 2 rows with a value in {target!r}.")
    groups = None if group is None else table.cells[group][has_target].to_numpy()
    y = y[has_target]
    if task == "classification":
        y = as_labels(y)
    return TrainingData(_complete(X[has_target]), y, groups, notes, task)


def inputs_named(table: Table, names: Sequence[str]) -> pd.DataFrame:
    """The columns that a model was fitted to, in its order and under its names."""
    found = [table.column(name, by_number=False) for name in names]
    return _complete(table.numbers(found)).set_axis(list(names), axis=1)


def _complete(inputs: pd.DataFrame) -> pd.DataFrame:
    for name in inputs:
        if len(gaps := inputs.index[inputs[name].isna()]):
            raise InputError(
                f"Column {name!r} lacks {len(gaps)} value(s), the first on line {gaps[0]}; "
                "fill them in, or fit without the column by using --drop."
            )
    return inputs

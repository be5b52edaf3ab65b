"""The table of `ssdl certify`, whose columns are chosen and typed on the prior's rows alone."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ssdl_ppl.cli import files, terminal
from ssdl_ppl.cli.options import Columns, Reading
from ssdl_ppl.estimators.certification import PRIOR_SHARE, split_rows
from ssdl_ppl.tables import training
from ssdl_ppl.tables.cells import Table
from ssdl_ppl.tables.encoding import Column
from ssdl_ppl.tables.reading import read_table

_UNNAMED_FIRST = "1"
"""The name of a first column whose heading is blank, as R and pandas write their row numbers."""


def read_for_certificate(
    path: Path, reading: Reading, columns: Columns, task: str | None, seed: int
) -> tuple[training.TrainingData, np.ndarray]:
    """All the rows with a target, and the places of those that `certify` gives to the prior."""
    table = read_table(path, files.conventions(reading))
    notes, target = list(table.notes), table.column(columns.target)
    if target in map(table.column, columns.categorical or ()):
        task = task or "classification"
    y, task = training._target(table, target, task, notes)
    for_prior, for_bound, _ = split_rows(len(y), PRIOR_SHARE, seed)
    first, second = (y.index[np.sort(rows)] for rows in (for_prior, for_bound))

    given = {name: value for name, value in vars(columns).items() if value is not None}
    named = [target, *(x for own in given.values() if not isinstance(own, str) for x in own)]
    if _UNNAMED_FIRST not in map(table.column, named) and _numbers_rows(table, first):
        given["drop"] = [*given.get("drop", ()), _UNNAMED_FIRST]
        notes.append(f"Left out {_UNNAMED_FIRST!r}: it is a row id. --use keeps it.")
    known = replace(table, cells=table.cells.loc[first], notes=tuple(notes))
    data = training.training_data(known, **given, task=task)
    for note in data.notes:
        terminal.note(note)

    # The bound's rows are read as new rows will be.
    conventions = replace(table.conventions, fitted=data.reading)
    unseen = replace(table, cells=table.cells.loc[second], conventions=conventions)
    rest = pd.DataFrame({name: Column.of(x).read(unseen, name) for name, x in data.X.items()})
    categories = dict.fromkeys(data.X.select_dtypes("category"), "category")
    X = pd.concat([data.X, rest]).reindex(y.index).astype(categories)
    return data._replace(X=X, y=y), for_prior


def _numbers_rows(table: Table, rows: pd.Index) -> bool:
    """Among rows taken at random, row numbers do not count up, but each is its row's place."""
    if _UNNAMED_FIRST not in table.cells:
        return False
    values = pd.to_numeric(table.text(_UNNAMED_FIRST)[rows], errors="coerce")
    offsets = values.to_numpy(float, na_value=np.nan) - table.cells.index.get_indexer(rows)
    return set(offsets) in ({0}, {1})

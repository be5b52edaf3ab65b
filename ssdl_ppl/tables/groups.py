"""The labels that say which rows belong together, as numbers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.cells import Table
from ssdl_ppl.tables.inputs import has_names


def group_table(groups: object, n_rows: int) -> pd.DataFrame:
    """Text, with a column for each grouping and "" for a missing label."""
    given = checks.as_pandas(groups)
    if np.shape(given)[:1] != (n_rows,) or np.ndim(given) > 2 or 0 in np.shape(given):
        raise InputError(f"X has {n_rows} rows but groups has shape {np.shape(given)}.")
    frame = pd.DataFrame(given).reset_index(drop=True)
    if frame.columns.has_duplicates:
        raise InputError(f"groups has two columns of one name: {frame.columns.tolist()}.")
    table = Table("groups", frame)
    return pd.DataFrame({name: table.text(name).astype(object) for name in frame})


@dataclass(frozen=True)
class Groupings:
    names: list[str]
    labels: list[list[str]]
    """For each grouping. A row without a label is a group by itself, whose label is ""."""
    sizes: list[list[int]]

    @classmethod
    def learn(cls, table: pd.DataFrame) -> tuple[Self, np.ndarray]:
        """Also each row's group numbers, as (rows, groupings)."""
        numbers = np.column_stack([_numbered(table[name]) for name in table])
        names = (
            list(table) if has_names(table) else [f"group {j + 1}" for j in range(table.shape[1])]
        )
        names = ["group"] if names == ["group 1"] else names
        firsts = [np.unique(own, return_index=True)[1] for own in numbers.T]
        labels = [table.iloc[rows, j].tolist() for j, rows in enumerate(firsts)]
        return cls(names, labels, [np.bincount(own).tolist() for own in numbers.T]), numbers

    @property
    def n_groups(self) -> list[int]:
        return list(map(len, self.labels))

    def places(self, table: pd.DataFrame) -> np.ndarray:
        """Of new rows' groups among all the known ones. Each new group has a negative number.

        Named columns are matched by name, and a grouping that they lack is new in every row.
        """
        if has_names(table) and set(table) & set(self.names):
            table = table.reindex(columns=self.names, fill_value="")
        elif table.shape[1] != len(self.names):
            raise InputError(f"groups must have the columns {self.names}, not {list(table)}.")
        columns, start = [], 0
        for labels, (_, given) in zip(self.labels, table.items(), strict=True):
            known = given.map({label: start + j for j, label in enumerate(labels) if label})
            columns.append(np.where(known.isna(), -1 - _numbered(given), known).astype(int))
            start += len(labels)
        return np.column_stack(columns)


def _numbered(labels: pd.Series) -> np.ndarray:
    """In the order of their first rows, and then a number for each row without a label."""
    numbers = pd.factorize(labels.mask(labels == ""))[0]
    return np.where(numbers < 0, numbers.max() + np.cumsum(numbers < 0), numbers)

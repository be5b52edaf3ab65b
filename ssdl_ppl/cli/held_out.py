"""Scoring a fit on rows that it never saw."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupShuffleSplit

from ssdl_ppl.cli import terminal
from ssdl_ppl.errors import DataWarning
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.scores import scores_of
from ssdl_ppl.tables.repeats import originals, row_numbers
from ssdl_ppl.tables.training import TrainingData


@dataclass(frozen=True)
class HeldOutSettings:
    share: float = 0.2
    """A larger share gives steadier scores, of a fit that is less like the one to all the rows."""
    most_rows: int = 4000
    """About this many at most, which limits the time to score a long table."""
    fewest_groups: int = 10
    """With fewer, the scores would rest on one or two groups."""


SETTINGS = HeldOutSettings()

type Split = tuple[np.ndarray, np.ndarray]


class HeldOutFit(NamedTuple):
    """An estimator fitted to some rows, the rows held out from it, and its scores on those."""

    estimator: SparseEstimator
    X: pd.DataFrame
    y: pd.Series
    scores: dict[str, float]


def fit_and_score(estimator: SparseEstimator, data: TrainingData, seed: int) -> HeldOutFit | None:
    """Fit `estimator` to part of the rows, and score it on the rest. This adds to `data.notes`."""
    split = _split(data, seed)
    if split is None:
        _add_note(data, "There are too few rows, groups or rows of a class to hold any out.")
        return None
    train, test = split
    terminal.note(f"Fitting {len(train)} rows, with {len(test)} held out.")
    groups = None if data.groups is None else data.groups[train]
    X, y = data.X.iloc[test], data.y.iloc[test]
    # The fit to all the rows reports their flaws.
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        estimator.fit(data.X.iloc[train], data.y.iloc[train], groups)
        return HeldOutFit(estimator, X, y, scores_of(estimator, X, y))


def held_out_split(groups: np.ndarray, seed: int) -> Split | None:
    """Rows to train on and rows to score, with each group on one side. None if too few."""
    if len(np.unique(groups)) < SETTINGS.fewest_groups:
        return None
    share = min(SETTINGS.share, SETTINGS.most_rows / len(groups))
    splitter = GroupShuffleSplit(1, test_size=share, random_state=seed)
    return next(splitter.split(groups, groups=groups))


def _add_note(data: TrainingData, message: str) -> None:
    data.notes.append(message)
    terminal.note(message)


def _split(data: TrainingData, seed: int) -> Split | None:
    units = _units(data)
    split = held_out_split(units, seed)
    if split is None or data.task == "regression":
        return split
    # A class that the fit has never seen would have no probability to score.
    train, test = split
    is_unseen = ~data.y.iloc[test].isin(data.y.iloc[train]).to_numpy()
    moves = np.isin(units[test], units[test[is_unseen]])
    return None if moves.all() else (np.append(train, test[moves]), test[~moves])


def _units(data: TrainingData) -> np.ndarray:
    """A label for each row. Rows of one group, and copies of a row, share theirs."""
    columns = [*(values for _, values in data.X.items()), data.y]
    copies = row_numbers(columns)
    # Where few rows are even possible, copies are coincidences, and new rows will be such too.
    if data.groups is not None or copies.max() < len(copies) / 4:
        copies = originals(columns)
    if n_copies := len(copies) - len(np.unique(copies)):
        _add_note(data, f"{n_copies} row(s) repeat an earlier one; copies are held out together.")
    if data.groups is None or not n_copies:
        return copies if data.groups is None else data.groups
    groups = row_numbers([data.groups])
    links = sparse.coo_array((np.ones(len(groups)), (groups, groups[copies])), [len(groups)] * 2)
    return connected_components(links, directed=False)[1][groups]

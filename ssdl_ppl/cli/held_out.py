"""Scoring a fit on rows that it never saw."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupShuffleSplit

from ssdl_ppl._runtime import own_warnings
from ssdl_ppl.cli import baseline, terminal
from ssdl_ppl.errors import DataWarning
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.measures import MEASURES, Measure, leading_measure
from ssdl_ppl.estimators.scores import measured, outcome_of, probabilities_in_order, scores_of
from ssdl_ppl.tables.groups import Groupings, group_table
from ssdl_ppl.tables.training import TrainingData

_SHARE = 0.2
"""A larger share gives steadier scores, of a fit that is less like the one to all the rows."""
_MOST_ROWS = 4000
"""About this many at most, which limits the time to score a long table."""
_FEWEST_GROUPS = 10
"""With fewer, the scores would rest on one or two groups."""
_N_RESAMPLES = 200
"""They give a standard error to about 5%."""
_MOST_COPIES = 10
"""A row that stands more often than this is a common case, as new rows will be, and no slip."""

type Split = tuple[np.ndarray, np.ndarray]


class HeldOutFit(NamedTuple):
    """An estimator fitted to some rows, the rows held out from it, and its scores on those."""

    estimator: SparseEstimator
    rows: TrainingData
    scores: dict[str, float]
    """Those of the linear model and of no inputs begin with `linear_` and `constant_`."""
    truth: np.ndarray
    """With classes as their numbers."""
    predicted: np.ndarray
    """Means, median times, or the probabilities of the classes."""
    linear: np.ndarray
    """The same of a linear model that was fitted to the same rows."""
    n_units: int
    """The groups, or else the distinct rows. Only these are independent."""

    @property
    def outcome(self) -> str:
        return outcome_of(self.estimator)

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.truth)) if self.rows.weights is None else self.rows.weights


def fit_rows(estimator: SparseEstimator, data: TrainingData) -> None:
    estimator.fit(data.X, data.target, data.groups, **data.row_arguments)


def fit_and_score(estimator: SparseEstimator, data: TrainingData, seed: int) -> HeldOutFit | None:
    """Fit `estimator` to part of the rows, and score it on the rest. This adds to `data.notes`."""
    units = _units(data)
    if (split := _split(data, units, seed)) is None:
        _add_note(data, "There are too few rows, groups or rows of a class to hold any out.")
        return None
    train, test = map(data.of_rows, split)
    terminal.note(f"Fitting {len(train.y):,} rows, with {len(test.y):,} held out.")
    # The fit to all the rows reports their flaws.
    with own_warnings.held_back(DataWarning):
        fit_rows(estimator, train)
        return scored(estimator, train, test, units[split[1]])


def scored(
    estimator: SparseEstimator, train: TrainingData, test: TrainingData, units: np.ndarray
) -> HeldOutFit:
    """Score a fit to `train`. The rows of `test` that share a unit are not independent."""
    outcome, classes = outcome_of(estimator), estimator.fitted_.target.labels
    truth = test.truth(classes)
    if classes is None:
        predicted = estimator.predict(test.X, **test.at_exposure)
    else:
        predicted = probabilities_in_order(estimator, test.X)
    scores = scores_of(estimator, test.X, test.target, **test.row_arguments)
    others = {
        "linear": baseline.linear_predictions(outcome, train, test, classes),
        "constant": baseline.constant_predictions(outcome, test, classes),
    }
    for prefix, predictions in others.items():
        own = measured(outcome, truth, predictions, test.weights)
        scores |= {f"{prefix}_{name}": value for name, value in own.items()}
    held_out = HeldOutFit(
        estimator, test, scores, truth, predicted, others["linear"], len(set(units))
    )
    if name := leading_measure(scores):
        scores["gain"], scores["gain_se"] = _gain(held_out, MEASURES[name], units)
    return held_out


def _gain(held_out: HeldOutFit, measure: Measure, units: np.ndarray) -> tuple[float, float]:
    """By how much the fit beats the linear model, and the standard error of that.

    The bootstrap gives each unit a random weight, and scores both models with the same ones.
    """

    def gain(weights: np.ndarray) -> float:
        own, linear = (
            measure.of(held_out.truth, predictions, weights)
            for predictions in (held_out.predicted, held_out.linear)
        )
        return measure.sign * (own - linear)

    places, rng = pd.factorize(units)[0], np.random.default_rng(0)
    factors = rng.exponential(size=(_N_RESAMPLES, places.max() + 1))
    gains = [gain(held_out.weights * own[places]) for own in factors]
    return gain(held_out.weights), float(np.std(gains))


def held_out_split(groups: np.ndarray, seed: int) -> Split | None:
    """Rows to train on and rows to score, with each group on one side. None if too few."""
    if len(np.unique(groups)) < _FEWEST_GROUPS:
        return None
    share = min(_SHARE, _MOST_ROWS / len(groups))
    splitter = GroupShuffleSplit(1, test_size=share, random_state=seed)
    return next(splitter.split(groups, groups=groups))


def _add_note(data: TrainingData, message: str) -> None:
    data.notes.append(message)
    terminal.note(message)


def _split(data: TrainingData, units: np.ndarray, seed: int) -> Split | None:
    split = held_out_split(units, seed)
    if split is not None and data.event is not None and not data.event[split[0]].any():
        return None
    if split is None or data.task != "classification":
        return split
    # A class that the fit has never seen would have no probability to score.
    train, test = split
    is_unseen = ~data.y.iloc[test].isin(data.y.iloc[train]).to_numpy()
    moves = np.isin(units[test], units[test[is_unseen]])
    return None if moves.all() else (np.append(train, test[moves]), test[~moves])


def _units(data: TrainingData) -> np.ndarray:
    """A label for each row. Rows of one group, and copies of a row, share theirs."""
    inputs = _row_numbers(values for _, values in data.X.items())
    columns = inputs, data.y, data.exposure, data.event, data.entry
    rows = _row_numbers(x for x in columns if x is not None)
    # Where the same inputs also come with another target, rows agree by chance.
    sizes = np.bincount(rows)[rows]
    is_pasted = (sizes == np.bincount(inputs)[inputs]) & (sizes <= _MOST_COPIES)
    firsts = np.unique(rows, return_index=True)[1]
    copies = np.where(is_pasted, firsts[rows], np.arange(len(rows)))
    if n_copies := len(copies) - len(np.unique(copies)):
        _add_note(data, f"{n_copies} row(s) repeat an earlier one; copies are held out together.")
    if data.groups is None:
        return copies
    groups = _groups_to_hold_out(data)
    links = sparse.coo_array((np.ones(len(groups)), (groups, groups[copies])), [len(groups)] * 2)
    return connected_components(links, directed=False)[1][groups]


def _groups_to_hold_out(data: TrainingData) -> np.ndarray:
    """Those of the coarsest grouping that has enough. Crossed ones cannot all be kept whole."""
    groupings, numbers = Groupings.learn(group_table(data.groups, len(data.y)))
    counts = np.array(groupings.n_groups)
    chosen = np.where(counts < _FEWEST_GROUPS, np.inf, counts).argmin()
    if counts[chosen] >= _FEWEST_GROUPS:
        name = groupings.names[chosen]
        _add_note(data, f"Whole groups of {name!r} are held out, so the scores are for new groups.")
    return numbers[:, chosen]


def _row_numbers(columns: Iterable[np.ndarray | pd.Series]) -> np.ndarray:
    """A number for each row, which the rows that equal it share."""
    table = pd.DataFrame(dict(enumerate(pd.factorize(values)[0] for values in columns)))
    return pd.factorize(pd.util.hash_pandas_object(table, index=False))[0]

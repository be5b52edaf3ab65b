"""Holding rows out, and weighing members on them."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.model_selection import GroupShuffleSplit

_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 4000
_FEWEST_TO_SPLIT = 10

type Split = tuple[np.ndarray, np.ndarray]


class HeldOut(NamedTuple):
    """What one fit says of each held-out row."""

    log_density: np.ndarray
    error: np.ndarray | None
    """Of the mean. None for class labels."""


def held_out_split(n_rows: int, groups: np.ndarray | None, seed: int) -> Split | None:
    """Rows to train on and rows to score, with each group on one side. None if too few."""
    groups = np.arange(n_rows) if groups is None else groups
    if len(np.unique(groups)) < _FEWEST_TO_SPLIT:
        return None
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / n_rows)
    return next(
        GroupShuffleSplit(1, test_size=share, random_state=seed).split(groups, groups=groups)
    )


def stacking_weights(scores: Sequence[HeldOut], kinds: Sequence[Hashable]) -> np.ndarray:
    """The weights that best predict the held-out rows. Members of one kind get equal ones.

    The mixture's log density counts, and so does that of a Gaussian about its mean, since a law
    with heavy tails can have a high density and a poor mean. Each member is credited with a tenth
    of a row, which keeps every weight above 0.
    """
    numbers = np.array([list(dict.fromkeys(kinds)).index(kind) for kind in kinds])
    log_density = np.nan_to_num([score.log_density for score in scores], nan=-1e30, neginf=-1e30)
    errors = np.array([score.error for score in scores if score.error is not None])

    def loss(free: np.ndarray) -> float:
        log_weights = log_softmax(free[numbers])
        value = logsumexp(log_density + log_weights[:, None], axis=0).sum() + log_weights.sum() / 10
        if len(errors):
            value -= (
                errors.shape[1] / 2 * np.log(np.mean((np.exp(log_weights) @ errors) ** 2) + 1e-30)
            )
        return -value / log_density.shape[1]

    return softmax(minimize(loss, np.zeros(numbers.max() + 1), method="L-BFGS-B").x[numbers])

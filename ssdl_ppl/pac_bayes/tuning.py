"""Deterministic annealing, and the choice of λ and ϑ."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.model_selection import GroupKFold

from ssdl_ppl import theory
from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Advance
from ssdl_ppl.pac_bayes.gaussian_guide import Criterion, Gaussian, Rows
from ssdl_ppl.pac_bayes.solvers import quasi_newton

RULES = ("auto", "cv", "bound", "theory")

_ROUGH_TOLERANCE = 1e-6
"""The tolerance of a fit that only serves to compare settings."""
_ROWS_TO_SCORE = 4000
"""Cross-validation takes only enough folds to hold out this many rows. More are slower."""


class Choice(NamedTuple):
    inverse_temperature: float
    prior_variance: float
    n_tried: int
    """The size of the grid that it was chosen from."""

    def criterion(self, rows: Rows, loss: str) -> Criterion:
        prior = Gaussian.round(np.zeros(rows.X.shape[1]), self.prior_variance)
        return Criterion(rows, loss, self.inverse_temperature, prior)


def bound_of(guide: Gaussian, criterion: Criterion, n_tried: int) -> float:
    """The empirical bound on the 0-1 risk at δ = 0.05, whatever the loss that trained the guide."""
    rows, kl = criterion.rows, guide.kl(criterion.prior)
    risk, lam = guide.risk(rows, "zero_one"), criterion.inverse_temperature
    return theory.empirical_bound(risk, kl, len(rows), lam, 0.05 / n_tried)


def temperatures(n_rows: int, loss: str) -> np.ndarray:
    """λ from the least that the bound could choose, √(8n log 20), to several times n."""
    ratio = 2.0 if loss == "hinge" else math.sqrt(2)
    first = math.sqrt(8 * n_rows * math.log(20))
    return first * ratio ** np.arange(max(math.ceil(math.log(8 * n_rows / first, ratio)), 2))


def annealed(
    criterion: Criterion, covariance: str, grid: Sequence[float], tolerance: float | None = None
) -> Iterator[tuple[Criterion, Gaussian]]:
    """A local minimum at each λ of a rising grid, each from the last, starting at the prior."""
    guide = criterion.start(covariance)
    tolerance = _ROUGH_TOLERANCE if tolerance is None else tolerance
    for lam in grid:
        guide = quasi_newton(criterion.at(lam), guide, tolerance=tolerance)
        yield criterion.at(lam), guide


def choose(
    rows: Rows,
    loss: str,
    covariance: str,
    settings: tuple[float | str, float | str],
    groups: np.ndarray | None,
    seed: int,
    advance: Advance,
) -> Choice:
    """Settle (λ, ϑ), each a number or one of `RULES`. `advance` is called with at most 1 in all."""
    n_rows, dimension = rows.X.shape
    lams = _grid("inverse_temperature", settings[0], math.sqrt(n_rows * dimension))
    variances = _grid("prior_variance", settings[1], dimension**-0.5)
    rules = {rule for rule, grid in zip(settings, (lams, variances), strict=True) if not grid}
    lams = lams or temperatures(n_rows, loss).tolist()
    # The 0-1 loss ignores the size of θ, so there ϑ changes nothing.
    variances = variances or ([0.003, 0.01, 0.03, 0.1, 0.3, 1.0] if loss == "hinge" else [1.0])
    n_tried = len(lams) * len(variances)
    if n_tried == 1:
        return Choice(lams[0], variances[0], 1)

    groups = np.arange(n_rows) if groups is None else groups
    if "bound" in rules or len(np.unique(groups)) < 5:
        scores = np.zeros((len(variances), len(lams)))
        for row, variance in zip(scores, variances, strict=True):
            path = annealed(Choice(1, variance, 1).criterion(rows, loss), covariance, lams)
            row[:] = _until_first_rise(path, len(lams), n_tried)
            advance(1 / len(variances))
    else:
        scores = _cross_validated(rows, loss, covariance, lams, variances, groups, seed, advance)
    i, j = np.unravel_index(np.argmin(scores), (len(variances), len(lams)))
    return Choice(lams[j], variances[i], n_tried)


def _grid(name: str, setting: object, in_theory: float) -> list[float]:
    """The one value that the setting fixes, or none if it is to be searched for."""
    if not isinstance(setting, str):
        return [checks.positive_number(name, setting)]
    return [in_theory] if checks.one_of(name, setting, RULES) == "theory" else []


def _until_first_rise(
    path: Iterator[tuple[Criterion, Gaussian]], length: int, n_tried: int
) -> np.ndarray:
    bounds = np.full(length, np.inf)
    for step, (criterion, guide) in enumerate(path):
        bounds[step] = bound_of(guide, criterion, n_tried)
        if bounds[step] > bounds.min():
            break
    return bounds


def _cross_validated(
    rows: Rows,
    loss: str,
    covariance: str,
    lams: list[float],
    variances: list[float],
    groups: np.ndarray,
    seed: int,
    advance: Advance,
) -> np.ndarray:
    """The held-out error of the guide's mean, smoothed, because a count of errors is noisy."""
    folds = list(GroupKFold(5, shuffle=True, random_state=seed).split(groups, groups=groups))
    folds = folds[: math.ceil(5 * _ROWS_TO_SCORE / len(rows))]
    # A full factor would take many times as long, and it moves the mean very little.
    covariance = "diagonal" if covariance == "full" else covariance
    scores = np.zeros((len(variances), len(lams)))
    for train, test in folds:
        fitted, held_out = rows[train], rows[test]
        scaled = [lam * len(train) / len(rows) for lam in lams]
        for row, variance in zip(scores, variances, strict=True):
            path = annealed(Choice(1, variance, 1).criterion(fitted, loss), covariance, scaled)
            for step, (_, guide) in enumerate(path):
                width = 0.1 * (fitted.X @ guide.mean).std() + 1e-12
                row[step] += expit(-held_out.y * (held_out.X @ guide.mean) / width).sum()
            advance(1 / (len(folds) * len(variances)))
    return scores

"""Rows that a guide takes for noise although the inputs foretell them, as they do a rare group's.

A heavy tail gives a far row almost no gradient, so neither a guide nor its chain would come to fit
it. A guide that counts such rows more heavily starts the chain where they are fitted. The chain's
own weights stay as they were given, so the data still decide.
"""

import numpy as np

from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.posterior.posterior import Posterior, bnn_of
from ssdl_ppl.tables.pilot_regression import has_far_neighbours

_FAR = 9
"""In median absolute residuals, which is six sds of Gaussian noise."""
_FEWEST_ROWS = 3
"""Among many outliers, one or two will have another for a neighbour."""
_SHARE, _MOST_FACTOR = 0.2, 50
"""Together they get this share of the table's weight, but none is multiplied by more than this."""


def weights_for_another_start(
    guides: list[Posterior], X: np.ndarray, y: np.ndarray, given: RowArguments
) -> tuple[list[int], np.ndarray]:
    """Which of the guides overlook such rows, and the rows' weights for those to start again."""
    weights = np.ones(len(y)) if given.sample_weight is None else given.sample_weight
    law, rows = bnn_of(guides[0]).likelihood, np.flatnonzero(y)  # Zeros may have their own law.
    if law.target not in ("real", "amount") or given.is_censored or len(rows) < 2 * _FEWEST_ROWS:
        return [], weights
    means = np.array([law.point_prediction(x.sample_outputs(X[rows], 8), np) for x in guides])
    means = np.median(means, axis=1)
    errors = np.log(y[rows] / means.clip(1e-30)) if law.target == "amount" else y[rows] - means
    errors = errors / np.median(np.abs(errors), axis=1, keepdims=True).clip(1e-30)
    worst = errors[np.abs(errors).argmax(0), np.arange(len(rows))]
    if not _FEWEST_ROWS <= (is_far := np.abs(worst) > _FAR).sum() < len(rows):
        return [], weights
    is_far[is_far.copy()] = has_far_neighbours(X[rows], worst, is_far)
    again = np.flatnonzero((np.abs(errors[:, is_far]) > _FAR).sum(1) >= _FEWEST_ROWS).tolist()
    factors = np.ones(len(y))
    if again:
        factor = _SHARE * weights.sum() / weights[rows[is_far]].sum()
        factors[rows[is_far]] = np.clip(factor, 1, _MOST_FACTOR)
    return again, weights * factors

"""Removing coefficients from a linearised network."""

import numpy as np
from scipy import linalg

from ssdl_ppl.svi.rewiring import linearised
from ssdl_ppl.svi.rewiring.linearised import Linearised

_MOST_SPARED = 4
"""After this many single removals have failed their check, only the budget forces more."""
_N_DESCENT_STEPS = 2
"""Levenberg steps before a batch is checked. More recover more of its loss, and are slower."""
_LOSS_MULTIPLE = 2
"""A batch may lose this multiple of what was predicted. More keeps worse removals."""
_LOSS_MARGIN = 1
"""It may also lose this many nats, so that a removal predicted to be free can pass."""


def pruned(point: Linearised, budget: int) -> Linearised:
    """Drop the coefficients that lower the score, and the least useful above the budget.

    The linearisation can be far off about a removal, so each batch is checked, and halved if it
    loses more than was predicted.
    """
    stride = len(point.live)
    spared: list[int] = []
    while len(spared) < _MOST_SPARED or len(point.live) > budget:
        cut, removed, predicted = _surgery(point, budget, stride, spared)
        if not removed:
            break
        cut = cut.descended(_N_DESCENT_STEPS)
        is_forced = len(spared) >= _MOST_SPARED and len(removed) == 1
        allowed = _LOSS_MULTIPLE * max(predicted, 0) + _LOSS_MARGIN
        if point.score - cut.score <= allowed or is_forced:
            point, stride = cut, 2 * len(removed)
        elif len(removed) > 1:
            stride = len(removed) // 2
        else:
            spared += removed
    return point


def _surgery(
    point: Linearised, budget: int, most: int, spared: list[int]
) -> tuple[Linearised, list[int], float]:
    """The optimal brain surgeon: the coefficients that stay make up for each that goes.

    Returns the network, the positions removed, and the loss of score that is predicted.
    """
    stride = max(point.problem.architecture.widths) + 1
    feeds = (point.layer + 1) * stride + point.destination
    leaves = point.layer * stride + point.source
    n_units = stride * len(point.units)
    covariance = _covariance_at_fixed_scales(point, feeds)
    values, kept = point.values.copy(), np.ones(len(point.live), bool)
    penalty = 1e12 * np.isin(point.live, spared)

    def hold(number: int, change: float) -> None:
        share = covariance[number] / max(covariance[number, number], 1e-300)
        values[:] += change * share
        covariance[:] -= np.outer(share, covariance[number])
        kept[number] = False

    removed: list[int] = []
    predicted = 0.0
    while kept.any() and len(removed) < most:
        # A unit's last outgoing weight takes the unit's incoming ones with it.
        is_last = np.bincount(leaves, kept, n_units)[leaves] == 1
        freed = 1 + is_last * np.bincount(feeds, kept, n_units)[leaves]
        saved = point.costs + is_last * np.bincount(feeds, kept * point.costs, n_units)[leaves]
        loss = values**2 / np.maximum(covariance.diagonal(), 1e-30) / 2 - saved
        price = np.where(kept, loss / freed + penalty, np.inf)
        cheapest = int(np.argmin(price))
        if price[cheapest] > 0 and kept.sum() <= budget:
            break
        for number in np.flatnonzero(
            kept & (feeds == leaves[cheapest]) & is_last[cheapest]
        ).tolist():
            hold(number, 0.0)
        hold(cheapest, -values[cheapest])
        removed.append(int(point.live[cheapest]))
        predicted += loss[cheapest]
    return point.with_values(values * kept) if removed else point, removed, predicted


def _covariance_at_fixed_scales(point: Linearised, feeds: np.ndarray) -> np.ndarray:
    """The damped inverse curvature, with the norm of each hidden unit's incoming weights held.

    Otherwise the linearisation would take it that doubling those weights replaces the outgoing one.
    """
    norms = np.sqrt(np.bincount(feeds, point.values**2))[feeds]
    direction = ~point.is_output * point.values / norms
    held = (feeds[:, None] == feeds) * np.outer(direction, direction)
    norm_precision = point.precision.diagonal().max(initial=1)
    damping = np.diag(linearised.FIRST_DAMPING * ~point.is_output)
    curvature = point.precision + norm_precision * held + damping
    return linalg.cho_solve(linalg.cho_factor(curvature), np.eye(len(feeds)))

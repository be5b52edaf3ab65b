"""Adaptive tempering SMC, for any particles, log-likelihood and Markov kernel."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from ssdl_ppl._runtime.types import Advance, Array
from ssdl_ppl.errors import DivergenceError

_MOST_STAGES = 1000
"""A run whose power rises so slowly is stopped with an error, since it might never end."""


class Tempered[P](NamedTuple):
    particles: P
    log_evidence: float
    betas: list[float]


def temper[P](
    particles: P,
    log_likelihood: Callable[[P], Array],
    grow: Callable[[P, float], P],
    n_parents: int,
    rng: np.random.Generator,
    advance: Advance,
) -> Tempered[P]:
    """Carry draws of the prior to prior × likelihood, and estimate its normaliser.

    Each stage raises the likelihood's power beta until half the sample's effective size is lost,
    and resamples `n_parents` particles. `grow(parents, beta)` runs a Markov chain from each, and
    returns all their states as the next particles. Keeping whole chains, the waste-free variant,
    suits a kernel that needs many steps to move far. `advance` is called with 1 in all.
    """
    betas, log_evidence = [0.0], 0.0
    while betas[-1] < 1:
        values = np.asarray(log_likelihood(particles), float)
        if not np.isfinite(values).any() or len(betas) > _MOST_STAGES:
            raise DivergenceError(
                "SMC found no particles with a usable likelihood. Standardise X and y, and check "
                "that y lies in the likelihood's support."
            )
        rise = _next_rise(values[np.isfinite(values)], 1 - betas[-1])
        log_evidence += logsumexp(rise * values) - np.log(len(values))
        betas.append(1.0 if rise == 1 - betas[-1] else betas[-1] + rise)
        chosen = systematic(softmax(rise * values), n_parents, rng)
        particles = grow(jax.tree.map(lambda x, at=chosen: x[at], particles), betas[-1])
        # Stages are roughly even in the fourth root of beta.
        advance(betas[-1] ** 0.25 - betas[-2] ** 0.25)
    return Tempered(particles, float(log_evidence), betas)


def _next_rise(values: np.ndarray, most: float) -> float:
    def excess_size(log_rise: float) -> float:
        return 1 / (softmax(np.exp(log_rise) * values) ** 2).sum() - len(values) / 2

    if excess_size(np.log(most)) >= 0:
        return most
    return float(np.exp(brentq(excess_size, -120, np.log(most), xtol=1e-3)))


def systematic(weights: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """`n` indices in rising order, each as often as its weight says, to within one."""
    points = (rng.random() + np.arange(n)) / n
    return np.minimum(np.searchsorted(np.cumsum(weights), points, side="right"), len(weights) - 1)

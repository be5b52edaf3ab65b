"""Draws of random networks, which stand in for a fit."""

import numpy as np

from ssdl_ppl.explain.expectations import Expectations
from ssdl_ppl.likelihoods import Poisson
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.posterior import summaries
from ssdl_ppl.posterior.predictive import MemberDraws, Mixture

N_DRAWS = 60


def random_expectations(n_inputs, hidden=(4, 3), n_terms=3, levels=None, idle=()):
    """Two members of unequal weight, with a curved mean. No draw reads the `idle` inputs.

    The first member's even draws do not read input 0 either, and the second member lacks it.
    """
    rng, members = np.random.default_rng(0), []
    for first, weight in ((0, 0.7), (1, 0.3)):
        columns = np.arange(first, n_inputs)
        shape = Architecture(len(columns), hidden, 1, "silu", n_terms)
        theta = rng.normal(size=shape.n_coefficients)
        theta = 0.2 * (theta + 0.3 * rng.normal(size=(N_DRAWS, len(theta))))
        reads = np.append(columns, -1)[shape.input_of()]
        theta[:, np.isin(reads, idle)] = 0
        theta[::2, reads == 0] = 0
        effects = levels and rng.normal(size=(N_DRAWS, levels.size)).astype(np.float32)
        members.append(MemberDraws(shape, columns, theta, Poisson(), {}, weight, levels, effects))
    return Expectations(
        Mixture(tuple(members)), lambda own, X: own.map_rows(summaries.means, X)[..., None]
    )

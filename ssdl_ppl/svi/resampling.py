"""Importance resampling within each component of a mixture, and the tighter bound that it gives.

Draw K particles from a guide, and keep one in proportion to its weight p / q. The ELBO of what is
kept is at least the expected log of the mean weight (Burda and others, 2016; Cremer and others,
2017). The mixture's bound holds for components of any law, so it is taken over the kept draws.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp

from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.guides.exact_law import ActiveDraws
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior.guide_draws import GuideDraws
from ssdl_ppl.svi.elbo import Estimate, block_size, score_draws
from ssdl_ppl.svi.mixture_bound import Overlaps, weighted

_N_BLOCKS = 12
"""Of particles, for each draw that is kept. The bound rises with the log of their number."""
_N_KEPT, _FEWEST_KEPT = 48, 4
"""In all, and of a component, so that its part of the bound has a standard error."""


class Resampled(NamedTuple):
    """Independent draws of one component, each the survivor of many particles."""

    active: list[ActiveDraws]
    latents: Sites
    bounds: np.ndarray


def resampled_mixture(
    components: Sequence[GuideDraws], problem: Problem, rng: np.random.Generator, n_jobs: int | None
) -> tuple[list[Resampled], np.ndarray, Estimate, Estimate]:
    """Each component's draws, the weights that suit those, their mean bound, and the credit."""

    def drawn(shares: np.ndarray, n_kept: int) -> tuple[list[Resampled], Overlaps]:
        counts = np.maximum(np.round(shares * n_kept), _FEWEST_KEPT).astype(int)
        jobs = zip(components, counts, rng.spawn(len(counts)), strict=True)
        kept = run_all(partial(_resampled, problem), jobs, n_jobs, local=True)
        shapes, laws = components[0].factorised.architectures, [own.laws for own in components]
        return kept, Overlaps(shapes, laws, [own.active for own in kept], rng)

    pilot, overlaps = drawn(np.zeros(len(components)), 0)
    weights = overlaps.best_weights(np.array([own.bounds.mean() for own in pilot]))
    # Fresh draws, because those that chose the weights are biased in their favour.
    kept, overlaps = drawn(weights, _N_KEPT)
    bound = weighted([Estimate.of_mean(own.bounds) for own in kept], weights)
    return kept, weights, bound, overlaps.credit(weights)


def _resampled(problem: Problem, job: tuple[GuideDraws, int, np.random.Generator]) -> Resampled:
    (component, n_kept, rng), guide = job, job[0].factorised
    sizes = [network.n_coefficients for network in component.structure.networks]
    size = block_size(problem.n_rows, sum(sizes))

    def block() -> tuple[list[ActiveDraws], list[np.ndarray], np.ndarray]:
        draws = [law.draw(rng, size) for law in component.laws]
        thetas = [own.over(np.zeros((size, T))) for own, T in zip(draws, sizes, strict=True)]
        normals = guide.latent_normals(component.params, rng, size)
        scores = np.asarray(score_draws(problem, guide, component.params, thetas, normals), float)
        # A score has the latents' entropy, where a weight needs this very draw's density.
        scores += sum(((own**2 - 1) / 2).reshape(size, -1).sum(1) for own in normals)
        return draws, normals, scores - sum(own.log_ratio for own in draws)

    def survivor() -> tuple[list[ActiveDraws], list[np.ndarray], float]:
        blocks = [block() for _ in range(_N_BLOCKS)]
        *particles, logs = jax.tree.map(lambda *x: np.concatenate(x), *blocks)
        logs = np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf)
        chosen = np.argmax(logs + rng.gumbel(size=len(logs)))
        draws, normals = jax.tree.map(lambda x: x[chosen], particles)
        return draws, normals, logsumexp(logs) - math.log(len(logs))

    survivors = [survivor() for _ in range(n_kept)]
    active, normals, bounds = jax.tree.map(lambda *x: np.stack(x), *survivors)
    return Resampled(active, component.latents_at(normals), bounds)


def sites_of(kept: Resampled, component: GuideDraws) -> Sites:
    sites = dict(kept.latents)
    for network, own in zip(component.structure.networks, kept.active, strict=True):
        blank = np.zeros((len(own.positions), network.n_coefficients))
        sites |= {
            network.site("mask"): own.over(blank.copy(), 1),
            network.site("slab"): own.over(blank),
        }
    return sites

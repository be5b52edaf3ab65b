"""The ELBO of the exact guide: hard masks, true Gaussian noise and all rows."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ssdl_ppl._runtime.compiling import handler_lock
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.guides.factorised import FactorisedGuide
from ssdl_ppl.models.problem import Problem, log_terms

# How many draws estimate an ELBO. More give a smaller standard error, and take longer.
_N_BLOCKS = 12
"""A reported ELBO takes this many blocks of draws, and a checkpoint one."""
_BLOCK_WORK = 2e7
"""Multiplications per block, which fixes the number of draws at a given size."""
_DRAW_ROWS = 1000
"""Drawing a coefficient costs about as much as using it on this many rows."""
_FEWEST_DRAWS = 16
"""In a block, so that a single block has a usable standard error."""
_FEWEST_COSTLY_DRAWS = 4
"""That floor where one draw exceeds `_BLOCK_WORK`. The control variate needs two per half."""
_MOST_DRAWS = 1024
"""In a block, which bounds a small problem's time and memory."""


class Estimate(NamedTuple):
    value: float
    se: float

    @classmethod
    def of_mean(cls, values: np.ndarray) -> "Estimate":
        if not np.isfinite(values).all():
            return cls(math.nan, math.nan)
        return cls(float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values))))


def block_size(n_rows: int, n_coefficients: int) -> int:
    """The draws in one block."""
    work = (n_rows + _DRAW_ROWS) * n_coefficients
    fewest = _FEWEST_DRAWS if work < _BLOCK_WORK else _FEWEST_COSTLY_DRAWS
    return int(np.clip(_BLOCK_WORK / work, fewest, _MOST_DRAWS))


def n_reported_draws(n_rows: int, n_coefficients: int) -> int:
    return _N_BLOCKS * block_size(n_rows, n_coefficients)


@jax.jit
@full_precision()
def score_draws(
    problem: Problem,
    guide: FactorisedGuide,
    params: Mapping[str, Array],
    coefficients: Sequence[Array],
    normals: Sequence[Array],
) -> jax.Array:
    """Per draw, the tempered log-likelihood less the KL of the latents outside the networks."""

    def score(draw: tuple[Sequence[Array], Sequence[Array]]) -> jax.Array:
        sites: dict[str, Array | int] = dict(params)
        entropy = jnp.zeros(())
        for family, theta in zip(guide.families, draw[0], strict=True):
            sites |= family.network.sites_of(theta)
        for (factor, own), normal in zip(guide.by_latent(params), draw[1], strict=True):
            sites[factor.latent.name], factor_entropy = factor.draw(own, normal)
            entropy += factor_entropy
        return sum(log_terms(problem.trace(sites)[0])) + entropy

    with handler_lock:
        return lax.map(score, (coefficients, normals))


def exact_elbo(
    problem: Problem,
    guide: FactorisedGuide,
    params: Mapping[str, Array],
    rng: np.random.Generator,
    n_blocks: int | None = None,
) -> Estimate:
    """α E log-likelihood - KL, with the networks' KL in closed form. NaN if it is not finite."""
    if not all(np.isfinite(value).all() for value in jax.tree.leaves(params)):
        return Estimate(math.nan, math.nan)
    laws, problem = guide.fitted_laws(params), jax.device_put(problem)
    sizes = [family.network.n_coefficients for family in guide.families]
    n_draws = block_size(problem.n_rows, sum(sizes))
    scores, log_ratios = [], []
    for _ in range(n_blocks or _N_BLOCKS):
        draws = [law.draw(rng, n_draws) for law in laws]
        thetas = [draw.over(np.zeros((n_draws, T))) for draw, T in zip(draws, sizes, strict=True)]
        normals = guide.latent_normals(params, rng, n_draws)
        scores.append(np.asarray(score_draws(problem, guide, params, thetas, normals), float))
        log_ratios.append(sum(draw.log_ratio for draw in draws))
    kl = sum(law.kl for law in laws)
    return _with_control(np.concatenate(scores) - kl, np.concatenate(log_ratios) - kl)


def _with_control(values: np.ndarray, control: np.ndarray) -> Estimate:
    """The mean of `values`, with a control variate of mean zero.

    The sampled KL tracks the log-likelihood closely when the guide is good. Each half of the draws
    takes its slope from the other, which keeps the estimate unbiased.
    """
    if not np.isfinite(values).all():
        return Estimate(math.nan, math.nan)
    halves = (slice(0, None, 2), slice(1, None, 2))
    adjusted = []
    for own, other in (halves, halves[::-1]):
        centred = control[other] - control[other].mean()
        slope = np.clip(centred @ values[other] / (centred @ centred + 1e-12), 0, 1)
        adjusted.append(values[own] - slope * control[own])
    return Estimate.of_mean(np.concatenate(adjusted))

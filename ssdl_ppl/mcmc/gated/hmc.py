"""Hamiltonian Monte Carlo on the slab and the likelihood's latents, given all else.

The data fix a few directions of a network's coefficients far more tightly than the rest, and those
would set the step size. So the mass matrix is the prior's precision plus the Fisher information,
whose leading eigenvectors are kept whole and the rest as a diagonal. For the weights on the
inputs, that is a diagonal in whitened inputs, or collinear columns would hardly move.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from ssdl_ppl._runtime import private_apis
from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.mcmc.gated import data
from ssdl_ppl.mcmc.gated.density import GatedDensity, HostPoint, Rows, TracedPoint, constrained
from ssdl_ppl.models.architecture import Architecture


@dataclass(frozen=True)
class MassSettings:
    """How the mass matrix is estimated and regularised."""

    n_sketches: int = 2
    """Sets of random signs. Each costs a pass over the rows, and makes the estimate less noisy."""
    rank: int = 32
    """Eigenvectors kept whole. More allow longer steps, and make each step dearer."""
    own_floor: float = 0.05
    layer_floor: float = 0.4
    """These shares of a coefficient's information and of its layer's mean stay on the diagonal."""
    most_whitened: int = 160
    """Whitening costs the cube of the inputs' number in every transition."""
    jitter: float = 2e-7
    """For each input. With less, float32 could fail to factorise the mass of collinear columns."""


SETTINGS = MassSettings()


class Fisher(NamedTuple):
    """The information about the coefficients, then the latents: factorᵀ factor + residual."""

    diagonal: Array
    factor: Array
    residual: Array
    log_scales: Array
    """Those at which it was measured."""
    input_root: Array | None
    """The square root of the inputs' second moments, if `residual` is for whitened inputs."""


@jit_loop
def _bucket_scores(density: GatedDensity, point: TracedPoint, signs: jax.Array) -> jax.Array:
    """Sums of the rows' gradients with random signs, whose outer products estimate the Fisher."""

    def score(rows: Rows) -> jax.Array:
        slopes = jax.grad(density.of_rows, (0, 1))(density.coefficients(point), point.free, rows)
        return jnp.concatenate(slopes)

    rows = density.rows._replace(weights=signs * jnp.sqrt(density.rows.weights))
    buckets = jax.tree.map(lambda x: x.reshape(data.SETTINGS.n_buckets, -1, *x.shape[2:]), rows)
    return jax.vmap(score)(replace(density, rows=buckets).with_terms().given(point.effects).rows)


def fisher_at(
    density: GatedDensity, point: HostPoint, is_permanent: np.ndarray, rng: np.random.Generator
) -> Fisher:
    """Coefficients of rotating slots will read other columns later, so they get no factor."""
    signs = rng.choice([-1.0, 1.0], (SETTINGS.n_sketches, *density.rows.y.shape))
    scores = np.vstack([_bucket_scores(density, point, own) for own in signs]).astype(float)
    scores = np.nan_to_num(scores, posinf=0, neginf=0) / SETTINGS.n_sketches**0.5
    ones = np.ones_like(point.free)
    is_permanent = np.append(is_permanent, ones)
    sds = np.append(density.sds(point, np) * np.where(point.mask, 1, 0.3), ones)
    whitened = scores * sds * is_permanent
    leading = np.linalg.eigh(whitened @ whitened.T)[1][:, -SETTINGS.rank :]
    factor, diagonal = leading.T @ scores * is_permanent, (scores**2).sum(0)
    shape, size = density.model.architecture, len(point.slab)
    rest, input_root = scores - leading @ factor, None
    if shape.n_features <= SETTINGS.most_whitened:
        readers = shape.readers()
        input_root = _input_root(density.rows.X, is_permanent[readers[0]] > 0)
        for own in (scores, rest):
            own[:, readers] = own[:, readers] @ np.linalg.inv(input_root)
    information = (scores**2).sum(0)
    residual = (rest**2).sum(0) + SETTINGS.own_floor * information
    # A direction that is flat here curves a short way off, as units switch on and off.
    layer, is_live = shape.positions()[0], point.mask & (sds[:size] > 0)
    means = np.bincount(layer, information[:size] * is_live) / np.bincount(layer, is_live).clip(1)
    if shape.hidden:
        residual[:size] += SETTINGS.layer_floor * means[layer] * (layer <= len(shape.hidden))
    return Fisher(diagonal, factor, residual, point.log_scales, input_root)


def _input_root(X: Array, is_permanent: np.ndarray) -> np.ndarray:
    """Columns that will change, as rotating ones and level effects do, count as independent."""
    X = np.reshape(X, (-1, X.shape[-1])).astype(float)
    is_known = is_permanent & X.any(0)
    moments = np.where(is_known & is_known[:, None], X.T @ X / len(X), np.eye(len(is_known)))
    values, vectors = np.linalg.eigh(moments)
    return vectors * np.sqrt(values.clip(0) + SETTINGS.jitter) @ vectors.T


type _Product = Callable[[Array], jax.Array]


def _inverse_root(
    shape: Architecture, fisher: Fisher, effective_sds: jax.Array
) -> tuple[_Product, _Product]:
    """x ↦ Rx and x ↦ xR on the last axis, where RRᵀ inverts the mass without its factor."""
    root = (effective_sds > 0) * lax.rsqrt(1 + effective_sds**2 * fisher.residual)
    if fisher.input_root is None:
        return (lambda x: root * x,) * 2
    readers, identity = shape.readers(), jnp.eye(shape.n_features)
    half = jnp.sqrt(fisher.residual[readers, None]) * fisher.input_root
    half *= effective_sds[readers][:, None]
    mass = (half.mT @ half) * (1 + SETTINGS.jitter * (shape.n_features + 4) * identity) + identity
    lower = jnp.linalg.cholesky(mass)
    blocks = solve_triangular(lower, jnp.broadcast_to(identity, lower.shape), lower=True)
    blocks *= effective_sds[readers][:, None] > 0

    def times(subscripts: str) -> _Product:
        def product(x: Array) -> jax.Array:
            own = jnp.einsum(subscripts, blocks, x[..., readers])
            return (root * x).at[..., readers].set(own, unique_indices=True)

        return product

    return times("bji,...bj->...bi"), times("bij,...bj->...bi")


def _gains(density: GatedDensity, changes: jax.Array) -> jax.Array:
    """How far the changes in later layers' log scales have multiplied each coefficient's effect."""
    shape = density.model.architecture
    if not (depth := len(shape.hidden) * density.model.slab.is_learned):
        return jnp.ones(shape.n_coefficients)
    later = jnp.append(changes[1:depth], changes[depth : depth + shape.n_outputs].max())
    return jnp.exp(jnp.append(jnp.cumsum(later[::-1])[::-1], jnp.zeros(2)))[shape.positions()[0]]


def hmc_proposal(
    density: GatedDensity,
    fisher: Fisher,
    point: TracedPoint,
    normal: Array,
    step: jax.Array,
    n_steps: int,
) -> tuple[TracedPoint, jax.Array, jax.Array, jax.Array]:
    """The end of a trajectory, the energy at its start and end, and the end's log-likelihood."""
    size = len(point.slab)
    sds = jnp.append(point.mask * density.sds(point), jnp.ones_like(point.free))
    is_moving, start = sds > 0, jnp.append(point.slab, point.free)
    gains = _gains(density, point.log_scales - fisher.log_scales)
    effective_sds = sds * jnp.append(gains, 1 + 0 * point.free)
    root_times, times_root = _inverse_root(density.model.architecture, fisher, effective_sds)
    # With V = `factor`, (I + VᵀV)⁻¹ has the square root I - Vᵀ L⁻ᵀ (L + I)⁻¹ V, for LLᵀ = I + VVᵀ.
    factor, identity = times_root(fisher.factor * effective_sds), jnp.eye(len(fisher.factor))
    gram = factor @ factor.T
    lower = jnp.linalg.cholesky(identity + gram + 1e-5 * identity * gram)
    inner = solve_triangular(lower + identity, identity, lower=True)
    inner = solve_triangular(lower, inner, lower=True, trans=1)

    def position(whitened: jax.Array) -> jax.Array:
        return start + root_times(whitened - (inner @ (factor @ whitened)) @ factor)

    def log_prior(values: jax.Array) -> jax.Array:
        in_slab = (is_moving * (values - start) * (values + start))[:size].sum() / 2
        return constrained(density.model.likelihood, values[size:])[1] - in_slab

    def potential(whitened: jax.Array) -> jax.Array:
        values = position(whitened)
        given = (sds * values)[:size], values[size:]
        # Summed by chunks, the gradient stays in the cache. `change` is 0 but has that gradient.
        fixed = lax.stop_gradient(given)
        value, slopes = density.log_likelihood_and_slopes(*fixed)
        change = sum(slope @ (x - at) for slope, x, at in zip(slopes, given, fixed, strict=True))
        return -log_prior(values) - value - change

    begin, leapfrog = private_apis.leapfrog(potential)
    unit, zero = jnp.ones_like(start), jnp.zeros_like(start)

    def energy(state: Any) -> jax.Array:
        return state.potential_energy + 0.5 * (state.r @ state.r)

    def advance(number: jax.Array, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        # A first step of size 0 finds the gradient, which spares compiling it twice.
        state = leapfrog(jnp.where(number > 0, step, 0), unit, carry[0])
        return state, jnp.where(number > 0, carry[1], energy(state))

    first = begin(zero, jnp.where(is_moving, normal, zero), jnp.zeros(()), zero)
    last, first_energy = lax.fori_loop(0, n_steps + 1, advance, (first, jnp.zeros(())))
    values = position(last.z)
    proposed = point._replace(slab=values[:size], free=values[size:])
    return proposed, first_energy, energy(last), -last.potential_energy - log_prior(values)

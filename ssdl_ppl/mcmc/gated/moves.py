"""Metropolis moves on the gates, the scales and the mask.

Where the data say little, a scale moves best with the slab fixed. Where they say much, it moves
best with the coefficients fixed. Both kinds are used.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.stats import norm

from ssdl_ppl._runtime.types import Array
from ssdl_ppl.mcmc.gated.density import GatedDensity, TracedPoint, log_scale_prior
from ssdl_ppl.mcmc.metropolis import choose, is_accepted
from ssdl_ppl.models.additive import is_odd

FLIP, STRENGTH, EXCHANGE, SWAP, SCALE = range(5)
"""The kinds of move, in the order in which `metropolis` lists them."""
_OPENING = (-1.5, 1.5)
"""Mean and sd of an opening gate's log strength: mostly weak, as its weights are a prior draw."""


class Move(NamedTuple):
    """One move's kind, what it acts on, and its random numbers."""

    kind: jax.Array
    first: jax.Array
    """A gate's first slot, or the number of a scale."""
    second: jax.Array
    """The first slot of the gate to exchange with."""
    sign: jax.Array
    """Of the two gates' correlation."""
    normal: jax.Array
    uniforms: jax.Array
    """Three of them."""


type _Proposal = Callable[[GatedDensity, TracedPoint, Move], tuple[TracedPoint, jax.Array]]
"""The proposed point, and the log Metropolis ratio without the likelihood and hyperprior."""


def metropolis(
    density: GatedDensity,
    information: Array,
    point: TracedPoint,
    log_likelihood: jax.Array,
    move: Move,
) -> tuple[TracedPoint, jax.Array, jax.Array]:
    """The next point, its log-likelihood, and whether it is new."""
    kinds: list[_Proposal] = [
        _flip,
        _change_strength,
        _exchange,
        partial(_swap, information=information),
    ]
    kinds += [_change_scale] * density.model.slab.is_learned
    branches = [partial(kind, density, point, move) for kind in kinds]
    proposed, log_ratio = lax.switch(move.kind, branches)
    new = density.log_likelihood(density.coefficients(proposed), proposed.free)
    log_ratio += density.log_hyperprior(proposed) - density.log_hyperprior(point)
    accept = is_accepted(move.uniforms[0], log_ratio + new - log_likelihood)
    return choose(accept, proposed, point), jnp.where(accept, new, log_likelihood), accept


def _flip(density: GatedDensity, point: TracedPoint, move: Move) -> tuple[TracedPoint, jax.Array]:
    """Close an open gate, or open a closed one."""
    old = point.strengths[move.first]
    log_strength = jnp.where(old > 0, jnp.log(old), _OPENING[0] + _OPENING[1] * move.normal)
    log_density = norm.logpdf(log_strength, *_OPENING) - log_strength
    strengths = point.strengths.at[move.first].set(jnp.where(old > 0, 0, jnp.exp(log_strength)))
    return point._replace(strengths=strengths), jnp.where(old > 0, log_density, -log_density)


def _log_factor(move: Move) -> jax.Array:
    """A step of any size between 0.05 and 1.5, because no one size suits all data."""
    return 1.5 * 30 ** -move.uniforms[1] * move.normal


def _change_strength(
    density: GatedDensity, point: TracedPoint, move: Move
) -> tuple[TracedPoint, jax.Array]:
    step = _log_factor(move)
    return point._replace(strengths=point.strengths.at[move.first].mul(jnp.exp(step))), step


def _change_scale(
    density: GatedDensity, point: TracedPoint, move: Move
) -> tuple[TracedPoint, jax.Array]:
    log_scales = point.log_scales.at[move.first].add(_log_factor(move))
    return point._replace(log_scales=log_scales), jnp.zeros(())


def _exchange(
    density: GatedDensity, point: TracedPoint, move: Move
) -> tuple[TracedPoint, jax.Array]:
    """Two correlated gates of one size trade their strengths, masks and weights."""
    shape, gate_slot = density.model.architecture, density.slots.gate_slot
    shift = (move.second - move.first) * (
        1 * (gate_slot == move.first) - (gate_slot == move.second)
    )
    slots = jnp.arange(shape.n_features)
    signs = jnp.where((slots == move.first) | (slots == move.second), move.sign, 1)
    (layer, source, _), slot_of = shape.positions(), shape.input_of()
    on_path = layer > len(shape.hidden)
    stride = np.where(on_path, shape.n_outputs, shape.widths[1])
    flips = ~on_path
    flips[on_path] = is_odd(shape.n_terms)[source[on_path] // shape.n_features]
    origin = np.arange(len(layer)) + stride * jnp.append(shift, 0)[slot_of]
    slab = point.slab[origin] * jnp.where(flips, jnp.append(signs, 1)[slot_of], 1)
    strengths = point.strengths[slots + shift]
    return point._replace(mask=point.mask[origin], slab=slab, strengths=strengths), jnp.zeros(())


def _swap(
    density: GatedDensity, point: TracedPoint, move: Move, information: Array
) -> tuple[TracedPoint, jax.Array]:
    """Switch off a coefficient that does little, and switch on another at a value that does little.

    The new value has the variance that the data would leave it. The old coefficient is chosen in
    proportion to that density over its prior's, which cancels both from the Metropolis ratio.
    """
    precision = 1 + density.sds(point) ** 2 * information
    # Coefficients that the data know much about matter most, so they are tried most.
    importance = density.slots.is_real * (0.2 + jnp.log(precision).clip(max=3))

    def chances(point: TracedPoint) -> jax.Array:
        """Of switching off each active coefficient, and on each other one, unnormalised."""
        density_ratio = jnp.sqrt(precision) * jnp.exp((1 - precision) * point.slab**2 / 2) + 1e-30
        return importance * jnp.stack([point.mask * density_ratio, ~point.mask])

    before = chances(point)
    old, new = _pick(before[0], move.uniforms[1]), _pick(before[1], move.uniforms[2])
    places = jnp.arange(len(precision))
    proposed = point._replace(
        mask=(point.mask & (places != old)) | (places == new),
        slab=jnp.where(places == new, move.normal * lax.rsqrt(precision), point.slab),
    )
    log_ratio = jnp.log(before.sum(1) / chances(proposed).sum(1)).sum()
    return proposed, jnp.where((before[0, old] > 0) & (before[1, new] > 0), log_ratio, -jnp.inf)


def _pick(weights: jax.Array, uniform: jax.Array) -> jax.Array:
    ends = jnp.cumsum(weights)
    return jnp.argmax(ends > uniform * ends[-1])


def redraw_unused(density: GatedDensity, point: TracedPoint, normal: Array) -> TracedPoint:
    """An exact conditional draw: entries that are inactive or behind a closed gate are N(0, 1)."""
    return point._replace(slab=jnp.where(point.mask * density.sds(point) > 0, point.slab, normal))


def recentre(
    density: GatedDensity, point: TracedPoint, normals: Array, uniforms: Array
) -> TracedPoint:
    """Move every strength, every scale, and then both, with the coefficients fixed.

    The likelihood does not change. Each of the random arrays has slots + scales + 1 entries.
    """
    network, width = density.model.network, len(point.strengths)
    is_live = point.mask * density.sds(point) > 0

    def rescaled(
        slab: jax.Array, owner: Array, own: slice, log_prior_ratio: Callable[[jax.Array], jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        """The accepted log factor of each gate or scale, and the slab that makes up for it."""
        normal = jnp.asarray(normals[own])
        counts, squares = (
            jax.ops.segment_sum(is_live * x, owner, len(normal)) for x in (1.0, slab**2)
        )
        step = 1.7 * normal * lax.rsqrt(2 * counts + 1)
        log_ratio = log_prior_ratio(step) - counts * step - squares * jnp.expm1(-2 * step) / 2
        step = jnp.where(is_accepted(uniforms[own], log_ratio), step, 0)
        return step, slab * jnp.exp(-jnp.append(step, 0)[owner] * is_live)

    gate_of = jnp.append(density.slots.gate_slot, width)[network.architecture.input_of()]
    step, slab = rescaled(
        point.slab, gate_of, slice(width), lambda step: step - point.strengths * jnp.expm1(step)
    )
    point = point._replace(slab=slab, strengths=point.strengths * jnp.exp(step))
    if not network.slab.is_learned:
        return point

    def scale_ratio(step: jax.Array) -> jax.Array:
        return log_scale_prior(point.log_scales + step) - log_scale_prior(point.log_scales)

    step, slab = rescaled(slab, network.scale_of(), slice(width, -1), scale_ratio)
    point = point._replace(slab=slab, log_scales=point.log_scales + step)

    is_gated = np.isin(
        range(network.n_scales), network.scale_of()[network.architecture.input_of() < width]
    )
    n_open = (point.strengths > 0).sum()
    step = 2 * normals[-1] * lax.rsqrt(n_open + 1.0 + is_gated.sum())
    proposed = point._replace(
        strengths=point.strengths * jnp.exp(step), log_scales=point.log_scales - is_gated * step
    )
    log_ratio = n_open * step + density.log_hyperprior(proposed) - density.log_hyperprior(point)
    return choose(is_accepted(uniforms[-1], log_ratio), proposed, point)

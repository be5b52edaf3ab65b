"""Moves for units whose activation is a hinge, such as ReLU: rescaling and reflecting them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln
from jax.scipy.stats import norm

from ssdl_ppl.mcmc.metropolis import choose, is_accepted
from ssdl_ppl.mcmc.tempered.density import Active, JointDensity, Point
from ssdl_ppl.mcmc.tempered.moves import is_live
from ssdl_ppl.models.activations import KINKED
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.layers import propagate
from ssdl_ppl.models.network import Network

_LOG_SCALE_SD = 0.6
"""About twice the sd that the prior leaves to the log scale of a unit with four weights."""
_RESCALING_SWEEPS = 3
"""Over the hidden layers. They need no likelihood, and three nearly forget the old scales."""
_PAIR_SHARE = 0.6
"""Of reflections, those that take two units, as a ramp or a valley made of two hinges needs."""
_MIRROR_SHARE = 0.2
"""Of reflections, the pairs that keep their outgoing signs. Only opposite slopes allow it."""


def has_hinges(network: Network) -> bool:
    return bool(network.architecture.hidden) and network.architecture.activation in KINKED


def _ends(architecture: Architecture) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The units that each coefficient reads and feeds, and whether it is a bias.

    Hidden units and then outputs are numbered through the layers. The next number stands for the
    rest: inputs, the source of a bias, and both ends of the additive path.
    """
    layer, source, unit = architecture.positions()
    firsts = np.cumsum([0, *architecture.widths[1:]])
    in_layers = layer <= len(architecture.hidden)
    is_bias = in_layers & (source == architecture.fan_ins[layer])
    reads = np.where(in_layers & (layer > 0) & ~is_bias, firsts[layer - 1] + source, firsts[-1])
    return reads, np.where(in_layers, firsts[layer] + unit, firsts[-1]), is_bias


def rescale_units(network: Network, active: Active, key: jax.Array) -> Active:
    """Multiply what enters a unit by c > 0, and divide what leaves it by c. Only the prior changes.

    NUTS follows these curved ridges slowly. One layer's units share no weight, so move at once.
    """
    hidden, prior = network.architecture.hidden, network.slab.distribution()
    reads, feeds = (jnp.asarray(x)[active.positions] for x in _ends(network.architecture)[:2])
    units = jnp.arange(sum(hidden))[:, None]
    powers = (feeds == units).astype(float) - (reads == units)
    in_layer = np.repeat(np.eye(len(hidden), dtype=bool), hidden, axis=1)
    in_turn = np.tile(in_layer, (_RESCALING_SWEEPS, 1))
    step_key, test_key = jax.random.split(key)
    steps = _LOG_SCALE_SD * in_turn * jax.random.normal(step_key, in_turn.shape)

    def move(values: jax.Array, random: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        step, for_test = random
        log_factor = step @ powers
        change = prior.log_prob(values * jnp.exp(log_factor)) - prior.log_prob(values) + log_factor
        accept = is_accepted(for_test, jnp.where(powers != 0, change, 0).sum(1))
        return values * jnp.exp((accept * step) @ powers), None

    randoms = (steps, jax.random.uniform(test_key, steps.shape))
    return active._replace(values=lax.scan(move, active.values, randoms)[0])


class _Live(NamedTuple):
    """A network without its dangling coefficients."""

    theta: jax.Array
    has_bias: jax.Array
    means: jax.Array
    """Of each unit's pre-activation, over the rows."""
    log_likelihood: jax.Array


def reflect_units(
    density: JointDensity,
    point: Point,
    number: int,
    beta: jax.Array,
    sds: jax.Array,
    key: jax.Array,
    n_moves: int,
) -> Point:
    """Negate the weights that enter one or two units, and reset the biases that this upsets.

    Since relu(z) = z + relu(-z), a unit can be *turned*: its outgoing weights are negated too and z
    keeps its mean, which leaves a linear unit's effect as it was and moves a hinge to the far side
    of the data. Or two can be *mirrored*, z to -z, if their linear terms cancel. No path of small
    steps joins these networks.

    The units, and those that they feed, get a bias within about `sds` of the one that restores
    their mean, or none if that is near 0. The dangling coefficients, which make up the count, are
    summed out and then drawn afresh.
    """
    network, active = density.networks[number], point.active[number]
    architecture, size = network.architecture, network.n_coefficients
    prior, n_hidden = network.slab.distribution(), sum(architecture.hidden)
    reads, feeds, is_bias = _ends(architecture)
    biases = np.flatnonzero(is_bias)
    X, multipliers = density.arguments(point, number)
    multipliers = jnp.broadcast_to(multipliers, size)
    sd, gain = sds[biases], multipliers[biases]

    live = is_live(architecture, active)
    is_weight = live & active.mask(size) & ~is_bias
    units = np.arange(len(biases))
    enters = is_weight & (feeds == units[:, None])
    joins = enters.astype(float) @ (reads[:, None] == units)
    # Neither of these depends on a sign or a bias, so the reverse move chooses alike.
    choices = jnp.cumsum(enters[:n_hidden].any(1))
    n_dead, n_spare = size - live.sum(), network.n_active - is_weight.sum()
    log_odds = np.log(network.n_active / size)

    def log_prior(state: _Live) -> jax.Array:
        """Of the biases, times the number of ways to place the dangling coefficients."""
        n_dangling = n_spare - state.has_bias.sum()
        log_ways = -gammaln(n_dangling + 1.0) - gammaln(n_dead - n_dangling + 1.0)
        log_values = jnp.where(state.has_bias, prior.log_prob(state.theta[biases]), 0).sum()
        return jnp.where(
            (n_dangling >= 0) & (n_dangling <= n_dead), log_ways + log_values, -jnp.inf
        )

    def bias_logit(centre: jax.Array, sd: jax.Array) -> jax.Array:
        return log_odds + prior.log_prob(centre) - norm.logpdf(centre, 0, sd)

    def log_proposal(state: _Live, centre: jax.Array) -> jax.Array:
        logit = bias_logit(centre, sd)
        log_value = norm.logpdf(state.theta[biases], centre, sd)
        return jnp.where(
            state.has_bias, log_value - jax.nn.softplus(-logit), -jax.nn.softplus(logit)
        )

    def reset(
        theta: jax.Array,
        has_bias: jax.Array,
        is_reset: jax.Array,
        goal: jax.Array,
        noise: jax.Array,
    ) -> tuple[_Live, jax.Array]:
        """New biases, layer by layer, where `is_reset`. Also returns their proposals' centres."""
        found = []

        def affine(layer: tuple[jax.Array, slice], h: jax.Array) -> jax.Array:
            weights, own = layer
            z = weights.T @ h
            centre = (goal[own] - z.mean(1)) / gain[own]
            normal, logistic = noise[:, own]
            has = jnp.where(is_reset[own], logistic < bias_logit(centre, sd[own]), has_bias[own])
            bias = jnp.where(is_reset[own], has * (centre + sd[own] * normal), theta[biases[own]])
            found.append((bias, has, z.mean(1) + gain[own] * bias, centre))
            return z + (gain[own] * bias)[:, None]

        firsts = np.cumsum([0, *architecture.widths[1:]])
        weights = [own for own, _ in architecture.layers(theta * multipliers)]
        layers = zip(weights, map(slice, firsts, firsts[1:]), strict=True)
        propagate(layers, X.T, affine, architecture.activation, jnp)
        bias, has, means, centre = map(jnp.concatenate, zip(*found, strict=True))
        theta = theta.at[biases].set(bias, unique_indices=True)
        scored = density.scored(point.with_active(number, Active(jnp.arange(size), theta)))
        return _Live(theta, has, means, scored.log_likelihood), centre

    def move(state: _Live, random: tuple[jax.Array, ...]) -> tuple[_Live, None]:
        (for_first, for_second, for_kind, for_test), noise = random
        first, second = (jnp.argmax(choices > u * choices[-1]) for u in (for_first, for_second))
        is_chosen = (units == first) | ((units == second) & (for_kind < _PAIR_SHARE))
        is_mirror = for_kind < _MIRROR_SHARE
        signs = jnp.append(jnp.where(is_chosen, -1.0, 1.0), 1.0)
        flips = jnp.where(is_bias, 1, signs[feeds] * jnp.where(is_mirror, 1, signs[reads]))
        is_reset = live[biases] & (is_chosen | (joins @ is_chosen > 0))
        kept = jnp.where(is_mirror, signs[:-1], 1)
        new, centre = reset(
            flips * state.theta, state.has_bias, is_reset, kept * state.means, noise
        )
        way_back = state.theta[biases] + (kept * new.means - state.means) / gain
        log_ratio = (
            beta * (new.log_likelihood - state.log_likelihood)
            + log_prior(new)
            - log_prior(state)
            + jnp.where(
                is_reset, log_proposal(state, way_back) - log_proposal(new, centre), 0
            ).sum()
        )
        return choose(is_accepted(for_test, log_ratio), new, state), None

    keys = jax.random.split(key, 5)
    shape = (n_moves, len(biases))
    noise = jnp.stack([jax.random.normal(keys[0], shape), jax.random.logistic(keys[1], shape)], 1)
    has_bias, none = (live & active.mask(size))[biases], jnp.zeros(len(biases), bool)
    start, _ = reset(live * active.dense(size), has_bias, none, jnp.zeros(len(biases)), noise[0])
    end, _ = lax.scan(move, start, (jax.random.uniform(keys[2], (n_moves, 4)), noise))

    is_kept = is_weight.at[biases].set(end.has_bias)
    ranks = jnp.where(live, jnp.where(is_kept, 2, -1), jax.random.uniform(keys[3], (size,)))
    places = lax.top_k(ranks, network.n_active)[1].astype(active.positions.dtype)
    values = jnp.where(live[places], end.theta[places], prior.sample(keys[4], places.shape))
    moved = point.with_active(number, Active(places, values))
    return moved._replace(log_likelihood=end.log_likelihood)

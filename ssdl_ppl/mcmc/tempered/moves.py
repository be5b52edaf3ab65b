"""Moves on one network's mask and gates. Each keeps S ones and leaves the posterior invariant."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logit
from jax.scipy.stats import norm

from ssdl_ppl.mcmc.metropolis import choose, is_accepted
from ssdl_ppl.mcmc.tempered.curvature import slope_and_curvature
from ssdl_ppl.mcmc.tempered.density import Active, JointDensity, Point
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.network import Network

_N_FRESH = 63
"""Draws of the prior in `redraw_network`. More find a mode sooner; each costs a likelihood."""
_MOST_GATE_MOVES = 16
"""In each transition. Each evaluates the likelihood once."""
_PRIOR_SHARE = 0.1
"""This share of a swap's proposals is the prior, for where the approximation is poor."""


def is_live(architecture: Architecture, active: Active) -> jax.Array:
    """For every coefficient, whether active weights join the unit that it feeds to an output."""
    reach = architecture.reaches_output(active.mask(architecture.n_coefficients), jnp)
    return architecture.feeds(reach, jnp)


def redraw_dangling(
    network: Network, active: Active, order: jax.Array, values: jax.Array
) -> Active:
    """An exact conditional draw of the coefficients that feed dead units, among all such places.

    It takes T uniform numbers, which `order` the places, and S `values` from the prior.
    """
    if not network.architecture.hidden:
        return active
    live = is_live(network.architecture, active)
    places = lax.top_k(jnp.where(live, -1.0, order), network.n_active)[1]
    dangling = ~live[active.positions]
    fresh = Active(places[jnp.cumsum(dangling) - 1].astype(active.positions.dtype), values)
    return choose(dangling, fresh, active)


def relabel_units(network: Network, active: Active, key: jax.Array) -> Active:
    """Permute the units of each hidden layer, which changes neither the prior nor the function."""
    architecture = network.architecture
    if not architecture.hidden:
        return active
    sort_keys = jax.random.uniform(key, (len(architecture.hidden), max(architecture.hidden)))
    shuffled = [
        jnp.argsort(row[:width]) for row, width in zip(sort_keys, architecture.hidden, strict=True)
    ]
    orders = [jnp.arange(architecture.n_features), *shuffled, jnp.arange(architecture.n_outputs)]
    layers, path = architecture.split(jnp.arange(network.n_coefficients))
    moved = [
        part
        for (weights, bias), (source, unit) in zip(layers, pairwise(orders), strict=True)
        for part in (weights[source][:, unit].ravel(), bias[unit])
    ]
    return active._replace(positions=jnp.concatenate([*moved, path.ravel()])[active.positions])


def redraw_network(
    density: JointDensity, point: Point, number: int, beta: jax.Array, key: jax.Array
) -> Point:
    """Choose by likelihood among the network and some fresh draws of its prior.

    With a handful of coefficients such a draw often fits, and so reaches modes that no path joins.
    """
    network = density.networks[number]
    place_key, value_key, choice_key = jax.random.split(key, 3)
    sort_keys = jax.random.uniform(place_key, (_N_FRESH, network.n_coefficients))
    current = point.active[number]
    fresh = Active(
        lax.top_k(sort_keys, network.n_active)[1].astype(current.positions.dtype),
        network.slab.distribution().sample(value_key, (_N_FRESH, network.n_active)),
    )
    pool = jax.tree.map(lambda old, new: jnp.vstack([old, new]), current, fresh)
    points = jax.vmap(lambda active: density.scored(point.with_active(number, active)))(pool)
    chosen = jax.random.categorical(choice_key, beta * points.log_likelihood)
    return jax.tree.map(lambda x: x[chosen], points)


def informed_swaps(
    density: JointDensity, point: Point, number: int, beta: jax.Array, key: jax.Array, n_moves: int
) -> tuple[Point, jax.Array]:
    """Empty a random slot, and refill it from a Gaussian approximation of its conditional law.

    The approximation is made with the slot empty, so the reverse move makes the same one. For a
    linear Gaussian model it is exact. Also returns the share of the moves that changed a live
    coefficient.

    The dangling coefficients are redrawn before each swap, which gives it new units to join up.
    """
    network = density.networks[number]
    size, prior = network.n_coefficients, network.slab.distribution()
    keys = jax.random.split(key, 4)
    randoms = (
        jax.random.uniform(keys[0], (n_moves, 4)),
        jax.random.normal(keys[1], (n_moves,)),
        prior.sample(keys[2], (n_moves, 1 + network.n_active)),
        jax.random.uniform(keys[3], (n_moves, size)),
    )

    def move(point: Point, random: tuple[jax.Array, ...]) -> tuple[Point, jax.Array]:
        (for_slot, for_place, for_kind, for_test), normal, prior_values, order = random
        active = redraw_dangling(network, point.active[number], order, prior_values[1:])
        point = point.with_active(number, active)
        slot = (for_slot * network.n_active).astype(int)
        old_place, old_value = active.positions[slot], active.values[slot]
        emptied = point.with_active(number, active.moved(slot, old_place, jnp.zeros(())))
        slope, curvature = slope_and_curvature(density, emptied, number)
        precision = beta * curvature + network.slab.width**-2
        mean, sd = beta * slope / precision, precision**-0.5
        vacant = ~active.mask(size) | (jnp.arange(size) == old_place)
        evidence = jnp.clip(mean**2 * precision / 2, max=1e30) + jnp.log(sd)
        informed = jax.nn.softmax(jnp.where(vacant, evidence, -jnp.inf))
        uniform = vacant / vacant.sum()

        def log_weight(place: jax.Array, value: jax.Array, log_likelihood: jax.Array) -> jax.Array:
            """log posterior - log proposal, with the slot's prior divided out of both."""
            log_density = norm.logpdf(value, mean[place], sd[place]) - prior.log_prob(value)
            log_informed = jnp.log((1 - _PRIOR_SHARE) * informed[place]) + log_density
            return beta * log_likelihood - jnp.logaddexp(
                log_informed, jnp.log(_PRIOR_SHARE * uniform[place])
            )

        is_from_prior = for_kind < _PRIOR_SHARE
        ends = jnp.cumsum(jnp.where(is_from_prior, uniform, informed))
        place = jnp.argmax(ends > for_place * ends[-1]).astype(old_place.dtype)
        value = jnp.where(is_from_prior, prior_values[0], mean[place] + sd[place] * normal)
        proposed = density.scored(point.with_active(number, active.moved(slot, place, value)))
        log_ratio = log_weight(place, value, proposed.log_likelihood) - log_weight(
            old_place, old_value, point.log_likelihood
        )
        accept = is_accepted(for_test, log_ratio) & vacant[place]
        mattered = (place != old_place) & (curvature[place] + curvature[old_place] > 0)
        return choose(accept, proposed, point), accept & mattered

    point, changed = lax.scan(move, point, randoms)
    return point, changed.mean()


def endpoint_moves(
    density: JointDensity, point: Point, number: int, beta: jax.Array, key: jax.Array, n_moves: int
) -> Point:
    """Give a coefficient another source or another destination, keeping its size.

    This hands a weight over between inputs or units that do the same job, however sure the data
    are of its value. The proposal is symmetric, and so is every slab.
    """
    network = density.networks[number]
    layer, source, unit = network.architecture.positions()
    n_sources, n_units = (np.zeros(layer.max() + 1, int) for _ in range(2))
    n_sources[layer], n_units[layer] = source + 1, unit + 1  # A layer's last entry wins.
    endpoints = jnp.asarray(np.stack([source, n_sources[layer], unit, n_units[layer]], axis=1))

    def move(point: Point, random: jax.Array) -> tuple[Point, None]:
        for_slot, for_end, for_place, for_sign, for_test = random
        active = point.active[number]
        slot = (for_slot * network.n_active).astype(int)
        source, n_sources, unit, n_units = endpoints[active.positions[slot]]
        to_source = ((for_place * n_sources).astype(int) - source) * n_units
        to_unit = (for_place * n_units).astype(int) - unit
        place = active.positions[slot] + jnp.where(
            (for_end < 0.5) | (n_units == 1), to_source, to_unit
        )
        value = jnp.where(for_sign < 0.3, -1, 1) * active.values[slot]
        proposed = density.scored(point.with_active(number, active.moved(slot, place, value)))
        is_vacant = (place == active.positions[slot]) | (active.positions != place).all()
        log_ratio = beta * (proposed.log_likelihood - point.log_likelihood)
        return choose(is_vacant & is_accepted(for_test, log_ratio), proposed, point), None

    return lax.scan(move, point, jax.random.uniform(key, (n_moves, 5)))[0]


def redraw_gates(
    density: JointDensity, point: Point, number: int, beta: jax.Array, key: jax.Array
) -> Point:
    """Offer a few gates a fresh draw of their prior, which may open or close them in one step."""
    name = density.networks[number].site("gate")

    def move(point: Point, random: jax.Array) -> tuple[Point, None]:
        for_gate, for_value, for_test = random
        gate = point.free[name]
        gate = gate.at[(for_gate * len(gate)).astype(int)].set(logit(for_value.clip(1e-7)))
        proposed = density.scored(point._replace(free=point.free | {name: gate}))
        log_ratio = beta * (proposed.log_likelihood - point.log_likelihood)
        return choose(is_accepted(for_test, log_ratio), proposed, point), None

    n_moves = min(2 * len(point.free[name]), _MOST_GATE_MOVES)
    return lax.scan(move, point, jax.random.uniform(key, (n_moves, 3)))[0]

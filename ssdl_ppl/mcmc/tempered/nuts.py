"""NumPyro's NUTS on the live coefficients and the other latents, with the mask held fixed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.distributions.transforms import biject_to
from numpyro.infer.hmc import hmc

from ssdl_ppl._runtime.types import Scalar
from ssdl_ppl.mcmc.tempered.density import JointDensity, Point
from ssdl_ppl.mcmc.tempered.moves import is_live
from ssdl_ppl.models.architecture import Architecture


class Tuning(NamedTuple):
    log_step: jax.Array
    mass: jax.Array
    """The diagonal of the mass matrix, by group of coordinates: their mean squared gradient."""


class Report(NamedTuple):
    """Of one NUTS step."""

    accept_prob: jax.Array
    diverging: jax.Array
    energy: jax.Array
    potential_energy: jax.Array
    n_steps: jax.Array
    step_size: jax.Array
    squares: jax.Array
    """Each group's sum of squared gradients at the new point."""
    counts: jax.Array
    """Of the coordinates in those sums."""


def _groups(architecture: Architecture) -> np.ndarray:
    """Coefficients share a mass if relabelling the hidden units can exchange them."""
    layer, source, _ = architecture.positions()
    is_bias = source == architecture.fan_ins[layer]
    return np.where(layer == 0, source, architecture.n_features + 2 * layer - 1 + is_bias)


def first_tuning(density: JointDensity, point: Point) -> Tuning:
    per_network = [
        jnp.full(_groups(network.architecture).max() + 1, network.slab.width**-2)
        for network in density.networks
    ]
    mass = jnp.concatenate([*per_network, jnp.ones(ravel_pytree(point.free)[0].size)])
    return Tuning(jnp.log(jnp.array(0.3)), mass)


def conditional_sds(density: JointDensity, tuning: Tuning, number: int) -> jax.Array:
    """Roughly how far each coefficient of one network can move while the rest stand still."""
    groups = [_groups(network.architecture) for network in density.networks]
    return tuning.mass[sum(own.max() + 1 for own in groups[:number]) + groups[number]] ** -0.5


def nuts_step(
    density: JointDensity,
    point: Point,
    beta: jax.Array,
    tuning: Tuning,
    key: jax.Array,
    max_depth: int,
    is_hot: bool | jax.Array = False,
) -> tuple[Point, Report]:
    """A hot rung takes longer steps, so its tree is one level shallower."""
    priors = [network.slab.distribution() for network in density.networks]
    transforms = [biject_to(prior.support) for prior in priors]
    # Rounding can put a value on a uniform slab's edge, where the inverse is infinite.
    free_values = [
        jnp.nan_to_num(transform.inv(active.values), posinf=15.0, neginf=-15.0)
        for transform, active in zip(transforms, point.active, strict=True)
    ]
    start, unravel = ravel_pytree((free_values, point.free))
    group, is_moving = _coordinates(density, point)

    def at(position: jax.Array) -> tuple[Point, jax.Array]:
        free_values, free = unravel(position)
        active, log_prior = [], jnp.zeros(())
        for old, u, transform, prior in zip(
            point.active, free_values, transforms, priors, strict=True
        ):
            values = transform(u)
            active.append(old._replace(values=values))
            log_prior += (prior.log_prob(values) + transform.log_abs_det_jacobian(u, values)).sum()
        return Point(tuple(active), free, point.log_likelihood), log_prior

    def potential(position: jax.Array) -> jax.Array:
        moved, slab_prior = at(position)
        log_prior, log_likelihood = density.terms(moved)
        return -(slab_prior + log_prior + beta * log_likelihood)

    # Dangling coefficients have their own exact move. Held still, they cannot delay the U-turn.
    inverse_mass = jnp.where(is_moving, 1 / tuning.mass[group], 0)
    # NumPyro takes the third part of this split for the tree.
    momentum_key, jitter_key, _ = jax.random.split(key, 3)
    momentum = jax.random.normal(momentum_key, start.shape) * jnp.sqrt(tuning.mass[group])
    # Curvature differs between masks, so no one step size suits them all.
    step_size = jnp.exp(tuning.log_step - jax.random.uniform(jitter_key))
    begin, sample = hmc(potential, algo="NUTS")
    # Nothing adapts here. The "warm-up" only gives hotter rungs their smaller depth.
    fixed = {"adapt_step_size": False, "adapt_mass_matrix": False}
    depths = (max(max_depth - 1, 1), max_depth)
    state = begin(start, 1, step_size, inverse_mass, max_tree_depth=depths, **fixed)
    state = sample(state._replace(i=jnp.where(is_hot, 0, 1), r=momentum, rng_key=key))

    def by_group(values: Scalar) -> jax.Array:
        return jnp.zeros_like(tuning.mass).at[group].add(jnp.where(is_moving, values, 0))

    report = Report(
        state.accept_prob,
        state.diverging,
        state.energy,
        state.potential_energy,
        state.num_steps,
        step_size,
        by_group(state.z_grad**2),
        by_group(1.0),
    )
    return density.scored(at(state.z)[0]), report


def _coordinates(density: JointDensity, point: Point) -> tuple[jax.Array, jax.Array]:
    """Each coordinate's group, and whether it can affect the likelihood. Only masks decide."""
    groups, moving, n_groups = [], [], 0
    for network, active in zip(density.networks, point.active, strict=True):
        own = _groups(network.architecture)
        groups.append(n_groups + jnp.asarray(own)[active.positions])
        moving.append(is_live(network.architecture, active)[active.positions])
        n_groups += own.max() + 1
    n_free = ravel_pytree(point.free)[0].size
    groups.append(n_groups + jnp.arange(n_free))
    return jnp.concatenate(groups), jnp.concatenate([*moving, jnp.ones(n_free, bool)])


def adapted(tuning: Tuning, report: Report, target_accept: Scalar, rate: Scalar) -> Tuning:
    """Move the step size toward `target_accept`, and the masses toward the curvature."""
    log_step = tuning.log_step + 3 * rate * (jnp.nan_to_num(report.accept_prob) - target_accept)
    observed = report.squares / jnp.maximum(report.counts, 1e-6)
    # One outlying gradient must not freeze a group for the rest of the warm-up.
    observed = jnp.clip(jnp.nan_to_num(observed), max=30 * tuning.mass)
    change = rate * jnp.minimum(report.counts, 1) * (observed - tuning.mass)
    return Tuning(jnp.minimum(log_step, 1.0), tuning.mass + change)

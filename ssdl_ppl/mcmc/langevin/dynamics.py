"""Microcanonical Langevin steps (Robnik and others, 2023): constant speed, turned by the gradient.

A chain that crosses a flat part feels no force there. The speed is bounded, so a steep start cannot
throw it far.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ssdl_ppl.distributions.flat_top import soft_threshold


class Path(NamedTuple):
    position: jax.Array
    direction: jax.Array
    """A unit vector."""
    log_density: jax.Array
    energy_error: jax.Array
    """The mean square of a step's."""
    information: jax.Array
    """Each value's mean squared slope, whether or not it lay in its flat part."""


def travel(
    value_and_slopes: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    position: jax.Array,
    direction: jax.Array,
    half_widths: jax.Array,
    strides: jax.Array,
    n_steps: int,
) -> Path:
    """Leapfrog steps, each of which moves a coordinate by about its entry in `strides`.

    The half turn that ends a step and the one that begins the next share a gradient, and are made
    as one. The first pass does not move, so that the gradient is compiled only once.
    """
    size = len(position)
    strides = strides * size**0.5

    def step(
        carry: tuple[Path, jax.Array], times: jax.Array
    ) -> tuple[tuple[Path, jax.Array], None]:
        (path, begun), (ended, following) = carry, times
        position = path.position + ended * strides * path.direction
        log_density, slopes = value_and_slopes(soft_threshold(position, half_widths))
        force = strides * slopes * (jnp.abs(position) >= half_widths)
        strength = jnp.sqrt(force @ force + 1e-30)
        cosine = force @ path.direction / strength
        turns = jnp.stack([ended, ended + following]) * strength / (2 * (size - 1))
        decays = jnp.exp(-turns)
        norms = 1 + cosine + (1 - cosine) * decays**2
        kinetic = (size - 1) * (turns + jnp.log1p((1 - cosine) * jnp.expm1(-2 * turns) / 2))
        error = ended * (begun + kinetic[0] + path.log_density - log_density)
        along = (1 - decays[1]) * (1 + decays[1] + cosine * (1 - decays[1])) / strength
        direction = (along * force + 2 * decays[1] * path.direction) / norms[1]
        errors = path.energy_error + error**2 / n_steps
        information = path.information + slopes**2 / (n_steps + 1)
        path = Path(position, direction, log_density, errors, information)
        return (path, kinetic[1] - kinetic[0]), None

    zero, moves = jnp.zeros((), position.dtype), np.ones(n_steps)
    times = jnp.array(np.column_stack([np.append(0, moves), np.append(moves, 0)]))
    start = Path(position, direction, zero, zero, jnp.zeros_like(position))
    return lax.scan(step, (start, zero), times)[0][0]

"""Metropolis moves on a category's level effects. Given all else, its levels are independent."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ssdl_ppl._runtime.types import Array
from ssdl_ppl.mcmc.gated.density import GatedDensity, Rows, TracedPoint, constrained
from ssdl_ppl.mcmc.metropolis import is_accepted
from ssdl_ppl.models.levels import LevelEffects


@dataclass(frozen=True)
class SweepSettings:
    """How often and how far the level effects move."""

    n_sweeps: int = 6
    """For each input, in each transition. More mix better, and each evaluates the likelihood."""
    least_step: float = 0.3
    most_step: float = 10.0
    """For a level of one row. No one size suits both a strong column and a weak one."""


SETTINGS = SweepSettings()


class Sweep(NamedTuple):
    """A proposal for every level of one input. All but `number` have an entry for each effect."""

    number: Array
    """Of the input, among those with levels."""
    steps: Array
    """In (0, 1] for that input's levels, and otherwise 0."""
    normals: Array
    uniforms: Array


def draw_sweeps(
    rng: np.random.Generator, levels: LevelEffects, counts: np.ndarray, n_transitions: int
) -> Sweep:
    """`counts` has the number of rows of each level."""
    numbers = np.tile(range(len(levels.inputs)), (n_transitions, SETTINGS.n_sweeps))
    shape = (*numbers.shape, levels.size)
    owners = np.repeat(range(len(levels.inputs)), levels.n_levels)
    least, most = SETTINGS.least_step, SETTINGS.most_step
    sizes = least * (most / least) ** rng.random(shape, np.float32)
    steps = (sizes / np.sqrt(counts + 1e-6, dtype=np.float32)).clip(max=1)
    noise = rng.standard_normal(shape, np.float32), rng.random(shape, np.float32)
    return Sweep(numbers, steps * (owners == numbers[..., None]), *noise)


type _Scored = tuple[jax.Array, jax.Array]
"""The effects, and each row's log-likelihood under them."""


def move_effects(density: GatedDensity, point: TracedPoint, sweeps: Sweep) -> TracedPoint:
    """Crank-Nicolson proposals keep the prior, so that the likelihood alone decides."""
    theta = density.coefficients(point)
    slots, all_places = density.slots.of_levels, density.rows.places
    assert slots is not None
    assert all_places is not None
    assert point.effects is not None
    latents = constrained(density.model.likelihood, point.free)[0]

    def scores(effects: jax.Array) -> jax.Array:
        def of_rows(rows: Rows) -> Array:
            return rows.weights * density.scores(theta, latents, density.filled(rows, effects))

        return lax.map(of_rows, density.rows).ravel()

    def swept(carry: _Scored, sweep: Sweep) -> tuple[_Scored, None]:
        (effects, old), places = carry, all_places[..., sweep.number].ravel()
        is_closed = point.strengths[density.slots.gate_slot[slots[sweep.number]]] == 0
        steps = jnp.where(is_closed, sweep.steps > 0, sweep.steps)
        proposed = jnp.sqrt(1 - steps**2) * effects + steps * sweep.normals
        new = scores(proposed)
        accept = is_accepted(sweep.uniforms, jax.ops.segment_sum(new - old, places, len(effects)))
        return (jnp.where(accept, proposed, effects), jnp.where(accept[places], new, old)), None

    effects = lax.scan(swept, (point.effects, scores(point.effects)), sweeps)[0][0]
    return point._replace(effects=effects)

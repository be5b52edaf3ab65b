"""A block of transitions on one working set. The host draws every random number."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.lockstep import in_lockstep
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.mcmc.gated import moves
from ssdl_ppl.mcmc.gated.density import GatedDensity, HostPoint, TracedPoint
from ssdl_ppl.mcmc.gated.hmc import Fisher, hmc_proposal
from ssdl_ppl.mcmc.gated.levels import Sweep, move_effects
from ssdl_ppl.mcmc.gated.moves import Move
from ssdl_ppl.mcmc.gated.working_set import WorkingSet
from ssdl_ppl.mcmc.metropolis import choose, is_accepted

_DIVERGENT = 1000.0
"""An error in the energy, as in NumPyro."""


@dataclass(frozen=True)
class KernelSettings:
    """How many moves of each kind a transition makes. More mix better, and take longer."""

    block: int = 10
    """Transitions per compiled call. The working set changes only between calls."""
    n_recentrings: int = 6
    """Moves of the scales and strengths with the coefficients fixed. They need no likelihood."""
    n_swaps: int = 8
    """Swaps in the mask. Each evaluates the likelihood once."""
    most_gate_moves: int = 32
    """Gates that get a flip and a change of strength, each of which evaluates the likelihood."""
    most_moves: int = 128
    """Every plan is padded to this length, so that all share a compilation. It must hold them."""


SETTINGS = KernelSettings()


class Tuning(NamedTuple):
    fisher: Fisher
    n_leapfrogs: int
    target_accept: float


class Randoms(NamedTuple):
    """What one transition needs."""

    rate: Array
    """At which the step size adapts."""
    normals: Array
    """For the unused slab entries and for the momentum."""
    uniforms: Array
    """For the step size's jitter and for the Metropolis test."""
    recentrings: tuple[Array, Array]
    """Normals and uniforms."""
    moves: Move
    n_moves: Array
    sweeps: Sweep | None = None


class Stats(NamedTuple):
    """Under ArviZ's names where it has them."""

    diverging: Array
    energy: Array
    n_steps: int | Array
    acceptance_rate: Array
    step_size: Array
    swap_acceptance: Array
    log_likelihood: Array


type _State = tuple[TracedPoint, jax.Array]
"""With the log step size."""
type _Moved = tuple[TracedPoint, jax.Array, jax.Array]
"""With its log-likelihood, and the share of the swaps accepted so far."""


@in_lockstep
@jit_loop
@full_precision()
def advance(
    density: GatedDensity, tuning: Tuning, point: TracedPoint, log_step: jax.Array, randoms: Randoms
) -> tuple[jax.Array, TracedPoint, Stats]:
    """The adapted log step size, and the point and statistics after each transition."""
    blank, size = density.with_terms(), len(point.slab)

    def transition(carry: _State, random: Randoms) -> tuple[_State, tuple[TracedPoint, Stats]]:
        point, log_step = carry
        if random.sweeps is not None:
            point = move_effects(blank, point, random.sweeps)
        density = blank.given(point.effects)
        point = lax.scan(
            lambda point, own: (moves.recentre(density, point, *own), None),
            point,
            random.recentrings,
        )[0]
        point = moves.redraw_unused(density, point, random.normals[0, :size])

        step = jnp.exp(log_step - random.uniforms[0])
        proposed, energy, last_energy, new = hmc_proposal(
            density, tuning.fisher, point, random.normals[1], step, tuning.n_leapfrogs
        )
        error = jnp.nan_to_num(last_energy - energy, nan=jnp.inf)
        accept = is_accepted(random.uniforms[1], -error)
        old = density.log_likelihood(density.coefficients(point), point.free)
        point, log_likelihood = choose(accept, (proposed, new), (point, old))

        def move(number: jax.Array, carry: _Moved) -> _Moved:
            (point, old, swaps), own = carry, jax.tree.map(lambda x: x[number], random.moves)

            def attempt() -> _Moved:
                information = tuning.fisher.diagonal[:size]
                moved, new, accept = moves.metropolis(density, information, point, old, own)
                return moved, new, swaps + (accept & (own.kind == moves.SWAP)) / SETTINGS.n_swaps

            is_closed = (own.kind == moves.STRENGTH) & (point.strengths[own.first] == 0)
            return lax.cond(is_closed, lambda: carry, attempt)

        point, log_likelihood, swaps = lax.fori_loop(
            0, random.n_moves, move, (point, log_likelihood, jnp.zeros(()))
        )
        chance = jnp.exp(-error.clip(0))
        log_step = jnp.minimum(log_step + random.rate * (chance - tuning.target_accept), 0.5)
        stats = Stats(
            error > _DIVERGENT, energy, tuning.n_leapfrogs, chance, step, swaps, log_likelihood
        )
        return (point, log_step), (point, stats)

    (_, log_step), outputs = lax.scan(transition, (point, log_step), randoms)
    return log_step, *outputs


def draw_randoms(
    rng: np.random.Generator,
    working: WorkingSet,
    point: HostPoint,
    rates: np.ndarray,
    *,
    is_held: bool,
) -> Randoms:
    """If `is_held`, no move changes a gate."""
    block, n_normals = SETTINGS.block, len(point.slab) + len(point.free)
    shape = (block, SETTINGS.n_recentrings, len(point.strengths) + len(point.log_scales) + 1)
    planned = np.array([_plan(rng, working, len(point.log_scales), is_held) for _ in range(block)])
    padded = np.zeros((block, SETTINGS.most_moves, 4), int)
    padded[:, : planned.shape[1]] = planned
    noise = rng.standard_normal(padded.shape[:2]), rng.random((*padded.shape[:2], 3))
    return Randoms(
        rates,
        rng.standard_normal((block, 2, n_normals), np.float32),
        rng.random((block, 2)),
        (rng.standard_normal(shape) * (not is_held), rng.random(shape)),
        Move._make([*np.moveaxis(padded, 2, 0), *noise]),
        np.full(block, planned.shape[1]),
    )


def _plan(
    rng: np.random.Generator, working: WorkingSet, n_scales: int, is_held: bool
) -> np.ndarray:
    """A row (kind, first, second, sign) for each move of one transition."""
    n_gates = 0 if is_held else SETTINGS.most_gate_moves
    gates = rng.permutation(working.first_slots)[:n_gates].tolist()
    plan: list[tuple[int, ...]] = [
        (kind, gate, 0, 1) for gate in gates for kind in (moves.FLIP, moves.STRENGTH)
    ]
    plan += [(moves.EXCHANGE, *pair) for pair in working.draw_pairs(rng)]
    plan += [(moves.SCALE, scale, 0, 1) for scale in rng.permutation(n_scales)[:8].tolist()]
    return np.array(plan + [(moves.SWAP, 0, 0, 1)] * SETTINGS.n_swaps)

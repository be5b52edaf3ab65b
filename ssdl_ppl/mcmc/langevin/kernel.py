"""One transition: Langevin steps on every value, then the moves that such steps make slowly."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from scipy.special import ndtri

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array, Scalar
from ssdl_ppl.distributions.flat_top import soft_threshold, unthresholded
from ssdl_ppl.mcmc.langevin import moves
from ssdl_ppl.mcmc.langevin.density import Density, Values, of_gates
from ssdl_ppl.mcmc.langevin.dynamics import travel
from ssdl_ppl.mcmc.langevin.exchange import Twins, exchanged
from ssdl_ppl.mcmc.langevin.table import Table
from ssdl_ppl.mcmc.metropolis import choose

N_STEPS = 20
"""Of a transition. With fewer, the other moves would take as long as the gradients."""
ENERGY_ERROR = 5e-3
"""The mean squared error in the energy, for each step and value, at which the step size settles."""
_DIVERGENT = 20
"""A transition with this many times that error is undone. More could throw a chain off a mode."""
_DIVERGENCE_PENALTY = 24
"""On the step size, against a sound transition's gain of at most 1. So under 4% diverge."""
_MEMORY = 10
"""The transitions over which the direction of travel is forgotten. A gate forgets it in each."""
_GATE_STRIDE, _MOST_GATE_STRIDE = 2.0, 0.2
"""Gates are few, so their strides may be longer than the rest's, and they open and close sooner.
But each crossing of a threshold heats a gate, and beyond the limit that would hold it open."""
_FIRST_STEP, _WARMUP_RATE = 0.1, 0.4
"""The step size is in conditional sds. A faster rate of adaptation would leave it noisier."""
_N_ROUGH = 8
"""The first transitions, in which the masses may change by orders of magnitude."""


def energy_error_for(target_accept: float | None) -> float:
    """That at which a Metropolis test would pass so many steps of 50 values. 0.8 is the usual."""
    if target_accept is None:
        return ENERGY_ERROR
    return float(2 * ndtri(checks.fraction("target_accept", target_accept) / 2)) ** 2 / 50


class State(NamedTuple):
    values: Values
    shares: Values
    """Each gated network's chance that a gate is open."""
    twins: dict[str, Twins]
    """By the site of a network's coefficients."""
    direction: jax.Array
    information: Values
    """Running means of the squared slopes, which serve as the diagonal mass matrix."""
    step_size: jax.Array
    iteration: jax.Array
    diverging: jax.Array
    log_density: jax.Array

    @classmethod
    def at(cls, density: Density, values: Mapping[str, Array], twins: dict[str, Twins]) -> "State":
        """It compiles nothing. The first transition draws a direction and measures the slopes."""
        dtype, shares = jax.dtypes.canonicalize_dtype(float), {}
        values = {name: x.astype(dtype) for name, x in values.items()}
        for network in density.networks:
            if (gates := network.gates) is not None:
                a, b = gates.share_counts(network.architecture.n_features)
                is_ordinary = gates.is_ordinary(network.architecture.n_features)
                is_open = values[network.site("gate")][is_ordinary] != 0
                share = (a + is_open.sum()) / (a + b + len(is_open))
                shares[network.site("gate_share")] = (gates.share or share) + np.zeros((), dtype)
        information = {name: np.ones(x.shape, dtype) for name, x in values.items()}
        direction = np.zeros(sum(x.size for x in values.values()), dtype)
        step_size, log_density = np.array([_FIRST_STEP, 0], dtype)
        counters = np.zeros((), np.int32), np.zeros((), bool)
        fields = values, shares, twins, direction, information, step_size, *counters, log_density
        return jax.device_put(cls._make(fields))


@traced("density", "n_warmup", "n_held", "energy_error")
@dataclass(frozen=True)
class Chain:
    """After the warm-up, the step size and the masses adapt ever less."""

    density: Density
    n_warmup: int | jax.Array
    n_held: int | jax.Array
    """Transitions in which gates and scales stay put. A gate would close before it was tried."""
    energy_error: Scalar = ENERGY_ERROR

    def step(self, state: State, key: jax.Array) -> State:
        density, size = self.density, len(state.direction)
        randoms = moves.Randoms(key, 4 * size + 4 * len(density.networks))
        is_held = state.iteration < self.n_held
        values, unravel = ravel_pytree(state.values)
        half_widths = _flat(density.half_widths(state.values, state.shares))

        def value_and_slopes(values: jax.Array) -> tuple[jax.Array, jax.Array]:
            value, slopes = density.value_and_slopes(unravel(values))
            return value, _flat(slopes)

        # Where a zero lies in its flat part matters to nothing, so it is drawn afresh.
        position = unthresholded(values, half_widths, randoms.uniform(size))
        direction = self._refreshed(state, randoms)
        strides = self._strides(state, is_held)
        path = travel(value_and_slopes, position, direction, half_widths, strides, N_STEPS)
        error = path.energy_error / self._n_in_use(state.values) / self.energy_error
        is_sound = (error < _DIVERGENT) & jnp.isfinite(path.information.sum())
        values, direction, log_density = choose(
            is_sound,
            (soft_threshold(path.position, half_widths), path.direction, path.log_density),
            (values, -direction, jnp.where(state.iteration > 0, state.log_density, jnp.nan)),
        )
        state = self._adapted(state, unravel(path.information + 1), error, is_sound)
        state = state._replace(values=unravel(values), direction=direction, log_density=log_density)
        state = self._moved(state, randoms, is_held)
        return state._replace(iteration=state.iteration + 1, diverging=~is_sound)

    def _refreshed(self, state: State, randoms: moves.Randoms) -> jax.Array:
        """A direction times a chi length is Gaussian, and each entry can then forget by itself."""
        gates = {network.site("gate") for network in self.density.networks}
        size = len(state.direction)
        shares = {name: (name not in gates) * np.exp(-1 / _MEMORY) for name in state.values}
        kept = _flat(jax.tree.map(jnp.full_like, state.values, shares))
        momentum = state.direction * jnp.linalg.norm(randoms.normal(size))
        momentum = kept * momentum + jnp.sqrt(1 - kept**2) * randoms.normal(size)
        return momentum / jnp.linalg.norm(momentum)

    def _strides(self, state: State, is_held: jax.Array) -> jax.Array:
        strides = {name: state.step_size * lax.rsqrt(x) for name, x in state.information.items()}
        for network in self.density.networks:
            if (site := network.site("gate")) in strides:
                longer = jnp.minimum(_GATE_STRIDE * strides[site], _MOST_GATE_STRIDE)
                strides[site] = longer * ~is_held
            if (site := network.site("slab_scale")) in strides:
                strides[site] *= ~is_held
        return _flat(strides) * (state.iteration > 0)

    def _n_in_use(self, values: Values) -> Scalar:
        """What lies behind a closed gate adds little to the error, and must not dilute it."""
        count: Scalar = sum(x.size for x in values.values())
        for network in self.density.networks:
            if network.gates is not None:
                count -= of_gates(network, 1.0 * (values[network.site("gate")] == 0), 0.0).sum()
        return count

    def _adapted(
        self, state: State, squares: Values, error: jax.Array, is_sound: jax.Array
    ) -> State:
        age, old = state.iteration - self.n_warmup, state.information
        rate = _WARMUP_RATE * 10 / (10 + age.clip(0))
        for network in self.density.networks:
            if network.gates is not None:
                # A closed gate has no slope of its own. It will have about that of an open one.
                site = network.site("gate")
                is_open = state.values[site] != 0
                usual = jnp.where(is_open.any(), squares[site] @ is_open / is_open.sum(), old[site])
                squares[site] = jnp.where(is_open, squares[site], usual)
        # One point's squares may be far too small, so the first are padded, and are soon forgotten.
        padding = _flat(squares).mean()

        def updated(old: jax.Array, new: jax.Array) -> jax.Array:
            rough = jnp.where(state.iteration == 0, new + padding, jnp.sqrt(old) * jnp.sqrt(new))
            new = jnp.where(state.iteration < _N_ROUGH, rough, old + rate / 4 * (new - old))
            return jnp.where(is_sound, new, old)

        # The error grows with the sixth power of the step size.
        change = jnp.where(is_sound, jnp.clip(1 - error, -4, 1), -_DIVERGENCE_PENALTY) / 6
        step_size = state.step_size * jnp.exp(rate * change)
        return state._replace(information=jax.tree.map(updated, old, squares), step_size=step_size)

    def _moved(self, state: State, randoms: moves.Randoms, is_held: jax.Array) -> State:
        values, shares, information = state.values, dict(state.shares), state.information
        for network in self.density.networks:
            values = choose(is_held, values, moves.rescaled(network, values, randoms))
            if network.gates is not None and network.gates.share is None:
                site, gates = network.site("gate_share"), values[network.site("gate")]
                shares[site] = moves.moved_share(network, gates, shares[site], randoms)
            if (twins := state.twins.get(network.site("unthresholded"))) is not None:
                values, information = exchanged(
                    self.density, network, twins, values, information, randoms
                )
        if isinstance(table := self.density.data, Table) and table.model.groups is not None:
            values = moves.regrouped(table.model, values, randoms)
        return state._replace(values=values, shares=shares, information=information)


def _flat(values: Values) -> jax.Array:
    return ravel_pytree(values)[0]

"""Chains of `SparseNUTS` with parallel tempering, which serve any model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.lockstep import in_lockstep
from ssdl_ppl._runtime.types import Advance, Array, Sites
from ssdl_ppl.mcmc.sampler import refuse_if_not_finite
from ssdl_ppl.mcmc.tempered.density import Active
from ssdl_ppl.mcmc.tempered.kernel import Chain, ChainState, Stats
from ssdl_ppl.mcmc.tempered.sites import as_sites
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.records import FitContext
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.diagnostics import Diagnostics, monte_carlo_error, worst_case
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.quantities import outputs_of
from ssdl_ppl.posterior.stored_draws import StoredDraws

_BLOCK = 50
"""Transitions per compiled call. Progress is shown, and a run can stop, only between calls."""
_DIAGNOSED_ROWS = 200
"""At most this many rows' outputs enter R-hat and the ESS. More are slower."""


class _Draws(NamedTuple):
    active: tuple[Active, ...]
    latents: dict[str, jax.Array]
    stats: Stats


class _Run(NamedTuple):
    """One chain so far: its state, and the draws kept with the iteration that made each."""

    state: ChainState
    n_done: int
    iterations: np.ndarray
    draws: list[_Draws]


@jit_loop
def _start(chain: Chain, seed: int, given: Sites | None) -> ChainState:
    return chain.start(jax.random.key(seed), given)


@in_lockstep
@jit_loop
@full_precision()
def _advance(chain: Chain, state: ChainState) -> tuple[ChainState, _Draws]:
    def step(state: ChainState, _: None) -> tuple[ChainState, _Draws]:
        state, stats = chain.step(state)
        point = state.posterior_point()
        return state, _Draws(point.active, chain.density.latents(point), stats)

    return lax.scan(step, state, length=_BLOCK)


@dataclass(frozen=True)
class TemperedSampler:
    problem: Problem
    structure: Structure
    chain: Chain
    seed: int

    def warmed_up(self, advance: Advance, start: tuple[int, Sites | None]) -> _Run:
        state, n_blocks = _start(self.chain, *start), -(-self.chain.n_warmup // _BLOCK)
        for _ in range(n_blocks):
            state = jax.block_until_ready(_advance(self.chain, state)[0])
            advance(self.chain.n_warmup / n_blocks)
        return _Run(state, 0, np.zeros(0, int), [])

    def extended(self, advance: Advance, length: int, stride: int, run: _Run) -> _Run:
        state, iterations, draws = run.state, [run.iterations], list(run.draws)
        starts = range(run.n_done, length, _BLOCK)
        for start in starts:
            state, block = _advance(self.chain, state)
            iterations.append(np.arange(start, start + _BLOCK))
            draws.append(jax.device_get(block))
            advance(min(_BLOCK, length - start))
        made = np.concatenate(iterations)
        kept = (made % stride == 0) & (made < length)
        joined = jax.tree.map(lambda *parts: np.concatenate(parts)[kept], *draws)
        return _Run(state, run.n_done + len(starts) * _BLOCK, made[kept], [joined])

    def posterior(self, runs: Sequence[_Run], length: int, stride: int) -> Posterior:
        active, latents, stats = jax.tree.map(
            lambda *chains: np.stack(chains), *(run.draws[0] for run in runs)
        )
        refuse_if_not_finite(stats.energy)
        draws = as_sites(self.structure, active, latents, np.random.default_rng([self.seed, 1]))
        source = StoredDraws(self.structure, draws, stats._asdict())
        posterior = Posterior("mcmc", FitContext.of(self.problem), source, None, self.seed)
        shape = stats.energy.shape
        outputs = posterior.evaluate(_some_outputs, self.problem, posterior.pooled)
        diagnosed = [values.reshape(*shape, -1) for values in (outputs, *latents.values())]
        connected = [network.connections(draws) for network in self.structure.networks]
        diagnostics = Diagnostics(
            *worst_case(np.concatenate(diagnosed, axis=-1)),
            n_divergent=int(stats.diverging.sum()),
            n_draws=stats.diverging.size,
            swap_acceptance=float(stats.swap_acceptance.mean()),
            exchange_acceptance=float(stats.exchange_acceptance.mean()),
            chain_inclusion=np.concatenate(connected, axis=-1).mean(1),
            monte_carlo_error=monte_carlo_error(diagnosed[0]),
        )
        return replace(posterior, report=diagnostics)


def _some_outputs(problem: Problem, sites: Mapping[str, Array]) -> jax.Array:
    return outputs_of(problem, sites)[:: -(-problem.n_rows // _DIAGNOSED_ROWS)]

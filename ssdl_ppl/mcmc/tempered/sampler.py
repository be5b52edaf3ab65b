"""Chains of `SparseNUTS` with parallel tempering, which serve any model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Array, Sites
from ssdl_ppl.mcmc.sampler import Run, Sampler, by_chain, refuse_if_not_finite
from ssdl_ppl.mcmc.tempered.density import Active, as_sites
from ssdl_ppl.mcmc.tempered.kernel import Chain, ChainState, Stats
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.context import FitContext
from ssdl_ppl.posterior.diagnostics import Diagnostics, monte_carlo_error, worst_case
from ssdl_ppl.posterior.quantities import outputs_of
from ssdl_ppl.posterior.results import MCMCPosterior
from ssdl_ppl.posterior.stored_draws import StoredDraws, pooled

_DIAGNOSED_ROWS = 200
"""At most this many rows' outputs enter R-hat and the ESS. More are slower."""


class _Draws(NamedTuple):
    active: tuple[Active, ...]
    latents: dict[str, jax.Array]
    stats: Stats


@jit_loop
def _start(chain: Chain, seed: int, given: Sites | None) -> ChainState:
    return chain.start(jax.random.key(seed), given)


@jit_loop
@full_precision()
def _advance(chain: Chain, state: ChainState) -> tuple[ChainState, _Draws]:
    def step(state: ChainState, _: None) -> tuple[ChainState, _Draws]:
        state, stats = chain.step(state)
        point = state.posterior_point()
        return state, _Draws(point.active, chain.density.latents(point), stats)

    return lax.scan(step, state, length=TemperedSampler.block)


@dataclass(frozen=True)
class TemperedSampler(Sampler):
    block = 50
    problem: Problem
    structure: Structure
    chain: Chain
    seed: int

    def first_state(self, seed: int, given: Sites | None) -> ChainState:
        return _start(self.chain, seed, given)

    def advanced(self, state: ChainState, length: int) -> tuple[ChainState, _Draws]:
        return _advance(self.chain, state)

    def posterior(self, runs: Sequence[Run], stride: int) -> MCMCPosterior:
        active, latents, stats = by_chain(runs, stride)
        refuse_if_not_finite(stats.energy)
        draws = as_sites(self.structure, active, latents, np.random.default_rng([self.seed, 1]))
        source = StoredDraws(self.structure, draws, stats._asdict())
        shape = stats.energy.shape
        outputs = source.evaluate(_some_outputs, self.problem, pooled(draws))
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
        return MCMCPosterior(FitContext.of(self.problem), source, diagnostics, self.seed)


def _some_outputs(problem: Problem, sites: Mapping[str, Array]) -> jax.Array:
    return outputs_of(problem, sites)[:: -(-problem.n_rows // _DIAGNOSED_ROWS)]

"""Langevin chains, and what is kept of their draws."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import lax
from scipy import sparse

from ssdl_ppl._runtime import devices
from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.types import Array, Sites
from ssdl_ppl.mcmc.langevin import sites
from ssdl_ppl.mcmc.langevin.any_model import AnyModel
from ssdl_ppl.mcmc.langevin.density import Density, Values
from ssdl_ppl.mcmc.langevin.exchange import Twins, twins_in, twins_in_any_model
from ssdl_ppl.mcmc.langevin.kernel import N_STEPS, Chain, State
from ssdl_ppl.mcmc.langevin.table import Table
from ssdl_ppl.mcmc.sampler import Run, Sampler, by_chain, refuse_if_not_finite
from ssdl_ppl.mcmc.tempered.density import JointDensity
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.groups import SD_SITE
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.context import FitContext
from ssdl_ppl.posterior.diagnostics import Diagnostics, monte_carlo_error, worst_case
from ssdl_ppl.posterior.predictive import MemberDraws
from ssdl_ppl.posterior.quantities import outputs_of
from ssdl_ppl.posterior.results import MCMCPosterior
from ssdl_ppl.posterior.stored_draws import LIVE_ROLES, LiveDraws, pooled

_CHUNK_ROWS = 1536
"""Few enough that their hidden units stay in a CPU's cache."""
_MUCH_DATA = 2e6
"""In bytes. A block of transitions reads them 200 times, and could lose as much each time."""
_DIAGNOSED_ROWS = 100
"""At most this many rows' predictions enter R-hat, the ESS and the Monte Carlo error."""

type _Chained = tuple[State, np.ndarray]
"""A chain's state, and the key of all its steps."""


class Kept(NamedTuple):
    """Draws, one to a row."""

    draws: dict[str, np.ndarray | sparse.csr_array]
    stats: Sites
    predictions: np.ndarray
    others: np.ndarray
    """The sds of groups, or the latents of a user's model that lie outside its networks."""
    connections: np.ndarray

    def diagnostics(self) -> Diagnostics:
        """Of draws that are `by_chain`."""
        return Diagnostics(
            *worst_case(np.concatenate([self.predictions, self.others], -1)),
            n_divergent=int(self.stats["diverging"].sum()),
            n_draws=self.stats["diverging"].size,
            swap_acceptance=math.nan,
            exchange_acceptance=math.nan,
            chain_inclusion=self.connections.mean(1),
            monte_carlo_error=monte_carlo_error(self.predictions),
        )


def _reads_much(chain: Chain) -> bool:
    return sum(getattr(x, "nbytes", 0) for x in jax.tree.leaves(chain.density)) > _MUCH_DATA


@partial(jit_loop, reads_much=_reads_much)
@devices.full_precision()
def _advance(
    chain: Chain, state: State, key: jax.Array, length: int
) -> tuple[State, tuple[Values, Values]]:
    def step(state: State) -> State:
        return chain.step(state, jax.random.fold_in(jax.random.wrap_key_data(key), state.iteration))

    def kept(state: State, number: jax.Array) -> tuple[State, tuple[Values, Values]]:
        state = lax.cond(number < length, step, lambda same: same, state)
        stats = {
            "diverging": state.diverging,
            "step_size": state.step_size,
            "lp": state.log_density,
        }
        return state, (sites.draw_of(chain.density, state), stats)

    return lax.scan(kept, state, jax.numpy.arange(LangevinSampler.block))


@jit_loop
def _first_values(structure: Structure, seed: int, given: Mapping[str, Array] | None) -> Values:
    if given is None:
        return sites.prior_values(structure, jax.random.key(seed))
    return sites.values_of(structure, given)


_twins_in_any_model = jit_loop(twins_in_any_model)


@dataclass(frozen=True)
class LangevinSampler(Sampler):
    block = 10
    problem: Problem
    structure: Structure
    chain: Chain
    twins: dict[str, Twins] | None
    """None if they depend on the model's latents."""
    seed: int

    @classmethod
    def of(
        cls,
        problem: Problem,
        structure: Structure,
        n_warmup: int,
        n_held: int,
        energy_error: float,
        seed: int,
    ) -> Self:
        model, X, twins = problem.model, problem.X, None
        data: Table | AnyModel
        if type(model) is SparseBNN:
            chunk_rows = len(X) if devices.accelerators() else _CHUNK_ROWS
            data = Table.of(model, X, problem.targets, problem.row_arguments, chunk_rows)
            found = twins_in(
                X if model.levels is None else model.levels.blanked(X), model.network, np
            )
            twins = {"unthresholded": found} if found.chances.any() else {}
        else:
            data = AnyModel(JointDensity.of(jax.device_put(problem), structure))
        chain = Chain(Density.of(structure, data), n_warmup, n_held, energy_error)
        return cls(problem, structure, chain, twins, seed)

    def first_state(self, seed: int, given: Sites | None) -> _Chained:
        return self.state_at(seed, jax.device_get(_first_values(self.structure, seed, given)))

    def state_at(self, seed: int, values: Sites) -> _Chained:
        density, twins = self.chain.density, self.twins
        twins = _twins_in_any_model(density, values) if twins is None else twins
        key = np.random.default_rng(seed).integers(2**32, size=2, dtype="uint32")
        return State.at(density, values, twins), key

    def advanced(self, state: _Chained, length: int) -> tuple[_Chained, tuple[Values, Values]]:
        moved, draws = _advance(self.chain, *state, length)
        return (moved, state[1]), draws

    def reduced(self, found: tuple[Sites, Sites]) -> Kept:
        (draws, stats), n_draws = found, len(found[1]["lp"])
        refuse_if_not_finite(stats["lp"])
        thetas, live = [], dict[str, sparse.csr_array]()
        for network in self.structure.networks:
            scales, strengths = (draws.get(network.site(x)) for x in ("slab_scale", "strengths"))
            signed = network.signed(draws[network.site("slab")])
            thetas.append(signed * network.spread_gates(scales, strengths, np))
            draws[network.site("slab")] = draws[network.site("slab")] * (thetas[-1] != 0)
            draws[network.site("connections")] = network.architecture.reaches_output(thetas[-1])[0]
            sites = [site for site in map(network.site, LIVE_ROLES) if site in draws]
            live |= {site: sparse.csr_array(draws.pop(site)) for site in sites}
        stats["n_steps"] = np.full(n_draws, N_STEPS)
        model, X = self.problem.model, self.problem.X
        rows = slice(None, None, -(-len(X) // _DIAGNOSED_ROWS))
        others = [np.zeros((n_draws, 0))]
        if type(model) is SparseBNN:
            predictions = MemberDraws.at(model, thetas[0], draws, 1.0).identified(X[rows])
            others += [draws[SD_SITE].reshape(n_draws, -1)] if model.groups else []
        else:
            source = LiveDraws(
                self.structure, live, *jax.tree.map(lambda x: x[None], (draws, stats))
            )
            predictions = source.evaluate(outputs_of, self.problem, pooled(source.draws))[:, rows]
            own = self.structure.hyperprior_names
            others += [x.reshape(len(x), -1) for name, x in draws.items() if name not in own]
        connections = [live[own.site("connections")].toarray() for own in self.structure.networks]
        diagnosed = (
            predictions.reshape(n_draws, -1),
            np.hstack(others),
            np.hstack(connections),
        )
        return Kept({**live, **draws}, stats, *diagnosed)

    def posterior(self, runs: Sequence[Run], stride: int) -> MCMCPosterior:
        kept = by_chain(runs, stride)
        live = {name: x for name, x in kept.draws.items() if sparse.issparse(x)}
        latents = {name: x for name, x in kept.draws.items() if name not in live}
        source = LiveDraws(self.structure, live, latents, kept.stats)
        return MCMCPosterior(FitContext.of(self.problem), source, kept.diagnostics(), self.seed)

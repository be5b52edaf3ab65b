"""Running Langevin chains in compiled blocks, and pooling them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import lax
from scipy import sparse

from ssdl_ppl._runtime import devices
from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.lockstep import in_lockstep
from ssdl_ppl._runtime.types import Advance, Array, Sites
from ssdl_ppl.mcmc.langevin import sites
from ssdl_ppl.mcmc.langevin.any_model import AnyModel
from ssdl_ppl.mcmc.langevin.density import Density, Values
from ssdl_ppl.mcmc.langevin.exchange import Twins, twins_in, twins_in_any_model
from ssdl_ppl.mcmc.langevin.kernel import N_STEPS, Chain, State, energy_error_for
from ssdl_ppl.mcmc.langevin.table import Table
from ssdl_ppl.mcmc.sampler import refuse_if_not_finite
from ssdl_ppl.mcmc.tempered.density import JointDensity
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.records import FitContext
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.diagnostics import Diagnostics, monte_carlo_error, worst_case
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.predictive import MemberDraws
from ssdl_ppl.posterior.quantities import at_each_draw, outputs_of
from ssdl_ppl.posterior.stored_draws import LIVE_ROLES, LiveDraws
from ssdl_ppl.posterior.thinning import pooled

_BLOCK = 10
"""Transitions per compiled call. Progress is shown, and a run can stop, only between calls."""
_CHUNK_ROWS = 1536
"""Few enough that their hidden units stay in a CPU's cache."""
_DIAGNOSED_ROWS = 100
"""At most this many rows' predictions enter R-hat, the ESS and the Monte Carlo error."""

type _Stored = np.ndarray | sparse.csr_array


class Kept(NamedTuple):
    """Draws, one to a row."""

    iteration: np.ndarray
    draws: dict[str, _Stored]
    stats: Sites
    predictions: np.ndarray
    others: np.ndarray
    """The latents of a user's model that lie outside its networks."""
    connections: np.ndarray

    def diagnostics(self) -> Diagnostics:
        """Of draws that are `by_chain`."""
        return Diagnostics(
            *worst_case(np.concatenate([self.predictions, self.others], -1)),
            n_divergent=int(self.stats["diverging"].sum()),
            n_draws=self.iteration.size,
            swap_acceptance=math.nan,
            exchange_acceptance=math.nan,
            chain_inclusion=self.connections.mean(1),
            monte_carlo_error=monte_carlo_error(self.predictions),
        )


class Run(NamedTuple):
    """One chain so far."""

    state: State
    key: np.ndarray
    n_done: int
    """Transitions since the warm-up."""
    kept: Kept | None


@in_lockstep
@jit_loop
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

    return lax.scan(kept, state, jax.numpy.arange(_BLOCK))


@jit_loop
def _first_values(structure: Structure, seed: int, given: Mapping[str, Array] | None) -> Values:
    if given is None:
        return sites.prior_values(structure, jax.random.key(seed))
    return sites.values_of(structure, given)


_twins_in_any_model = jit_loop(twins_in_any_model)


def _stacked(*parts: _Stored) -> _Stored:
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


@dataclass(frozen=True)
class LangevinSampler:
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
        target_accept: float | None,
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
        chain = Chain(
            Density.of(structure, data), n_warmup, n_held, energy_error_for(target_accept)
        )
        return cls(problem, structure, chain, twins, seed)

    def warmed_up(self, advance: Advance, start: tuple[int, Sites | None]) -> Run:
        values = jax.device_get(_first_values(self.structure, *start))
        return self.begun(advance, start[0], values)

    def begun(self, advance: Advance, seed: int, values: Sites) -> Run:
        """The warm-up from `values`."""
        state = self._state(values)
        key = np.random.default_rng(seed).integers(2**32, size=2, dtype="uint32")
        for done in range(0, n_warmup := int(self.chain.n_warmup), _BLOCK):
            length = min(_BLOCK, n_warmup - done)
            state = jax.block_until_ready(_advance(self.chain, state, key, length)[0])
            advance(length)
        return Run(state, key, 0, None)

    def compile(self, values: Sites) -> None:
        """For chains whose values will have these shapes."""
        _advance(self.chain, self._state(values), np.zeros(2, "uint32"), 0)

    def _state(self, values: Sites) -> State:
        density, twins = self.chain.density, self.twins
        twins = _twins_in_any_model(density, values) if twins is None else twins
        return State.at(density, values, twins)

    def extended(self, advance: Advance, length: int, stride: int, run: Run) -> Run:
        state, blocks = run.state, []
        for done in range(run.n_done, length, _BLOCK):
            iteration = np.arange(done, min(done + _BLOCK, length))
            state, found = _advance(self.chain, state, run.key, len(iteration))
            at = np.flatnonzero(iteration % stride == 0)
            blocks.append((iteration[at], *jax.tree.map(lambda x, at=at: np.asarray(x)[at], found)))
            advance(len(iteration))
        kept = self._kept(*jax.tree.map(_stacked, *blocks))
        if run.kept is not None:
            kept = jax.tree.map(_stacked, _thinned(run.kept, stride), kept)
        return Run(state, run.key, length, kept)

    def _kept(self, iteration: np.ndarray, draws: Sites, stats: Sites) -> Kept:
        refuse_if_not_finite(stats["lp"])
        thetas, live = [], dict[str, sparse.csr_array]()
        for network in self.structure.networks:
            scales, strengths = (draws.get(network.site(x)) for x in ("slab_scale", "strengths"))
            thetas.append(draws[network.site("slab")] * network.spread_gates(scales, strengths, np))
            draws[network.site("slab")] = draws[network.site("slab")] * (thetas[-1] != 0)
            draws[network.site("connections")] = network.architecture.reaches_output(thetas[-1])[0]
            sites = [site for site in map(network.site, LIVE_ROLES) if site in draws]
            live |= {site: sparse.csr_array(draws.pop(site)) for site in sites}
        stats["n_steps"] = np.full(len(iteration), N_STEPS)
        model, X = self.problem.model, self.problem.X
        rows = slice(None, None, -(-len(X) // _DIAGNOSED_ROWS))
        others = [np.zeros((len(iteration), 0))]
        if type(model) is SparseBNN:
            predictions = MemberDraws.at(model, thetas[0], draws, 1.0).identified(X[rows])
        else:
            source = LiveDraws(
                self.structure, live, *jax.tree.map(lambda x: x[None], (draws, stats))
            )
            predictions = np.asarray(
                at_each_draw(outputs_of, self.problem, {}, pooled(source.draws))
            )[:, rows]
            own = self.structure.hyperprior_names
            others += [x.reshape(len(x), -1) for name, x in draws.items() if name not in own]
        connections = [live[own.site("connections")].toarray() for own in self.structure.networks]
        diagnosed = (
            predictions.reshape(len(iteration), -1),
            np.hstack(others),
            np.hstack(connections),
        )
        return Kept(iteration, {**live, **draws}, stats, *diagnosed)

    def posterior(self, runs: Sequence[Run], length: int, stride: int) -> Posterior:
        """`stride` may be a multiple of the one that the runs were kept at."""
        kept = by_chain(runs, stride)
        live = {name: x for name, x in kept.draws.items() if sparse.issparse(x)}
        latents = {name: x for name, x in kept.draws.items() if name not in live}
        source = LiveDraws(self.structure, live, latents, kept.stats)
        return Posterior(
            "gated", FitContext.of(self.problem), source, kept.diagnostics(), self.seed
        )


def _thinned(kept: Kept, stride: int) -> Kept:
    at = np.flatnonzero(kept.iteration % stride == 0)
    return jax.tree.map(lambda x: x[at], kept)


def by_chain(runs: Sequence[Run], stride: int, *, with_draws: bool = True) -> Kept:
    """With leading axes (chain, draw), but for the sparse arrays, in which chain follows chain."""
    chains = [run.kept if with_draws else run.kept._replace(draws={}) for run in runs if run.kept]
    kept = jax.tree.map(_stacked, *(_thinned(own, stride) for own in chains))
    return jax.tree.map(
        lambda x: x if sparse.issparse(x) else np.stack(np.split(x, len(runs))), kept
    )

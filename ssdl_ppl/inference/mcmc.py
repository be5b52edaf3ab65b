"""`fit_mcmc`: the exact tempered posterior."""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import lax

from ssdl_ppl import checks
from ssdl_ppl.compiling import jit_loop
from ssdl_ppl.devices import full_precision
from ssdl_ppl.errors import ConvergenceWarning, DivergenceError
from ssdl_ppl.inference.diagnostics import Diagnostics, worst_case
from ssdl_ppl.inference.readings import outputs_of
from ssdl_ppl.inference.sampled import SampledPosterior
from ssdl_ppl.inference.sampling.draws import MOST_WORK, as_sites, refuse_if_too_large, work
from ssdl_ppl.inference.sampling.kernel import Chain, ChainState, Settings, Stats
from ssdl_ppl.inference.sampling.target import Active, Target
from ssdl_ppl.jobs import run_all
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.records import Setting
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.progress import progress_bar
from ssdl_ppl.storage import Record

_BLOCK = 50
"""Transitions per compiled call."""
_FIRST_LOOK, _LONGEST = 2000, 64_000
_KEPT_ENTRIES = 500_000
"""An adaptive run is thinned so that a chain holds about this many coefficients."""
_WORK_PER_CHAIN = 1.65e9
"""An adaptive run ends here at the latest: a few minutes for four chains on two cores."""
_GOAL_RHAT, _GOAL_ESS, _GOAL_SD_ERROR = 1.01, 1000, 0.025
_DIAGNOSED_ROWS = 200


class MCMCPosterior(SampledPosterior):
    """Draws from the exact posterior.

    Attributes
    ----------
    draws, sample_stats : dict of arrays with leading axes (chain, draw)
    diagnostics : Diagnostics
    """

    kind = "mcmc"
    diagnostics: Diagnostics

    def __repr__(self) -> str:
        return f"MCMCPosterior({self.diagnostics})"

    def doubt(self) -> str | None:
        if self.diagnostics.converged:
            return None
        return (
            f"The chains have not converged: {'; '.join(self.diagnostics.problems)}. Raise n_draws "
            "or, for divergences, target_accept; or use a smaller network."
        )

    def to_record(self) -> Record:
        return super().to_record() | {"diagnostics": asdict(self.diagnostics)}

    @classmethod
    def from_record(cls, record: Record, model: Callable[..., Any] | None) -> Self:
        self = super().from_record(record, model)
        self.diagnostics = Diagnostics(**record["diagnostics"])
        return self


class _Draws(NamedTuple):
    active: tuple[Active, ...]
    latents: dict[str, Any]
    stats: Stats


def fit_mcmc(
    model: Callable[..., Any],
    X: Any,
    y: Any,
    *,
    n_chains: int = 4,
    n_warmup: int | None = None,
    n_draws: int | None = None,
    target_accept: float | None = None,
    n_jobs: int | None = None,
    seed: int = 0,
    progress: bool = True,
    model_kwargs: Mapping[str, Any] | None = None,
    thinning: int = 1,
    n_temperatures: int | None = None,
    max_tree_depth: int | None = None,
    max_work: float | None = MOST_WORK,
) -> MCMCPosterior:
    """Sample the tempered posterior with `SparseNUTS`, from independent draws of the prior.

    Parameters
    ----------
    model : callable
        A `SparseBNN`, or a NumPyro model `model(X, y, **model_kwargs)` that calls `sparse_network`.
    X, y : arrays
    n_chains : int
    n_warmup : int, optional
    n_draws : int, optional
        Draws kept from each chain. By default the run doubles until R-hat is below 1.01, the ESS
        above 1,000 and every sd of f known to 2.5%, or until a fixed amount of work is spent.
    target_accept : float, optional
        By default 0.96 with smooth hidden units, and otherwise 0.85.
    n_jobs : int, optional
        How many chains run at once; by default one per core. It does not change the result.
    seed, progress, model_kwargs
        As for `fit_svi`.
    thinning : int
        Transitions per kept draw, when `n_draws` is given.
    n_temperatures, max_tree_depth : int, optional
        As for `SparseNUTS`.
    max_work : float or None
        The problem is refused if (rows + 100) × (T + 30) × (1 + S/40) is larger. None lifts this.

    Warns
    -----
    ConvergenceWarning
        If `.diagnostics.converged` is false.
    """
    started = time.perf_counter()
    problem = Problem.observed(model, X, y, model_kwargs)
    structure = problem.structure()
    refuse_if_too_large(problem.n_rows, structure.networks, max_work)
    settings = Settings(target_accept, n_temperatures, max_tree_depth)
    rng = np.random.default_rng(checks.whole_number("seed", seed, minimum=0))
    seeds = rng.integers(2**31, size=checks.whole_number("n_chains", n_chains)).tolist()
    n_warmup = checks.whole_number("n_warmup", 500 if n_warmup is None else n_warmup, minimum=0)
    chain = settings.chain(Target.of(jax.device_put(problem), structure), n_warmup)
    if n_draws is None:
        affordable = _WORK_PER_CHAIN / (
            work(problem.n_rows, structure.networks) * chain.n_temperatures
        )
        stages = _stages(int(np.clip(affordable, 500, _LONGEST)), structure.n_coefficients)
    else:
        thinning = checks.whole_number("thinning", thinning)
        stages = [(checks.whole_number("n_draws", n_draws, minimum=4) * thinning, thinning)]

    total = n_chains * (n_warmup + stages[-1][0])
    with progress_bar("Sampling", total, show=progress) as advance:
        runs = run_all(partial(_Run.warmed_up, chain, advance), seeds, n_jobs)
        for length, stride in stages:
            runs = run_all(partial(_Run.extended, chain, advance, length, stride), runs, n_jobs)
            posterior = _posterior(problem, chain, structure, runs, seed)
            found = posterior.diagnostics
            is_precise = found.min_ess > _GOAL_ESS and found.sd_error < _GOAL_SD_ERROR
            if found.converged and found.max_rhat < _GOAL_RHAT and is_precise:
                advance(n_chains * (stages[-1][0] - length))
                break
    posterior.seconds = time.perf_counter() - started
    if doubt := posterior.doubt():
        warnings.warn(doubt, ConvergenceWarning, stacklevel=2)
    return posterior


def _stages(longest: int, n_coefficients: int) -> list[tuple[int, int]]:
    """The length and stride at each look. Strides are powers of 2, so earlier draws thin evenly."""
    n_doublings = max(math.floor(math.log2(longest / _FIRST_LOOK)), 0)
    lengths = [longest >> i for i in range(n_doublings, -1, -1)]
    most_kept = max(_KEPT_ENTRIES // n_coefficients, _FIRST_LOOK)
    return [(length, 1 << ((length - 1) // most_kept).bit_length()) for length in lengths]


@jit_loop
def _start(chain: Chain, seed: int) -> ChainState:
    return chain.start(jax.random.key(seed))


@jit_loop
@full_precision()
def _advance(chain: Chain, state: ChainState) -> tuple[ChainState, _Draws]:
    def step(state: ChainState, _: None) -> tuple[ChainState, _Draws]:
        state, stats = chain.step(state)
        point = state.posterior_point()
        return state, _Draws(point.active, chain.target.latents(point), stats)

    return lax.scan(step, state, length=_BLOCK)


@dataclass(frozen=True)
class _Run:
    """One chain so far: its state, and the draws kept with the iteration that made each."""

    state: ChainState
    n_done: int
    iterations: np.ndarray
    draws: list[_Draws]

    @staticmethod
    def warmed_up(chain: Chain, advance: Callable[[float], None], seed: int) -> "_Run":
        state, n_blocks = _start(chain, seed), -(-chain.n_warmup // _BLOCK)
        for _ in range(n_blocks):
            state = jax.block_until_ready(_advance(chain, state)[0])
            advance(chain.n_warmup / n_blocks)
        return _Run(state, 0, np.zeros(0, int), [])

    @staticmethod
    def extended(
        chain: Chain, advance: Callable[[float], None], length: int, stride: int, run: "_Run"
    ) -> "_Run":
        state, iterations, draws = run.state, [run.iterations], list(run.draws)
        starts = range(run.n_done, length, _BLOCK)
        for start in starts:
            state, block = _advance(chain, state)
            iterations.append(np.arange(start, start + _BLOCK))
            draws.append(jax.device_get(block))
            advance(min(_BLOCK, length - start))
        made = np.concatenate(iterations)
        kept = (made % stride == 0) & (made < length)
        joined = jax.tree.map(lambda *parts: np.concatenate(parts)[kept], *draws)
        return _Run(state, run.n_done + len(starts) * _BLOCK, made[kept], [joined])


def _posterior(
    problem: Problem, chain: Chain, structure: Structure, runs: list[_Run], seed: int
) -> MCMCPosterior:
    active, latents, stats = jax.tree.map(
        lambda *chains: np.stack(chains), *(run.draws[0] for run in runs)
    )
    if not np.isfinite(stats.energy).all():
        raise DivergenceError(
            "The posterior density is not finite where the chains are. Standardise X and y, and "
            "check that y lies in the likelihood's support."
        )
    draws = as_sites(structure, active, latents, np.random.default_rng([seed, 1]))
    posterior = MCMCPosterior(
        Setting.of(problem),
        structure,
        draws,
        seed=seed,
        seconds=math.nan,
        sample_stats=stats._asdict(),
    )
    shape = stats.energy.shape
    outputs = posterior.evaluate(_some_outputs, problem, posterior.pooled)
    watched = [values.reshape(*shape, -1) for values in (outputs, *latents.values())]
    posterior.diagnostics = Diagnostics(
        *worst_case(np.concatenate(watched, axis=-1)),
        n_divergent=int(stats.diverging.sum()),
        n_draws=stats.diverging.size,
        swap_acceptance=float(stats.swap_acceptance.mean()),
        exchange_acceptance=float(stats.exchange_acceptance.mean()),
        chain_inclusion=np.concatenate(posterior.connections(draws), axis=-1).mean(1),
    )
    return posterior


def _some_outputs(problem: Problem, sites: Mapping[str, Any]) -> jax.Array:
    return outputs_of(problem, sites)[:: -(-problem.n_rows // _DIAGNOSED_ROWS)]

"""`fit_mcmc`: the exact tempered posterior."""

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import jax
import numpy as np

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import Model, Sites
from ssdl_ppl.errors import ConvergenceWarning, InputError
from ssdl_ppl.mcmc.cost import MOST_WORK, refuse_if_too_large, work
from ssdl_ppl.mcmc.gated import sampler as gated
from ssdl_ppl.mcmc.gated.data import ChainData
from ssdl_ppl.mcmc.tempered.density import JointDensity
from ssdl_ppl.mcmc.tempered.kernel import KernelOptions
from ssdl_ppl.mcmc.tempered.sampler import TemperedSampler
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.records import FitContext
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.posterior import Posterior

_FIRST_LOOK, _LONGEST = 2000, 64_000
_KEPT_ENTRIES = 500_000
"""An adaptive run is thinned so that a chain holds about this many coefficients."""
_WORK_PER_CHAIN = 1.65e9
"""An adaptive run ends here at the latest: a few minutes for four chains on two cores."""
_GATED_SHARE = 0.1
"""Of that work, for the gated sampler, whose unit of work takes ten times as long."""
_GOAL_RHAT, _GOAL_ESS, _GOAL_SD_ERROR = 1.01, 1000, 0.025
_MOST_TEMPERED_ACTIVE = 40
"""Up to this S, tempering and many swaps serve a gated network better than its own sampler."""


def fit_mcmc(
    model: Model,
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
    init: Any = None,
) -> Posterior:
    """Sample the tempered posterior by Markov chains, from independent draws of the prior.

    The kernel is `SparseNUTS`. A `SparseBNN` with gates and a Gaussian slab has one of its own,
    which serves with `init`, an S above 40, a dense linear model or a large problem, unless you
    set `n_temperatures`.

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
        By default 0.96 with smooth hidden units, and otherwise 0.85. For the gated kernel, 0.8.
    n_jobs : int, optional
        How many chains run at once; by default one per core. It does not change the result.
    seed, progress, model_kwargs
        As for `fit_svi`.
    thinning : int
        Transitions per kept draw, when `n_draws` is given.
    n_temperatures, max_tree_depth : int, optional
        As for `SparseNUTS`. The gated kernel always takes 2^`max_tree_depth` steps, by default 64.
    max_work : float or None
        The problem is refused if (rows + 100) × (T + 30) × (1 + S/40) is larger. None lifts this.
        For the gated kernel the last factor is 1/25, and there is no limit with `init`.
    init : posterior, dict of sites, or a list of them, optional
        For the gated kernel: the chains start from these in turn, at one draw of a posterior.

    Warns
    -----
    ConvergenceWarning
        If `.diagnostics.converged` is false.
    """
    started = time.perf_counter()
    problem = Problem.observed(model, X, y, model_kwargs)
    structure = problem.structure()
    settings = KernelOptions(target_accept, n_temperatures, max_tree_depth)
    rng = np.random.default_rng(checks.whole_number("seed", seed, minimum=0))
    seeds = rng.integers(2**31, size=limits.effort("n_chains", n_chains, "runs")).tolist()
    n_warmup = limits.effort("n_warmup", 500 if n_warmup is None else n_warmup, "steps", 0)
    is_gated = gated.can_sample(model) and n_temperatures is None
    if init is not None and not is_gated:
        raise InputError(
            "init needs a SparseBNN with gates and a Gaussian slab, and no n_temperatures."
        )
    sampler: Any
    cost = work(problem.n_rows, structure.networks)
    if is_gated and (init is not None or cost > MOST_WORK or not _needs_tempering(model)):
        cost = gated.work(problem.n_rows, structure.n_coefficients)
        refuse_if_too_large(cost, max_work if init is None else None)
        assert isinstance(model, SparseBNN)
        table, cost = ChainData(problem.X, problem.targets, model.levels), cost / _GATED_SHARE
        sampler = gated.GatedSampler(FitContext.of(problem), table, settings, n_warmup, seed)
    else:
        refuse_if_too_large(cost, max_work)
        chain = settings.chain(JointDensity.of(jax.device_put(problem), structure), n_warmup)
        sampler, cost = (
            TemperedSampler(problem, structure, chain, seed),
            cost * chain.n_temperatures,
        )
    if n_draws is None:
        longest = int(np.clip(_WORK_PER_CHAIN / cost, 500, _LONGEST))
        stages = _stages(longest, structure.n_coefficients)
    else:
        thinning = checks.whole_number("thinning", thinning)
        stages = [(limits.effort("n_draws", n_draws, "steps", 4) * thinning, thinning)]

    starts = zip(seeds, _starts(init, structure, seeds), strict=True)
    total = n_chains * (n_warmup + stages[-1][0])
    with progress_bar("Sampling", total, show=progress) as advance:
        runs = run_all(partial(sampler.warmed_up, advance), starts, n_jobs)
        for length, stride in stages:
            runs = run_all(partial(sampler.extended, advance, length, stride), runs, n_jobs)
            posterior = sampler.posterior(runs, length, stride)
            found = posterior.diagnostics
            is_precise = found.min_ess > _GOAL_ESS and found.sd_error < _GOAL_SD_ERROR
            if found.converged and found.max_rhat < _GOAL_RHAT and is_precise:
                advance(n_chains * (stages[-1][0] - length))
                break
    posterior.seconds = time.perf_counter() - started
    if doubt := posterior.convergence_problem():
        warnings.warn(doubt, ConvergenceWarning, stacklevel=2)
    return posterior


def _needs_tempering(model: Any) -> bool:
    """A dense linear model has no mask to swap and no units to relabel."""
    has_modes = bool(model.hidden) or model.n_active < model.n_coefficients
    return has_modes and model.n_active <= _MOST_TEMPERED_ACTIVE


def _stages(longest: int, n_coefficients: int) -> list[tuple[int, int]]:
    """The length and stride at each look. Strides are powers of 2, so earlier draws thin evenly."""
    n_doublings = max(math.floor(math.log2(longest / _FIRST_LOOK)), 0)
    lengths = [longest >> i for i in range(n_doublings, -1, -1)]
    most_kept = max(_KEPT_ENTRIES // n_coefficients, _FIRST_LOOK)
    return [(length, 1 << ((length - 1) // most_kept).bit_length()) for length in lengths]


def _starts(init: Any, structure: Structure, seeds: list[int]) -> Sequence[Sites | None]:
    if init is None:
        return [None] * len(seeds)
    size, starts = structure.n_coefficients, []
    shapes = {latent.name: np.shape(latent.typical) for latent in structure.latents}
    shapes |= {"mask": (size,), "slab": (size,)}
    given = init if isinstance(init, list | tuple) and init else [init]
    for start, seed in zip(cycle(given), seeds):
        if isinstance(start, Posterior):
            start = {name: values[0] for name, values in start.sample(1, seed).items()}
        sites = start if isinstance(start, Mapping) else {}
        if {name: np.shape(sites[name]) for name in shapes if name in sites} != shapes:
            raise InputError(f"init must be a posterior of this model, or sites shaped {shapes}.")
        if (count := np.count_nonzero(start["mask"])) != structure.networks[0].n_active:
            raise InputError(f"init has {count} active coefficients, unlike the model.")
        starts.append(start)
    return starts

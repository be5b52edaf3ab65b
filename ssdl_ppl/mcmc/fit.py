"""`fit_mcmc`: the exact tempered posterior."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl._runtime.own_warnings import warn
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import Model, Sites, TableLike
from ssdl_ppl.errors import ConvergenceWarning, InputError
from ssdl_ppl.mcmc.cost import MOST_WORK, gradient_work, refuse_if_too_large, work
from ssdl_ppl.mcmc.langevin.kernel import energy_error_for
from ssdl_ppl.mcmc.langevin.sampler import LangevinSampler
from ssdl_ppl.mcmc.sampler import Sampler, in_batches
from ssdl_ppl.mcmc.tempered.density import JointDensity
from ssdl_ppl.mcmc.tempered.hinges import has_hinges
from ssdl_ppl.mcmc.tempered.kernel import KernelOptions
from ssdl_ppl.mcmc.tempered.sampler import TemperedSampler
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.site_checks import checked_structure
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.diagnostics import Diagnostics
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.results import MCMCPosterior

_FIRST_CHECK = 2000
"""Transitions before the first check, if the work allows. With fewer, diagnostics are noisy."""
_LONGEST = 64_000
"""Transitions after which a run ends, however cheap they are."""
_KEPT_ENTRIES = 500_000
"""An adaptive run is thinned so that a chain holds about this many coefficients."""
_WORK_PER_CHAIN = 1.65e9
"""An adaptive run usually ends here: a few minutes for four chains on two cores."""
_N_FURTHER_DOUBLINGS, _NEARLY_MIXED_RHAT = 2, 1.2
"""A run that is then unconverged doubles again if it is below this R-hat, whose excess over 1
falls about in proportion to the length."""
_LANGEVIN_SHARE = 0.15
"""Of that work, for Langevin chains, whose unit of work takes longer."""
_HINGE_SHARE = 1.3
"""Of that work, for ReLU networks, which need the most and take less time over a unit of it."""
_GOAL_RHAT, _GOAL_ESS, _GOAL_SD_ERROR = 1.01, 1000, 0.025
"""A run stops early once it meets all three goals. Stricter ones cost time."""

type Start = Posterior | Mapping[str, ArrayLike]


def fit_mcmc(
    model: Model,
    X: TableLike,
    y: ArrayLike,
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
    init: Start | Sequence[Start] | None = None,
) -> MCMCPosterior:
    """Sample the tempered posterior by Markov chains, from independent draws of the prior.

    The prior decides the kernel: `SparseNUTS` for an `n_active`, and `SparseLangevin` for an
    `active_share`.

    Parameters
    ----------
    model : callable
        A `SparseBNN`, or a NumPyro model `model(X, y, **model_kwargs)` that calls `sparse_network`.
    X : array or DataFrame of shape (rows, features)
    y : array of shape (rows,)
    n_chains : int
        Independent chains, whose agreement the diagnostics measure.
    n_warmup : int, optional
        Transitions of each chain that adapt the kernel and are discarded; by default 500.
    n_draws : int, optional
        Draws kept from each chain. By default the run doubles until R-hat is below 1.01, the ESS
        above 1,000 and every sd of f known to 2.5%, or until a fixed amount of work is spent.
        Chains that have nearly converged by then get up to four times that work.
    target_accept : float, optional
        As for `SparseNUTS`. Langevin steps have no test to pass, but a value above 0.8 shortens
        them likewise, and they then have less bias and fewer divergences.
    n_jobs : int, optional
        How many chains run at once; by default one per core. It does not change the result.
    seed, progress, model_kwargs
        As for `fit_svi`.
    thinning : int
        Transitions per kept draw, when `n_draws` is given.
    n_temperatures, max_tree_depth : int, optional
        As for `SparseNUTS`, and only for it.
    max_work : float or None
        The problem is refused if (rows + 100) × (T + 30) × (1 + S/40) is larger. None lifts this.
        With an `active_share` the last factor is about 1/25. There is no limit with `init`.
    init : posterior, dict of sites, or a list of them, optional
        The chains start from these in turn, at one draw of a posterior.

    Returns
    -------
    MCMCPosterior
        With `draws` and `sample_stats`, whose leading axes are (chain, draw), and `diagnostics`.

    Warns
    -----
    ConvergenceWarning
        If `.diagnostics.converged` is false.

    Examples
    --------
    >>> from ssdl_ppl import SparseBNN
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(30, 2))
    >>> y = X[:, 0] + rng.normal(0, 0.5, 30)
    >>> model = SparseBNN(2, hidden=(), n_active=1, likelihood_power=0.9)
    >>> posterior = fit_mcmc(model, X, y, n_draws=500, n_temperatures=1, progress=False)
    >>> posterior.draws["mask"].shape
    (4, 500, 3)
    >>> posterior.feature_inclusion.round().tolist()
    [1.0, 0.0]
    """
    started = time.perf_counter()
    problem = Problem.observed(model, X, y, model_kwargs)
    structure = checked_structure(problem)
    options = KernelOptions(target_accept, n_temperatures, max_tree_depth)
    rng = np.random.default_rng(checks.whole_number("seed", seed, minimum=0))
    seeds = rng.integers(2**31, size=limits.effort("n_chains", n_chains, "runs")).tolist()
    n_warmup = limits.effort("n_warmup", 500 if n_warmup is None else n_warmup, "steps", 0)
    sampler, cost = _sampler(
        problem, structure, options, n_warmup, seed, max_work, init is not None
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
        runs = in_batches(
            lambda own: sampler.warmed_up(advance, [sampler.first_state(*x) for x in own]),
            starts,
            n_jobs,
        )
        for length, stride in stages:
            runs = in_batches(partial(sampler.extended, advance, length, stride), runs, n_jobs)
            posterior = sampler.posterior(runs, stride)
            if _meets_goals(posterior.diagnostics):
                advance(n_chains * (stages[-1][0] - length))
                break
    for _ in range(_N_FURTHER_DOUBLINGS if n_draws is None else 0):
        if not _is_nearly_mixed(posterior.diagnostics):
            break
        with progress_bar("Sampling on", n_chains * length, show=progress) as advance:
            length, stride = 2 * length, _stride(2 * length, structure.n_coefficients)
            runs = in_batches(partial(sampler.extended, advance, length, stride), runs, n_jobs)
            posterior = sampler.posterior(runs, stride)
    posterior.context = posterior.context.at_fit(X)
    posterior.seconds = time.perf_counter() - started
    if message := posterior.convergence_problem():
        warn(message, ConvergenceWarning)
    return posterior


def _sampler(
    problem: Problem,
    structure: Structure,
    options: KernelOptions,
    n_warmup: int,
    seed: int,
    max_work: float | None,
    has_init: bool,
) -> tuple[Sampler, float]:
    """The sampler that suits the problem, and what one of its transitions costs."""
    max_work = None if has_init else max_work
    if any(network.active_share for network in structure.networks):
        if options.n_temperatures is not None or options.max_tree_depth is not None:
            raise InputError(
                "n_temperatures and max_tree_depth are for SparseNUTS, and an active_share is "
                "sampled by SparseLangevin."
            )
        cost = gradient_work(problem.n_rows, structure.networks) / 25
        n_held = 0 if has_init else n_warmup // 2
        refuse_if_too_large(cost, max_work)
        sampler = LangevinSampler.of(
            problem, structure, n_warmup, n_held, energy_error_for(options.target_accept), seed
        )
        return sampler, cost / _LANGEVIN_SHARE
    cost = work(problem.n_rows, structure.networks)
    refuse_if_too_large(cost, max_work)
    chain = options.chain(JointDensity.of(jax.device_put(problem), structure), n_warmup)
    chain = replace(chain, first_cooling=1.0) if has_init else chain
    share = _HINGE_SHARE if all(map(has_hinges, structure.networks)) else 1
    return TemperedSampler(problem, structure, chain, seed), cost * chain.n_temperatures / share


def _meets_goals(found: Diagnostics) -> bool:
    is_precise = found.min_ess > _GOAL_ESS and found.sd_error < _GOAL_SD_ERROR
    return found.converged and found.max_rhat < _GOAL_RHAT and is_precise


def _is_nearly_mixed(found: Diagnostics) -> bool:
    """Divergences do not count, since a longer run has as large a share of them."""
    is_short = not replace(found, n_divergent=0).converged
    return is_short and found.max_rhat < _NEARLY_MIXED_RHAT


def _stages(longest: int, n_coefficients: int) -> list[tuple[int, int]]:
    """Length and stride at each check."""
    n_doublings = max(math.floor(math.log2(longest / _FIRST_CHECK)), 0)
    lengths = [longest >> i for i in range(n_doublings, -1, -1)]
    return [(length, _stride(length, n_coefficients)) for length in lengths]


def _stride(length: int, n_coefficients: int) -> int:
    """A power of 2, so that earlier draws thin evenly."""
    most_kept = max(_KEPT_ENTRIES // n_coefficients, _FIRST_CHECK)
    return 1 << ((length - 1) // most_kept).bit_length()


def _starts(init: object, structure: Structure, seeds: list[int]) -> Sequence[Sites | None]:
    if init is None:
        return [None] * len(seeds)
    starts = []
    shapes = {latent.name: np.shape(latent.typical) for latent in structure.latents}
    for network in structure.networks:
        shapes |= dict.fromkeys(map(network.site, ("mask", "slab")), (network.n_coefficients,))
    given = init if isinstance(init, list | tuple) and init else [init]
    for start, seed in zip(cycle(given), seeds):
        if isinstance(start, Posterior):
            start = {name: values[0] for name, values in start.sample(1, seed).items()}
        sites = start if isinstance(start, Mapping) else {}
        if {name: np.shape(sites[name]) for name in shapes if name in sites} != shapes:
            raise InputError(f"init must be a posterior of this model, or sites shaped {shapes}.")
        for network in structure.networks:
            count = np.count_nonzero(sites[network.site("mask")])
            if network.active_share is None and count != network.n_active:
                raise InputError(f"init has {count} active coefficients, unlike the model.")
        starts.append({name: np.asarray(sites[name], float) for name in shapes})
    return starts

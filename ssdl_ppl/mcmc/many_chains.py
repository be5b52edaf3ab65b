"""The default fit: short chains from good starts, added until another seed would agree.

Chains on a sharp posterior do not mix, however long they run. But they are independent, so the
spread of their means tells the error of the pooled answer, and more of them lower it.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl._runtime.jobs import run_all, run_together, takes_lockstep
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import Advance
from ssdl_ppl.mcmc.cost import gradient_work
from ssdl_ppl.mcmc.langevin.kernel import N_STEPS
from ssdl_ppl.mcmc.langevin.sampler import LangevinSampler, Run, by_chain
from ssdl_ppl.mcmc.starts.default import Starts
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior.diagnostics import (
    INCLUSION_PRECISION,
    enough_chains,
    monte_carlo_error,
    standard_errors,
)
from ssdl_ppl.posterior.posterior import Posterior

_FIRST_CHAINS = 4
_FULL_WORK = 4e5
"""A chain takes `n_steps` gradients up to this `gradient_work`, and then fewer by its root."""
_FEWEST_TRANSITIONS = 30
_BUDGET = 60 * 5e9
"""The work after which no chains are added, unless more were asked for: a minute of one core."""
_LENGTHENING_BUDGET = 6 * 5e9
_NEARLY_MIXED_RHAT = 1.25
"""Such chains are lengthened while that is cheap, since they can be made to converge."""
_KEPT_DRAWS, _KEPT_ENTRIES = (400, 1600), 1.5e6
"""The fewest and most draws of all chains that are stored, and the coefficients that they hold."""


def fit_many_chains(
    problem: Problem,
    n_steps: int,
    most_chains: int | None,
    precision: float,
    seed: int,
    n_jobs: int | None,
    show: bool | None,
    *,
    n_warmup: int | None = None,
    n_draws: int | None = None,
    thinning: int = 1,
) -> Posterior:
    """Every decision rests on counts of work, so the result depends on neither clock nor cores."""
    model, structure = problem.model, problem.structure()
    assert isinstance(model, SparseBNN)
    work = gradient_work(problem.n_rows, structure.networks)
    total = max(int(n_steps * min(_FULL_WORK / work, 1) ** 0.5) // N_STEPS, _FEWEST_TRANSITIONS)
    n_warmup = limits.effort("n_warmup", total // 3 if n_warmup is None else n_warmup, "steps", 0)
    stride, length = checks.whole_number("thinning", thinning), total - total // 3
    length = length if n_draws is None else limits.effort("n_draws", n_draws, "steps", 4) * stride
    guide_steps = math.ceil(n_steps * 2 / 3 * max(problem.n_rows / 1000, 1) ** 0.5)
    sampler = LangevinSampler.of(problem, structure, n_warmup, 0, seed)
    starts = Starts.of(model, problem.X, problem.targets, problem.row_arguments)

    def chain(advance: Advance, number: int) -> Run:
        own = int(np.random.default_rng([seed, number]).integers(2**31))
        run = sampler.begun(advance, own, starts.values(own, guide_steps))
        return sampler.extended(advance, length, stride, run)

    def cost(n_chains: int, length: int) -> float:
        return n_chains * (n_warmup + length) * N_STEPS * work

    if most_chains is None:
        most_chains = int(
            np.clip(_BUDGET / cost(1, length), _FIRST_CHAINS, enough_chains(precision))
        )
    n_first = min(_FIRST_CHAINS, most_chains)
    with progress_bar(
        f"Sampling {n_first} chains", n_first * (n_warmup + length), show=show
    ) as advance:
        if not takes_lockstep(n_jobs):  # The two programs compile side by side.
            first = (partial(sampler.compile, starts.blank()), partial(starts.values, 0, 1))
            run_all(lambda job: job(), first, n_jobs, local=True)
        runs = run_together(partial(chain, advance), range(n_first), n_jobs)
    while n_draws is None and cost(n_first, 2 * length) <= _LENGTHENING_BUDGET:
        found = sampler.posterior(runs, length, stride).diagnostics
        if replace(found, n_divergent=0).converged or not found.max_rhat < _NEARLY_MIXED_RHAT:
            break
        with progress_bar("Sampling on", n_first * length, show=show) as advance:
            length *= 2
            runs = run_together(partial(sampler.extended, advance, length, stride), runs, n_jobs)
    most_kept = np.clip(_KEPT_ENTRIES * (problem.n_rows + 150) / work, *_KEPT_DRAWS)
    while True:
        while n_draws is None and len(runs) * length / stride > most_kept and length >= 16 * stride:
            stride *= 2
        needed = len(runs) * _shortfall(runs, stride, precision) ** 2
        if not needed > len(runs) or len(runs) == most_chains:
            return sampler.posterior(runs, length, stride)
        # An error from few chains is itself uncertain, so their number at most doubles.
        numbers = range(len(runs), min(2 * math.ceil(min(needed / 2, len(runs))), most_chains))
        with progress_bar(
            f"Adding {len(numbers)} chains", len(numbers) * (n_warmup + length), show=show
        ) as advance:
            runs += run_together(partial(chain, advance), numbers, n_jobs)


def _shortfall(runs: list[Run], stride: int, precision: float) -> float:
    """The largest ratio of an error to what it should be."""
    kept = by_chain(runs, stride)
    inclusion_error = standard_errors(kept.connections).max() / INCLUSION_PRECISION
    return max(monte_carlo_error(kept.predictions), inclusion_error) / precision

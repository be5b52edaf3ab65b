"""The default fit: short chains from good starts, added until another seed would agree.

Chains on a sharp posterior do not mix, however long they run. But they are independent, so the
spread of their means tells the error of the pooled answer, and more of them lower it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ssdl_ppl._runtime import checks, devices, limits
from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.progress import ignore, progress_bar
from ssdl_ppl._runtime.types import Advance, Sites
from ssdl_ppl.mcmc.cost import WORK_PER_SECOND, gradient_work
from ssdl_ppl.mcmc.langevin.kernel import N_STEPS, energy_error_for
from ssdl_ppl.mcmc.langevin.sampler import LangevinSampler
from ssdl_ppl.mcmc.sampler import Run, by_chain, in_batches
from ssdl_ppl.mcmc.starts import sharp_peak
from ssdl_ppl.mcmc.starts.default import Starts
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior import diagnostics
from ssdl_ppl.posterior.results import MCMCPosterior

_FIRST_CHAINS, _FEWEST_TRANSITIONS = 4, 30
_FAINT, _FAINT_TRANSITIONS, _FAINT_WORK = 1.0, 90, 3.5e10
"""From this faintness gates mix, but need time: so many transitions, or this over the work."""
_VERY_FAINT = 3.0
"""The outputs then vary by a tenth of the noise's sd, or less."""
_FULL_WORK, _MOST_SHARE = 4e5, 0.75
"""A chain takes n_steps × √(this / `gradient_work`) gradients, but at most this share of them."""
_LEAST_ERROR_SHARE = 0.25
"""Of the usual energy error. It widens a small table's posterior most, whose steps are cheap."""
_FAINT_FULL_WORK, _FAINT_ERROR_SHARE = 1e8, 1 / 16
"""As those, for a faint signal. Long steps would throw a chain off an effect and close its gate."""
_BUDGET, _CONVERGING_BUDGET = 90, 14
"""In a core's nominal seconds: for all chains, and for lengthening the first to convergence."""
_MARGIN = 0.9
"""Of the precision. A fit tends to stop just when its errors are underestimated."""
_MOST_MIXING_SPREAD = 0.4
"""Chains whose means differ by fewer posterior sds are mixing, and gain from being longer."""
_FEWEST_TO_LENGTHEN, _MOST_LENGTHENING = 8, 4
"""Longer chains need no new warm-up, but with fewer of them the errors would be too uncertain."""
_KEPT_DRAWS, _KEPT_WORK = (400, 1600), 3e9
"""Draws of all chains that are stored: this over the `gradient_work`, within these limits."""


@dataclass(frozen=True)
class Plan:
    """Every decision rests on counts of work, so that neither clock nor cores change a result."""

    n_chains: int
    n_warmup: int
    length: int
    stride: int
    work: float
    longest: int
    """Chains are lengthened up to this for precision's sake. It is 0 if their length was given."""
    most_chains: int
    budget: float

    @classmethod
    def first(
        cls,
        work: float,
        n_steps: int,
        most_chains: int | None,
        precision: float,
        n_warmup: int | None = None,
        n_draws: int | None = None,
        thinning: int = 1,
        is_faint: bool = False,
    ) -> Self:
        share = min((_FULL_WORK / work) ** 0.5, _MOST_SHARE)
        total = max(int(share * n_steps) // N_STEPS, _FEWEST_TRANSITIONS)
        total = max(total, min(_FAINT_TRANSITIONS, int(_FAINT_WORK / work)) * is_faint)
        usual, stride = total * 2 // 5, checks.whole_number("thinning", thinning)
        n_warmup = limits.effort("n_warmup", usual if n_warmup is None else n_warmup, "steps", 0)
        length = (total - usual) * stride
        if n_draws is not None:
            length = limits.effort("n_draws", n_draws, "steps", 4) * stride
        longest = length * _MOST_LENGTHENING if n_draws is None else 0
        budget = math.inf if most_chains else _BUDGET
        most_chains = most_chains or diagnostics.enough_chains(precision)
        n_chains = min(_FIRST_CHAINS, most_chains)
        return cls(n_chains, n_warmup, length, stride, work, longest, most_chains, budget)

    @property
    def seconds(self) -> float:
        return self.n_chains * (self.n_warmup + self.length) * N_STEPS * self.work / WORK_PER_SECOND

    def resized(self, n_chains: int, length: int) -> Self:
        """Thinned, so that the memory and the saved file stay bounded."""
        stride, most_kept = self.stride, np.clip(_KEPT_WORK / self.work, *_KEPT_DRAWS)
        while self.longest and n_chains * length > most_kept * stride and length >= 16 * stride:
            stride *= 2
        return replace(self, n_chains=n_chains, length=length, stride=stride)

    def doubled(self) -> Self:
        return self.resized(self.n_chains, 2 * self.length)

    @property
    def n_converging_doublings(self) -> int:
        can_double = self.longest and self.n_chains <= _FIRST_CHAINS
        if not can_double or self.doubled().seconds > _CONVERGING_BUDGET:
            return 0
        return 1 + self.doubled().n_converging_doublings

    def more_precise(self, shortfall: float, is_mixing: bool) -> Self | None:
        """For errors that are `shortfall` times too large. None once the budget is spent."""
        is_worthwhile = is_mixing and shortfall > 1.2 and self.n_chains >= _FEWEST_TO_LENGTHEN
        if is_worthwhile and self.length < self.longest and self.doubled().seconds <= self.budget:
            return self.doubled()
        # In pairs, for two cores. An error from few chains is uncertain, so they at most double.
        wanted = 2 * math.ceil(self.n_chains * min(shortfall**2, 2) / 2)
        n_chains = int(min(wanted, self.most_chains, self.n_chains * self.budget / self.seconds))
        return self.resized(n_chains, self.length) if n_chains > self.n_chains else None


def fit_many_chains(
    problem: Problem,
    n_steps: int,
    most_chains: int | None,
    precision: float,
    seed: int,
    n_jobs: int | None,
    show: bool | None,
    target_accept: float | None = None,
    faint_model: SparseBNN | None = None,
    **lengths: Any,
) -> MCMCPosterior:
    """`problem` has a gated `SparseBNN` with an `active_share`. The rest is as in `fit_mcmc`.

    If a pilot finds the signal very faint, any `faint_model` replaces the problem's.
    """
    structure = problem.structure()
    work = gradient_work(problem.n_rows, structure.networks)
    plan = Plan.first(work, n_steps, most_chains, precision, **lengths)
    energy_error = _energy_error(target_accept, work / _FULL_WORK, _LEAST_ERROR_SHARE)
    sampler = LangevinSampler.of(problem, structure, plan.n_warmup, 0, energy_error, seed)
    plain = Starts.of(problem, n_steps)
    # The two programs compile side by side. An accelerator's chains are another program.
    jobs: list[Callable[[], Any]] = [plain.piloted]
    if not devices.accelerators():
        jobs.append(lambda: sampler.advanced(sampler.state_at(0, plain.blank()), 0))
    with progress_bar("Preparing", 1, show=show) as advance:
        starts: Starts = run_all(lambda job: job(), jobs, n_jobs, local=True)[0]
        advance(1)
    if faint_model is not None and starts.faintness > _VERY_FAINT:
        smaller = replace(problem, program=faint_model)
        effort = n_steps, most_chains, precision, seed, n_jobs, show
        return fit_many_chains(smaller, *effort, target_accept, **lengths)
    if starts.faintness > _FAINT:
        plan = Plan.first(work, n_steps, most_chains, precision, is_faint=True, **lengths)
        energy_error = _energy_error(target_accept, work / _FAINT_FULL_WORK, _FAINT_ERROR_SHARE)
        chain = replace(sampler.chain, n_warmup=plan.n_warmup, energy_error=energy_error)
        sampler = replace(sampler, chain=chain)

    def new_chains(advance: Advance, plan: Plan, numbers: list[int]) -> list[Run]:
        seeds = [int(np.random.default_rng([seed, number]).integers(2**31)) for number in numbers]

        def run_from(seeds: list[int], values: list[Sites], advance: Advance) -> list[Run]:
            runs = sampler.warmed_up(advance, list(map(sampler.state_at, seeds, values)))
            return sampler.extended(advance, plan.length, plan.stride, runs)

        runs = run_from(seeds, starts.values(seeds), advance)
        for k, (own, run) in enumerate(zip(seeds, runs, strict=True)):
            if sharp_peak.is_climbing(run.kept.stats["lp"], values := run.state[0].values):
                peak = sharp_peak.climbed(sampler.chain.density, values)
                (runs[k],) = run_from([own], [peak], ignore)
        return runs

    def carried_out(plan: Plan, runs: list[Run]) -> list[Run]:
        if not (numbers := range(len(runs), plan.n_chains)):
            with progress_bar("Sampling on", len(runs) * plan.length / 2, show=show) as advance:
                return in_batches(
                    partial(sampler.extended, advance, plan.length, plan.stride), runs, n_jobs
                )
        label = f"Sampling {len(numbers)}{' more' * bool(runs)} chain(s)"
        with progress_bar(
            label, len(numbers) * (plan.n_warmup + plan.length), show=show
        ) as advance:
            return runs + in_batches(partial(new_chains, advance, plan), numbers, n_jobs)

    runs: list[Run] = []
    following: Plan | None = plan
    while following is not None:
        plan, runs = following, carried_out(following, runs)
        following = _following(plan, runs, precision)
    return sampler.posterior(runs, plan.stride)


def _energy_error(target_accept: float | None, share: float, least_share: float) -> float:
    """This share of the usual error, unless the caller has set a target."""
    care = 1 if target_accept else min(max(share, least_share), 1)
    return care * energy_error_for(target_accept)


def _following(plan: Plan, runs: list[Run], precision: float) -> Plan | None:
    kept = by_chain([run._replace(kept=run.kept._replace(draws={})) for run in runs], plan.stride)
    error = diagnostics.monte_carlo_error(kept.predictions)
    is_mixing = error * plan.n_chains**0.5 < _MOST_MIXING_SPREAD
    if is_mixing and (n_doublings := plan.n_converging_doublings):
        found = replace(kept.diagnostics(), n_divergent=0)
        # By about this factor, each doubling lowers R-hat's excess over 1.
        is_in_reach = 1 + (found.max_rhat - 1) / 1.6**n_doublings < diagnostics.MOST_RHAT
        if is_in_reach and not found.converged:
            return plan.doubled()
    inclusion_error = diagnostics.standard_errors(kept.connections).max()
    shortfall = max(error, inclusion_error / diagnostics.INCLUSION_PRECISION) / (
        _MARGIN * precision
    )
    return plan.more_precise(shortfall, is_mixing) if shortfall > 1 else None

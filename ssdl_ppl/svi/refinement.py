"""From fitted guides to better draws: resample them, and then move them by the exact kernel.

A kernel that leaves the posterior invariant never takes a law farther from it, in KL. So the moves
add nothing to the bound, but they mend what no Gaussian factor holds: a latent's correlation with
the coefficients, the funnel of a scale and its effects, and modes that the ELBO all but ignores.
"""

import time
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from numpyro.distributions import constraints

from ssdl_ppl._runtime.own_warnings import held_back
from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.errors import ConvergenceWarning
from ssdl_ppl.mcmc.adaptive_tempering import systematic
from ssdl_ppl.mcmc.cost import gradient_work, work
from ssdl_ppl.mcmc.fit import fit_mcmc
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.results import GuidePosterior, RefinedPosterior
from ssdl_ppl.svi.mixture_bound import credited
from ssdl_ppl.svi.resampling import resampled_mixture, sites_of

MOST_WORK = 1e7
"""Of one transition. Beyond it even the fewest moves would take many minutes."""
_LANGEVIN_WORK = 0.16
"""A Langevin transition takes about as long as this much work for each unit of a gradient's."""
_BUDGETS = {"default": 1e8, "best": 6e8}
"""Transitions × their work, of all chains: a few seconds of a core, and about twenty."""
_MOST_CHAINS, _FEWEST_CHAINS = 8, 2
"""More chains start in more modes, and each needs a warm-up."""
_BLOCK, _MOST_BLOCKS = 50, {"default": 12, "best": 30}
"""A chain moves in blocks of this many transitions, after one of warm-up."""
_RUNGS = (3, 5)
"""The fewest and the most temperatures for the best guide. Hot ones find the rare modes."""


def transition_work(n_rows: int, structure: Structure) -> float:
    if any(network.active_share for network in structure.networks):
        return _LANGEVIN_WORK * gradient_work(n_rows, structure.networks)
    return work(n_rows, structure.networks)


def has_entangled_latents(model: object, structure: Structure) -> bool:
    """Whether it has effects beside the network's. A lone scale is taken for the noise's."""
    if isinstance(model, SparseBNN):
        return model.groups is not None
    own = [x for x in structure.latents if x.name not in structure.hyperprior_names]
    is_scale = [x.support is constraints.positive and not np.shape(x.typical) for x in own]
    return is_scale not in ([], [True])


def refined(
    fit: GuidePosterior,
    problem: Problem,
    counted: Problem,
    quality: str,
    n_jobs: int | None,
    progress: bool,
) -> RefinedPosterior:
    """`problem` may have an `active_share`, where `counted`, which `fit` is of, has an exact S."""
    started, rng = time.perf_counter(), np.random.default_rng([fit.seed or 0, 2**31])
    n_blocks = _BUDGETS[quality] / _BLOCK / transition_work(problem.n_rows, problem.structure())
    n_temperatures = 1
    if quality == "best" and counted is problem:
        n_temperatures = int(np.clip(n_blocks / _MOST_CHAINS / _MOST_BLOCKS[quality], *_RUNGS))
    n_blocks /= n_temperatures
    n_chains = int(np.clip(n_blocks // 4, _FEWEST_CHAINS, _MOST_CHAINS))
    n_draws = _BLOCK * int(np.clip(n_blocks // n_chains - 1, 1, _MOST_BLOCKS[quality]))
    report = fit.report
    if quality == "best":
        components = fit.source.components
        uploaded = jax.device_put(counted)
        kept, weights, bound, credit = resampled_mixture(components, uploaded, rng, n_jobs)
        # Each draw is used once before any is used again.
        owners, pools = systematic(weights, n_chains, rng), list(map(sites_of, kept, components))
        starts = [_one(pools[k], number) for number, k in enumerate(owners)]
        elbo, error = credited(bound, credit)
        report = replace(report, elbo=elbo, elbo_se=error, credit=credit.value)
    else:
        pool = fit.source.draw(rng, n_chains)
        starts = [_one(pool, number) for number in range(n_chains)]
    options: dict[str, Any] = {"n_chains": n_chains, "n_warmup": _BLOCK, "n_draws": n_draws}
    if counted is problem:
        options["n_temperatures"] = n_temperatures
    options |= {"seed": fit.seed, "n_jobs": n_jobs, "progress": progress}
    with held_back(ConvergenceWarning):  # Each chain is meant to stay near its own start.
        chains = fit_mcmc(
            problem.model,
            problem.X,
            problem.targets,
            init=starts,
            model_kwargs=problem.kwargs,
            **options,
        )
    context = replace(chains.context, columns=fit.context.columns)
    seconds = fit.seconds + time.perf_counter() - started
    return RefinedPosterior(context, chains.source, report, fit.seed, seconds, fit)


def _one(draws: Sites, number: int) -> Sites:
    return {name: values[number % len(values)] for name, values in draws.items()}

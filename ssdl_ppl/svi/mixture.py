"""From the best starts to a mixture of guides, with the weights that maximise its ELBO."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl.errors import InputError
from ssdl_ppl.guides.factorised import FactorisedGuide
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.slabs.gaussian import GaussianSlab
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.svi.elbo import Estimate, exact_elbo
from ssdl_ppl.svi.mixture_bound import Overlaps, weighted
from ssdl_ppl.svi.schedule import Schedule
from ssdl_ppl.svi.starts import Run, Runner, Start

STARTS_PER_COMPONENT = 2
"""The better half are kept. A good optimum is rare, and a poor one gets no weight."""
_MOST_CORRELATED = 200
"""Up to this S the components get full covariance, whose steps cost S²."""
_N_BLOCKS = 2
"""Of draws for the ELBOs that set the weights. Their error only costs a little of the bound."""
_LEAST_WEIGHT = 1e-4
"""A lighter component is dropped, since few users draw enough to meet it."""


class Weighted(NamedTuple):
    runs: list[Run]
    """The heaviest first."""
    weights: np.ndarray
    elbo: Estimate
    """The weighted mean of the runs' own."""
    credit: Estimate


def can_correlate(structure: Structure) -> bool:
    return all(
        isinstance(network.slab, GaussianSlab) and network.n_active <= _MOST_CORRELATED
        for network in structure.networks
    )


def continued(
    runs: list[Run], runner: Runner, guide: FactorisedGuide, first_number: int, n_jobs: int | None
) -> list[Run]:
    """Each run trained further as a `guide` of another family."""
    schedule = Schedule.default(guide.harden_at, warm=True)
    later = replace(
        runner,
        trainer=replace(runner.trainer, guide=guide),
        schedules=(schedule,),
        measure=partial(exact_elbo, runner.uploaded, guide, n_blocks=1),
    )

    def trained(rank: int) -> Run:
        start = Start(runner.trainer.guide, runs[rank].params)
        return replace(later, start=start).run(first_number + rank)

    return run_all(trained, range(len(runs)), n_jobs, local=True)


def mixed(
    runs: list[Run], problem: Problem, guide: FactorisedGuide, rng: np.random.Generator
) -> Weighted | None:
    """None if every run has diverged."""
    if own_params := set(runs[0].params) - set(guide.initial_params(np.zeros)):
        raise InputError(
            f"The model has the numpyro.param site(s) {sorted(own_params)}, which each component "
            "would set differently. Give them priors, or use n_components=1."
        )
    rough = [exact_elbo(problem, guide, run.params, rng, _N_BLOCKS).value for run in runs]
    if not len(finite := np.flatnonzero(np.isfinite(rough))):
        return None
    runs, even = [runs[k] for k in finite], np.full(len(finite), 1 / len(finite))
    laws = [guide.fitted_laws(run.params) for run in runs]
    weights = Overlaps(guide.architectures, laws, even, rng).best_weights(np.take(rough, finite))
    kept = [k for k in np.argsort(-weights) if weights[k] >= _LEAST_WEIGHT * weights.max()]
    runs, laws = [runs[k] for k in kept], [laws[k] for k in kept]
    weights = weights[kept] / weights[kept].sum()

    # Fresh draws, because those that chose the weights are biased in their favour.
    elbos = [exact_elbo(problem, guide, run.params, rng) for run in runs]
    for run, elbo in zip(runs, elbos, strict=True):
        run.history[-1, -2:] = elbo
    credit = Overlaps(guide.architectures, laws, weights, rng).credit(weights)
    return Weighted(runs, weights, weighted(elbos, weights), credit)

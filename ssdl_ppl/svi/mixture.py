"""From the best starts to a mixture of guides, with the weights that maximise its ELBO."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ssdl_ppl.guides.factorised import FactorisedGuide
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.slabs.gaussian import GaussianSlab
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.svi.elbo import Estimate, exact_elbo
from ssdl_ppl.svi.mixture_bound import Overlaps, weighted
from ssdl_ppl.svi.schedule import Schedule
from ssdl_ppl.svi.starts import Run, Runner, Start, Training, trained

STARTS_PER_COMPONENT = 2
"""The better half are kept. A good optimum is rare, and a poor one gets no weight."""
DEFAULT_COMPONENTS, BEST_COMPONENTS, BEST_STARTS = 6, 16, 24
"""The most of the starts that are mixed by default, and the effort for the best guide."""
DEFAULT_STEP_SHARE, BEST_STEP_SHARE = 0.75, 3
"""Of a start's steps, in which a component learns its covariance. They are cheap, and pay well."""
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
    runs: list[Run],
    runner: Runner,
    guide: FactorisedGuide,
    n_steps: int,
    first_number: int,
    n_jobs: int | None,
) -> list[Run]:
    """Each run trained further as a `guide` of another family."""
    schedule = Schedule.default(guide.harden_at, warm=True)
    later = replace(
        runner,
        trainer=replace(runner.trainer, guide=guide, n_steps=n_steps),
        schedules=(schedule,),
        measure=partial(exact_elbo, runner.uploaded, guide, n_blocks=1),
    )

    def begun(rank: int) -> Training:
        start = Start(runner.trainer.guide, runs[rank].params)
        return replace(later, start=start).begun(first_number + rank)

    return trained(later, begun, range(len(runs)), n_jobs)


def mixed(
    runs: list[Run], problem: Problem, guide: FactorisedGuide, rng: np.random.Generator
) -> Weighted | None:
    """None if every run has diverged."""
    rough = [exact_elbo(problem, guide, run.params, rng, _N_BLOCKS).value for run in runs]
    if not len(finite := np.flatnonzero(np.isfinite(rough))):
        return None
    runs, even = [runs[k] for k in finite], np.full(len(finite), 1 / len(finite))
    laws = [guide.fitted_laws(run.params) for run in runs]
    weights = Overlaps.drawn(guide.architectures, laws, even, rng).best_weights(
        np.take(rough, finite)
    )
    kept = [k for k in np.argsort(-weights) if weights[k] >= _LEAST_WEIGHT * weights.max()]
    runs, laws = [runs[k] for k in kept], [laws[k] for k in kept]
    weights = weights[kept] / weights[kept].sum()

    # Fresh draws, because those that chose the weights are biased in their favour.
    elbos = [exact_elbo(problem, guide, run.params, rng) for run in runs]
    for run, elbo in zip(runs, elbos, strict=True):
        run.history[-1, -2:] = elbo
    credit = Overlaps.drawn(guide.architectures, laws, weights, rng).credit(weights)
    return Weighted(runs, weights, weighted(elbos, weights), credit)

"""A fit with all its probability on one mask."""

import math
from dataclasses import replace

import numpy as np

from ssdl_ppl._runtime.types import Array
from ssdl_ppl.guides.families.moments import MomentsFamily
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior.guide_draws import GuideDraws
from ssdl_ppl.posterior.posterior import bnn_of
from ssdl_ppl.posterior.reports import ELBOReport
from ssdl_ppl.posterior.results import GuidePosterior
from ssdl_ppl.svi.elbo import exact_elbo
from ssdl_ppl.svi.mixture_bound import credited, symmetry_credit


def on_single_mask(data: Problem, seed: int, fit: GuidePosterior) -> GuidePosterior:
    """Reduce the guide to its likeliest mask, with improbable coefficients moved to dead units.

    The coefficients that S leaves over are spread so thinly across the dead units that a weight on
    noise can be likelier than each of them. The move is undone if it lowers the ELBO by more than
    the prior charges, log(T/S) for each, as when identical inputs share one weight.
    """
    source = fit.source
    assert isinstance(source, GuideDraws)
    (family,), model = source.factorised.families, bnn_of(fit)
    assert isinstance(family, MomentsFamily)
    problem, architecture = Problem.of(model, *data.args), model.architecture

    def at(score: Array) -> GuidePosterior:
        params = family.on_likeliest_mask(fit.params | {"mask_score": score})
        rng, single = np.random.default_rng(seed), GuideDraws(fit.structure, source.guide, params)
        elbo = exact_elbo(problem, source.factorised, params, rng)
        # Relabelling would spread the spare coefficients again, and they would not pay.
        credit = symmetry_credit([architecture], single.laws, rng, is_live_only=True)
        report = ELBOReport(
            *credited(elbo, credit), problem.n_rows, training=fit.training, credit=credit.value
        )
        return replace(fit, source=single, report=report)

    score, is_probable = fit.params["mask_score"], fit.inclusion_probability > 0.5
    is_live = architecture.feeds(architecture.reaches_output(is_probable))
    is_improbable = is_live & ~is_probable
    likeliest = at(score)
    n_moved = (is_improbable & (likeliest.params["mask_score"] > 0)).sum()
    if not n_moved:
        return likeliest
    leaner = at(score - (np.ptp(score) + 1) * is_improbable)
    prior_cost = n_moved * math.log(model.n_coefficients / model.network.n_active)
    return leaner if likeliest.elbo - leaner.elbo < prior_cost else likeliest

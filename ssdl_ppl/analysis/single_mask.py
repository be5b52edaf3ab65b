"""A fit with all its probability on one mask."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior.guide_draws import GuideDraws
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.reports import ELBOReport
from ssdl_ppl.svi.elbo import exact_elbo


def on_single_mask(data: Problem, seed: int, fit: Any) -> Posterior:
    """Pin to the likeliest mask, with its improbable coefficients moved to dead units.

    Spare coefficients are spread so thinly over the dead places that a weight on noise can outrank
    each of them. The move is given up if it loses more than a place costs, log(T/S) each, as when
    identical inputs share one weight.
    """
    source = fit.source
    (family,), model = source.factorised.families, fit.model
    problem, architecture = Problem.of(model, *data.args), model.architecture

    def at(score: np.ndarray) -> Posterior:
        params = family.on_likeliest_mask(fit.params | {"mask_score": score})
        elbo = exact_elbo(problem, source.factorised, params, np.random.default_rng(seed))
        report = ELBOReport(*elbo, problem.n_rows, training=fit.training)
        return replace(fit, source=GuideDraws(fit.structure, source.guide, params), report=report)

    score, is_probable = fit.params["mask_score"], fit.inclusion_probability > 0.5
    is_doubtful = architecture.feeds(architecture.reaches_output(is_probable)) & ~is_probable
    likeliest = at(score)
    n_doubtful = (is_doubtful & (likeliest.params["mask_score"] > 0)).sum()
    if not n_doubtful:
        return likeliest
    leaner = at(score - (np.ptp(score) + 1) * is_doubtful)
    price = n_doubtful * math.log(model.n_coefficients / model.n_active)
    return leaner if likeliest.elbo - leaner.elbo < price else likeliest

"""From a fitted guide to the search, and back to the parameters of a guide."""

import math
from collections.abc import Mapping

import numpy as np

from ssdl_ppl.guides.factorised import FactorisedGuide
from ssdl_ppl.guides.families.base import Params
from ssdl_ppl.guides.families.moments import LOGIT_GAIN, MomentsFamily
from ssdl_ppl.likelihoods import Normal
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.svi.rewiring.linearised import LeastSquares
from ssdl_ppl.svi.rewiring.search import rewired

_SURE_LOGIT = 30.0
"""The logits' largest size. With a smaller one, more draws leave the mask that was found."""
_INSIDE_BOUND = 0.97
"""The search's share of a uniform slab's bound. A factor needs room on both sides."""


def can_rewire(model: object, model_kwargs: Mapping[str, object] | None = None) -> bool:
    return (
        isinstance(model, SparseBNN)
        and not model_kwargs
        and model.is_as_in_paper
        and type(model.likelihood) is Normal
        and isinstance(model.activation, str)
    )


def likeliest_coefficients(guide: FactorisedGuide, params: Params) -> np.ndarray:
    """The means on the likeliest mask of a guide with one `MomentsFamily`."""
    ((family, own),) = guide.by_family(params)
    assert isinstance(family, MomentsFamily)
    return np.where(family.on_likeliest_mask(own)["mask_score"] > 0, family.factors(own).mean, 0.0)


def rewired_params(
    problem: Problem, theta: np.ndarray, like: Params, rng: np.random.Generator
) -> Params:
    """Search from `theta`, and centre a guide on the result. `like` has the guide's other sites."""
    model = problem.model
    assert isinstance(model, SparseBNN)
    assert isinstance(model.likelihood, Normal)
    least_squares = LeastSquares(
        model.architecture,
        np.ascontiguousarray(problem.X.T, float),
        problem.targets.astype(float),
        model.likelihood_power,
        model.likelihood.sd,
        model.slab.width,
        _INSIDE_BOUND * getattr(model.slab, "bound", math.inf),
    )
    found = rewired(least_squares.at(theta.astype(float)), model.network.n_active, rng)

    # Spare coefficients are free where they feed a dead unit. Elsewhere they must stay small.
    architecture, prior_precision = model.architecture, model.slab.width**-2
    matters = architecture.feeds(architecture.reaches_output(found.theta))
    precision = prior_precision + matters * found.row_precision * problem.n_rows
    precision[found.live] = found.precision.diagonal()
    logits = np.where(matters, -_SURE_LOGIT, 0.0)
    logits[found.live] = found.precision.diagonal() * found.values**2 / 2 - found.costs
    loc, spread = model.slab.params_for(found.theta, precision**-0.5)
    params = {
        "mask_score": logits.clip(max=_SURE_LOGIT) / LOGIT_GAIN,
        "slab_loc": loc,
        "slab_spread": spread,
    }
    if model.likelihood.sd is None:
        params["noise_sd_loc"] = np.log(found.noise_sd)
    return like | params

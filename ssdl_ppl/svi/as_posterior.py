"""`as_posterior`: the result of NumPyro's own `SVI`, with its exact ELBO."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from numpyro.infer.autoguide import AutoLaplaceApproximation

from ssdl_ppl._runtime.types import Array, Model, TableLike
from ssdl_ppl.errors import DivergenceError
from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.site_checks import checked_structure
from ssdl_ppl.posterior.context import FitContext
from ssdl_ppl.posterior.guide_draws import CustomGuideDraws, GuideDraws
from ssdl_ppl.posterior.reports import ELBOReport
from ssdl_ppl.posterior.results import GuidePosterior, OwnGuidePosterior
from ssdl_ppl.svi.autoguides import laplace_gaussian, refuse_point_mass
from ssdl_ppl.svi.elbo import Estimate, exact_elbo, n_reported_draws
from ssdl_ppl.svi.mixture_bound import credited, symmetry_credit


def as_posterior(
    model: Model,
    guide: Model,
    params: Mapping[str, Array],
    X: TableLike,
    y: ArrayLike,
    *,
    seed: int = 0,
    model_kwargs: Mapping[str, object] | None = None,
) -> GuidePosterior | OwnGuidePosterior:
    """Turn the result of NumPyro's own `SVI` into a posterior, and measure its ELBO on (X, y).

    Parameters
    ----------
    model : callable
        A `SparseBNN`, or a NumPyro model that calls `sparse_network`.
    guide : callable
        A `SpikeSlabGuide` or your own. Yours must draw exactly S active coefficients. It may leave
        out the mask when S = T, as `AutoNormal` on `handlers.block(..., hide=["mask"])` does.
        `AutoLaplaceApproximation` gives its Gaussian. A point, as from `AutoDelta`, is refused.
    params : dict
        `SVIRunResult.params`.
    X, y : arrays of shapes (rows, features) and (rows,)
        The training data.
    seed : int
        For the draws that estimate the ELBO.
    model_kwargs : dict, optional
        The model's other arguments.

    Returns
    -------
    GuidePosterior or OwnGuidePosterior
        With `elbo` and `elbo_se`.

    Raises
    ------
    DivergenceError
        If the ELBO is not finite.

    Examples
    --------
    >>> import jax, optax
    >>> from numpyro.infer import SVI
    >>> from ssdl_ppl import SparseBNN, SparseELBO
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> model = SparseBNN(4, (), 1, likelihood_power=0.9)
    >>> guide = SpikeSlabGuide(model)
    >>> svi = SVI(model, guide, optax.adam(0.01), SparseELBO(1000))
    >>> params = svi.run(jax.random.key(0), 1000, X, X[:, 2], progress_bar=False).params
    >>> as_posterior(model, guide, params, X, X[:, 2]).sample_coefficients(10).shape
    (10, 5)
    """
    problem = Problem.observed(model, X, y, model_kwargs)
    structure, rng = checked_structure(problem), np.random.default_rng(seed)
    source: GuideDraws | CustomGuideDraws
    if isinstance(guide, SpikeSlabGuide):
        guide = guide.for_model(model)
        factorised = guide.build(structure)
        factorised.check_params(params)
        elbo = exact_elbo(problem, factorised, params, rng)
        source = GuideDraws(structure, guide, params)
    else:
        if isinstance(guide, AutoLaplaceApproximation):
            guide = laplace_gaussian(guide, params, problem)
        source = CustomGuideDraws(structure, problem, guide, params)
        refuse_point_mass(source)
        n_draws = n_reported_draws(problem.n_rows, structure.n_coefficients)
        elbo = Estimate.of_mean(source.log_weights(rng, n_draws))
    if not math.isfinite(elbo.value):
        raise DivergenceError(
            "The guide's ELBO is not finite: its fit diverged, or it draws outside the prior's "
            "support. Try a smaller learning rate, and standardise the data."
        )
    context = FitContext.of(problem).at_fit(X)
    if isinstance(source, CustomGuideDraws):
        return OwnGuidePosterior(context, source, ELBOReport(*elbo, problem.n_rows))
    credit = symmetry_credit(source.factorised.architectures, source.laws, rng)
    report = ELBOReport(*credited(elbo, credit), problem.n_rows, credit=credit.value)
    return GuidePosterior(context, source, report)

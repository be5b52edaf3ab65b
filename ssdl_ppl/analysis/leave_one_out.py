"""PSIS leave-one-out cross-validation under a tempered likelihood."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from numpyro.handlers import Messenger
from scipy.special import logsumexp

from ssdl_ppl._runtime.own_warnings import warn
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import ApproximationWarning, InputError
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.quantities import tempered_log_likelihood_of
from ssdl_ppl.posterior.results import VariationalPosterior
from ssdl_ppl.posterior.stored_draws import pooled

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData


def loo(
    posterior: Posterior,
    X: TableLike,
    y: ArrayLike,
    *,
    n_draws: int | None = None,
    seed: int = 0,
    model_kwargs: Mapping[str, object] | None = None,
) -> "ELPDData":
    """Estimate each training row's log density under the posterior fitted without it.

    Leaving row i out reweights the draws by p_i^-α, while its score is the untempered p_i.
    `arviz.loo` uses one power for both, so it is right only when α = 1.

    A `sample_weight` of 2 is the row twice: each copy is left out in turn, and both are scored.
    A row whose weight is below 1 is left out whole.

    Parameters
    ----------
    posterior : Posterior
    X : array or DataFrame of shape (rows, features)
    y : array of shape (rows,)
        With X, the very rows that it was fitted to, in their order.
    n_draws : int, optional
        The most for each chain. By default a sampler gives all it holds, and a guide 1,000.
    seed : int
    model_kwargs : mapping, optional
        By default the fit's.

    Returns
    -------
    arviz.ELPDData
        With pointwise values, each times its row's weight; a row of weight 0 has none. Pass it,
        not a tree, to `arviz.compare`.

    Warns
    -----
    ApproximationWarning
        On a guide, whose draws cannot be reweighted to a refit. Score it on held-out rows.

    Examples
    --------
    >>> import numpy as np
    >>> from ssdl_ppl import SparseBNN, fit_mcmc, loo
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100)
    >>> model = SparseBNN(3, (), 2, likelihood_power=0.99)
    >>> posterior = fit_mcmc(model, X, y, n_warmup=200, n_draws=500, progress=False)
    >>> result = loo(posterior, X, y)
    >>> result.elpd_i.shape, bool(-75 < result.elpd < -60)
    ((100,), True)
    """
    import arviz as az

    problem = posterior.problem(X, y, model_kwargs)
    if problem.digest() != posterior.context.data_hash:
        raise InputError(
            "loo needs the very rows that the posterior was fitted to, in their order. "
            "For other rows, use log_predictive_density."
        )
    if isinstance(posterior, VariationalPosterior):
        warn(
            "These draws come from a guide, not the posterior, so leave-one-out estimates from "
            "them are unreliable. Score the fit on held-out rows, or use fit_mcmc.",
            ApproximationWarning,
        )
    weights = _weights(problem)
    rows = np.flatnonzero(weights)
    tree, weights = posterior.tree(problem, None, n_draws, seed), weights[rows]
    tree = tree.isel(row=rows)
    log_likelihood = tree["log_likelihood"].to_dataset()["y"]
    draws = pooled(posterior.chains(n_draws, seed)[0])  # Those in the tree.
    terms = posterior.source.evaluate(tempered_log_likelihood_of, problem, draws)[:, rows]
    terms /= np.maximum(weights, 1)
    tempered = log_likelihood.copy(data=terms.reshape(log_likelihood.shape))
    efficiency = float(
        np.nan_to_num(az.ess(log_likelihood, method="mean", relative=True).mean(), nan=1.0)
    )
    # `psislw` negates its input, which makes the ratios p^-α.
    log_weights, pareto_k = tempered.azstats.psislw(dim=["chain", "draw"], r_eff=efficiency)
    once = az.loo(tree, pointwise=True, log_weights=log_weights, pareto_k=pareto_k, reff=efficiency)
    scores = once.elpd_i.to_numpy()
    within = logsumexp(log_likelihood.to_numpy(), (0, 1)) - math.log(len(terms))
    return replace(
        once,
        elpd=float(weights @ scores),
        se=math.sqrt(weights @ (scores - np.average(scores, weights=weights)) ** 2),
        p=float(weights @ (within - scores)),
        elpd_i=once.elpd_i * weights,
    )


def _weights(problem: Problem) -> np.ndarray:
    """Those of a `SparseBNN`, under any handlers. In another model they cannot be told from α."""
    model = problem.model
    while isinstance(model, Messenger):
        model = model.fn
    weights = problem.row_arguments.sample_weight if isinstance(model, SparseBNN) else None
    return np.ones(problem.n_rows) if weights is None else np.ravel(weights).astype(float)

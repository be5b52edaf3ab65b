"""Every family, a mixture and a dense AutoNormal against the exact posterior at several α."""

import warnings
from dataclasses import replace
from functools import partial
from itertools import product

import jax
import numpy as np
import optax
from numpyro import handlers
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from problem import N_STEPS, QUICK, X, model, y

from ssdl_ppl import MismatchWarning, SpikeSlabGuide, as_posterior, fit_smc, fit_svi, run_study

EFFORT = {"n_steps": 1500, "n_starts": 1} if QUICK else {}


def fit_dense(sparse, X, y, seed):
    """All coefficients are active, so the mask is fixed and AutoNormal never sees it."""
    dense = replace(sparse, n_active=sparse.n_coefficients)
    ones = {"mask": np.ones(dense.n_coefficients, int)}
    unmasked = handlers.block(handlers.substitute(dense, ones), hide=["mask"])
    guide = AutoNormal(unmasked)
    svi = SVI(
        unmasked, guide, optax.adam(optax.cosine_decay_schedule(0.03, N_STEPS)), Trace_ELBO(4)
    )
    params = svi.run(jax.random.key(seed), N_STEPS, X, y, progress_bar=False).params
    return as_posterior(dense, guide, params, X, y, seed=seed)


def fit_family(model, X, y, seed, **family):
    guide = SpikeSlabGuide(model, **family)
    return fit_svi(model, X, y, guide=guide, seed=seed, n_components=1, progress=False, **EFFORT)


powers = (0.5, 1.0) if QUICK else (0.25, 0.5, 1.0)
models = {power: replace(model, likelihood_power=power) for power in powers}
methods = {
    f"{mask}/{covariance}": partial(fit_family, mask=mask, covariance=covariance)
    for mask, covariance in product(("moments", "relaxed", "enumerated"), ("diagonal", "full"))
}
methods["mixture"] = partial(fit_svi, n_components=4, n_steps=EFFORT.get("n_steps"))
methods["best"] = partial(fit_svi, quality="best", n_steps=EFFORT.get("n_steps"))
methods["dense AutoNormal"] = fit_dense
# SMC gives log Z, and so each guide's KL from the posterior.
reference = partial(fit_smc, n_particles=128 if QUICK else 1024)

# The dense network is another model than the reference's, as is meant.
with warnings.catch_warnings(action="ignore", category=MismatchWarning):
    table = run_study(models, methods, X, y, X_test=X, reference=reference)

shown = ["model", "method", "mean_error", "sd_ratio", "worst_sd_ratio", "inclusion_error"]
# What a guide gains from being averaged over the network's symmetries, and from mixing.
table["credit"] = [fit and fit.elbo_credit for fit in table["fit"]]
print(
    table[[*shown, "elbo_gap", "credit"]]
    .rename(columns={"model": "α"})
    .round(2)
    .to_string(index=False)
)
for failed in table.dropna(subset="error").itertuples():
    print(f"{failed.method} failed at α = {failed.model}: {failed.error}")

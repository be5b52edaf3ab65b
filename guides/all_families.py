"""Every family, and a dense AutoNormal network, against the exact posterior at several α."""

import time
from dataclasses import replace
from itertools import product

import jax
import numpy as np
import optax
import pandas as pd
from numpyro import handlers
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from problem import N_STEPS, QUICK, X, exact, model, y

from ssdl_ppl import SpikeSlabGuide, as_posterior, compare, fit_smc, fit_svi


def fit_dense(sparse):
    """All coefficients are active, so the mask is fixed and AutoNormal never sees it."""
    started = time.perf_counter()
    dense = replace(sparse, n_active=sparse.n_coefficients)
    ones = {"mask": np.ones(dense.n_coefficients, int)}
    unmasked = handlers.block(handlers.substitute(dense, ones), hide=["mask"])
    guide = AutoNormal(unmasked)
    svi = SVI(
        unmasked, guide, optax.adam(optax.cosine_decay_schedule(0.03, N_STEPS)), Trace_ELBO(4)
    )
    params = svi.run(jax.random.key(0), N_STEPS, X, y, progress_bar=False).params
    posterior = as_posterior(dense, guide, params, X, y)
    posterior.seconds = time.perf_counter() - started
    return posterior


rows = []
for power in (0.5, 1.0) if QUICK else (0.25, 0.5, 1.0):
    tempered = replace(model, likelihood_power=power)
    reference, evidence = (
        exact(tempered),
        fit_smc(tempered, X, y, n_particles=128 if QUICK else 1024),
    )
    options = {"n_steps": 1500, "n_starts": 1} if QUICK else {}
    fits = [
        fit_svi(
            tempered,
            X,
            y,
            guide=SpikeSlabGuide(tempered, mask=mask, covariance=covariance),
            **options,
        )
        for mask, covariance in product(("moments", "relaxed", "enumerated"), ("diagonal", "full"))
    ]
    rows += [
        compare(fit, reference, X, evidence=evidence).to_frame()
        for fit in (*fits, fit_dense(tempered))
    ]

table = pd.concat(rows, ignore_index=True)
shown = ["likelihood_power", "guide", "mean_error", "sd_ratio", "inclusion_error", "elbo_gap"]
print(table[shown].round(2).to_string(index=False))

"""Counts, with an exposure and an effect for each site: your own model around `sparse_network`."""

import sys

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from ssdl_ppl import fit_svi, sparse_network

N_STARTS = 2 if "--quick" in sys.argv else None


def model(X, y=None, *, site, n_sites, exposure):
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    with numpyro.plate("sites", n_sites):
        effect = numpyro.sample("effect", dist.Normal(0, spread))
    log_rate = sparse_network("net", X, hidden=(6,), n_active=8, activation="tanh") + effect[site]
    numpyro.deterministic("f", log_rate)
    with numpyro.plate("rows", len(X)), numpyro.handlers.scale(scale=0.9):
        numpyro.sample("y", dist.Poisson(exposure * jnp.exp(log_rate)), obs=y)


rng = np.random.default_rng(0)
X, site, exposure = rng.normal(size=(400, 5)), np.arange(400) % 8, rng.uniform(1, 5, 400)
true_effect = rng.normal(0, 0.7, 8)
y = rng.poisson(exposure * np.exp(np.tanh(2 * X[:, 0]) + true_effect[site]))

data = {"site": site, "n_sites": 8, "exposure": exposure}
posterior = fit_svi(model, X, y, model_kwargs=data, n_starts=N_STARTS)

effect = posterior.sample(1000)["effect"].mean(0)
print("Site effects:", effect.round(2), "\nTruth:       ", true_effect.round(2))
print("Inclusion:", posterior.feature_inclusion.round(2))

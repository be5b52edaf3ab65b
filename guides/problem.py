"""The small problem that every script here fits. Each script takes --quick for shorter sampling."""

import sys

import numpy as np

from ssdl_ppl import SparseBNN, compare, fit_mcmc, likelihoods

QUICK = "--quick" in sys.argv
N_STEPS = 6000

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (60, 2))
y = np.tanh(3 * X[:, 0]) + rng.normal(0, 0.3, len(X))

# 4 of 9 coefficients are active, so there are 126 masks: few enough to enumerate.
model = SparseBNN(
    2, (2,), 4, likelihood_power=0.9, likelihood=likelihoods.Normal(0.3), activation="tanh"
)


def exact(model):
    return fit_mcmc(model, X, y, n_draws=500 if QUICK else None)


def report(posterior):
    result = compare(posterior, exact(model), X)
    print(posterior)
    print(f"Against NUTS: mean error {result.mean_error:.2f}, sd ratio {result.sd_ratio:.2f}")
    print(result.inclusion.round(2))
    return result

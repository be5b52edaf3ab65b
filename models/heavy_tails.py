"""Heavy-tailed noise: outliers that mislead a Gaussian likelihood leave Student's t unmoved."""

import sys

import numpy as np

from ssdl_ppl import SparseBNN, fit_svi, likelihoods

N_STARTS = 2 if "--quick" in sys.argv else None

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (600, 10))
truth = 2 * np.maximum(X[:, 0] - X[:, 1], 0)
y = truth + rng.normal(0, 0.1, len(X)) + 5 * (rng.random(len(X)) < 0.05)

errors = {}
for likelihood in (likelihoods.Normal(), likelihoods.StudentT()):
    model = SparseBNN(10, (8,), 10, likelihood_power=0.9, likelihood=likelihood)
    mean = fit_svi(model, X, y, n_starts=N_STARTS).sample_outputs(X, 200).mean(0)
    errors[type(likelihood).__name__] = np.sqrt(np.mean((mean - truth) ** 2))
    print(f"{likelihood}: the error of f is {errors[type(likelihood).__name__]:.3f}")

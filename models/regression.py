"""Regression: a few coefficients of a ReLU network pick two inputs out of ten."""

import sys

import numpy as np

from ssdl_ppl import SparseBNN, fit_svi

N_STARTS = 2 if "--quick" in sys.argv else None

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (600, 10))
y = 2 * np.maximum(X[:, 0] - X[:, 1], 0) + rng.normal(0, 0.2, len(X))

model = SparseBNN(10, (8,), 10, likelihood_power=0.9)
posterior = fit_svi(model, X, y, n_starts=N_STARTS)

noise_sd = posterior.sample(1000)["noise_sd"].mean()
print(posterior)
print(f"Noise sd {noise_sd:.2f} (truth 0.2). Inclusion:", posterior.feature_inclusion.round(2))

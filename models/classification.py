"""Classification: three classes, which depend on the first two of ten inputs."""

import sys

import numpy as np

from ssdl_ppl import SparseBNN, fit_svi, likelihoods

N_STARTS = 2 if "--quick" in sys.argv else None

rng = np.random.default_rng(0)
X = rng.normal(size=(1200, 10))
y = np.where(np.abs(X[:, 0]) < 0.5, 0, np.where(X[:, 1] > 0, 1, 2))

model = SparseBNN(10, (8,), 20, likelihood_power=0.9, likelihood=likelihoods.Categorical(3))
posterior = fit_svi(model, X[:600], y[:600], n_starts=N_STARTS)

logits = posterior.sample_outputs(X[600:], 200)  # (draws, rows, classes)
error = np.mean(logits.mean(0).argmax(1) != y[600:])
print(f"Test error {error:.1%}. Inclusion:", posterior.feature_inclusion.round(2))

"""The Gibbs classifier: a loss in a likelihood's place, under NumPyro's NUTS and closed-form VB."""

import sys

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS

from ssdl_ppl import GibbsClassifier, LinearGibbs, certify, likelihoods

N_DRAWS = 300 if "--quick" in sys.argv else 2000

rng = np.random.default_rng(0)
X = rng.normal(size=(500, 3))
X = (X - X.mean(0)) / X.std(0)
y = np.where(2 * X[:, 0] - X[:, 1] + rng.normal(size=len(X)) > 0, 1, -1)

model = LinearGibbs(likelihoods.Gibbs("hinge", inverse_temperature=200), prior_variance=1)
mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=N_DRAWS, progress_bar=False)
mcmc.run(jax.random.key(0), np.column_stack([X, np.ones(len(X))]), y)
exact_mean = np.asarray(mcmc.get_samples()["theta"].mean(0))

classifier = GibbsClassifier("hinge", inverse_temperature=200, prior_variance=1).fit(X, y)
print("NUTS:", exact_mean.round(2), " VB:", classifier.guide_.mean.round(2))
print(certify(classifier, X, y))

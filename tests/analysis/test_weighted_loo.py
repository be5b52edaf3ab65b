"""`loo` with weights, on exact draws of a linear model, against repeated rows and refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import with_draws

from ssdl_ppl import SparseBNN, likelihoods, loo

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 1))
Y, DESIGN = X[:, 0] + RNG.normal(size=30), np.c_[X, np.ones(30)]
MODEL = SparseBNN(1, (), 2, likelihood_power=0.5, likelihood=likelihoods.Normal(1))


def exact(weights):
    covariance = np.linalg.inv(np.eye(2) + 0.5 * DESIGN.T * weights @ DESIGN)
    return 0.5 * covariance @ (DESIGN.T * weights) @ Y, covariance


def test_a_weight_of_2_is_the_row_twice():
    weights = np.arange(30) % 4
    thetas, rows = RNG.multivariate_normal(*exact(weights), 2000), np.arange(30).repeat(weights)
    found = loo(with_draws(MODEL, thetas, X, Y, {"sample_weight": weights}), X, Y)
    repeated = loo(with_draws(MODEL, thetas, X[rows], Y[rows]), X[rows], Y[rows])
    for name in ("elpd", "se", "p"):
        assert getattr(found, name) == pytest.approx(getattr(repeated, name), abs=0.01)
    assert_allclose(found.elpd_i, np.bincount(rows, repeated.elpd_i)[found.elpd_i.row], atol=0.01)


def test_fractional_weights_match_refits():
    weights = np.resize([0.3, 1.0, 2.5], 30)
    thetas = RNG.multivariate_normal(*exact(weights), 2000)
    found = loo(with_draws(MODEL, thetas, X, Y, {"sample_weight": weights}), X, Y)
    expected = 0.0
    for i, row in enumerate(DESIGN):
        mean, covariance = exact((weights - (np.arange(30) == i)).clip(0))
        law = stats.norm(row @ mean, np.sqrt(1 + row @ covariance @ row))
        expected += weights[i] * law.logpdf(Y[i])
    assert found.elpd == pytest.approx(expected, abs=0.3)

"""α above 1: one warning where the user sets it, and the right posterior."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ssdl_ppl
from ssdl_ppl import (
    SparseBNN,
    SparseBNNRegressor,
    TemperingWarning,
    TheoryWarning,
    fit_mcmc,
    fit_svi,
    likelihoods,
    loo,
    theory,
)
from ssdl_ppl.analysis.candidates import default_candidates

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 1))
Y = 0.8 * X[:, 0] + RNG.normal(size=30)
DESIGN = np.c_[X, np.ones(30)]


def exact(rows):
    covariance = np.linalg.inv(np.eye(2) + 3 * DESIGN[rows].T @ DESIGN[rows])
    return 3 * covariance @ DESIGN[rows].T @ Y[rows], covariance


def once(build):
    with pytest.warns(TheoryWarning, match="likelihood_power=3 is above 1") as caught:
        result = build()
    assert [w.filename for w in caught if w.category is TheoryWarning] == [__file__]
    return result


def cold_model():
    return once(lambda: SparseBNN(1, (), 2, likelihood_power=3, likelihood=likelihoods.Normal(1)))


def test_a_cold_model_warns_once_and_is_fitted(tmp_path):
    model = cold_model()
    once(lambda: replace(SparseBNN(1, (), 2, likelihood_power=1), likelihood_power=3))
    with warnings.catch_warnings(action="error", category=TheoryWarning):
        fit = fit_svi(model, X, Y, n_starts=1, progress=False)
        fit.save(tmp_path / "fit")
        assert ssdl_ppl.load(tmp_path / "fit").model == pickle.loads(pickle.dumps(model))
    (mean, covariance), draws = exact(slice(None)), fit.sample_coefficients(4000)
    assert_allclose(draws.mean(0), mean, atol=0.02)
    assert_allclose(draws.std(0), np.diag(covariance) ** 0.5, rtol=0.1)
    with pytest.warns(TemperingWarning, match="α = 3"):
        fit.to_arviz(X, Y, n_draws=5)


def test_estimators_and_searches_warn_once():
    once(lambda: SparseBNNRegressor((), 2, likelihood_power=3, n_members=1).fit(X, Y))
    once(lambda: default_candidates(30, 1, "paper", likelihood_power=3))


@pytest.mark.exhaustive
def test_loo_is_that_of_exact_refits():
    fit = fit_mcmc(cold_model(), X, Y, n_draws=2000, progress=False)
    refits = [exact(np.arange(30) != i) for i in range(30)]
    expected = [
        stats.norm(x @ mean, np.sqrt(1 + x @ covariance @ x)).logpdf(y)
        for (mean, covariance), x, y in zip(refits, DESIGN, Y, strict=True)
    ]
    assert_allclose(loo(fit, X, Y).elpd_i, expected, atol=0.03)


def test_the_theorems_still_refuse_it():
    with pytest.raises(ValueError, match=r"likelihood_power must lie in \(0, 1\)"):
        theory.random_design_factor(1.0, likelihood_power=3, noise_sd=1.0)

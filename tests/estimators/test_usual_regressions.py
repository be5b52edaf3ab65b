"""Where the usual regression for an outcome is the truth, a linear fit agrees with it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from ssdl_ppl import SparseBNNClassifier, SparseBNNRegressor, SparseBNNSurvival

sm = pytest.importorskip("statsmodels.api")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")]

X = np.random.default_rng(0).uniform(-1.5, 1.5, (1000, 2))
DESIGN, F = sm.add_constant(X), X @ [1.0, -0.7]
LINEAR = {"hidden": (), "n_members": 2, "random_state": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_numbers_against_least_squares(rng):
    y = 5 + F + rng.normal(size=len(X))
    fit, usual = SparseBNNRegressor(**LINEAR).fit(X, y), sm.OLS(y, DESIGN).fit().get_prediction()
    assert_allclose(fit.predict_interval(X), usual.conf_int(obs=True), atol=0.05)
    widths = np.diff(fit.predict_interval(X, noise=False)) / np.diff(usual.conf_int())
    assert 0.8 < np.median(widths) < 1.25


def test_counts_against_the_negative_binomial_regression(rng):
    days = rng.uniform(10, 50, len(X))
    y = rng.poisson(0.1 * days * np.exp(F) * rng.gamma(4, 0.25, len(X)))
    usual = sm.NegativeBinomial(y, DESIGN, exposure=days).fit(disp=False)
    fit = SparseBNNRegressor(**LINEAR).fit(X, y, exposure=days)
    assert_allclose(fit.predict(X, exposure=days), usual.predict(), rtol=0.05)
    density = fit.log_predictive_density(X, y, exposure=days).mean()
    assert density == pytest.approx(usual.llf / len(X), abs=0.01)


@pytest.mark.parametrize("slopes", [[0, 1], [0, 1, -1]], ids=["two", "three"])
def test_classes_against_the_logistic_regression(rng, slopes):
    y = (F[:, None] * slopes + rng.gumbel(size=(len(X), len(slopes)))).argmax(1)
    usual = sm.MNLogit(y, DESIGN).fit(disp=False).predict()
    assert_allclose(SparseBNNClassifier(**LINEAR).fit(X, y).predict_proba(X), usual, atol=0.03)


def test_ordered_classes_against_proportional_odds(rng):
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    ranks = np.digitize(2 * F + rng.logistic(size=len(X)), [-1, 0.5, 2])
    usual = OrderedModel(ranks, X, distr="logit").fit(method="bfgs", disp=False).predict()
    fit = SparseBNNClassifier(**LINEAR).fit(X, pd.Categorical(ranks, ordered=True))
    assert_allclose(fit.predict_proba(X), usual, atol=0.03)


def test_censored_times_against_the_log_normal_regression(rng):
    logs, ends = 3 + F + 0.5 * rng.normal(size=len(X)), 3.5 + rng.normal(size=len(X))
    event, logs = logs < ends, np.minimum(logs, ends)

    def loss(theta):
        z = (logs - DESIGN @ theta[:3]) / np.exp(theta[3])
        return -np.where(event, stats.norm.logpdf(z) - theta[3], special.log_ndtr(-z)).mean()

    usual = np.exp(DESIGN @ optimize.minimize(loss, np.zeros(4)).x[:3])
    y = np.rec.fromarrays([event, np.exp(logs)], names="event,time")
    assert_allclose(SparseBNNSurvival(**LINEAR).fit(X, y).predict(X), usual, rtol=0.03)

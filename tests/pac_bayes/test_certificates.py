import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import owens_t
from support import noisy_halfspace, two_hinges

import ssdl_ppl
from ssdl_ppl import GibbsClassifier, SparseBNNClassifier, SparseBNNRegressor, certify, theory
from ssdl_ppl.estimators import tabular
from ssdl_ppl.pac_bayes import network_certificate
from ssdl_ppl.pac_bayes.losses import ZeroOneLoss
from ssdl_ppl.pac_bayes.network_certificate import _Guide

NETWORK = {"hidden": (8,), "n_active": 10, "n_members": 1}


def true_risk(estimator, truth):
    """Of a random θ on `noisy_halfspace`, from each θ's exact risk: a bivariate normal orthant."""
    guide, scaling = estimator.guide_, estimator.inputs_.scaling
    thetas = (
        guide.mean + np.random.default_rng(0).normal(size=(400, len(guide.mean))) @ guide.factor.T
    )
    weights = thetas[:, :-1] / scaling.scale
    sd = np.linalg.norm(weights, axis=1)
    offset, correlation = (
        (thetas[:, -1] - weights @ scaling.centre) / sd,
        weights @ truth / sd / 1.25**0.5,
    )
    return np.mean(0.5 - 2 * owens_t(offset, correlation / np.sqrt(1 - correlation**2)))


def failures(n_simulations):
    estimator, count = GibbsClassifier(inverse_temperature="theory", prior_variance="theory"), 0
    for seed in range(n_simulations):
        X, y, truth = noisy_halfspace(100, 50, seed)
        certificate = certify(estimator, X, y, seed=seed)
        count += true_risk(certificate.estimator, truth) > certificate.bound
    return count


def test_the_true_risks_formula():
    X, y, truth = noisy_halfspace(40_000, 3, 0)
    fit = GibbsClassifier("hinge", "vb", "full", 30, 1).fit(X[:30], y[:30])
    shares = fit.vote_share(X)
    assert true_risk(fit, truth) == pytest.approx(np.where(y, 1 - shares, shares).mean(), abs=0.01)


@pytest.mark.slow
def test_the_linear_certificate_seldom_fails():
    assert failures(200) <= 10


def test_without_its_kl_it_fails_often(monkeypatch):
    bound = theory.kl_bound
    monkeypatch.setattr(theory, "kl_bound", lambda risk, kl, *a, **k: bound(risk, 0, *a, **k))
    # That is already more than 5% of 200.
    assert failures(20) > 10


def network_failures(n_simulations, n_rows):
    """How often the bound is below the true risk of the guide, or of the draws that it stores."""
    # With more weights than rows it can overfit. Dense, it has one shape in every simulation.
    estimator, count = SparseBNNClassifier((2,), 85, activation="tanh", n_members=1, n_steps=600), 0
    new, new_y, _ = noisy_halfspace(4096, 40, n_simulations)
    for seed in range(n_simulations):
        certificate = certify(estimator, *noisy_halfspace(n_rows, 40, seed)[:2], seed=seed)
        fitted = certificate.estimator
        guide = fitted.posteriors_[0].sample_outputs(tabular.standardised(fitted, new), 200) >= 0
        stored = fitted.sample_predictive(new, 200, noise=False)
        count += max(np.mean(guide != new_y), np.mean(stored != new_y)) > certificate.bound
    return count


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")
@pytest.mark.parametrize("n_simulations", [10, pytest.param(40, marks=pytest.mark.exhaustive)])
def test_the_networks_certificate_seldom_fails(n_simulations):
    assert network_failures(n_simulations, 120) <= n_simulations // 20


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")
def test_without_its_kl_the_networks_certificate_fails_often(monkeypatch):
    bound = theory.kl_bound
    monkeypatch.setattr(theory, "kl_bound", lambda risk, kl, *a, **k: bound(risk, 0, *a, **k))
    monkeypatch.setattr(network_certificate, "normal_kl", lambda shift, *_: 0 * shift)
    # Another number of rows, so that the training is compiled again. 3 is over 5% of 40.
    assert network_failures(4, 122) >= 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        GibbsClassifier(),
        GibbsClassifier("zero_one", covariance="full"),
        SparseBNNClassifier(**NETWORK),
    ],
    ids=repr,
)
def test_random_labels_cannot_be_certified(estimator):
    y = np.random.default_rng(1).integers(2, size=600)
    certificate = certify(estimator, two_hinges(600, 0)[0], y)
    assert certificate.bound >= 0.5
    assert certificate.vote_bound == 1


def test_the_linear_certificate_is_its_formula_on_rows_that_the_prior_never_saw():
    X, y, _ = noisy_halfspace(2000, 5, 0)
    certificate = certify(GibbsClassifier(), X, y, delta=0.01, seed=3)
    first, second = np.split(np.random.default_rng(3).permutation(2000), 2)
    assert_allclose(certificate.estimator.inputs_.scaling.centre, X[first].mean(0))
    shares = certificate.estimator.vote_share(X[second])
    risk = np.where(y[second], 1 - shares, shares).mean()
    bound = theory.kl_bound(risk, certificate.kl, 1000, 0.01 / 3)
    assert (certificate.empirical_risk, certificate.bound) == pytest.approx((risk, bound))
    assert certificate.bound < 0.23
    assert "With probability at least 99%" in str(certificate)


def test_the_sparse_classifiers_certificate(tmp_path):
    (X, y), (new, new_y) = two_hinges(3000, 0), two_hinges(5000, 1)
    frame, labels = pd.DataFrame(X).add_prefix("x"), np.where(y > 0.3, "up", "down")
    certificate = certify(SparseBNNClassifier(**NETWORK), frame, labels)
    (posterior,) = certificate.estimator.posteriors_
    scaled = certificate.estimator.inputs_.scaling.apply(new)
    risk = np.mean((posterior.sample_outputs(scaled, 300) >= 0) != (new_y > 0.3))
    assert certificate.empirical_risk == pytest.approx(risk, abs=0.02)
    assert risk < certificate.bound < 0.13
    assert certificate.bound > theory.kl_bound(certificate.empirical_risk, certificate.kl, 1500)
    assert (np.count_nonzero(posterior.sample_coefficients(20), axis=1) == 10).all()
    certificate.estimator.save(tmp_path / "model")
    again = ssdl_ppl.load(tmp_path / "model")
    assert again.certified_loss_ == certificate.estimator.certified_loss_ == ZeroOneLoss()
    assert_array_equal(again.predict(frame), certificate.estimator.predict(frame))


@pytest.mark.slow
def test_the_regressors_certificate_covers_clipped_predictions():
    (X, y), (new, new_y) = two_hinges(3000, 0), two_hinges(5000, 1)
    certificate = certify(SparseBNNRegressor(**NETWORK), X, 10 * y.clip(-2, 4), y_range=(-20, 40))
    risk = np.mean((certificate.estimator.predict(new) - 10 * new_y.clip(-2, 4)) ** 2) / 60**2
    assert certificate.empirical_risk == pytest.approx(risk, rel=0.2)
    assert risk < certificate.bound == certificate.vote_bound < 0.02
    assert_allclose(np.ptp(certificate.estimator.predict(100 * new)), 60)
    assert "root mean squared error" in str(certificate)


def test_the_networks_kl_is_the_mean_log_ratio():
    guide = _Guide(*np.array([[1, 0, -2], [0.5, 0, 2], [1.5, 0, -1], [-1, 0, 0.3]]))
    theta = np.random.default_rng(0).normal(guide.mean, guide.sd, (50_000, 3))
    laws = stats.norm(guide.mean[::2], guide.sd[::2]), stats.norm([1, -2], [0.5, 2])
    ratios = (laws[0].logpdf(theta[:, ::2]) - laws[1].logpdf(theta[:, ::2])).sum(1)
    assert_allclose(guide.log_density_ratio(theta), ratios, atol=1e-9)
    assert guide.kl == pytest.approx(ratios.mean(), abs=4 * stats.sem(ratios))


@pytest.mark.parametrize(
    ("estimator", "n_rows", "options", "message"),
    [
        (SparseBNNRegressor(), 40, {}, "needs y_range"),
        (SparseBNNRegressor(), 40, {"y_range": (0, 0.5)}, "outside y_range"),
        (GibbsClassifier(), 40, {"y_range": (0, 1)}, "is for a regressor"),
        (GibbsClassifier(method="smc"), 40, {}, "KL to the prior is unknown"),
        (GibbsClassifier(), 12, {}, "needs 8 rows"),
        ("svm", 40, {}, "certify takes a"),
    ],
)
def test_what_cannot_be_certified_is_refused(estimator, n_rows, options, message):
    with pytest.raises(ValueError, match=message):
        certify(estimator, *noisy_halfspace(n_rows, 2, 0)[:2], **options)

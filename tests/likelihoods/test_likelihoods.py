"""Each likelihood's density against SciPy, and its posterior against quadrature."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import expit, log_softmax, logsumexp, softmax

import ssdl_ppl
from ssdl_ppl import SparseBNN, SparseBNNRegressor, fit_mcmc, fit_svi
from ssdl_ppl.likelihoods import (
    Bernoulli,
    Categorical,
    Gibbs,
    HeteroscedasticMixture,
    HeteroscedasticNormal,
    HeteroscedasticStudentT,
    Poisson,
    StudentT,
)

pytestmark = pytest.mark.slow

N_ROWS, POWER = 40, 0.8
rng = np.random.default_rng(0)
X = rng.normal(size=(N_ROWS, 2))
LABELS = (rng.random(N_ROWS) < expit(1.5 * X[:, 0])).astype(int)
REALS = 0.6 * X[:, 0] + rng.standard_t(4, N_ROWS)


def heteroscedastic(f, y, noise_sd):
    sd = noise_sd * (0.01 + 0.99 * np.logaddexp(0, f[..., 1]) / np.log(2))
    return stats.norm.logpdf(y, f[..., 0], sd)


# A likelihood, its targets, and each row's log density written without the package.
CASES = {
    "bernoulli": (Bernoulli(), LABELS, lambda f, y: stats.bernoulli.logpmf(y, expit(f))),
    "categorical": (
        Categorical(3),
        LABELS * rng.integers(1, 3, N_ROWS),
        lambda f, y: log_softmax(f, axis=-1)[..., np.arange(len(y)), y],
    ),
    "poisson": (
        Poisson(),
        rng.poisson(np.exp(0.4 * X[:, 0])),
        lambda f, y: stats.poisson.logpmf(y, np.exp(f)),
    ),
    "student_t": (StudentT(4, 1.0), REALS, lambda f, y: stats.t.logpdf(y, 4, f)),
    "heteroscedastic": (HeteroscedasticNormal(), REALS, heteroscedastic),
    "hinge": (
        Gibbs("hinge", 20),
        LABELS,
        lambda f, y: -20 / N_ROWS * np.maximum(1 - (2 * y - 1) * f, 0),
    ),
    "zero_one": (
        Gibbs("zero_one", 20),
        2 * LABELS - 1,
        lambda f, y: -20 / N_ROWS * ((f >= 0) != (y > 0)),
    ),
}


def exact(name):
    """The model with S = 1, y, and by quadrature its log evidence, inclusion and mean of θ."""
    likelihood, y, density = CASES[name]
    model = SparseBNN(2, (), 1, likelihood_power=POWER, likelihood=likelihood)
    size, values = model.n_coefficients, np.linspace(-5, 5, 400)
    thetas = np.eye(size)[:, None] * values[:, None]
    f = model.forward(thetas, X)
    if likelihood.priors():
        sds = stats.halfcauchy.ppf((np.arange(100) + 0.5) / 100)
        fit = logsumexp([POWER * density(f, y, sd).sum(-1) for sd in sds], axis=0, b=1 / 100)
    else:
        fit = POWER * density(f, y).sum(-1)
    joint = fit + stats.norm.logpdf(values) + np.log((values[1] - values[0]) / size)
    return model, y, logsumexp(joint), softmax(joint).sum(1), softmax(joint) @ values


@pytest.mark.parametrize("name", CASES)
def test_the_models_density(name):
    likelihood, y, density = CASES[name]
    model = SparseBNN(2, (3,), 1, likelihood_power=POWER, likelihood=likelihood)
    size, n_outputs = model.n_coefficients, likelihood.n_outputs
    assert size == 9 + 4 * n_outputs
    theta, latents = (
        np.random.default_rng(1).normal(size=size),
        dict.fromkeys(likelihood.priors(), 0.7),
    )
    sites = {"mask": np.ones(size, int), "slab": theta} | latents
    dense = SparseBNN(2, (3,), size, likelihood_power=POWER, likelihood=likelihood)
    value, trace = log_density(dense, (X, y), {}, sites)
    assert trace["f"]["value"].shape == (N_ROWS, n_outputs)[: 1 + (n_outputs > 1)]
    prior = stats.norm.logpdf(theta).sum() + len(latents) * stats.halfcauchy.logpdf(0.7)
    fit = density(model.forward(theta, X), y, **latents).sum()
    assert value == pytest.approx(prior + POWER * fit, rel=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_svi_comes_close_to_the_evidence_from_below(name):
    model, y, log_evidence, inclusion, _ = exact(name)
    posterior = fit_svi(model, X, y, n_starts=2, progress=False)
    assert -1 < posterior.elbo - log_evidence < 3 * posterior.elbo_se
    assert posterior.inclusion_probability.argmax() == inclusion.argmax()


@pytest.mark.parametrize("name", CASES)
def test_mcmc_matches_quadrature(name, tmp_path):
    model, y, _, inclusion, mean = exact(name)
    posterior = fit_mcmc(model, X, y, n_draws=1500, n_temperatures=1, progress=False)
    assert_allclose(posterior.inclusion_probability, inclusion, atol=0.04)
    assert_allclose(posterior.sample_coefficients(6000).mean(0), mean, atol=0.04)
    posterior.save(tmp_path / "file")
    assert ssdl_ppl.load(tmp_path / "file").model == model


@pytest.mark.parametrize("df", [4, 7])
def test_students_t_with_a_varying_scale(df):
    f = np.column_stack([X[:, 0], np.zeros(N_ROWS)])
    law = HeteroscedasticStudentT(df, least_scale=0.2).distribution(f, {"noise_scale": 0.5})
    expected = stats.t(df, X[:, 0], 0.7)
    assert_allclose(law.log_prob(REALS), expected.logpdf(REALS), atol=1e-5)
    assert_allclose(law.cdf(REALS), expected.cdf(REALS), atol=1e-5)


def test_the_bernoulli_gradient_is_right_at_zero():
    slope = jax.grad(lambda f, y: Bernoulli().distribution(f, {}).log_prob(y))
    assert [slope(0.0, 0), slope(0.0, 1)] == [-0.5, 0.5]


def test_a_gibbs_posterior_has_no_density():
    model, y, *_ = exact("hinge")
    posterior = fit_svi(model, X, y, n_starts=1, progress=False)
    with pytest.raises(ValueError, match="no predictive density"):
        posterior.log_predictive_density(X, y)
    assert "log_likelihood" not in posterior.to_arviz(X, y, n_draws=10)


@pytest.mark.parametrize(
    ("likelihood", "y", "message"),
    [
        (Bernoulli(), 2 * LABELS - 1, "to hold 0 or 1"),
        (Categorical(3), LABELS + 2, r"labels in 0\.\.2"),
        (Poisson(), REALS, "whole numbers"),
        (Gibbs("hinge", 1), LABELS + 1, "0 and 1, or -1 and 1"),
    ],
)
def test_targets_outside_the_support_are_refused(likelihood, y, message):
    with pytest.raises(ValueError, match=message):
        fit_svi(SparseBNN(2, (), 1, likelihood_power=1, likelihood=likelihood), X, y)


def regressor(likelihood):
    return SparseBNNRegressor((), 2, likelihood=likelihood, n_members=1, random_state=0)


def test_the_regressor_gives_counts_whole_quantiles():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(2000, 2))
    fit = regressor(Poisson()).fit(X, rng.poisson(np.exp(2 + X[:, 0])))
    row, counts = np.array([[-1.0, 0.0]]), np.arange(40)
    assert fit.predict(row)[0] == pytest.approx(np.e, rel=0.05)
    cdf = np.exp(fit.log_predictive_density(row.repeat(40, 0), counts)).cumsum()
    assert fit.predict_interval(row, 0.9)[0].tolist() == np.searchsorted(cdf, [0.05, 0.95]).tolist()


@pytest.mark.exhaustive
@pytest.mark.parametrize("likelihood", [StudentT(), HeteroscedasticNormal()], ids=repr)
def test_the_regressors_intervals_follow_the_noise(likelihood):
    rng = np.random.default_rng(1)
    X = rng.uniform(-1, 1, (6000, 2))
    is_heavy = isinstance(likelihood, StudentT)
    noise = rng.standard_t(3, 6000) if is_heavy else rng.normal(0, np.exp(X[:, 1]))
    y = 100 + 5 * X[:, 0] + noise
    fit = regressor(likelihood).fit(X[:2000], y[:2000])
    for level in (0.5, 0.95):
        lower, upper = fit.predict_interval(X[2000:], level).T
        inside = (lower < y[2000:]) & (y[2000:] < upper)
        for half in (X[2000:, 1] < 0, X[2000:, 1] > 0):
            assert inside[half].mean() == pytest.approx(level, abs=0.04)
    assert np.isfinite(fit.sample_predictive(X[:3], 5)).all()


def test_the_mixture_is_that_of_scipys_normal_and_t():
    f, latents = np.array([0.5, -1.0]), {"noise_scale": 0.7, "tail_share": 0.3}
    law, y = HeteroscedasticMixture(0.1).distribution(f, latents), np.linspace(-9, 9, 19)
    scale = 0.7 * (0.01 + 0.99 * np.logaddexp(0, -1) / np.log(2)) + 0.1

    def mixed(method, *at):
        parts = stats.t(4, 0.5, scale), stats.norm(0.5, scale)
        return np.tensordot([0.3, 0.7], [getattr(part, method)(*at) for part in parts], 1)

    assert_allclose(law.log_prob(y), np.log(mixed("pdf", y)), rtol=1e-5)
    assert_allclose(law.cdf(y), mixed("cdf", y), atol=1e-6)
    assert_allclose(law.variance, mixed("var"), rtol=1e-5)
    draws = law.sample(jax.random.key(0), (20_000,))
    assert stats.kstest(draws, lambda y: mixed("cdf", y)).pvalue > 1e-3

"""Counts up to 10¹² in single precision, against SciPy in double."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from ssdl_ppl import SparseBNN, SparseBNNRegressor, fit_mcmc, fit_smc, fit_svi
from ssdl_ppl.distributions.counts import Count
from ssdl_ppl.errors import InputError
from ssdl_ppl.likelihoods import NegativeBinomial, Poisson
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior import summaries
from ssdl_ppl.posterior.predictive import RowLaws

LEVELS = np.array([1e-4, 0.025, 0.3, 0.5, 0.9, 0.9999])
MEANS = np.float32([0.7, 30, 1e5, 1e9, 1e12]).astype(float)[:, None]
POISSON = Count(MEANS).size


def reference(size):
    return stats.poisson(MEANS) if size == POISSON else stats.nbinom(size, size / (size + MEANS))


@jax.jit
def evaluated(mean, size, y):
    def of(mean):
        law = Count(mean, size)
        return law.log_prob(y), law.log_survival(y)

    return *jax.jvp(of, (mean,), (mean,)), Count(mean, size).cdf(y)


@pytest.mark.parametrize("size", [0.1, 200.0, 1e6, POISSON])
def test_densities_tails_and_gradients_in_single_precision(size):
    law = reference(size)
    rates = special.gammaincinv(min(size, 1e15), LEVELS) / min(size, 1e15) * MEANS
    y = np.float32((rates + special.ndtri(LEVELS) * rates**0.5).round().clip(0)).astype(float)
    (logs, beyond), (slopes, tail_slopes), cdf = evaluated(MEANS, size, y)
    # At 10¹² the tails are as exact as the mean's rounding allows, and so is SciPy's density.
    slack = 1e-4 + 1e-7 * MEANS / law.std()
    assert (np.abs(logs - np.log(law.pmf(y))) < slack.clip(max=0.01)).all()
    assert (np.abs(cdf - law.cdf(y)) < slack / 5).all()
    assert (np.abs(beyond - law.logsf(y)) < 3 * slack).all()
    assert_allclose(slopes, (y - MEANS) / (1 + MEANS / size), rtol=1e-4, atol=1e-4)
    hazards = law.pmf(y) / law.sf(y) * MEANS * (size + y) / (size + MEANS)
    assert_allclose(tail_slopes[:-1], hazards[:-1], rtol=0.05, atol=1e-3)


@pytest.mark.parametrize("size", [0.5, 200.0, 1e9, POISSON])
def test_draws_have_the_mean_and_the_spread_of_their_law(size):
    draws = jax.jit(lambda size: Count(MEANS, size).sample(jax.random.key(0), (20_000,)))(size)
    z = (np.asarray(draws, float) - MEANS) / reference(size).std()
    assert (draws % 1 == 0).all()
    assert_allclose(z.mean(0), 0, atol=0.04)
    assert_allclose(z.std(0), 1, atol=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("dispersion", [0.005, 1e-18])
def test_quantiles_of_large_counts(dispersion):
    f, latents = np.log(MEANS[2:]).T, {"dispersion": np.array([[dispersion]])}
    found = np.asarray(summaries.quantiles([RowLaws(NegativeBinomial(), f, latents, 1.0)], LEVELS))
    size = 1 / (dispersion + 0.01 / MEANS[2:])
    law = stats.nbinom(size, size / (size + MEANS[2:]))
    assert_allclose(special.ndtri(law.cdf(found)) - special.ndtri(LEVELS), 0, atol=4e-3)


def test_large_integers_do_not_wrap():
    large, small = np.array([3, 5 * 10**9]), np.array([0, 1])
    problem = Problem.of(lambda *_, **__: None, np.ones((2, 1)), large, {"a": -large, "b": small})
    y, arrays = jax.device_put((problem.y, problem.arrays))
    assert_allclose([y, -arrays["a"]], [large, large])
    assert arrays["b"].dtype.kind == "i"
    with pytest.raises(InputError, match="at most 10¹³, but row 1"):
        Poisson().check_targets(large * 10**4)


@pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")
@pytest.mark.parametrize(
    "fitter",
    [
        pytest.param(fit_svi, marks=pytest.mark.slow),
        pytest.param(fit_mcmc, marks=pytest.mark.exhaustive),
        pytest.param(fit_smc, marks=pytest.mark.exhaustive),
    ],
)
def test_each_fitter_takes_counts_and_exposures_beyond_32_bits(fitter):
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(40, 2)), rng.integers(10**10, 10**11, 40)
    y = rng.poisson(exposure * np.exp(0.5 * X[:, 0]) * rng.gamma(100, 0.01, 40))
    model = SparseBNN(2, (), 1, likelihood_power=0.8, likelihood=NegativeBinomial())
    posterior = fitter(model, X, y, model_kwargs={"exposure": exposure}, progress=False)
    assert_allclose(posterior.sample_coefficients(1000).mean(0), [0.5, 0, 0], atol=0.08)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")
def test_a_small_table_of_unequal_exposures_keeps_its_total():
    """Each row sums independent units, and the few large rows have a low rate."""
    rng = np.random.default_rng(0)
    exposure, X = np.geomspace(50, 50_000, 36), rng.normal(size=(36, 2))
    mean = exposure * np.where(exposure > 10_000, 0.002, 0.004)
    y = rng.negative_binomial(mean, 0.5)
    fit = SparseBNNRegressor(random_state=0).fit(X, y, exposure=exposure)
    assert fit.predict(X, exposure=exposure).sum() == pytest.approx(y.sum(), rel=0.12)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")
@pytest.mark.parametrize("likelihood", [None, Poisson()])
def test_intervals_hold_poisson_counts_of_a_hundred_billion(likelihood):
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(1000, 4)), 10 ** rng.uniform(10.5, 11.5, 1000)
    y = rng.poisson(exposure * np.exp(0.3 * X[:, 0]))
    fit = SparseBNNRegressor((), likelihood=likelihood, n_members=2, random_state=0)
    fit.fit(X[:400], y[:400], exposure=exposure[:400])
    lower, upper = fit.predict_interval(X[400:], exposure=exposure[400:]).T
    assert np.mean((lower <= y[400:]) & (y[400:] <= upper)) > 0.91
    assert np.median((upper - lower) / y[400:] ** 0.5) < 2 * 3.92
    assert fit.select_features() == ["x0"]
    tree = fit.to_arviz(X, y, exposure=exposure, n_draws=10)
    assert_allclose(tree["posterior_predictive"]["y"].mean(("chain", "draw")), y, rtol=1e-4)

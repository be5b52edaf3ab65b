"""The laws of counts, ordered classes and times, against SciPy."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from ssdl_ppl import likelihoods
from ssdl_ppl.analysis.concordance import concordance
from ssdl_ppl.distributions.censored import NO_ENTRY, RightCensored, log_survival
from ssdl_ppl.likelihoods import LogTime, NegativeBinomial, Ordinal, Poisson
from ssdl_ppl.tables.times import CensoredTimes

TIME_LATENTS = {"noise_scale": 0.7, "weibull_share": 0.3, "logistic_share": 0.4}


@pytest.mark.parametrize("dispersion", [30, 1, 0.05, 1e-4, 1e-6])
def test_the_negative_binomial_keeps_its_digits_in_single_precision(dispersion):
    y, mean = np.array([0, 1, 2, 7, 40, 300]), np.array([0.05, 3, 2, 10, 35, 280])
    law = NegativeBinomial().distribution(jnp.log(mean), {"dispersion": dispersion})
    size = 1 / (dispersion + 1e-7)
    expected = stats.nbinom(size, size / (size + mean))
    assert_allclose(law.log_prob(y), expected.logpmf(y), atol=2e-5, rtol=1e-4)
    assert_allclose(law.variance, expected.var(), rtol=1e-4)
    assert np.isneginf(law.log_prob(np.array([[-1], [0.5]]))).all()


def test_the_negative_binomials_cdf():
    y = np.arange(20.0)
    law = NegativeBinomial(base_rate=4).distribution(jnp.zeros(20), {"dispersion": 0.5})
    assert_allclose(law.cdf(y), stats.nbinom(2, 1 / 3).cdf(y), atol=1e-5)


def test_poissons_text_is_that_of_the_release():
    assert [repr(Poisson()), repr(Poisson(base_rate=2))] == ["Poisson()", "Poisson(base_rate=2.0)"]


@pytest.mark.parametrize("gaps", [[], [1.5], [0.5, 3.0, 0.01]])
@pytest.mark.parametrize("is_varying", [False, True])
def test_ordered_classes_are_differences_of_sigmoids(gaps, is_varying):
    likelihood = Ordinal(len(gaps) + 2, is_varying)
    f = 3 * np.random.default_rng(0).normal(size=(7, likelihood.n_outputs))
    factors = 0.01 + 0.99 * np.logaddexp(0, f[:, 1:]) / np.log(2) if is_varying else np.ones((7, 1))
    cutpoints = np.column_stack([np.zeros(7), np.cumsum(factors * gaps, axis=1)])
    above = expit(f[:, :1] - cutpoints + cutpoints.mean(1, keepdims=True))
    expected = -np.diff(above, prepend=1, append=0)
    latents = dict.fromkeys(likelihood.priors(), np.array(gaps))
    law = likelihood.distribution(jnp.asarray(f if f.shape[1] > 1 else f[:, 0]), latents)
    assert_allclose(law.probs, expected, rtol=1e-4)


def time_parts(median, sd):
    gumbel = sd * np.sqrt(6) / np.pi
    return {
        0.7 * 0.6: stats.norm(median, sd),
        0.3: stats.gumbel_l(median - gumbel * np.log(np.log(2)), gumbel),
        0.7 * 0.4: stats.logistic(median, sd * np.sqrt(3) / np.pi),
    }


def test_the_law_of_a_log_time():
    law = LogTime().distribution(jnp.array([1.0, 0.0]), TIME_LATENTS)
    parts, y = time_parts(1, 0.7).items(), np.array([-6, -1, 1, 2, 4, 12.0])
    assert_allclose(law.log_prob(y), np.log(sum(w * x.pdf(y) for w, x in parts)), rtol=1e-4)
    expected = np.log(sum(w * x.sf(y) for w, x in parts))
    assert_allclose(law.log_survival(y), expected, rtol=1e-4, atol=1e-6)
    mean = sum(w * x.mean() for w, x in parts)
    variance = sum(w * (x.var() + (x.mean() - mean) ** 2) for w, x in parts)
    assert_allclose([law.mean, law.variance, law.cdf(1.0)], [mean, variance, 0.5], rtol=1e-5)
    draws = np.asarray(law.sample(jax.random.key(0), (20_000,)))
    assert stats.kstest(draws, law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("event", [True, False])
def test_a_row_far_in_either_tail_still_has_a_gradient(event):
    def score(median):
        law = LogTime().distribution(jnp.stack([median, 0.0]), TIME_LATENTS)
        return RightCensored(law, event).log_prob(0.0)

    early, late = jax.vmap(jax.grad(score))(jnp.array([-80.0, 80.0]))
    assert early > 1
    assert -3 < late < -1 if event else late == pytest.approx(0)


def test_any_law_with_a_cdf_can_be_censored():
    y = np.array([-1.0, 0.5, 3.0])
    assert_allclose(log_survival(dist.Laplace(), y), stats.laplace.logsf(y), rtol=1e-5)
    assert_allclose(log_survival(dist.Normal(), 10 * y), stats.norm.logsf(10 * y), 1e-5, 1e-9)
    df, y = np.array([[0.5], [4], [300]]), np.array([-30, -1, 0, 0.2, 3, 20])
    assert_allclose(jax.jit(log_survival)(dist.StudentT(df), y), stats.t.logsf(y, df), 1e-4, 3e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "likelihood",
    [
        likelihoods.StudentT(),
        likelihoods.HeteroscedasticMixture(),
        likelihoods.Hurdle(),
        NegativeBinomial(typical_count=3),
        likelihoods.Bounded(0, 1000),
    ],
    ids=lambda own: type(own).__name__,
)
def test_censored_and_late_rows_have_their_chances_and_gradients(likelihood):
    """The tail against the sum or the integral of the law's own density."""
    f, y, event = np.full((3, likelihood.n_outputs), 0.3), np.array([2.0, 60, 60]), np.eye(3)[0] > 0
    f, entry = f if likelihood.n_outputs > 1 else f[:, 0], np.array([1, 2, NO_ENTRY])
    latents = dict.fromkeys(likelihood.priors(), 0.3) | {
        "noise_df": 3.0,
        "dispersion": 2.0,
        "low_slope": -1.0,
    }

    def scores(f, latents):
        return RightCensored(likelihood.distribution(f, latents), event, entry).log_prob(y)

    edges = np.concatenate(
        [np.geomspace(*ends, 5000) for ends in [(1, 2), (2, 60), (60, 1e3), (1e3, 1e8)]]
    )
    edges = np.arange(1.5, 2000) if likelihood.target == "count" else np.unique(edges)
    at = (edges[1:] + edges[:-1]) / 2
    density = jax.jit(lambda at: jnp.exp(likelihood.distribution(f[:1], latents).log_prob(at)))
    masses = np.append(
        density(at) * np.diff(edges),
        density(np.full(len(at), 1000.0))[0] * (likelihood.target == "bounded"),
    )
    one, two, sixty = (masses[np.append(at, np.inf) > start].sum() for start in (1, 2, 60))
    expected = np.log([density(np.full(len(at), 2.0))[0] / one, sixty / two, sixty])
    found, slopes = jax.jit(
        lambda *x: (scores(*x), jax.grad(lambda *x: scores(*x).sum(), (0, 1))(*x))
    )(f, latents)
    assert_allclose(found, expected, atol=2e-3)
    assert all(np.isfinite(own).all() for own in jax.tree.leaves(slopes))
    assert np.ravel(slopes[0])[-likelihood.n_outputs] > 0


@pytest.mark.parametrize("seed", range(5))
def test_concordance_against_every_pair(seed):
    rng = np.random.default_rng(seed)
    event, weights = rng.random(40) < 0.6, rng.integers(0, 4, 40).astype(float)
    time, predicted = rng.integers(12, size=40), rng.integers(3 + 10 * seed, size=40)
    entry, agreeing, total = (time * rng.random(40) * (seed % 2)).astype(int), 0, 0
    for i, j in itertools.permutations(range(40), 2):
        is_at_risk = entry[j] == 0 or entry[j] < time[i]
        if is_at_risk and event[i] and (time[j] > time[i] or (time[j] == time[i] and not event[j])):
            total += weights[i] * weights[j]
            agreeing += weights[i] * weights[j] * (np.sign(predicted[j] - predicted[i]) + 1) / 2
    found = concordance(CensoredTimes(event, time, entry), predicted, weights)
    assert found == pytest.approx(agreeing / total)

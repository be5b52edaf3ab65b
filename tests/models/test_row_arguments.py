"""Weights, exposures and censoring in `SparseBNN`, under every fitter, against quadrature."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import ssdl_ppl
from ssdl_ppl import SparseBNN, fit_mcmc, fit_svi
from ssdl_ppl.errors import InputError
from ssdl_ppl.likelihoods import (
    Bernoulli,
    Gibbs,
    NegativeBinomial,
    Normal,
    Ordinal,
    Poisson,
    StudentT,
)

N_ROWS, POWER = 40, 0.8
rng = np.random.default_rng(0)
X = rng.normal(size=(N_ROWS, 2))
WEIGHTS, EXPOSURE = rng.integers(0, 4, N_ROWS), rng.lognormal(size=N_ROWS)
LATENT = 0.5 * X[:, 0] + rng.normal(size=N_ROWS)
EVENT, LABELS = LATENT < 0.3, (LATENT > 0).astype(int)
ENTRY = np.where(LATENT > -1, -1, -np.inf)
COUNTS = rng.poisson(EXPOSURE * np.exp(0.4 * X[:, 0]) * rng.gamma(3, 1 / 3, N_ROWS))


def negative_binomial(f, y, dispersion):
    return stats.nbinom.logpmf(y, 1 / dispersion, 1 / (1 + dispersion * EXPOSURE * np.exp(f)))


def ordinal(f, y, gap):
    edges = np.array([-np.inf, -gap / 2, gap / 2, np.inf])
    return np.log(expit(edges[y + 1] - f) - expit(edges[y] - f) + 1e-300)


# A likelihood, its targets and arguments, and each row's term written without the package.
CASES = {
    "weights": (
        Normal(1.0),
        LATENT,
        {"sample_weight": WEIGHTS},
        lambda f, y: WEIGHTS * stats.norm.logpdf(y, f),
    ),
    "weighted loss": (
        Gibbs("hinge", 20),
        LABELS,
        {"sample_weight": WEIGHTS},
        lambda f, y: -20 * WEIGHTS / WEIGHTS.sum() * np.maximum(1 - (2 * y - 1) * f, 0),
    ),
    "exposure": (NegativeBinomial(), COUNTS, {"exposure": EXPOSURE}, negative_binomial),
    "censored": (
        Normal(1.0),
        LATENT.clip(max=0.3),
        {"event": EVENT},
        lambda f, y: np.where(EVENT, stats.norm.logpdf(y, f), stats.norm.logsf(y, f)),
    ),
    "late and heavy-tailed": (
        StudentT(5.0, 1.0),
        LATENT.clip(max=0.3),
        {"event": EVENT, "entry": ENTRY},
        lambda f, y: (
            np.where(EVENT, stats.t.logpdf(y, 5, f), stats.t.logsf(y, 5, f))
            - stats.t.logsf(ENTRY, 5, f)
        ),
    ),
    "ordinal": (Ordinal(3), np.digitize(2 * LATENT, [-1, 1]), {}, ordinal),
}


def model_of(likelihood):
    return SparseBNN(2, (), 1, likelihood_power=POWER, likelihood=likelihood)


def exact(name):
    """By quadrature, with S = 1: the log evidence, the inclusions and the mean of θ."""
    likelihood, y, _, terms = CASES[name]
    values = np.linspace(-5, 5, 400)
    f = model_of(likelihood).forward(np.eye(3)[:, None] * values[:, None], X)
    if likelihood.priors():
        latents = stats.halfcauchy.ppf((np.arange(100) + 0.5) / 100)
        fit = logsumexp([POWER * terms(f, y, x).sum(-1) for x in latents], axis=0, b=1 / 100)
    else:
        fit = POWER * terms(f, y).sum(-1)
    joint = fit + stats.norm.logpdf(values) + np.log((values[1] - values[0]) / 3)
    return logsumexp(joint), softmax(joint).sum(1), softmax(joint) @ values


@pytest.mark.parametrize("name", CASES)
def test_the_models_density(name):
    likelihood, y, given, terms = CASES[name]
    model, theta = replace(model_of(likelihood), n_active=3), np.array([0.4, -0.2, 0.1])
    latents = {site: np.full(law.shape(), 0.7) for site, law in likelihood.priors().items()}
    sites = {"mask": np.ones(3, int), "slab": theta} | latents
    prior = stats.norm.logpdf(theta).sum() + len(latents) * stats.halfcauchy.logpdf(0.7)
    fit = terms(model.forward(theta, X), y, *[0.7] * len(latents)).sum()
    value = jax.jit(lambda: log_density(model, (X, y), given, sites)[0])()
    assert value == pytest.approx(prior + POWER * fit, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_svi_comes_close_to_the_evidence_from_below(name):
    (likelihood, y, given, _), (log_evidence, _, mean) = CASES[name], exact(name)
    posterior = fit_svi(model_of(likelihood), X, y, n_starts=2, model_kwargs=given, progress=False)
    assert -1 < posterior.elbo - log_evidence < 3 * posterior.elbo_se
    assert_allclose(posterior.sample_coefficients(4000).mean(0), mean, atol=0.15)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=pytest.mark.slow if x == "weights" else pytest.mark.exhaustive)
        for x in CASES
    ],
)
def test_mcmc_matches_quadrature(name):
    (likelihood, y, given, _), (_, inclusion, mean) = CASES[name], exact(name)
    options = {"n_draws": 1500, "n_temperatures": 1, "progress": False}
    posterior = fit_mcmc(model_of(likelihood), X, y, model_kwargs=given, **options)
    assert_allclose(posterior.inclusion_probability, inclusion, atol=0.04)
    assert_allclose(posterior.sample_coefficients(6000).mean(0), mean, atol=0.04)


def test_new_rows_need_their_own_exposure_and_no_weights(tmp_path):
    given = {"sample_weight": WEIGHTS, "exposure": EXPOSURE}
    fit = fit_svi(model_of(Poisson()), X, COUNTS, n_starts=1, model_kwargs=given, progress=False)
    fit.save(tmp_path / "file")
    fit = ssdl_ppl.load(tmp_path / "file")
    with pytest.raises(InputError, match=r"had \['exposure'\]"):
        fit.log_predictive_density(X[:5], COUNTS[:5])
    given = {"exposure": EXPOSURE[:5]}
    new = fit.log_predictive_density(X[:5], COUNTS[:5], n_draws=20_000, model_kwargs=given)
    means = EXPOSURE[:5] * np.exp(fit.sample_outputs(X[:5], 20_000))
    assert_allclose(new, np.log(stats.poisson.pmf(COUNTS[:5], means).mean(0)), atol=0.05)
    assert_allclose(fit.log_predictive_density(X, COUNTS, n_draws=20_000)[:5], new, atol=0.05)


@pytest.mark.parametrize(
    ("likelihood", "given", "message"),
    [
        (Normal(), {"sample_weight": np.r_[1, -2, np.ones(38)]}, "row 1 has -2"),
        (Normal(), {"sample_weight": [1, 1, None, *[1] * 37]}, "row 2 is missing"),
        (Normal(), {"sample_weight": np.zeros(40)}, "Every sample_weight is zero"),
        (Normal(), {"sample_weight": np.ones(39)}, r"40 rows but sample_weight has shape \(39,\)"),
        (Normal(), {"exposure": EXPOSURE}, "takes none"),
        (Poisson(), {"exposure": np.arange(40)}, "above 0, but row 0 has 0"),
        (Normal(), {"event": LABELS + 1}, "0 or False where the time is censored"),
        (Poisson(), {"entry": np.zeros(40)}, "entry must be a number, below y"),
        (Bernoulli(), {"event": EVENT}, "cannot have"),
    ],
)
def test_bad_arguments_are_refused_by_row(likelihood, given, message):
    with pytest.raises(InputError, match=message):
        fit_svi(model_of(likelihood), X, LABELS, model_kwargs=given)

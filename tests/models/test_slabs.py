"""Laplace and Student's t slabs, and a scale for each layer, against SciPy and quadrature."""

import itertools
from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import Predictive
from scipy import integrate, special, stats
from support import assert_numpyro_elbo_agrees, two_hinges

import ssdl_ppl
from ssdl_ppl import (
    GaussianSlab,
    InputGates,
    LaplaceSlab,
    SparseBNN,
    SparseBNNRegressor,
    SpikeSlabGuide,
    StudentTSlab,
    UniformSlab,
    as_posterior,
    certify,
    fit_mcmc,
    fit_smc,
    fit_svi,
    likelihoods,
)
from ssdl_ppl.cli.settings import parse_settings

pytestmark = pytest.mark.slow

exhaustive = pytest.mark.exhaustive

LAWS = {
    LaplaceSlab(0.4): stats.laplace(0, 0.4),
    StudentTSlab(0.5, 2): stats.t(0.5, 0, 2),
    StudentTSlab(1, 0.3): stats.t(1, 0, 0.3),
    StudentTSlab(4, 0.01): stats.t(4, 0, 0.01),
    StudentTSlab(1000): stats.t(1000),
}
# A linear model has one layer, so a tuple of one must give the posterior of the plain number.
ONE_LAYER = {
    StudentTSlab(1, (0.3,)): stats.t(1, 0, 0.3),
    GaussianSlab((0.3,)): stats.norm(0, 0.3),
    UniformSlab((0.7,)): stats.uniform(-0.7, 1.4),
}
CASES = [
    StudentTSlab(1, (0.3,)),
    *(
        pytest.param(slab, marks=exhaustive)
        for slab in (LaplaceSlab(0.4), StudentTSlab(1, 0.3), *list(ONE_LAYER)[1:])
    ),
]

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 2))
Y = 0.4 * X[:, 0] + 0.3 + RNG.normal(0, 0.7, 12)


def linear(slab):
    return SparseBNN(2, (), 1, likelihood_power=0.8, slab=slab, likelihood=likelihoods.Normal(0.7))


@cache
def truth(slab):
    """log Z, the inclusion probabilities and the coefficients' means, on a grid for each mask."""
    grid = np.linspace(-4, 4, 80_001)
    f = np.c_[X, np.ones(12)].T[:, None] * grid[:, None]
    log_joint = 0.8 * stats.norm(f, 0.7).logpdf(Y).sum(-1) + (LAWS | ONE_LAYER)[slab].logpdf(grid)
    weights = special.softmax(log_joint)
    return special.logsumexp(log_joint) + np.log(1e-4 / 3), weights.sum(1), weights @ grid


def assert_is_the_posterior(fit):
    _, inclusion, mean = truth(fit.model.slab)
    assert_allclose(fit.inclusion_probability, inclusion, atol=0.03)
    assert_allclose(fit.sample_coefficients(20_000).mean(0), mean, atol=0.03)


@pytest.mark.parametrize("slab", LAWS, ids=repr)
def test_the_slab_is_scipys_law(slab):
    law, values = LAWS[slab], np.linspace(-3, 3, 7)
    assert_allclose(slab.log_density(values), law.logpdf(values), rtol=1e-10)
    assert_allclose(slab.distribution().log_prob(values), law.logpdf(values), atol=1e-3)
    assert stats.kstest(slab.draw(np.random.default_rng(0), (5000,)), law.cdf).pvalue > 1e-3
    assert slab.sd == pytest.approx(np.nan_to_num(law.std(), nan=np.inf, posinf=np.inf))
    assert 0 < slab.width < np.inf


@pytest.mark.parametrize("slab", LAWS, ids=repr)
def test_the_kl_is_that_of_adaptive_quadrature(slab):
    mean, sd = np.array([*itertools.product([0, -0.3, 20], [1e-4, 0.2, 3, 1e4 * slab.scale])]).T
    log_prior = stats.t(slab.df, 0, slab.scale).logpdf if hasattr(slab, "df") else None
    log_prior = log_prior or (lambda x: -abs(x) / slab.scale - np.log(2 * slab.scale))
    expected = []
    for m, s in zip(mean, sd, strict=True):
        # The pieces meet at the prior's peak.
        ends = np.array([-12, np.clip(-m / s, -11, 11), 12])
        pieces = integrate.tanhsinh(
            lambda z, m=m, s=s: stats.norm.pdf(z) * log_prior(m + s * z),
            ends[:-1],
            ends[1:],
            minlevel=7,
        )
        expected.append(-stats.norm(m, s).entropy() - pieces.integral.sum())
    params = slab.params_for(mean, sd)
    assert_allclose(slab.factors(*params, np).kl(), expected, atol=1e-6, rtol=0)
    in_training = jax.jit(lambda *params: slab.factors(*params, jnp).kl())(*params)
    assert_allclose(in_training, expected, atol=1e-3, rtol=5e-3)


@pytest.mark.parametrize("slab", [LaplaceSlab(0.4), *CASES[:1], *CASES[2:]], ids=repr)
def test_an_enumerated_guide_finds_the_posterior(slab, tmp_path):
    guide = SpikeSlabGuide(model := linear(slab), mask="enumerated")
    fit = fit_svi(model, X, Y, guide=guide, n_starts=1, progress=False)
    # Uniform factors fit a smooth posterior less well than Gaussian ones.
    most_gap = 0.3 if isinstance(slab, UniformSlab) else 0.05
    assert -3 * fit.elbo_se < truth(slab)[0] - fit.elbo < most_gap
    assert_is_the_posterior(fit)
    fit.save(tmp_path / "fit")
    again = ssdl_ppl.load(tmp_path / "fit")
    assert again.model == model
    assert_allclose(again.sample_coefficients(5), fit.sample_coefficients(5))


@pytest.mark.parametrize("slab", CASES[:2], ids=repr)
def test_numpyro_measures_the_same_elbo(slab):
    params = {
        "mask_score": np.array([0.5, -0.5, 0]),
        "slab_loc": np.array([0.8, 0, 0.4]),
        "slab_spread": np.full(3, -0.4),
    }
    fit = as_posterior(linear(slab), SpikeSlabGuide(linear(slab)), params, X, Y)
    assert_numpyro_elbo_agrees(fit, X, Y)


@pytest.mark.exhaustive
@pytest.mark.parametrize("slab", CASES, ids=repr)
def test_mcmc_finds_the_posterior(slab):
    assert_is_the_posterior(fit_mcmc(linear(slab), X, Y, n_draws=2000, progress=False))


@exhaustive
@pytest.mark.parametrize("slab", CASES, ids=repr)
def test_smc_finds_the_evidence(slab):
    fit = fit_smc(linear(slab), X, Y, progress=False)
    assert fit.log_evidence == pytest.approx(truth(slab)[0], abs=0.1)
    assert_is_the_posterior(fit)


def test_a_scale_serves_a_layers_weights_and_biases_and_the_last_the_additive_path():
    model = SparseBNN(2, (3,), 15, likelihood_power=1, slab=UniformSlab((5, 0.1)), n_terms=1)
    draws = jax.device_get(Predictive(model, num_samples=400)(jax.random.key(0), X))
    theta = model.network.coefficients(draws)
    assert_allclose(np.abs(theta).max(0), [5] * 9 + [0.1] * 6, rtol=0.03)
    assert_allclose(draws["f"], model.forward(theta, X), atol=1e-5)


@exhaustive
@pytest.mark.parametrize("n_temperatures", [None, 1], ids=["gated", "tempered"])
def test_both_kernels_keep_the_prior_of_each_layer(n_temperatures):
    model = SparseBNN(
        2,
        (3,),
        13,
        likelihood_power=1e-9,
        slab=GaussianSlab((2, 0.1)),
        gates=InputGates(share=0.5),
        likelihood=likelihoods.Normal(1),
    )
    fit = fit_mcmc(model, X, Y, n_draws=2000, n_temperatures=n_temperatures, progress=False)
    # A gate is open half the time, with a mean square of 2, so it leaves the sd as it was.
    assert_allclose(fit.sample_coefficients(8000).std(0), [2] * 9 + [0.1] * 4, rtol=0.15)


@exhaustive
@pytest.mark.parametrize(
    ("slab", "settings"),
    [
        (GaussianSlab((1, 0.5, 0.5)), {}),
        (StudentTSlab(1, (1, 0.5, 0.5)), {"n_members": 1}),
        (LaplaceSlab((3, 0.5)), {"hidden": (8,), "n_active": 16, "n_members": 1}),
    ],
    ids=repr,
)
def test_an_estimator_learns_and_exports_and_saves(slab, settings, tmp_path):
    (X, y), (X_new, y_new) = two_hinges(300, 0), two_hinges(300, 1)
    regressor = SparseBNNRegressor(slab=slab, random_state=0, **settings).fit(X, y)
    regressor.save(tmp_path / "fit")
    for model in (regressor, regressor.to_sparse(), ssdl_ppl.load(tmp_path / "fit")):
        assert np.std(model.predict(X_new) - y_new) < 0.3  # The noise has the sd 0.2.


@exhaustive
@pytest.mark.filterwarnings("ignore::ssdl_ppl.TheoryWarning")
def test_a_certificate_is_of_the_scaled_coefficients():
    (X, y), (X_new, y_new) = two_hinges(1000, 0), two_hinges(2000, 1)
    settings = {"slab": StudentTSlab(2, (3, 0.2)), "likelihood_power": 2, "n_members": 1}
    certificate = certify(SparseBNNRegressor((8,), 16, **settings), X, y, y_range=(-3, 5))
    risk = np.mean((certificate.estimator.predict(X_new) - y_new) ** 2) / 8**2
    assert risk < certificate.bound
    assert_allclose([risk, certificate.empirical_risk], (0.2 / 8) ** 2, rtol=0.5)


def test_slabs_come_from_the_command_line():
    pairs = ["a=StudentTSlab(3, scale=(1, 0.5))", "b=LaplaceSlab([2, 1])"]
    expected = {"a": StudentTSlab(3.0, (1.0, 0.5)), "b": LaplaceSlab(np.array([2, 1]))}
    assert parse_settings(pairs, "ab") == expected


def test_earlier_slabs_keep_what_a_checkpoint_hashes():
    slabs = [GaussianSlab(2), GaussianSlab("learned"), UniformSlab(3)]
    assert [jax.tree.leaves(slab) for slab in slabs] == [[2.0], [], []]
    assert repr(slabs[::2]) == "[GaussianSlab(scale=2.0), UniformSlab(bound=3.0)]"
    slabs.append(GaussianSlab((1, 2)))
    assert jax.tree.map(lambda leaf: leaf, slabs) == slabs


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: LaplaceSlab("learned"), "scale must be a positive"),
        (lambda: LaplaceSlab(()), "scale must be a positive"),
        (lambda: UniformSlab((1, 0)), "Each layer's bound must be a positive"),
        (lambda: StudentTSlab(0.1), r"df must lie in \[0.5, 1000\]"),
        (lambda: linear(GaussianSlab((1, 2))), r"has 2 scale\(s\), .* hidden=\(\) needs 1"),
        (lambda: SpikeSlabGuide(linear(LaplaceSlab()), covariance="full"), "With a LaplaceSlab"),
        (
            lambda: fit_svi(replace(linear(GaussianSlab((2,))), n_active=2), X, Y, rewire=True),
            "layer scales",
        ),
    ],
)
def test_bad_slabs(build, message):
    with pytest.raises(ValueError, match=message):
        build()

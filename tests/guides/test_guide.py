"""The guide's exact law and ELBO against closed forms, and its use with NumPyro's own tools."""

import jax
import numpy as np
import numpyro
import optax
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from scipy import special, stats
from support import friedman, golden, standardised, tiny_case

import ssdl_ppl
from ssdl_ppl import (
    ConvergenceWarning,
    GaussianSlab,
    Schedule,
    SparseBNN,
    SparseELBO,
    SpikeSlabGuide,
    UniformSlab,
    as_posterior,
    likelihoods,
)
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.guides.families.moments import LOGIT_GAIN
from ssdl_ppl.models.slabs.base import SPREAD_GAIN


def gaussian_params(given, tau=1.0):
    return {
        "mask_score": np.array(given["logits"]) / LOGIT_GAIN,
        "slab_loc": np.array(given["m"]),
        "slab_spread": np.log(np.array(given["s"]) / tau) / SPREAD_GAIN,
    }


@golden("kl_gaussian_slab")
def test_gaussian_slab_kl(given, expected):
    spread = np.log([given["s"] / given["tau"]]) / SPREAD_GAIN
    factors = GaussianSlab(given["tau"]).factors(np.array([given["m"]]), spread, np)
    assert_allclose(factors.kl(), expected["kl"], atol=1e-12)


@golden("kl_uniform_slab")
def test_uniform_slab_kl(given, expected):
    low, high, bound = given["l"], given["u"], given["B"]
    half = (high - low) / 2
    spread = special.logit([half / bound]).clip(max=50) / SPREAD_GAIN
    loc = bound * np.arctanh([(low + half) / max(bound - half, 1e-12)])
    factors = UniformSlab(bound).factors(loc, spread, np)
    assert_allclose(factors.mean + np.array([-1, 1]) * factors.half_width, [low, high], atol=1e-12)
    assert_allclose(factors.kl(), expected["kl"], atol=1e-12)


@golden("kl_sparse_guide")
def test_guide_kl(given, expected):
    d = len(given["m"]) - 1
    slab, noise = GaussianSlab(given["tau"]), likelihoods.Normal(1)
    model = SparseBNN(d, (), given["S"], likelihood_power=1, slab=slab, likelihood=noise)
    params = gaussian_params(given, given["tau"])
    posterior = as_posterior(model, SpikeSlabGuide(model), params, np.zeros((1, d)), [0.0])
    assert_allclose(posterior.kl, expected["kl"], atol=1e-12)


@golden("elbo_linear")
def test_elbo_of_a_linear_model(given, expected):
    X, alpha, noise = np.array(given["x"]), given["alpha"], likelihoods.Normal(given["sigma"])
    model = SparseBNN(X.shape[1], (), given["S"], likelihood_power=alpha, likelihood=noise)
    posterior = as_posterior(model, SpikeSlabGuide(model), gaussian_params(given), X, given["y"])
    assert_allclose(posterior.kl, expected["kl"], atol=1e-12)
    assert posterior.elbo_se < 0.1
    assert abs(posterior.elbo - expected["elbo"]) < 3 * posterior.elbo_se
    log_likelihood = (posterior.elbo + posterior.kl) / alpha
    assert abs(log_likelihood - expected["expected_log_likelihood"]) < 3 * posterior.elbo_se / alpha


@pytest.mark.parametrize("letter", "ac")
def test_numpyros_svi_and_predictive(letter):
    model, X, y, truth = tiny_case(letter)
    guide = SpikeSlabGuide(model)
    svi = SVI(model, guide, numpyro.optim.Adam(0.01), SparseELBO(3000))
    result = svi.run(jax.random.key(0), 3000, X, y, batch_size=10, progress_bar=False)
    assert np.isfinite(svi.evaluate(result.state, X, y))
    posterior = as_posterior(model, guide, result.params, X, y)
    assert posterior.elbo < truth["log_Z_alpha"]

    sites = ["mask", "f", "y"]
    predictive = Predictive(
        model, guide=guide, params=result.params, num_samples=4000, return_sites=sites
    )
    draws = predictive(jax.random.key(1), X)
    assert (draws["mask"].sum(1) == model.n_active).all()
    assert_allclose(draws["mask"].mean(0), posterior.inclusion_probability, atol=0.03)
    assert_allclose(
        guide.mask_distributions(result.params)["mask"].mean,
        posterior.inclusion_probability,
        atol=1e-5,
    )
    ours = posterior.sample_outputs(X, 4000)
    assert_allclose(draws["f"].mean(0), ours.mean(0), atol=0.04)
    assert_allclose(draws["f"].std(0), ours.std(0), atol=0.04)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(8))
def test_numpyros_svi_learns_friedmans_function_among_100_inputs(seed):
    X, y = friedman(6000, 100, seed)
    X, scale, y = standardised(X), y.std(), standardised(y)
    model = SparseBNN(100, (32, 32), 60, likelihood_power=0.99)
    guide = SpikeSlabGuide(model)
    svi = SVI(model, guide, optax.adam(0.01), SparseELBO(10_000))
    data = X[:1000], y[:1000]
    params = svi.run(jax.random.key(seed), 10_000, *data, batch_size=128, progress_bar=False).params
    mean = as_posterior(model, guide, params, *data).sample_outputs(X[1000:], 100).mean(0)
    assert scale * np.sqrt(np.mean((mean - y[1000:]) ** 2)) < 1.5


def test_a_sparse_start_is_warned_of():
    model, X = SparseBNN(3, (8,), 5, likelihood_power=1), np.ones((4, 3))
    svi = SVI(model, SpikeSlabGuide(model), optax.adam(0.01), SparseELBO())
    with pytest.warns(ConvergenceWarning, match="Pass n_steps"):
        jax.eval_shape(lambda: svi.update(svi.init(jax.random.key(0), X, X[:, 0]), X, X[:, 0]))


@pytest.mark.slow
def test_a_users_own_guide(tmp_path):
    X, y = np.zeros((4, 1)), np.array([1.0, 2, 3, 4])
    model = SparseBNN(1, (), 2, likelihood_power=0.5, likelihood=likelihoods.Normal(1))
    dense = handlers.block(handlers.substitute(model, {"mask": np.ones(2, int)}), hide=["mask"])
    guide = AutoNormal(dense)
    svi = SVI(dense, guide, optax.adam(optax.cosine_decay_schedule(0.05, 2000)), Trace_ELBO(16))
    params = svi.run(jax.random.key(0), 2000, X, y, progress_bar=False).params
    posterior = as_posterior(model, guide, params, X, y)
    # The family holds the posterior, so the ELBO is the log evidence.
    log_evidence = -np.log(2 * np.pi) - np.log(3) / 2 - (15 - 25 / 3) / 2
    assert_allclose(posterior.elbo, log_evidence, atol=0.01)
    posterior.save(tmp_path / "own.ssdl")
    again = ssdl_ppl.load(tmp_path / "own.ssdl")
    assert again.elbo == posterior.elbo
    assert_allclose(again.sample_coefficients(4000)[:, 1].mean(), 5 / 3, atol=0.05)


def test_mismatched_parts_are_refused():
    model, X, y, _ = tiny_case("a")
    with pytest.raises(ValueError, match="do not belong to this model"):
        as_posterior(model, SpikeSlabGuide(model), {}, X, y)
    with pytest.raises(ValueError, match="The guide was built for"):
        as_posterior(model, SpikeSlabGuide(tiny_case("b")[0]), {}, X, y)
    with pytest.raises(ValueError, match=r"not offered.*'moments', 'diagonal'"):
        SpikeSlabGuide(model, mask="gumbel")
    with pytest.raises(ValueError, match="A schedule needs n_steps"):
        SparseELBO(schedule=Schedule())
    with pytest.raises(ValueError, match="shrink_until <= harden_at"):
        Schedule(harden_at=0.3)


def test_training_noise_has_the_stated_laws():
    noise = Noise(jax.random.key(0))
    assert stats.kstest(noise.normal((20_000,)), "norm").pvalue > 1e-3
    first, second = np.asarray(noise.nearly_normal((2, 100_000)))
    assert_allclose([first.mean(), first.var(), first @ second / 1e5], [0, 1, 0], atol=0.015)
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.015


@pytest.mark.parametrize("batch_size", [3, 16])
def test_minibatches_use_every_row_equally_often(batch_size):
    keys = jax.random.split(jax.random.key(0), 20_000)
    rows = jax.vmap(lambda key: Noise(key).rows(7, batch_size))(keys)
    assert_allclose(np.bincount(np.ravel(rows)) / rows.size, np.full(7, 1 / 7), atol=0.005)

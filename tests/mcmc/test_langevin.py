"""The prior with an active share, against enumeration and against weighted prior draws."""

from dataclasses import replace
from functools import cache
from itertools import product

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import stats
from scipy.special import logsumexp, softmax

import ssdl_ppl
from ssdl_ppl import (
    GaussianSlab,
    InputGates,
    LaplaceSlab,
    SparseBNN,
    SparseLangevin,
    compare,
    fit_mcmc,
    likelihoods,
    sparse_network,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")]

SD, POWER, SHARE = 0.7, 0.8, 0.6
LINEAR = SparseBNN(
    3,
    (),
    active_share=SHARE,
    likelihood_power=POWER,
    slab=GaussianSlab("learned"),
    likelihood=likelihoods.Normal(SD),
    gates=InputGates(),
)


def data(n_features=3, n_rows=30):
    """The first two columns correlate at about -0.95, so they are offered exchanges."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1] = -0.95 * X[:, 0] + 0.3 * X[:, 1]
    return X, 0.6 * X[:, 0] + 0.25 * X[:, -1] + rng.normal(0, SD, n_rows)


@cache
def enumerated():
    """The inclusions, and f's mean and sd. Strengths and scale are integrated at Sobol points."""
    X, y = data()
    design, variance = np.column_stack([X, np.ones(len(y))]), SD**2 / POWER
    points = stats.qmc.Sobol(4, seed=0).random(2048)
    sds = -np.log(points[:, :3]) * np.exp(stats.norm(-1).ppf(points[:, 3:]))
    logs, summaries = [], []
    for mask, is_open in product(product((0, 1), repeat=4), product((0, 1), repeat=3)):
        used = np.multiply(mask, [*is_open, 1])
        scaled = design * (np.column_stack([sds, np.ones(len(sds))]) * used)[:, None]
        covariance = np.linalg.inv(np.eye(4) + scaled.mT @ scaled / variance)
        score = scaled.mT @ y / variance
        centre = np.einsum("pij,pj->pi", covariance, score)
        evidence = ((score * centre).sum(1) + np.linalg.slogdet(covariance)[1]) / 2
        chance = stats.betabinom(3, 3, 3).pmf(sum(is_open)) / [1, 3, 3, 1][sum(is_open)]
        logs.append(logsumexp(evidence) + np.log(chance * stats.bernoulli(SHARE).pmf(mask).prod()))
        mean = np.einsum("pri,pi->pr", scaled, centre)
        square = mean**2 + (scaled @ covariance * scaled).sum(-1)
        summaries.append([*used[:3], *softmax(evidence) @ np.hstack([mean, square])])
    inclusion, mean, square = np.split(softmax(logs) @ summaries, [3, 3 + len(y)])
    return inclusion, mean, np.sqrt(square - mean**2)


def assert_exact(inclusion, f):
    expected, mean, sd = enumerated()
    assert_allclose(inclusion, expected, atol=0.04)
    assert np.sqrt(np.mean(((f.mean(0) - mean) / sd) ** 2)) < 0.08
    assert_allclose(np.median(f.std(0) / sd), 1, atol=0.06)


@pytest.mark.parametrize(
    ("kernel", "chain_method"),
    [(NUTS, "sequential"), (SparseLangevin, "sequential"), (SparseLangevin, "vectorized")],
)
def test_numpyros_mcmc_matches_enumeration(kernel, chain_method):
    sizes = {"num_warmup": 300, "num_samples": 4000, "num_chains": 2}
    mcmc = MCMC(kernel(LINEAR), chain_method=chain_method, progress_bar=False, **sizes)
    mcmc.run(jax.random.key(0), *data())
    sites = jax.device_get(mcmc.get_samples())
    assert_exact(LINEAR.network.connections(sites).mean(0), sites["f"])


@pytest.fixture(scope="module")
def chains():
    return fit_mcmc(LINEAR, *data(), n_warmup=300, n_draws=3000, progress=False)


def test_fit_mcmc_matches_enumeration(chains):
    assert chains.diagnostics.converged
    assert_exact(chains.feature_inclusion, chains.sample_outputs(data()[0], 12_000))


def test_held_draws_come_back_as_the_models_sites(chains, tmp_path):
    network, (X, y), draws = LINEAR.network, data(), chains.pooled
    assert_array_equal(network.connections(chains.draws), chains.source.connection_draws())
    latent = {name: x for name, x in draws.items() if name not in ("mask", "slab")}
    f = Predictive(LINEAR, latent, return_sites=["f"])(jax.random.key(0), X)["f"]
    assert_allclose(f, LINEAR.forward(network.coefficients(draws), X), atol=1e-4)
    hidden = draws["slab"][:, :3][network.strengths(draws) == 0]
    assert_allclose(np.mean(hidden != 0), SHARE, atol=0.02)
    assert stats.kstest(hidden[hidden != 0], "norm").pvalue > 1e-3
    chains.save(tmp_path / "chains")
    again = ssdl_ppl.load(tmp_path / "chains")
    assert_array_equal(again.sample_coefficients(9), chains.sample_coefficients(9))
    assert again.diagnostics.monte_carlo_error == chains.diagnostics.monte_carlo_error
    tree = again.to_arviz(X, n_draws=5)
    assert tree["posterior"]["unthresholded"].dims == ("chain", "draw", "coefficient")
    restarted = fit_mcmc(LINEAR, X, y, init=again, n_warmup=50, n_draws=1000, progress=False)
    assert compare(restarted, chains, X).mean_error < 0.15


def test_exact_copies_of_a_strong_column_share_its_inclusion_in_every_chain():
    X = data()[0]
    X[:, 1] = -X[:, 0]
    model = replace(LINEAR, likelihood=likelihoods.Normal(0.02))
    found = fit_mcmc(model, X, X[:, 0], n_warmup=300, n_draws=1500, progress=False)
    first, second, _ = found.diagnostics.chain_inclusion.T
    assert_allclose(first, second, atol=0.1)
    assert first.mean() < 0.9


def statistics(model, X, sites):
    network = model.network
    return {
        "acts": network.connections(sites),
        "mask": sites["mask"],
        "strengths": np.tanh(network.strengths(sites)),
        "share": sites["gate_share"],
        "f": np.tanh(model.forward(network.coefficients(sites), X[:4])),
    } | ({"scales": np.log(sites["slab_scale"]) / 3} if model.slab.is_learned else {})


@pytest.mark.parametrize("slab", [GaussianSlab("learned"), LaplaceSlab(0.4)])
def test_a_network_with_every_part_matches_weighted_prior_draws(slab):
    """Importance sampling is sound while the data say little. Short steps leave little bias."""
    model = replace(LINEAR, n_features=4, hidden=(2,), activation="silu", n_terms=3, slab=slab)
    law = likelihoods.HeteroscedasticMixture(0.3)
    model = replace(model, gates=InputGates(groups=[0, 1, 2, 2]), likelihood=law)
    X, y = data(4, 10)
    y = y + np.abs(X[:, 0]) + X[:, 0]
    prior = jax.device_get(jax.jit(Predictive(model, num_samples=600_000))(jax.random.key(0), X))
    latents = {name: prior[name][:, None] for name in law.priors()}
    weights = softmax(POWER * np.asarray(law.row_scores(prior["f"], latents, y, 10), float).sum(1))
    assert 1 / (weights**2).sum() > 2000
    chains = fit_mcmc(model, X, y, n_draws=6000, target_accept=0.95, progress=False)
    found = statistics(model, X, chains.pooled)
    for name, x in statistics(model, X, prior).items():
        assert_allclose(found[name].mean(0), np.tensordot(weights, x, 1), atol=0.03, err_msg=name)


def test_without_data_a_gate_is_open_as_often_as_its_prior_says():
    """Steps without a Metropolis test could heat the gates, and hold them open."""
    model = replace(LINEAR, hidden=(8,), n_terms=4, likelihood_power=1e-6)
    found = fit_mcmc(model, *data(), n_draws=2000, progress=False)
    assert_allclose(np.mean(model.network.strengths(found.pooled) > 0), 0.5, atol=0.03)
    assert_allclose(found.inclusion_probability.mean(), SHARE, atol=0.02)


def test_your_own_model_with_two_networks_and_a_hierarchy_matches_nuts():
    def model(X, y=None):
        spread = numpyro.sample("spread", dist.HalfNormal(1.0))
        with numpyro.plate("groups", 3):
            effects = spread * numpyro.sample("effect", dist.Normal())
        mean = sparse_network(
            "mean", X, hidden=(2,), active_share=0.5, activation="tanh", gates=InputGates()
        )
        noise = sparse_network("noise", X, hidden=(), active_share=0.2, slab=GaussianSlab(0.3))
        f = numpyro.deterministic("f", mean + effects[np.arange(len(X)) % 3])
        numpyro.sample("y", dist.Normal(f, SD * jax.numpy.exp(noise)), obs=y)

    X, y = data()
    runs = [
        MCMC(kernel(model), num_warmup=400, num_samples=6000, progress_bar=False)
        for kernel in (NUTS, SparseLangevin)
    ]
    for run in runs:
        run.run(jax.random.key(0), X, y)
    for fit in (runs[1], fit_mcmc(model, X, y, n_draws=2000, progress=False)):
        found = compare(fit, runs[0], X)
        assert found.mean_error < 0.15
        assert 0.9 < found.sd_ratio < 1.1

"""Gates beside an exact S, under every fitter, against enumeration."""

from dataclasses import replace
from functools import cache
from itertools import combinations, product

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import MCMC, SVI, Predictive
from scipy import stats
from scipy.special import logsumexp, softmax
from support import assert_numpyro_elbo_agrees

from ssdl_ppl import (
    GaussianSlab,
    InputGates,
    Schedule,
    SparseBNN,
    SparseELBO,
    SparseNUTS,
    SpikeSlabGuide,
    fit_mcmc,
    fit_smc,
    fit_svi,
    likelihoods,
    sparse_network,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")]

SD, POWER = 0.7, 0.8


def linear(n_features):
    return SparseBNN(
        n_features,
        (),
        n_features,
        likelihood_power=POWER,
        slab=GaussianSlab("learned"),
        likelihood=likelihoods.Normal(SD),
        gates=InputGates(),
    )


def data(n_features, n_rows=30):
    """The first two columns correlate at -0.9."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1] = -0.9 * X[:, 0] + 0.44 * X[:, 1]
    return X, 0.6 * X[:, 0] + 0.25 * X[:, -1] + rng.normal(0, SD, n_rows)


@cache
def enumerated(n_features):
    """log Z and the inclusions, over all masks and gates. Strengths and scale are integrated."""
    (X, y), d = data(n_features), n_features
    design, variance = np.column_stack([X, np.ones(len(y))]), SD**2 / POWER
    points = stats.qmc.Sobol(d + 1, seed=0).random(1024)
    sds = -np.log(points[:, :d]) * np.exp(stats.norm(-1).ppf(points[:, d:]))
    constant = POWER * stats.norm(0, SD).logpdf(y).sum()
    count = stats.betabinom(d, 3, 3)
    logs, acts = [], []
    for active, is_open in product(combinations(range(d + 1), d), product((0, 1), repeat=d)):
        used = np.isin(range(d + 1), active) * np.array([*is_open, 1])
        own = np.column_stack([sds, np.ones(len(sds))]) * used
        precision = np.eye(d + 1) + own[:, :, None] * (design.T @ design) * own[:, None] / variance
        score = own * (design.T @ y) / variance
        fit = (score * np.linalg.solve(precision, score[..., None])[..., 0]).sum(1)
        evidence = logsumexp((fit - np.linalg.slogdet(precision)[1]) / 2) - np.log(len(sds))
        chance = count.pmf(sum(is_open)) / stats.binom(d, 0.5).pmf(sum(is_open))
        logs.append(constant + evidence + np.log(chance / 2**d / (d + 1)))
        acts.append(used[:d])
    return logsumexp(logs), softmax(logs) @ acts


def prior_draws(model, X, n_draws, seed=0):
    sites = Predictive(model, num_samples=n_draws)(jax.random.key(seed), X)
    return {name: np.asarray(values) for name, values in sites.items()}


def test_a_gate_is_open_with_its_share_and_then_has_an_exponential_strength():
    model = replace(linear(3), gates=InputGates(0.3, ["a", "b", "a"]))
    sites = prior_draws(model, data(3)[0], 4000)
    strengths = model.network.strengths(sites)
    assert_allclose((strengths > 0).mean(0), [0.3, 0.3], atol=0.025)
    assert stats.kstest(strengths[strengths > 0], "expon").pvalue > 1e-3
    weights = (sites["mask"] * sites["slab"])[:, :3] * strengths[:, [0, 1, 0]] * sites["slab_scale"]
    assert_allclose(model.network.coefficients(sites)[:, :3], weights, rtol=1e-5)
    assert_allclose(
        sites["f"], model.forward(model.network.coefficients(sites), data(3)[0]), 1e-4, 1e-4
    )


def test_the_guides_elbo_is_a_true_and_close_bound():
    (X, y), (log_evidence, inclusion) = data(3), enumerated(3)
    posterior = fit_svi(linear(3), X, y, progress=False)
    assert log_evidence - 4 < posterior.elbo < log_evidence
    assert_numpyro_elbo_agrees(posterior, X, y)
    assert posterior.feature_inclusion[inclusion.argmax()] > 0.5


def test_numpyros_nuts_matches_enumeration():
    mcmc = MCMC(SparseNUTS(linear(3)), num_warmup=300, num_samples=5000, progress_bar=False)
    mcmc.run(jax.random.key(0), *data(3))
    sites = {name: np.asarray(values) for name, values in mcmc.get_samples().items()}
    assert_allclose(linear(3).network.connections(sites).mean(0), enumerated(3)[1], atol=0.04)


@pytest.mark.exhaustive
def test_smc_matches_enumeration():
    posterior = fit_smc(linear(3), *data(3), n_particles=1024, progress=False)
    assert_allclose(posterior.log_evidence, enumerated(3)[0], atol=0.15)
    assert_allclose(posterior.feature_inclusion, enumerated(3)[1], atol=0.04)


def test_chains_from_a_guide_match_enumeration():
    X, y = data(3)
    guide = fit_svi(linear(3), X, y, n_starts=1, progress=False)
    found = fit_mcmc(linear(3), X, y, init=guide, n_warmup=200, n_draws=1500, progress=False)
    assert_allclose(found.feature_inclusion, enumerated(3)[1], atol=0.04)


def test_your_own_model_takes_gates():
    def model(X, y=None):
        f = sparse_network("net", X, hidden=(), n_active=4, gates=InputGates())
        numpyro.sample("y", dist.Normal(f, 0.2), obs=y)

    X = np.random.default_rng(0).normal(size=(100, 3))
    posterior = fit_svi(model, X, X[:, 1], n_starts=1, progress=False)
    assert {"net_gate", "net_gate_share"} <= set(posterior.sample(1))
    assert_array_equal(posterior.feature_inclusion > 0.5, [False, True, False])


def test_gates_learn_only_after_the_dense_phase():
    (X, y), model = data(3), linear(3)
    loss = SparseELBO(100, Schedule(0.5, 0.7, 0.8))
    svi = SVI(model, SpikeSlabGuide(model), optax.adam(0.01), loss)
    state, update = svi.init(jax.random.key(0), X, y), jax.jit(svi.update)
    first = svi.get_params(state)
    for is_dense in (True, False):
        for _ in range(45):
            state = update(state, X, y)[0]
        for name, value in svi.get_params(state).items():
            if name.startswith(("gate", "slab_scale")):
                assert np.array_equal(value, first[name]) == (is_dense and "gate" in name)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: InputGates(1.0), "share must lie"),
        (lambda: replace(linear(3), gates=InputGates(groups=[0, 1])), "2 labels, but there are 3"),
        (lambda: replace(linear(3), gates=True), "gates must be None or InputGates"),
        (lambda: GaussianSlab("large"), "must be one of"),
        (lambda: fit_mcmc(linear(3), *data(3), init={}), "init must be a posterior of this model"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()

"""The gated prior, under every fitter, against enumeration and against weighted prior draws."""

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

import ssdl_ppl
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
from ssdl_ppl.mcmc.gated import working_set
from ssdl_ppl.mcmc.starts.principal_components import Components
from ssdl_ppl.mcmc.starts.screening import narrowed, widened_draw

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
def enumerated(n_features, share=None):
    """log Z and the inclusions, over all masks and gates. Strengths and scale are integrated."""
    (X, y), d = data(n_features), n_features
    design, variance = np.column_stack([X, np.ones(len(y))]), SD**2 / POWER
    points = stats.qmc.Sobol(d + 1, seed=0).random(1024)
    sds = -np.log(points[:, :d]) * np.exp(stats.norm(-1).ppf(points[:, d:]))
    constant = POWER * stats.norm(0, SD).logpdf(y).sum()
    count = stats.binom(d, share) if share else stats.betabinom(d, 3, 3)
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


def first_draw(model, X):
    return {name: values[0] for name, values in prior_draws(model, X, 1).items()}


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


def gated_chains(model, X, y, n_draws=3000):
    options = {"n_warmup": 200, "n_draws": n_draws, "max_tree_depth": 3, "progress": False}
    return fit_mcmc(model, X, y, init=first_draw(model, X), **options)


@pytest.fixture(scope="module")
def chains():
    return gated_chains(linear(3), *data(3))


def test_the_gated_kernel_matches_enumeration(chains):
    assert chains.diagnostics.converged
    assert_allclose(chains.feature_inclusion, enumerated(3)[1], atol=0.025)


def test_weights_move_freely_between_collinear_columns():
    """The data fix only the sum of twelve weights, so a diagonal mass would hardly move them."""
    rng, d = np.random.default_rng(0), 12
    X = rng.normal(size=(500, 1)) + 1e-3 * rng.normal(size=(500, d))
    y = X[:, 0] + rng.normal(0, 0.05, 500)
    model = replace(linear(d), n_active=d + 1, likelihood=likelihoods.Normal(0.05))
    start = first_draw(model, X) | {"gate": np.full(d, 3.0), "slab": np.ones(d + 1) / d}
    options = {"n_warmup": 100, "n_draws": 200, "max_tree_depth": 3, "progress": False}
    draws = fit_mcmc(model, X, y, init=start, n_chains=1, **options).pooled
    weights = model.network.coefficients(draws)[:, :d]
    is_open = (weights[1:] != 0) & (weights[:-1] != 0)
    assert np.corrcoef(weights[1:][is_open], weights[:-1][is_open])[0, 1] < 0.9


def test_a_guide_on_components_starts_a_spectrums_network_at_the_same_function():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 300)
    X = rng.normal(size=(150, 6)) @ np.exp(-(((grid - rng.random((6, 1))) / 0.2) ** 2))
    whole = replace(linear(300), hidden=(2,), n_terms=2, n_active=600)
    assert Components.if_collinear(whole, X + 0.3 * rng.normal(size=X.shape)) is None
    components = Components.if_collinear(whole, X)
    scores = components.scores(X)
    assert_allclose(scores.T @ scores / 150, np.eye(6), atol=1e-6)
    options = {"n_steps": 300, "n_starts": 1, "progress": False}
    guide = fit_svi(components.narrowed(whole), scores, scores[:, 4], **options)
    sites = components.widened_draw(guide, whole)
    assert sites["mask"].sum() == 600
    expected = guide.model.forward(guide.sample_coefficients(1)[0], scores)
    assert_allclose(whole.forward(whole.network.coefficients(sites), X), expected, atol=1e-4)


def test_held_draws_come_back_as_whole_sites(chains, tmp_path):
    network, draws = chains.model.network, chains.draws
    assert (draws["mask"].sum(-1) == 3).all()
    assert_array_equal(network.connections(draws), chains.source.connection_draws())
    assert stats.kstest(draws["slab"][draws["mask"] == 0], "norm").pvalue > 1e-3
    X, y = data(3)
    f = chains.model.forward(network.coefficients(draws), X)
    log_likelihood = POWER * stats.norm(f, SD).logpdf(y).sum(-1)
    assert_allclose(log_likelihood, chains.sample_stats["log_likelihood"], atol=1e-2)
    chains.save(tmp_path / "chains")
    again = ssdl_ppl.load(tmp_path / "chains")
    assert_array_equal(again.sample_coefficients(9), chains.sample_coefficients(9))


def test_rotating_columns_leave_the_posterior_exact(monkeypatch):
    """Two of six columns are permanent, and three of the others are drawn for each block."""
    usual = working_set.Layout.of

    def rotating(model, needed, score, least):
        return replace(
            usual(model, needed, score, least), permanent=np.arange(2), width=5, n_rotating=3
        )

    monkeypatch.setattr(working_set.Layout, "of", rotating)
    model = replace(linear(6), gates=InputGates(0.15))
    X, y = data(6)
    start = first_draw(model, X) | {"gate": np.full(6, -9.0)}
    options = {"n_draws": 6000, "n_warmup": 30, "max_tree_depth": 3, "progress": False}
    found = fit_mcmc(model, X, y, init=start, **options)
    assert_allclose(found.feature_inclusion, enumerated(6, 0.15)[1], atol=0.03)


def weighted_prior(model, X, y):
    """Posterior means by importance sampling, which is sound while the data say little."""
    sites = prior_draws(model, X, 600_000)
    latents = {name: sites[name][:, None] for name in model.likelihood.priors()}
    scores = model.likelihood.row_scores(sites["f"], latents, y, len(y))
    weights = softmax(model.likelihood_power * np.asarray(scores, float).sum(1))
    assert 1 / (weights**2).sum() > 2000
    return {name: np.tensordot(weights, x, 1) for name, x in statistics(model, X, sites).items()}


def statistics(model, X, sites):
    network = model.network
    return {
        "acts": network.connections(sites),
        "mask": sites["mask"],
        "strengths": np.tanh(network.strengths(sites)),
        "scales": np.log(sites["slab_scale"]) / 3,
        "f": np.tanh(model.forward(network.coefficients(sites), X[:4])),
    }


def test_a_network_with_every_part_matches_weighted_prior_draws():
    gates = InputGates(groups=[0, 1, 2, 2])
    model = replace(linear(4), hidden=(2,), activation="silu", n_terms=3, n_active=12, gates=gates)
    model = replace(model, likelihood=likelihoods.HeteroscedasticMixture(0.3))
    X, y = data(4, 10)
    y = y + np.abs(X[:, 0]) + X[:, 0]
    found = statistics(model, X, gated_chains(model, X, y, 5000).pooled)
    for name, expected in weighted_prior(model, X, y).items():
        assert_allclose(found[name].mean(0), expected, atol=0.03, err_msg=name)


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


def test_a_guide_on_some_columns_starts_the_whole_network_at_the_same_function():
    X, y = data(6)
    whole = replace(linear(6), n_active=5, gates=InputGates(groups=["a", "b", "b", "c", "d", "d"]))
    columns = np.array([0, 2, 5])
    guide = fit_svi(narrowed(whole, columns), X[:, columns], y, n_starts=1, progress=False)
    sites = widened_draw(guide, whole, columns)
    assert sites["mask"].sum() == 5
    expected = guide.model.forward(guide.sample_coefficients(1)[0], X[:, columns])
    assert_allclose(whole.forward(whole.network.coefficients(sites), X), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: InputGates(1.0), "share must lie"),
        (lambda: replace(linear(3), gates=InputGates(groups=[0, 1])), "2 labels, but there are 3"),
        (lambda: replace(linear(3), gates=True), "gates must be None or InputGates"),
        (lambda: GaussianSlab("large"), "must be one of"),
        (lambda: fit_mcmc(linear(3), *data(3), init={}), "init must be a posterior of this model"),
        (lambda: fit_mcmc(replace(linear(3), gates=None), *data(3), init={}), "init needs a"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()

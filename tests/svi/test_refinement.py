"""The default mixture and the refined guides, against posteriors that are known."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import Predictive
from scipy import stats
from scipy.special import logsumexp
from support import tiny_case

import ssdl_ppl
from ssdl_ppl import SparseBNN, compare, fit_svi, likelihoods, run_study, sparse_network

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(60, 2)), np.arange(60) % 6
T = X[:, 0] + 0.3 * RNG.normal(size=60)
Y = X[:, 0] + 0.5 * T + RNG.normal(0, 0.8, 6)[GROUP] + RNG.normal(0, 0.3, 60)
KWARGS = {"t": T, "group": GROUP}


def confounded(X, y=None, *, t, group):
    beta, tau = numpyro.sample("beta", dist.Normal()), numpyro.sample("tau", dist.HalfNormal())
    with numpyro.plate("groups", 6):
        effect = numpyro.deterministic("effect", tau * numpyro.sample("z", dist.Normal()))
    network = numpyro.deterministic("network", sparse_network("net", X, hidden=(), n_active=3))
    numpyro.deterministic("level", network.mean())
    f = numpyro.deterministic("f", network + beta * t + effect[group])
    with numpyro.plate("rows", len(X)):
        numpyro.sample("y", dist.Normal(f, 0.3), obs=y)


@pytest.fixture(scope="module")
def moved():
    return fit_svi(confounded, X, Y, model_kwargs=KWARGS, progress=False)


def test_own_latents_have_the_spread_that_quadrature_gives(moved):
    taus, shared = np.linspace(0.02, 4, 200), GROUP[:, None] == GROUP
    covariances = (
        X @ X.T + 1 + np.outer(T, T) + 0.09 * np.eye(60) + taus[:, None, None] ** 2 * shared
    )
    logs = [
        stats.multivariate_normal(cov=own).logpdf(Y) for own in covariances
    ] + stats.halfnorm.logpdf(taus)
    weights, slopes = (
        np.exp(logs - logsumexp(logs)),
        np.linalg.solve(covariances, T[:, None])[..., 0],
    )
    moments = {"tau": (taus, taus**2), "beta": (slopes @ Y, (slopes @ Y) ** 2 + 1 - slopes @ T)}
    draws = moved.sample(4000)
    for name, (first, second) in moments.items():
        mean, sd = weights @ first, np.sqrt(weights @ second - (weights @ first) ** 2)
        assert abs(draws[name].mean() - mean) < 0.25 * sd
        assert draws[name].std() == pytest.approx(sd, rel=0.2)
    assert moved.elbo < logsumexp(logs) + np.log(0.02)


def test_compare_shows_the_latents_that_the_guides_miss(moved):
    result = compare(moved.start, moved, X)
    assert set(result.sites.index) == {"beta", "tau", "z", "effect"}
    assert result.sites["sd_ratio"]["beta"] < 0.5 < result.sd_ratio
    assert result.site_sd_ratio == result.sites["worst_sd_ratio"][result.worst_site]
    from_tree = compare(moved.start, moved.to_arviz(X), X).sites["sd_ratio"]
    assert_allclose(from_tree[result.sites.index], result.sites["sd_ratio"])


def test_deterministic_sites_reach_the_draws_and_the_tree(moved):
    draws, tree = moved.sample(5), moved.to_arviz(X, Y)["posterior"]
    assert_allclose(draws["effect"], draws["tau"][:, None] * draws["z"], rtol=1e-5)
    assert not {"network", "level", "f"} & set(draws)
    assert_allclose(tree["network"].mean("row"), tree["level"], atol=1e-5)


def test_moved_draws_serve_predictive_and_are_saved(moved, tmp_path):
    predictive = Predictive(
        confounded, guide=moved.guide, params=moved.params, num_samples=2000, return_sites=["beta"]
    )
    beta = predictive(jax.random.key(0), X, **KWARGS)["beta"]
    assert beta.std() == pytest.approx(moved.sample(4000)["beta"].std(), rel=0.1)
    moved.save(tmp_path / "fit")
    again = ssdl_ppl.load(tmp_path / "fit", model=confounded)
    assert (again.elbo, again.kl, again.label) == (moved.elbo, moved.kl, moved.label)
    assert_array_equal(again.sample(9)["tau"], moved.sample(9)["tau"])


def test_a_study_scores_held_out_rows_and_gives_back_its_fits(moved, tmp_path):
    def guides(model, X, y, seed, model_kwargs):
        assert set(model_kwargs) == set(KWARGS)
        return moved.start

    given = {"X_test": X[:20], "y_test": Y[:20], "model_kwargs": KWARGS, "progress": False}
    given |= {"test_kwargs": {"t": T[:20], "group": GROUP[:20]}, "reference": {"own": moved}}
    first, again = (
        run_study({"own": confounded}, {"guides": guides}, X, Y, folder=tmp_path, **given).iloc[0]
        for _ in range(2)
    )
    assert (first["error"], first["fit"]) == (None, again["fit"])
    assert ssdl_ppl.load(first["fit"], model=confounded).elbo == moved.start.elbo
    assert first["rmse"] == pytest.approx(
        np.std(moved.sample_outputs(X, 999).mean(0)[:20] - Y[:20]), rel=0.1
    )
    density = moved.log_predictive_density(X, Y)[:20].mean()
    assert (first["reference_log_density"], first["coverage"]) == pytest.approx(
        (density, 0.95), abs=0.06
    )
    assert first["reference_rhat"] < 1.05


@pytest.mark.parametrize(
    "letter", ["a", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in "bcd")]
)
def test_each_effort_raises_the_bound_and_none_passes_the_evidence(letter):
    model, X, y, case = tiny_case(letter)
    single, default, best = (
        fit_svi(model, X, y, progress=False, **effort)
        for effort in ({"n_components": 1}, {}, {"quality": "best"})
    )
    assert single.elbo - 0.1 < default.elbo < best.elbo < case["log_Z_alpha"] + 3 * best.elbo_se
    assert case["log_Z_alpha"] - best.elbo < 1
    assert_allclose(best.inclusion_probability, case["inclusion_probability"], atol=0.06)
    f = Predictive(
        model, guide=default.guide, params=default.params, num_samples=10**5, return_sites=["f"]
    )
    assert_allclose(
        f(jax.random.key(0), X)["f"].std(0), default.sample_outputs(X, 10**5).std(0), rtol=0.1
    )


def test_the_best_guide_bounds_the_evidence_of_an_active_share():
    model = SparseBNN(
        2, (), active_share=0.6, likelihood_power=1.0, likelihood=likelihoods.Normal(1)
    )
    design, masks = np.c_[X, np.ones(60)], np.indices((2, 2, 2)).reshape(3, -1).T
    logs = stats.bernoulli(0.6).logpmf(masks).sum(1)
    logs += [
        stats.multivariate_normal(cov=design * x @ design.T + np.eye(60)).logpdf(Y) for x in masks
    ]
    best = fit_svi(model, X, Y, quality="best", progress=False)
    given_count = logsumexp(logs[masks.sum(1) == model.network.n_active])
    assert given_count - 1 < best.elbo < given_count + 3 * best.elbo_se + 1e-3
    assert_allclose(best.inclusion_probability, np.exp(logs - logsumexp(logs)) @ masks, atol=0.06)

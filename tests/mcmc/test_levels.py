"""Level effects, against the Gaussian algebra of a random-intercept model."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import Predictive
from scipy import stats
from scipy.special import logsumexp, softmax

import ssdl_ppl
from ssdl_ppl import (
    DataWarning,
    InputGates,
    LevelEffects,
    SparseBNN,
    SparseBNNRegressor,
    fit_mcmc,
    fit_svi,
    likelihoods,
)
from ssdl_ppl.models.levels import forward_filled
from ssdl_ppl.tables.inputs import Inputs
from ssdl_ppl.tables.pilot_regression import with_value_effects

pytestmark = pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")

SD, POWER = 0.5, 0.8
INTERCEPTS = SparseBNN(
    1,
    (),
    2,
    likelihood_power=POWER,
    likelihood=likelihoods.Normal(SD),
    gates=InputGates(0.5),
    levels=LevelEffects([0], [6]),
)
LEVELS = np.repeat(range(5), [1, 2, 4, 8, 9])
"""The sixth has no rows."""
Y = np.array([0.7, -0.5, 0.4, -0.2, 0.1])[LEVELS] + np.random.default_rng(0).normal(0, SD, 24)


def exact():
    """log Z, the inclusion, and f's mean and sd at each level. Given the slope, all is Gaussian."""
    points = stats.qmc.Sobol(2, seed=0).random(2048)
    slopes = np.append(0, np.log(points[:, 0]) * stats.norm.ppf(points[:, 1]))
    logs, moments, variance = [], [], SD**2 / POWER
    for slope in slopes:
        prior = 1 + slope**2 * np.eye(6)
        of_y = prior[np.ix_(LEVELS, LEVELS)] + variance * np.eye(len(Y))
        gain = np.linalg.solve(of_y, prior[LEVELS]).T
        logs.append(stats.multivariate_normal(cov=of_y).logpdf(Y))
        moments.append([gain @ Y, (gain @ Y) ** 2 + np.diag(prior - gain @ prior[LEVELS])])
    logs = np.array(logs) + np.log(np.where(slopes == 0, 0.5, 0.5 / len(points)))
    tempering = POWER * stats.norm(0, SD).logpdf(0) - stats.norm(0, variance**0.5).logpdf(0)
    mean, square = np.tensordot(softmax(logs), moments, 1)
    log_evidence = logsumexp(logs) + len(Y) * tempering
    return log_evidence, 1 - softmax(logs)[0], mean, np.sqrt(square - mean**2)


@pytest.mark.slow
def test_chains_and_guide_match_the_exact_posterior():
    X, (log_evidence, inclusion, mean, sd) = LEVELS[:, None], exact()
    assert 0.3 < inclusion < 0.9
    model = replace(INTERCEPTS, n_active=None, active_share=1.0)
    chains = fit_mcmc(model, X, Y, n_draws=4000, progress=False)
    f = chains.sample_outputs(np.arange(6)[:, None], 16_000)
    assert_allclose(chains.feature_inclusion, inclusion, atol=0.03)
    assert_allclose(f.mean(0), mean, atol=0.02)
    assert_allclose(f.std(0), sd, rtol=0.06)
    assert (
        log_evidence - 3 < fit_svi(INTERCEPTS, X, Y, n_starts=1, progress=False).elbo < log_evidence
    )


def test_the_shortcut_for_many_draws_is_the_model():
    levels, rng = LevelEffects([3, 1], [4, 2]), np.random.default_rng(0)
    model = replace(INTERCEPTS, n_features=4, hidden=(3,), n_terms=4, n_active=30, gates=None)
    model = replace(model, levels=levels, likelihood=likelihoods.HeteroscedasticNormal())
    X = rng.normal(size=(9, 4))
    X[:, [3, 1]] = rng.integers([4, 2], size=(9, 2))
    sites = jax.device_get(jax.jit(Predictive(model, num_samples=5))(jax.random.key(0), X))
    theta, effects = model.network.coefficients(sites), sites["level_effect"]
    values = np.stack([effects[:, X[:, 3].astype(int)], effects[:, 4 + X[:, 1].astype(int)]], -1)
    assert_array_equal(effects[:, levels.places(X)], values)
    f = forward_filled(model.architecture, theta, levels.blanked(X), np.array([3, 1]), values, np)
    assert_allclose(f, sites["f"], atol=1e-4)


def test_a_category_of_many_levels_is_one_input():
    X = pd.DataFrame({"town": pd.Categorical([*range(3000), None]), "wet": ["no"] + ["yes"] * 3000})
    inputs, codes = Inputs.learn(X, is_robust=True)
    assert inputs.design_names == ["wet = yes", "town"]
    assert inputs.encoding.n_effects == {1: 3002}
    assert_array_equal(np.sort(inputs.standardised(codes)[:, 1]), range(3001))
    assert inputs.standardised(np.array([[-1.0, 0]]))[0, 1] == 3001


@pytest.mark.parametrize("is_label", [False, True])
def test_a_number_gets_level_effects_only_if_it_marks_groups(is_label):
    rng = np.random.default_rng(0)
    day, size = rng.integers(400, size=(2, 4000))
    size[:2000] = 0
    noise = rng.normal(size=4000) * (0.1 + (size > 0)) / 2
    y = rng.normal(size=400)[day] + np.sin(size / 40) + noise
    inputs, codes = Inputs.learn(np.column_stack([size, day / 10]), is_robust=True)
    inputs = with_value_effects(inputs, codes, 1 * (y > 0) if is_label else y, is_label=is_label)
    assert inputs.design_names == ["x0", "x1", "x1 (level)"]
    new = np.array([[0, 0.3], [0, np.float32(0.3)], [0, 0.35], [0, np.nan], [0, 99]])
    assert_array_equal(inputs.standardised(new)[:, 2], [3, 3, 400, 400, 400])


@pytest.mark.exhaustive
def test_three_thousand_levels_shrink_by_their_rows(tmp_path):
    rng = np.random.default_rng(0)
    effects, shops = rng.normal(size=3000), np.append(rng.integers(3000, size=9000), [0] * 200)
    X = pd.DataFrame({"shop": [f"s{k}" for k in shops], "price": rng.normal(size=len(shops))})
    y = effects[shops] - X["price"] + rng.normal(0, 0.5, len(X))
    estimator = SparseBNNRegressor((4,), n_members=2, n_steps=2000, random_state=0).fit(X, y)
    estimator.save(tmp_path / "model")
    estimator, new = ssdl_ppl.load(tmp_path / "model"), pd.DataFrame({"price": np.zeros(3000)})
    new["shop"] = [f"s{k}" for k in range(3000)]
    counts = np.bincount(shops, minlength=3000)
    best, sds = np.bincount(shops, y + X["price"], 3000) / (counts + 0.25), (4 * counts + 1) ** -0.5
    with pytest.warns(DataWarning, match="unseen levels in 'shop'"):
        draws = estimator.sample_predictive(new, 400, noise=False)
    for count in (0, 1, 4):
        assert_allclose(draws.std(0)[counts == count].mean(), sds[counts == count][0], rtol=0.15)
    assert draws[:, 0].std() < 0.1
    for found in (draws.mean(0), estimator.to_sparse().predict(new)):
        assert np.sqrt(np.mean((found - best) ** 2)) < 0.15


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LevelEffects([0, 0], [2, 2]), "Give different inputs"),
        (lambda: replace(INTERCEPTS, levels=LevelEffects([1], [2])), "input 1, but there are 1"),
        (lambda: replace(INTERCEPTS, levels={0: 2}), "levels must be None or LevelEffects"),
        (lambda: fit_svi(INTERCEPTS, [[0], [6]], [0, 0]), "in 0..5, but row 1 has 6"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()

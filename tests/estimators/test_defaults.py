"""The regressor with nothing set."""

import re
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS
from support import friedman

from ssdl_ppl import ConvergenceWarning, SparseBNNRegressor, compare, load
from ssdl_ppl.estimators import tabular
from ssdl_ppl.estimators.defaults import model_for
from ssdl_ppl.likelihoods import Normal
from ssdl_ppl.mcmc.starts import screening
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.tables.inputs import Inputs


def two_of_ten(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 10)), columns=list("abcdefghij"))
    return X, 3 * X["a"] - 2 * X["c"] + rng.normal(0, 0.1, n_rows)


@pytest.fixture(scope="module")
def plain():
    return SparseBNNRegressor(random_state=0).fit(*two_of_ten(500, 0))


@pytest.mark.slow
def test_exactly_the_two_named_columns_are_reported(plain):
    summary = plain.summary()
    assert summary.index[summary.inclusion > 0.5].tolist() == ["a", "c"]


@pytest.mark.parametrize(
    "offset",
    [pytest.param(0, marks=pytest.mark.exhaustive), pytest.param(1e9, marks=pytest.mark.slow)],
)
def test_units_and_offsets_do_not_matter(plain, offset):
    (X, y), (new, new_y) = two_of_ten(500, 0), two_of_ten(500, 1)
    shifted = SparseBNNRegressor(random_state=0).fit(X + offset, 1000 * y + 1e6)
    mean, sd = shifted.predict(new + offset, return_std=True)
    differences = [(mean - 1e6) / 1000, sd / 1000] - np.array(plain.predict(new, return_std=True))
    if offset:
        # It rounds X at 1e-7, so the optimiser takes another path, and extrapolates otherwise.
        differences = differences[:, ((X.min() <= new) & (new <= X.max())).all(axis=1)]
    assert np.sqrt(np.mean(differences**2, axis=1)).max() < 0.02
    density = shifted.log_predictive_density(new + offset, 1000 * new_y + 1e6).mean()
    assert_allclose(plain.log_predictive_density(new, new_y).mean() - density, 6.908, atol=0.03)


@pytest.mark.exhaustive
def test_a_constant_target():
    X = two_of_ten(500, 0)[0]
    estimator = SparseBNNRegressor(random_state=0).fit(X, np.full(500, 5000))
    mean, sd = estimator.predict(X, return_std=True)
    assert_allclose(mean, 5000)
    assert np.isfinite(sd).all()


@pytest.mark.exhaustive
def test_a_wide_table_is_shortlisted_and_answered_whole():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 300))
    y = X[:, 290] + X[:, 3] * X[:, 100] + rng.normal(0, 0.2, 700)
    estimator = SparseBNNRegressor(n_members=3, random_state=0).fit(X[:500], y[:500])
    assert np.flatnonzero(estimator.feature_inclusion_ > 0.5).tolist() == [3, 100, 290]
    assert all(set(own.model.gates.groups) == set(range(300)) for own in estimator.posteriors_)
    assert np.std(estimator.predict(X[500:]) - y[500:]) < 0.3


@pytest.mark.slow
def test_a_faint_interaction_without_main_effects_is_found_beside_a_strong_effect():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 10))
    X[:, 1:4] = np.sign(X[:, 1:4])
    y = 10 * X[:, 0] + X[:, 1:4].prod(1) + rng.normal(0, 0.3, 500)
    estimator = SparseBNNRegressor(random_state=0).fit(X, y)
    assert np.flatnonzero(estimator.feature_inclusion_ > 0.5).tolist() == [0, 1, 2, 3]


@pytest.mark.slow
def test_defaults_on_friedmans_function_among_100_inputs():
    X, y = friedman(6000, 100, 0)
    estimator = SparseBNNRegressor(random_state=0).fit(X[:1000], y[:1000])
    assert np.sqrt(np.mean((estimator.predict(X[1000:]) - y[1000:]) ** 2)) < 1.1
    assert estimator.feature_inclusion_[:5].min() > 0.5 > estimator.feature_inclusion_[5:].max()


@pytest.mark.slow
def test_defaults_find_nothing_in_noise():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2500, 50)), rng.normal(size=2500)
    estimator = SparseBNNRegressor(random_state=0).fit(X[:500], y[:500])
    assert estimator.feature_inclusion_.max() < 0.5
    errors = [
        np.sqrt(np.mean((mean - y[500:]) ** 2))
        for mean in (estimator.predict(X[500:]), y[:500].mean())
    ]
    assert errors[0] < 1.02 * errors[1]


@pytest.mark.slow
def test_long_chains_are_not_thrown_off_a_clear_effect():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(300, 12)), rng.normal(size=300)
    slope = (6 - X[:, 0] @ noise / 300**0.5) / 300**0.5  # It is estimated at six standard errors.
    estimator = SparseBNNRegressor(n_members=4, mcmc_options={"n_draws": 1000}, random_state=0)
    assert estimator.fit(X, slope * X[:, 0] + noise).feature_inclusion_[0] > 0.97


@pytest.mark.slow
def test_a_faint_effect_in_a_long_table_is_found_by_a_smaller_network(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 4))
    f = 0.06 * X[:, 0]
    estimator = SparseBNNRegressor(n_members=2, random_state=0).fit(X, f + rng.normal(size=len(f)))
    model = estimator.posteriors_[0].model
    assert (model.hidden, model.slab.depth) == ((4,), 0.5)
    assert estimator.feature_inclusion_[0] > 0.9 > 0.5 > estimator.feature_inclusion_[1:].mean()
    assert np.std(estimator.predict(X) - f) < 0.03
    estimator.save(tmp_path / "faint.ssdl")
    assert_allclose(load(tmp_path / "faint.ssdl").predict(X[:9]), estimator.predict(X[:9]))


@pytest.mark.slow
def test_near_twins_share_their_probability_and_a_credible_set():
    X, y = two_of_ten(500, 0)
    X["b"] = 0.999 * X["a"] + np.sqrt(1 - 0.999**2) * X["b"]
    y = y + np.random.default_rng(1).normal(0, 6, 500)
    estimator = SparseBNNRegressor(random_state=0).fit(X, y)
    assert estimator.feature_inclusion_[:2].max() < 0.9
    assert estimator.credible_sets()["columns"].tolist() == [("c",), ("a", "b")]


@pytest.mark.exhaustive
def test_a_column_that_the_shortlist_misses_still_enters(monkeypatch):
    monkeypatch.setattr(screening, "shortlist", lambda X, y, is_label: (np.arange(64), [3]))
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 100))
    y = X[:, 3] + 0.5 * X[:, 90] + rng.normal(0, 0.5, 500)
    options = {"n_warmup": 6000}  # Among so many closed gates, each is seldom tried.
    estimator = SparseBNNRegressor(n_members=2, mcmc_options=options, random_state=0).fit(X, y)
    assert estimator.select_features(0.01) == ["x3", "x90"]


@pytest.mark.slow
def test_the_default_agrees_with_numpyros_nuts():
    X, y = two_of_ten(60, 0)
    X, y = X[list("abcd")], 0.3 * y + np.random.default_rng(1).normal(size=60)
    # Longer chains than the default's, whose sds vary by 4% from seed to seed.
    fit = SparseBNNRegressor((4,), mcmc_options={"n_draws": 2000}, random_state=0).fit(X, y)
    model = fit.posteriors_[0].model
    scaled = (tabular.standardised(fit, X), fit.fitted_.target.scaling.apply(y.to_numpy()))
    sizes = {"num_warmup": 400, "num_samples": 4000}
    mcmc = MCMC(NUTS(model, max_tree_depth=7), progress_bar=False, **sizes)
    mcmc.run(jax.random.key(0), *scaled)
    sites = jax.device_get(mcmc.get_samples())
    assert_allclose(fit.feature_inclusion_, model.network.connections(sites).mean(0), atol=0.07)
    ours = fit.sample_predictive(X, 4000, noise=False)
    theirs = fit.fitted_.target.scaling.undo(sites["f"][..., 0])
    found = compare(ours, theirs, X)
    assert found.mean_error < 0.15
    assert 0.9 < found.sd_ratio < 1.1


@pytest.mark.slow
def test_chains_are_added_until_the_answer_is_precise_and_the_warnings_advice_ends_it():
    X, y = two_of_ten(500, 0)
    y += np.sin(3 * X["a"] * X["b"])
    settings = {"n_steps": 1000, "precision": 0.15, "random_state": 0}
    with pytest.warns(ConvergenceWarning, match=r"Raise n_members to \d+") as seen:
        few = SparseBNNRegressor(n_members=3, **settings).fit(X, y)
    assert len(few.posteriors_) == 3
    advised = int(re.search(r"n_members to (\d+)", str(seen[0].message))[1])
    with warnings.catch_warnings(action="error", category=ConvergenceWarning):
        many = SparseBNNRegressor(n_members=advised, **settings).fit(X, y)
    assert 3 < len(many.posteriors_) < advised
    assert many.diagnostics_.monte_carlo_error <= 0.15 < few.diagnostics_.monte_carlo_error
    assert many.feature_inclusion_se_.max() <= 0.28 * 0.15
    assert not many.diagnostics_.converged


@pytest.mark.parametrize(
    ("settings", "n_rows", "n_active", "active_share", "is_gated"),
    [
        ({}, 100, None, 0.5, True),
        ({"hidden": (3,), "n_members": 1}, 100, None, 0.5, True),
        ({"method": "mcmc"}, 60_000, None, 0.5, True),
        ({"hidden": (2,), "method": "svi"}, 50, 8, None, True),
        ({"hidden": (2,)}, 60_000, None, 0.5, True),
        ({"n_active": 5}, 100, 5, None, False),
        ({"n_active": 5, "n_members": 7, "method": "mcmc"}, 100, 5, None, False),
    ],
)
def test_only_an_integer_n_active_gives_the_papers_prior(
    settings, n_rows, n_active, active_share, is_gated
):
    params = SparseBNNRegressor(**settings).get_params()
    model = model_for(
        Inputs.learn(np.eye(2)[:, :1])[0], np.zeros((n_rows, 1)), RowArguments(), Normal(), params
    )
    assert (model.n_active, model.active_share) == (n_active, active_share)
    assert (model.gates is not None, model.is_as_in_paper) == (is_gated, not is_gated)
    assert model.activation == ("silu" if is_gated else "relu")

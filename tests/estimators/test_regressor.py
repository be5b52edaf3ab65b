import copy
import pickle
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning, NotFittedError
from support import assert_numpyro_elbo_agrees, standardised, two_hinges

import ssdl_ppl
from ssdl_ppl import SparseBNNRegressor, UniformSlab, likelihoods
from ssdl_ppl.cli.held_out import held_out_split
from ssdl_ppl.posterior.predictive import Mixture

NAMES = list("abcdefghij")


def frame(n_rows, seed):
    X, y = two_hinges(n_rows, seed)
    return pd.DataFrame(X, columns=NAMES), y


def quick(**changes):
    settings = {"hidden": (8,), "activation": "relu", "n_members": 2, "random_state": 0}
    return SparseBNNRegressor(**settings | changes)


@pytest.fixture(scope="module")
def fitted():
    return quick(n_members=3, n_jobs=2).fit(*frame(600, 0))


def test_predicts_well_with_honest_intervals(fitted):
    X, y = frame(2000, 1)
    mean, sd = fitted.predict(X, return_std=True)
    assert np.sqrt(np.mean((mean - y) ** 2)) < 0.22
    assert_allclose(sd.mean(), 0.2, atol=0.03)
    for level in (0.5, 0.95):
        lower, upper = fitted.predict_interval(X, level).T
        assert_allclose(np.mean((lower < y) & (y < upper)), level, atol=0.05)


def test_reports_the_inputs_and_fits_the_stated_prior_to_all_rows(fitted):
    summary = fitted.summary()
    assert sorted(summary.index[summary.inclusion > 0.5]) == ["a", "b", "c"]
    X, y = (standardised(np.asarray(values)) for values in frame(600, 0))
    for member in fitted.posteriors_:
        # The rows say little of most coefficients, so about the prior's half are active.
        assert 0.4 < member.inclusion_probability.mean() < 0.6
        means = member.model.likelihood.point_prediction(member.sample_outputs(X, 100), np)
        assert np.std(means.mean(0) - y) < 1.2 * 0.2 / frame(600, 0)[1].std()


def test_every_summary_describes_one_law(fitted):
    # Far from the data the members disagree, so the law is no Gaussian.
    row = pd.DataFrame([[6.0, -6, 5, *[0] * 7]], columns=NAMES)
    (mean,), (sd,) = fitted.predict(row, return_std=True)
    grid = mean + sd * np.sinh(np.linspace(-6, 6, 30_001))  # It must reach into heavy tails.
    density = np.exp(fitted.log_predictive_density(row.loc[[0] * len(grid)], grid))
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert_allclose(cdf[-1], 1, atol=1e-4)
    assert_allclose(np.trapezoid(density * grid, grid), mean, rtol=1e-4)
    assert_allclose(np.trapezoid(density * (grid - mean) ** 2, grid), sd**2, rtol=1e-2)
    assert_allclose(
        np.interp(fitted.predict_interval(row, 0.9)[0], grid, cdf), [0.05, 0.95], atol=1e-3
    )
    draws = fitted.sample_predictive(row, 5000)[:, 0]
    assert stats.kstest(draws, lambda y: np.interp(y, grid, cdf)).pvalue > 1e-3
    means = fitted.sample_predictive(row, 5000, noise=False)[:, 0]
    lower, upper = fitted.predict_interval(row, 0.8, noise=False)[0]
    assert_allclose([np.mean(means < lower), np.mean(means < upper)], [0.1, 0.9], atol=0.02)


def test_the_fixed_draws_stand_for_the_members(fitted):
    (X, y), new = frame(600, 0), frame(20, 1)[0]
    scaled = ((new - X.mean()) / X.std(ddof=0)).to_numpy()
    means = [
        member.model.likelihood.point_prediction(member.sample_outputs(scaled, 2000), np).mean(0)
        for member in fitted.posteriors_
    ]
    assert_allclose(fitted.predict(new), y.mean() + y.std() * np.mean(means, 0), atol=0.01)


def test_importance_is_the_known_rise_in_error(fitted):
    """Shuffling an additive term raises the squared error by twice its variance."""
    table = fitted.importance(*frame(2000, 1))
    truth = 2 * 1.5**2 * (1 / 6 - 1 / 16)
    assert table.lower["c"] - 0.02 < truth < table.upper["c"] + 0.02
    assert set(table.index[:2]) == set(fitted.summary().index[:2]) == {"a", "b"}
    assert table.importance[3:].abs().max() < 0.002


def test_partial_dependence_is_the_mean_prediction_with_a_band(fitted):
    X = frame(150, 1)[0]
    table = fitted.partial_dependence(X, "c", n_points=5)
    assert_allclose(table["mean"], [fitted.predict(X.assign(c=c)).mean() for c in table.value])
    assert np.ptp(table["mean"] + 1.5 * np.maximum(table.value, 0)) < 0.12
    assert ((table.lower < table["mean"]) & (table["mean"] < table.upper)).all()
    assert table.equals(fitted.partial_dependence(X, 2, n_points=5))
    with pytest.raises(ValueError, match="column must be a name"):
        fitted.partial_dependence(X, "z")


def test_the_sparse_model_predicts_without_jax(fitted, tmp_path):
    X, sparse = frame(500, 1)[0], fitted.to_sparse()
    assert np.std(sparse.predict(X[NAMES[::-1]]) - fitted.predict(X)) < 0.05
    assert sparse.n_weights < sum(own.model.network.n_active for own in fitted.posteriors_)
    small = fitted.to_sparse(n_weights=15)
    assert len(small.networks) == 1
    assert small.n_weights <= 15
    assert np.std(small.predict(X) - fitted.predict(X)) < 0.05
    sparse.save(tmp_path / "model")
    np.save(tmp_path / "X", X)
    script = (
        "import sys; sys.modules.update(jax=None, pandas=None, sklearn=None);"
        "import numpy, ssdl_ppl;"
        "numpy.save('out', ssdl_ppl.SparseModel.load('model').predict(numpy.load('X.npy')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "out.npy"), sparse.predict(X), atol=1e-12)


def test_the_arviz_tree_has_the_chains_in_the_users_units(fitted):
    X, y = frame(20, 1)
    with pytest.warns(ssdl_ppl.TemperingWarning):
        tree = fitted.to_arviz(X, y, n_draws=4000)
    scaled = (X - frame(600, 0)[0].mean()) / frame(600, 0)[0].std(ddof=0)
    for chain, member in zip(tree["posterior"]["f"].values, fitted.posteriors_, strict=True):
        theta = member.model.network.coefficients(member.draws)[0]
        own = member.model.forward(theta, scaled)[..., 0]
        assert_allclose(standardised(chain), standardised(own), atol=1e-3)
    assert_allclose(tree["posterior"]["f"].mean(("chain", "draw")), fitted.predict(X), atol=0.005)
    density = np.exp(tree["log_likelihood"]["y"]).mean(("chain", "draw"))
    assert_allclose(np.log(density), fitted.log_predictive_density(X, y), atol=0.05)
    sd = tree["posterior_predictive"]["y"].std(("chain", "draw"))
    assert_allclose(sd.mean(), fitted.predict(X, return_std=True)[1].mean(), rtol=0.05)
    without_y = fitted.to_arviz(X, n_draws=4000)
    assert "log_likelihood" not in without_y.children
    assert without_y["posterior_predictive"].equals(tree["posterior_predictive"])


@pytest.mark.slow
def test_every_member_is_a_chain_on_one_sparse_model(fitted):
    (model,) = {member.model for member in fitted.posteriors_}
    assert fitted.diagnostics_.method == "svi+mcmc"
    for member in fitted.posteriors_:
        (masks,) = member.draws["mask"]
        assert_allclose(masks.mean(), model.active_share, atol=0.05)
        assert np.abs(masks[0] - masks[-1]).sum() > 10


@pytest.mark.slow
def test_under_svi_every_member_is_a_guide_with_its_exact_elbo():
    X, y = frame(600, 0)
    fitted = quick(method="svi").fit(X, y)
    assert fitted.diagnostics_.method == "svi"
    assert_numpyro_elbo_agrees(
        fitted.posteriors_[0], *(standardised(np.asarray(x)) for x in (X, y))
    )


def test_inclusion_is_the_share_of_the_draws_in_which_a_column_acts():
    # With twelve chains the error stays below 0.1 even if one never closes an idle gate.
    fitted = quick(n_members=12).fit(*frame(600, 0))
    acts = [member.model.network.connections(member.draws) for member in fitted.posteriors_]
    assert_allclose(fitted.feature_inclusion_, np.mean(acts, axis=(0, 1, 2)))
    assert fitted.credible_sets()["columns"].tolist() == [("a",), ("b",), ("c",)]
    assert fitted.select_features(0.01) == ["a", "b", "c"]
    assert fitted.summary().inclusion_se.max() < 0.1


@pytest.mark.parametrize(("method", "setting"), [("auto", "n_members"), ("svi", "n_steps")])
def test_a_short_fit_warns_and_names_what_to_raise(method, setting):
    with pytest.warns(ssdl_ppl.ConvergenceWarning, match=f"Raise {setting}"):
        estimator = quick(n_steps=20, method=method).fit(*frame(600, 0))
    assert not estimator.diagnostics_.converged


def test_many_members_share_out_the_versions_of_an_incomplete_row(fitted):
    """Each then has fewer draws than there are versions, and must not repeat the first ones."""
    rows, many = frame(30, 2)[0].assign(a=np.nan), copy.copy(fitted)
    small = [
        replace(own.subset(slice(start, start + 7)), weight=1 / 57)
        for own in fitted.fitted_.mixture.members
        for start in range(0, 133, 7)
    ]
    many.fitted_ = replace(fitted.fitted_, mixture=Mixture(tuple(small)))
    with pytest.warns(ssdl_ppl.DataWarning):
        found, expected = (own.predict(rows, return_std=True)[1] for own in (many, fitted))
    assert_allclose(found, expected, rtol=0.08)


def test_a_fit_by_guides_alone_says_so():
    estimator = quick().set_params(method="svi").fit(*frame(600, 0))
    assert estimator.diagnostics_.method == "svi"
    assert "No chains ran" in str(estimator.diagnostics_)
    assert "guides alone" in str(estimator.summary())
    assert estimator.select_features(0.01) == ["a", "b", "c"]


def test_a_rows_prediction_ignores_the_other_rows(fitted):
    X = frame(9, 2)[0]
    for method in (fitted.predict, fitted.predict_interval):
        together = method(X)
        assert_array_equal(method(X), together)
        assert_allclose(method(X[::-1])[::-1], together, atol=1e-9)
        assert_allclose(
            np.concatenate([method(X[i : i + 1]) for i in range(9)]), together, atol=1e-9
        )


def test_a_long_table_gets_the_same_predictions(fitted):
    X = frame(20_100, 2)[0]
    with jax.enable_x64(True):
        assert_allclose(fitted.predict(X)[::67], fitted.predict(X[::67]), atol=1e-12)
    for method in (fitted.predict, fitted.predict_interval):
        assert_allclose(method(X)[::67], method(X[::67]), atol=1e-5)  # The device has float32.


@pytest.mark.slow
def test_new_data_of_one_shape_compiles_nothing(fitted, compilations):
    fitted.predict_interval(frame(9, 0)[0])
    compilations.clear()
    clone(fitted).set_params(random_state=1).fit(*frame(600, 5)).predict_interval(frame(9, 1)[0])
    assert compilations == []


@pytest.mark.slow
def test_units_do_not_matter():
    (X, y), (new, new_y) = two_hinges(600, 0), two_hinges(200, 1)
    single = {"n_active": 10, "n_members": 1}
    plain = quick(**single).fit(X, y)
    shifted = quick(**single).fit(X + 1e9, 1000 * y + 1e6)
    mean, sd = shifted.predict(new + 1e9, return_std=True)
    assert_allclose(
        [(mean - 1e6) / 1000, sd / 1000], plain.predict(new, return_std=True), atol=0.02
    )
    density = shifted.log_predictive_density(new + 1e9, 1000 * new_y + 1e6).mean()
    assert_allclose(plain.log_predictive_density(new, new_y).mean() - density, 6.908, atol=0.02)


def test_one_member_is_the_papers_posterior():
    X, y = two_hinges(600, 0)
    settings = {
        "likelihood": likelihoods.Normal(20.0),
        "slab": UniformSlab(3),
        "likelihood_power": 0.5,
    }
    estimator = SparseBNNRegressor((8,), 10, n_members=1, random_state=0, **settings).fit(
        X, 100 * y
    )
    (posterior,) = estimator.posteriors_
    assert (posterior.model.activation, posterior.model.n_active) == ("relu", 10)
    assert_allclose(posterior.model.likelihood.sd, 0.2 / y.std())
    assert_allclose(estimator.predict(X, return_std=True)[1].min(), 20, rtol=0.03)


@pytest.mark.slow
def test_constant_columns_and_targets():
    X, y = two_hinges(600, 0)
    X[:, 5] = 0.1
    estimator = quick().fit(X, y)
    assert estimator.feature_inclusion_[5] == 0
    assert_array_equal(estimator.predict(X + 100 * np.eye(10)[5]), estimator.predict(X))
    mean, sd = quick().fit(X, np.full(600, 5000)).predict(X, return_std=True)
    assert_allclose(mean, 5000)
    assert np.isfinite(sd).all()


@pytest.mark.slow
def test_neither_the_number_of_jobs_nor_a_column_of_targets_changes_the_result(fitted):
    X, y = frame(600, 0)
    with pytest.warns(DataConversionWarning):
        again = clone(fitted).set_params(n_jobs=1).fit(X, y[:, None])
    assert_array_equal(again.predict(X), fitted.predict(X))
    assert_array_equal(*(fitted.log_predictive_density(X, own) for own in (y, y[:, None])))


@pytest.mark.slow
def test_a_saved_estimator_predicts_the_same_in_a_new_process(fitted, tmp_path):
    X = frame(5, 3)[0]
    fitted.save(tmp_path / "model")
    X.to_pickle(tmp_path / "X")
    script = (
        "import pandas, numpy, ssdl_ppl;"
        "numpy.save('out', ssdl_ppl.load('model').predict_interval(pandas.read_pickle('X')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_array_equal(np.load(tmp_path / "out.npy"), fitted.predict_interval(X))
    for again in (ssdl_ppl.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert again.get_params() == fitted.get_params()
        assert again.summary().equals(fitted.summary())
        assert str(again.diagnostics_) == str(fitted.diagnostics_)


def test_groups_stay_on_one_side():
    groups = np.arange(200) // 5
    train, held_out = held_out_split(groups, seed=0)
    assert not set(groups[train]) & set(groups[held_out])
    assert len(train) + len(held_out) == 200


@pytest.mark.slow
def test_a_log_target_is_answered_in_its_own_units():
    (X, y), (new, new_y) = two_hinges(600, 0), two_hinges(2000, 1)
    estimator = quick(n_active=10, target_transform="log").fit(X, 50 * np.exp(2 * y))
    lower, upper = estimator.predict_interval(new, 0.9).T
    assert_allclose(
        np.mean((lower < 50 * np.exp(2 * new_y)) & (50 * np.exp(2 * new_y) < upper)), 0.9, atol=0.04
    )
    (mean,), (sd,) = estimator.predict(new[:1], return_std=True)
    grid = np.linspace(1e-6, mean + 30 * sd, 4001)
    density = np.exp(estimator.log_predictive_density(new[[0] * len(grid)], grid))
    moments = [np.trapezoid(density * g, grid) for g in (1, grid, (grid - mean) ** 2)]
    assert_allclose(moments, [1, mean, sd**2], rtol=1e-3)
    for noise in (True, False):
        assert_allclose(estimator.sample_predictive(new[:1], 5000, noise).mean(), mean, rtol=0.02)
    assert_allclose(
        np.median(estimator.to_sparse().predict(new) / estimator.predict(new)), 1, atol=0.02
    )
    with pytest.raises(ValueError, match="needs y > 0, but row"):
        estimator.fit(X, y)


def test_far_from_the_data_the_sd_is_larger(fitted):
    X = frame(200, 1)[0]
    inside, outside = (fitted.predict(rows, return_std=True)[1] for rows in (X, 20 * X))
    assert np.median(outside) > 2 * inside.max()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_active": 98}, r"n_active must lie in 1\.\.97"),
        ({"n_active": "all"}, "n_active must be a whole number"),
        ({"likelihood_power": 0}, "likelihood_power must be a positive"),
        ({"method": "magic"}, "method must be one of"),
        ({"precision": 0}, "precision must be a positive"),
        ({"mcmc_options": {"n_chains": 2}}, "their number is n_members"),
        ({"n_members": 0}, "n_members must be"),
        ({"target_transform": "sqrt"}, "target_transform must be None or 'log'"),
        ({"target_transform": "log", "likelihood": likelihoods.StudentT()}, "needs Gaussian noise"),
        ({"likelihood": likelihoods.Bernoulli()}, "Use SparseBNNClassifier"),
        ({"likelihood": "normal"}, "likelihood must be an instance"),
    ],
)
def test_bad_settings(changes, message):
    with pytest.raises(ValueError, match=message):
        quick(**changes).fit(*frame(30, 0))


def test_bad_calls(fitted):
    X, y = frame(30, 0)
    with pytest.raises(NotFittedError):
        quick().predict(X)
    with pytest.raises(ValueError, match="NaN"):
        quick().fit(X.where(X > -0.9).to_numpy(), y)
    with pytest.raises(ValueError, match="groups has shape"):
        quick().fit(X, y, groups=[1, 2])
    with pytest.raises(ValueError, match="X has no column 'b'"):
        fitted.predict(X.drop(columns="b"))
    with pytest.raises(ValueError, match="level must lie"):
        fitted.predict_interval(X, 95)

"""Small fits to tables with the flaws that real ones have."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ssdl_ppl
from ssdl_ppl import DataWarning, SparseBNNRegressor
from ssdl_ppl.estimators.scores import regression_scores
from ssdl_ppl.likelihoods import Hurdle, Normal, Positive

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")]


def fit(X, y, **settings):
    return SparseBNNRegressor((4,), n_members=2, n_steps=1000, random_state=0, **settings).fit(X, y)


def rmse(estimator, X, y):
    return np.sqrt(np.mean((estimator.predict(X) - y) ** 2))


def coverage(estimator, X, y):
    lower, upper = estimator.predict_interval(X).T
    return np.mean((lower <= y) & (y <= upper))


def orchard(n_rows, seed):
    """The noise has sd 1."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"rain": rng.normal(50, 10, n_rows), "pests": rng.lognormal(0, 2, n_rows)})
    X["soil"], X["idle"] = rng.choice(["clay", "loam", "sand"], n_rows), rng.random(n_rows)
    X["volts"] = 230 + 1e-10 * X["rain"]
    y = -0.4 * X["rain"] - np.log(X["pests"]) + 6 * (X["soil"] == "loam")
    return X, y + rng.normal(size=n_rows)


@pytest.fixture(scope="module")
def spoiled():
    """One fit to every flaw at once, and its warnings."""
    X, y = orchard(300, 0)
    X.loc[7, "rain"], y[11] = -5e7, -3e8
    rows = np.tile(np.arange(300), 3)
    with pytest.warns(DataWarning) as caught:
        estimator = fit(X.iloc[rows], y.iloc[rows], repeats="drop")
    return estimator, " ".join(str(warning.message) for warning in caught)


def test_flaws_are_named_and_cost_little(spoiled):
    (estimator, said), (X, y) = spoiled, orchard(1000, 1)
    for part in ("'rain' in row 7.", "row(s) 11."):
        assert part in said
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        assert rmse(estimator, X, y) < 1.15
        assert 0.92 < coverage(estimator, X, y) < 0.98
    assert estimator.feature_inclusion_[1:3].min() > 0.9 > estimator.feature_inclusion_[3]


@pytest.mark.parametrize(
    ("change", "said", "most_rmse"),
    [
        ({"pests": np.nan}, "gaps in 'pests'", 2.5),
        ({"soil": "peat"}, "unseen levels in 'soil'", 3.3),
        ({"volts": 231}, "far outside the training range in .*'volts'", 1.5),
        ({"rain": np.nan, "volts": np.nan, "soil": None}, "'rain'.*'soil'.*'volts'", 5.4),
    ],
)
def test_unknown_cells_widen_the_intervals(spoiled, change, said, most_rmse):
    estimator, (X, y) = spoiled[0], orchard(400, 1)
    with pytest.warns(DataWarning, match=said) as caught:
        assert 0.9 < coverage(estimator, X.assign(**change), y) < 0.995
    assert len(caught) == 1
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        assert rmse(estimator, X.assign(**change), y) < most_rmse


@pytest.mark.filterwarnings("ignore::ssdl_ppl.DataWarning")
def test_saved_and_sparse_models_clip_their_inputs_alike(spoiled, tmp_path):
    estimator, (X, y) = spoiled[0], orchard(300, 2)
    gappy = X.assign(pests=X["pests"].where(X["idle"] < 0.8))
    for model in (estimator, estimator.to_sparse()):
        model.save(tmp_path / "model.ssdl")
        again = ssdl_ppl.load(tmp_path / "model.ssdl")
        assert_array_equal(again.predict(gappy), model.predict(gappy))
        assert_allclose(again.predict(gappy[::-7]), model.predict(gappy)[::-7])
        assert rmse(again, X, y) < 1.2


@pytest.mark.parametrize(
    ("sign", "law"), [(-1, Hurdle), pytest.param(1, Positive, marks=pytest.mark.exhaustive)]
)
def test_amounts_keep_their_sign_and_add_up(sign, law, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 2))
    chance = 1 / (1 + np.exp(0.5 - X[:, 0])) if law is Hurdle else 1
    mean = sign * 40 * np.exp(0.5 * X[:, 1])
    y = (rng.random(2500) < chance) * mean * rng.exponential(size=2500)
    fit(X[:1500], y[:1500]).save(tmp_path / "model.ssdl")
    estimator, new, new_y = ssdl_ppl.load(tmp_path / "model.ssdl"), X[1500:], y[1500:]
    assert isinstance(estimator.likelihood_, law)
    assert law.__name__ in str(estimator.summary())
    predicted, sd = estimator.predict(new, return_std=True)
    assert_allclose(estimator.predict(X[:1500]).sum(), y[:1500].sum(), rtol=0.06)
    assert (sd > 0).all()
    assert (sign * estimator.predict_interval(new)).min() >= 0
    assert (sign * estimator.sample_predictive(new, 20)).min() >= 0
    assert 0.93 < coverage(estimator, new, new_y) < 0.995
    scores = regression_scores(estimator, new, new_y)
    assert ("expected50" in scores) == (law is Hurdle)
    assert_allclose(scores["coverage50"], scores.get("expected50", 0.5), atol=0.05)
    sizes = np.log(chance / np.abs(mean)) - y / mean
    truth = np.where(y == 0, np.log(1 - chance + 1e-300), sizes)[1500:].mean()
    assert_allclose(estimator.log_predictive_density(new, new_y).mean(), truth, atol=0.04)
    assert rmse(estimator.to_sparse(), new, predicted) < 0.1 * predicted.std()


def test_the_choices_can_be_overridden():
    X, y = orchard(60, 0)
    X, y = pd.concat([X[["rain"]]] * 2), np.tile(np.exp(y / 3), 2)
    estimator = fit(X, y, likelihood=Normal(0.5))
    assert estimator.provenance_["n_rows"] == 120
    assert_allclose(estimator.likelihood_.sd, 0.5)

"""Contrasts, interactions, and columns that are kept in or act one way."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from support import friedman

import ssdl_ppl
from ssdl_ppl import (
    Monotonic,
    SparseBNNClassifier,
    SparseBNNRegressor,
    SparseBNNSurvival,
)
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.architecture import Architecture

pytestmark = pytest.mark.filterwarnings(
    "ignore::ssdl_ppl.ConvergenceWarning", "ignore::ssdl_ppl.DataWarning"
)

GRID = np.sort(np.r_[np.linspace(-6, 6, 200), np.outer([-1, 1], np.geomspace(6, 1e6, 40)).ravel()])


@pytest.fixture(scope="module")
def study():
    """The drug is given more at high ages. It adds 1 in the north, and 2 in the south."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 3)), columns=["age", "dose", "idle"])
    X["region"] = rng.choice(["north", "south"], 600)
    X["arm"] = np.where(rng.random(600) < expit(X["age"]), "drug", "placebo")
    effects = (X["arm"] == "drug") * (1 + (X["region"] == "south"))
    y = X["age"] - np.tanh(2 * X["dose"]) + effects + rng.normal(0, 0.5, 600)
    known = {"always_include": ["arm", "idle"], "monotonic_cst": {"dose": -1}}
    return SparseBNNRegressor(n_members=4, random_state=0, **known).fit(X, y), X


def test_a_contrast_is_the_mean_change_of_the_predictions(study):
    fit, X = study
    weights, table = np.arange(600) % 3, X.assign(is_old=X["age"] > 0)
    before, after = (fit.predict(X.assign(arm=arm)) for arm in ("placebo", "drug"))
    found = fit.contrast(table, "arm", "placebo", "drug", by="is_old", sample_weight=weights)
    parts = [
        np.average(after - before, None, weights * x) for x in (1, X["age"] <= 0, X["age"] > 0)
    ]
    assert_allclose(found["estimate"], [*parts, parts[2] - parts[1]], atol=1e-6)
    positive = X.assign(age=5.0)
    ratio = (
        fit.predict(positive.assign(dose=1.0)).mean()
        / fit.predict(positive.assign(dose=0.0)).mean()
    )
    found = fit.contrast(positive, "dose", 0, 1, scale="ratio")
    assert found["estimate"].item() == pytest.approx(ratio, rel=0.02)


def test_contrasts_hold_the_true_effects_in_a_confounded_study(study):
    fit, X = study
    found = fit.contrast(X, "arm", "placebo", "drug", by="region", level=0.99)
    assert found.index[1:].tolist() == [
        "region = north",
        "region = south",
        "(region = south) - (region = north)",
    ]
    truth = [1 + np.mean(X["region"] == "south"), 1, 2, 1]
    assert ((found["lower"] < truth) & (truth < found["upper"])).all()
    assert_allclose(found["estimate"], truth, atol=0.25)
    assert (found["probability_positive"] > 0.99).all()


def test_a_column_that_is_kept_in_is_no_surer_than_under_least_squares(study):
    fit, X = study
    assert fit.summary()["inclusion"]["idle"] == 1
    found = fit.contrast(X, "idle", -1, 1).iloc[0]
    # Its curve and its interactions add a little.
    assert 0.9 < (found["upper"] - found["lower"]) / (2 * 3.92 * 0.5 / 600**0.5) < 1.5


def test_no_draw_goes_the_wrong_way_however_far_out_even_after_a_save(study, tmp_path):
    fit, X = study
    fit.save(tmp_path / "fit")
    fit = ssdl_ppl.load(tmp_path / "fit")
    assert (fit.monotonic_cst, list(fit.always_include)) == ({"dose": -1}, ["arm", "idle"])
    for row in (X.iloc[[0]], X.iloc[[1]].assign(age=30.0), X.iloc[[2]].assign(age=np.nan)):
        rows = row.loc[row.index.repeat(len(GRID))].assign(dose=GRID)
        draws = fit.fitted_.expectations.at(fit._design(rows))[..., 0]
        assert np.diff(draws, axis=0).max() < 1e-9
        assert np.diff(fit.predict(rows)).max() < 1e-9


@pytest.mark.parametrize("activation", ["softplus", "tanh", "relu"])
def test_signed_networks_are_monotone_whatever_their_values(activation):
    rng, shape = np.random.default_rng(0), Architecture(3, (7, 5), 2, activation, 4)
    thetas = Monotonic([1, 0, -1]).signed(shape, rng.normal(size=(50, shape.n_coefficients)), np)
    for column, sign in ((0, 1), (2, -1)):
        X = np.tile(rng.normal(size=3), (len(GRID), 1))
        X[:, column] = GRID
        steps = np.diff(shape.forward(thetas, X, np), axis=1)
        assert (sign * steps[..., 0]).min() > -1e-9
        assert np.abs(steps[..., 1]).max() < 1e-9


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "kind", ["amount", "negative amount", "zeros", "share", "count", "classes", "ordered", "times"]
)
def test_every_outcome_is_monotone_even_against_its_data(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    f = X[:, 0] + 1.5 * np.sin(3 * X[:, 0]) + 0.3 * X[:, 1] + rng.normal(0, 0.5, 200)
    cls, y = {
        "amount": (SparseBNNRegressor, np.exp(f)),
        "negative amount": (SparseBNNRegressor, -np.exp(-f)),
        "zeros": (SparseBNNRegressor, np.exp(f) * (f > -0.5)),
        "share": (SparseBNNRegressor, expit(2 * f)),
        "count": (SparseBNNRegressor, rng.poisson(np.exp(f / 2))),
        "classes": (SparseBNNClassifier, f > 0),
        "ordered": (SparseBNNClassifier, pd.cut(pd.Series(f), [-99, -1, 1, 99], labels=[0, 1, 2])),
        "times": (SparseBNNSurvival, np.rec.fromarrays([f < 1, np.exp(f.clip(max=1))])),
    }[kind]
    fit = cls(monotonic_cst=[1, 0], n_members=2, random_state=0).fit(X, y)
    draws = fit.fitted_.expectations.at(fit._design(np.c_[GRID, 0 * GRID]))[..., -1]
    assert ((draws[1:] >= draws[:-1]) | np.isclose(draws[1:], draws[:-1], 1e-9, 1e-12)).all()
    assert (draws[-1] > draws[0]).all()


def test_interactions_are_the_variance_that_needs_both(study):
    fit, X = study
    found = fit.interactions(X)
    assert tuple(found.iloc[0, :2]) == ("region", "arm")
    assert found["share"][1] < 0.01
    rng = np.random.default_rng(0)
    shuffled = pd.DataFrame({name: rng.permutation(X[name]) for name in X})
    corners = [
        fit.predict(shuffled.assign(arm=arm, region=region))
        for arm in ("drug", "placebo")
        for region in ("north", "south")
    ]
    variances = (X["arm"] == "drug").var() * (X["region"] == "south").var()
    joint = np.mean(np.dot([1, -1, -1, 1], corners) ** 2) * variances
    assert found["share"][0] == pytest.approx(joint / fit.predict(shuffled).var(), rel=0.2)


@pytest.mark.slow
def test_friedmans_function_has_one_interaction():
    found = SparseBNNRegressor(n_members=4, random_state=0).fit(*friedman(600, 6, 0)).interactions()
    assert tuple(found.iloc[0, :2]) == ("x0", "x1")
    assert found["share"][0] == pytest.approx(0.075, rel=0.25)  # By quadrature.
    assert found["share"][1] < 0.01


def test_a_pairs_partial_dependence_sets_both_columns(study):
    fit, X = study
    for row in fit.partial_dependence(X, ("dose", "arm"), n_points=3).itertuples():
        expected = fit.predict(X.assign(dose=row.value, arm=row.second_value)).mean()
        assert row.mean == pytest.approx(expected, abs=0.02)
    legend = fit.plot_partial_dependence(X, ("region", "arm")).legends[0]
    assert legend.get_title().get_text() == "arm"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, X: fit.contrast(X, "arm", "drug", "tea"), "'tea' is no value of 'arm'"),
        (lambda fit, X: fit.contrast(X, "arm", "drug", "placebo", by="age"), "600 subgroups"),
        (lambda fit, X: fit.contrast(X, "age", -9, 9, scale="ratio"), "means of one sign"),
        (lambda fit, X: fit.partial_dependence(X, ("age", "age")), "two different columns"),
        (lambda fit, X: fit.predict(X, groups=X["arm"]), "fitted without groups"),
    ],
)
def test_a_bad_question_names_its_fault(study, call, message):
    with pytest.raises(InputError, match=message):
        call(*study)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"always_include": ["height"]}, "always_include must be a name"),
        ({"monotonic_cst": {"height": 1}}, "no column of X"),
        ({"monotonic_cst": {"arm": 1}}, "is for numbers"),
        ({"monotonic_cst": [1, 0]}, "each of the 5 columns"),
        ({"monotonic_cst": {"age": 1}, "activation": "silu"}, "never falls"),
        ({"always_include": ["age"], "n_active": 5}, "need the default's chains"),
    ],
)
def test_bad_knowledge_names_its_fault(study, params, message):
    with pytest.raises(InputError, match=message):
        SparseBNNRegressor(**params).fit(study[1], study[1]["age"])

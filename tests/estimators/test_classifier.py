import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit, softmax
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import noisy_halfspace

import ssdl_ppl
from ssdl_ppl import SparseBNNClassifier, SparseBNNRegressor, likelihoods

NAMES = np.array(["high", "low", "middle"], dtype=object)


def three_classes(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 10))
    logits = 4 * np.column_stack([X[:, 0], -X[:, 0], 1 - 2 * np.abs(X[:, 1])])
    y = NAMES[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
    return pd.DataFrame(X, columns=list("abcdefghij")), y, softmax(logits, axis=1)


def quick(**changes):
    settings = {"hidden": (8,), "activation": "relu", "n_members": 1, "random_state": 0}
    return SparseBNNClassifier(**settings | changes)


@pytest.fixture(scope="module")
def fitted():
    return quick(n_members=3).fit(*three_classes(1200, 0)[:2])


def test_probabilities_are_near_the_truth(fitted):
    X, _, truth = three_classes(2000, 1)
    chances = fitted.predict_proba(X)
    assert np.abs(chances - truth).mean() < 0.04
    assert_array_equal(fitted.predict(X), NAMES[chances.argmax(1)])
    assert sorted(fitted.summary().query("inclusion > 0.5").index) == ["a", "b"]


def test_every_summary_describes_one_law(fitted):
    X = three_classes(3, 2)[0]
    chances, draws = fitted.predict_proba(X), fitted.sample_predictive(X, 5000)
    for column, name in zip(chances.T, NAMES, strict=True):
        assert_allclose(np.exp(fitted.log_predictive_density(X, [name] * 3)), column)
        assert_allclose((draws == name).mean(0), column, atol=0.025)
    with pytest.raises(ValueError, match="y holds 'other', which is none of"):
        fitted.log_predictive_density(X, ["low", "other", "low"])


def test_effects_and_exports_speak_of_classes(fitted):
    X, y, _ = three_classes(150, 2)
    # The ten intervals must hold together. At 95% each, an idle input shows in one fit of five.
    importance = fitted.importance(X, y, level=1 - 0.05 / 10)
    assert set(importance.query("lower > 0").index) == {"a", "b"}
    assert importance.drop(["a", "b"]).upper.max() < importance.lower[["a", "b"]].min() / 10
    table = fitted.partial_dependence(X, "a", n_points=3).pivot(index="value", columns="label")
    assert_allclose(table["mean"].iloc[0], fitted.predict_proba(X.assign(a=table.index[0])).mean(0))
    assert np.abs(fitted.to_sparse().predict_proba(X) - fitted.predict_proba(X)).mean() < 0.05
    chances = fitted.to_arviz(X)["posterior"]["f"].sel(label="low").mean(("chain", "draw"))
    assert_allclose(chances, fitted.predict_proba(X)[:, 1], atol=0.02)


def test_each_class_has_contributions_to_its_log_odds(fitted):
    X = three_classes(6, 2)[0]
    explanation = fitted.explain(X[:2], X[2:])
    totals = explanation.values.sum(1) + explanation.base_values
    assert_allclose(totals, logit(fitted.predict_proba(X[:2])))
    assert explanation.values.shape == explanation.lower.shape == (2, 10, 3)
    assert (explanation.lower <= explanation.values).all()
    table = explanation.to_frame().groupby(["row", "label"])["contribution"].sum().unstack()
    assert_allclose(table[NAMES], explanation.values.sum(1))
    assert explanation.plot(1).axes[0].get_xlabel() == f"log odds of {fitted.predict(X)[1]}"
    assert explanation.plot(1, label="low").axes[0].get_xlabel() == "log odds of low"


def test_a_saved_classifier_keeps_its_labels(fitted, tmp_path):
    X = three_classes(9, 2)[0]
    fitted.save(tmp_path / "model")
    again = ssdl_ppl.load(tmp_path / "model")
    assert_array_equal(again.predict_proba(X), fitted.predict_proba(X))
    assert_array_equal(again.predict(X), fitted.predict(X), strict=True)


@pytest.mark.parametrize("classes", [[False, True], [-7, 2], [0.0, 1.0], ["no", "sí"]])
def test_labels_of_any_type(classes):
    X, y, _ = noisy_halfspace(300, 2, 0)
    labels = np.array(classes)[y]
    predicted = quick(hidden=(), n_active=2).fit(X, labels).predict(X)
    assert predicted.dtype == labels.dtype
    assert np.mean(predicted == labels) > 0.8


@pytest.mark.slow
def test_a_loss_can_take_the_likelihoods_place():
    X, y, _ = noisy_halfspace(300, 2, 0)
    fit = quick(hidden=(), likelihood=likelihoods.Gibbs("hinge", 300)).fit(X, y)
    assert fit.score(X, y) > 0.8
    with pytest.raises(ValueError, match="needs a law of y"):
        fit.log_predictive_density(X, y)


@pytest.mark.parametrize(
    ("y", "changes", "message"),
    [
        (["a"] * 6, {}, "only one class"),
        (np.array(["a", "b", None] * 2, dtype=object), {}, "lacks 2 label"),
        (np.array(["a", 1] * 3, dtype=object), {}, "mixes text"),
        ([0, 1, 2] * 2, {"likelihood": likelihoods.Bernoulli()}, "y has 3 classes"),
        ([0, 1] * 3, {"likelihood": likelihoods.Normal()}, "does not model"),
    ],
)
def test_bad_labels(y, changes, message):
    with pytest.raises(ValueError, match=message):
        quick(**changes).fit(np.eye(6), y)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SparseBNNClassifier, SparseBNNRegressor])
def test_in_a_pipeline_and_a_grid_search(kind):
    X, y, _ = noisy_halfspace(300, 2, 0)
    pipeline = make_pipeline(StandardScaler(), kind(hidden=(), n_members=1, random_state=0))
    name = f"{kind.__name__.lower()}__n_active"
    assert GridSearchCV(pipeline, {name: [1, 3]}, cv=2).fit(X, y).best_params_ == {name: 3}

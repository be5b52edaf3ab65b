"""The linear model of the held-out scores, and the measures that compare it with a fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn import metrics

from ssdl_ppl.cli import baseline
from ssdl_ppl.cli.report.survival import kaplan_meier
from ssdl_ppl.estimators import measures
from ssdl_ppl.estimators.scores import measured
from ssdl_ppl.tables.outcomes import with_events
from ssdl_ppl.tables.training import TrainingData


def predicted(outcome, x, y, classes=None, **columns):
    """For the first 200 rows, from a fit to all."""
    X = pd.DataFrame({"x": x})
    data = TrainingData(X, pd.Series(y), None, "", [], {}, "")._replace(**columns)
    return baseline.linear_predictions(outcome, data, data.of_rows(slice(200)), classes)


def test_the_poisson_model_has_the_exposure_as_its_offset():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    exposure = 100 * np.exp(rng.normal(size=2000) - x)
    mean = exposure * np.exp(0.5 * x - 3)
    assert_allclose(predicted("count", x, rng.poisson(mean), exposure=exposure), mean[:200], 0.1)


def test_a_category_of_many_levels_is_read_as_labels():
    levels = np.arange(2400) % 100 + (np.arange(2400) > 2380) * np.arange(2400)
    x, y = pd.Categorical([f"level {level}" for level in levels]), levels % 2
    assert len(x.categories) > 100
    found = predicted("number", x, y + np.random.default_rng(0).normal(0, 0.01, 2400))
    assert np.median(np.abs(found - y[:200])) < 0.01


def test_weights_decide_between_rows_that_disagree():
    x = np.tile(np.random.default_rng(0).normal(size=500), 2)
    signs, weights = np.repeat([1, -1], 500), np.repeat([3.0, 1.0], 500)
    assert_allclose(predicted("number", x, signs * x, weights=weights), x[:200] / 2, atol=0.1)
    found = predicted("two classes", x, signs, np.array([-1, 1]), weights=weights)
    assert_allclose(found[:, 1], 0.75, atol=0.01)


def test_the_logistic_and_cox_models_find_their_slopes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    found = predicted("two classes", x, rng.random(3000) < expit(x), np.array([False, True]))
    assert_allclose(found[:, 1], expit(x[:200]), atol=0.06)
    time, limit = rng.exponential(np.exp(x)), rng.exponential(size=3000)
    found = predicted("survival", x, np.minimum(time, limit), event=time < limit)
    assert np.polyfit(x[:200], found, 1)[0] == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("is_late", [False, True])
def test_the_partial_likelihood_is_that_of_its_definition(is_late):
    rng = np.random.default_rng(0)
    time = rng.integers(1, 10, size=30)
    y = with_events(rng.random(30) < 0.6, time, is_late * rng.integers(time))
    risks, weights = rng.normal(size=30), rng.uniform(0.5, 2, 30)

    def by_definition(risks):
        at_risk = ((y["entry"] < time[:, None]) & (time[:, None] <= time)) @ (
            weights * np.exp(risks)
        )
        return -(weights * y["event"]) @ (risks - np.log(at_risk))

    loss, gradient = baseline._cox_loss(y, risks, weights)
    assert loss == pytest.approx(by_definition(risks))
    assert_allclose(gradient, approx_fprime(risks, by_definition), atol=1e-4)


def test_kaplan_meier_counts_a_row_only_after_its_entry():
    time, entry = np.array([2.0, 3, 5, 5, 6]), np.array([0, 0, 2, 4, 1])
    found = kaplan_meier(time, np.array([1, 1, 1, 0, 1]), np.ones(5), np.array([1, 2, 3, 5]), entry)
    assert_allclose(found, np.cumprod([1, 2 / 3, 2 / 3, 2 / 3]))


def test_measures_match_scikit_learns_and_a_sum_by_hand():
    rng = np.random.default_rng(0)
    y, mean = rng.poisson(1, 40), rng.uniform(0.5, 2, 40)
    expected = metrics.mean_poisson_deviance(y, mean)
    assert measures.poisson_deviance(y, mean, None) == pytest.approx(expected)
    score = measures.ranked_probability_score(np.array([1]), np.array([[0.2, 0.5, 0.3]]), None)
    assert score == pytest.approx((0.2**2 + 0.3**2) / 2)


@pytest.mark.parametrize("outcome", ["count", "survival", "two classes", "ordered classes"])
def test_a_weight_of_two_is_the_row_twice(outcome):
    rng = np.random.default_rng(0)
    n_classes, weights = 2 + (outcome != "two classes"), rng.integers(1, 4, 40)
    y, own = rng.integers(n_classes, size=40), rng.dirichlet(np.ones(n_classes), 40)
    own = own if "classes" in outcome else own[:, 0]
    y = with_events(rng.random(40) < 0.6, y) if outcome == "survival" else y
    repeated = measured(outcome, y.repeat(weights), own.repeat(weights, 0), None)
    assert repeated
    assert measured(outcome, y, own, weights) == pytest.approx(repeated)

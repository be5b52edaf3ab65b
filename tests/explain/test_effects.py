import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_networks import random_expectations

from ssdl_ppl import LevelEffects
from ssdl_ppl.explain import effect_table, partial_dependence, sketch
from ssdl_ppl.explain.importance import prediction_losses
from ssdl_ppl.explain.twins import find_twins
from ssdl_ppl.tables.design import Design
from ssdl_ppl.tables.encoding import Column
from ssdl_ppl.tables.inputs import Inputs


@pytest.fixture(scope="module")
def table():
    """The inputs and codes of three numbers, a flag, and a category with level effects."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(700, 3)), columns=list("abc")).assign(
        flag=rng.choice(["on", "off"], 700), shop=pd.Categorical(rng.integers(120, size=700))
    )
    inputs, codes = Inputs.learn(X, is_robust=True)
    levels = LevelEffects.if_any(inputs.encoding.n_effects)
    return inputs, codes, random_expectations(len(inputs.owners), levels=levels)


def averages(table, settings):
    """By the package, and by predicting every row at every point."""
    inputs, codes, expectations = table
    slow, changed = [], codes.copy()
    for point in np.column_stack(list(settings.values())):
        changed[:, list(settings)] = point
        slow.append(expectations.at(Design(inputs.standardised(changed))).mean(0))
    arguments = expectations, inputs, codes, settings, 1, False
    mean, curves = partial_dependence.partial_dependence(*arguments)
    assert_allclose(mean, expectations.pooled(curves), atol=1e-9)
    return curves, np.array(slow)


@pytest.mark.parametrize(
    "settings",
    [{0: np.linspace(-2, 2, 17)}, {4: np.array([0, 77])}, {3: np.arange(2), 1: np.array([2, -1])}],
)
def test_each_draws_curve_is_its_mean_over_all_rows(table, settings):
    assert_allclose(*averages(table, settings))


def test_a_long_table_gets_its_level_from_all_rows(table, monkeypatch):
    monkeypatch.setattr(partial_dependence, "_MOST_ROWS", 60)
    (found, exact), expectations = averages(table, {1: np.array([-1, 1])}), table[2]
    lower, upper = expectations.interval(exact, 0.95)
    assert (np.abs(expectations.pooled(found - exact)) < (upper - lower) / 50).all()


def test_near_twins_of_every_kind_are_found_and_follow():
    rng = np.random.default_rng(0)
    minutes, region = rng.gamma(4, 10, 400), rng.integers(4, size=400)
    messages = (rng.random(400) < 0.3) * rng.integers(5, 50, 400)
    X = pd.DataFrame(
        {
            "minutes": minutes,
            "charge": np.where(rng.random(400) < 0.1, np.nan, 0.17 * minutes),
            "left": 1 / minutes,
            "related": minutes + rng.normal(0, 12, 400),
            "plan": np.where(messages > 0, "yes", "no"),
            "messages": messages,
            "region": np.array(["a", "b", "c", None])[region],
            "office": np.array(["z", "y", None, "w"])[region],
            "coast": region < 2,
            "fixed": 1.0,
        }
    )
    inputs, codes = Inputs.learn(X)

    def twins(name, *grid):
        columns, places = inputs.encoding.columns, np.arange(X.shape[1])
        (learned,) = find_twins(columns, codes, places, [inputs.names.index(name)])
        found = learned.along(columns, np.array(grid, float))
        return {inputs.names[j]: own for j, own in found.items()}

    assert twins("minutes", 20).keys() == {"charge", "left"}
    assert_allclose(twins("minutes", 1, 20, 500)["charge"], [0.17, 3.4, 85])
    assert_allclose(twins("minutes", 20, 60)["left"], [1 / 20, 1 / 60], rtol=0.01)
    assert_array_equal(twins("plan", 0, 1)["messages"], [0, np.median(messages[messages > 0])])
    assert_array_equal(twins("messages", 0, 30)["plan"], [0, 1])
    assert twins("region", 0).keys() == {"office"}
    assert_array_equal(twins("region", 0, 2, np.nan)["office"], [2, np.nan, 0])
    assert twins("related", 0) == twins("coast", 0) == twins("fixed", 1) == {}


def test_levels_are_sorted_and_counted_and_none_goes_in_silence():
    column, counts = Column("soil", "category", levels=list("abcd")), np.array([9, 1, 7, 2, 8.0])
    grid, mean = effect_table.commonest_levels(counts, 3), np.array([[1.0], [3], [2]])
    table = effect_table.tabulated([mean, mean - 1, mean + 1], [(column, grid)], [], counts, None)
    assert table[["value", "count", "upper"]].to_numpy().tolist() == [
        ["c", 7, 4],
        ["(missing)", 8, 3],
        ["a", 9, 2],
    ]
    assert table.attrs["omitted"] == ["d", "b"]
    assert "the 2 rarest of 5 levels, with 3 training row(s): d, b" in table.attrs["notes"][0]
    assert "3 of 5 levels" in str(table)


@pytest.mark.parametrize("most", [50, 5000])
def test_a_weight_of_two_is_the_row_twice(table, most):
    inputs, codes, _ = table
    weights = np.random.default_rng(0).integers(4, size=len(codes)).astype(float)
    repeated = codes.repeat(weights.astype(int), 0)[::-1]
    cases = (codes, weights), (repeated, np.ones(len(repeated)))
    first, second = (X[sketch.sampled_rows(X, w, most)] for X, w in cases)
    assert_array_equal(first, second)
    assert len(first) == min(most, weights.sum())
    first, second = (sketch.Sketch.of(inputs.encoding, X, w, first, None, [0, 3]) for X, w in cases)
    np.testing.assert_equal(first.to_record(), second.to_record())
    flags = [weights @ (codes[:, 3] == code) for code in (0, 1, 2)]
    assert_array_equal(first.counts_of(inputs.encoding, 3), flags)


def test_a_background_has_the_means_and_the_spread_of_all_rows():
    X, real = np.random.default_rng(0).normal(size=(2, 3000, 8))
    real += 0.05
    predictions, wanted = (np.exp(own[:, :1] + own[:, 1:2]) for own in (X, real))
    rows = sketch.representatives([X, predictions], [real, wanted])
    # A random choice would miss by a tenth of an sd.
    assert abs(predictions[rows].mean() - wanted.mean()) < 0.01 * wanted.std()
    assert np.abs(X[rows].mean(0) - real.mean(0)).max() < 0.02
    assert_allclose(X[rows].std(0).mean(), 1, atol=0.1)


def test_one_wild_draw_cannot_make_an_input_important():
    """It reads input 0 so steeply that a few shuffled rows get a mean in the thousands."""
    X = np.random.default_rng(0).normal(size=(500, 3))
    X[:, 0] = X[:, 2] + 0.1 * X[:, 0]
    expectations = random_expectations(3, (), 0)
    first, second = (member.coefficients for member in expectations.mixture.members)
    first[:], second[:] = [0, 0.5, 0, 1], [0.5, 0, 1]
    first[0] = [2, 0.5, -2, 1]
    y = np.random.default_rng(1).poisson(np.exp(1 + 0.5 * X[:, 1]))

    def importances(losses):
        order = np.random.default_rng(0).permutation(len(X))
        shuffled = (np.where(is_moved, X[order], X) for is_moved in np.eye(3, dtype=bool))
        return [np.mean(losses(Design(own)) - losses(Design(X))) for own in shuffled]

    plain = importances(lambda X: (expectations.pooled(expectations.at(X))[:, 0] - y) ** 2)
    held = importances(prediction_losses(expectations, Design(X), y))
    assert plain[0] > plain[1]
    assert held[0] < held[1] / 50
    assert_allclose(held[1], plain[1], rtol=1e-3)


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_a_quick_importance_is_what_the_model_expects_of_the_observed_one(n_outputs):
    rates, (X, shuffled) = random_expectations(3), np.random.default_rng(0).normal(size=(2, 9, 3))

    def expected(mixture, X):
        chances = 0.05 * rates.expected(mixture, X)
        return np.concatenate([1 - chances, chances][-n_outputs:], axis=2)

    def rises(y, **options):
        losses = prediction_losses(rates._replace(expected=expected), Design(X), y, **options)
        return losses(Design(shuffled)) - losses(Design(X))

    chances, y = rates.pooled(expected(rates.mixture, Design(X)))[:, -1], np.arange(9) % 2
    chance_of_y = np.where(y, chances, 1 - chances)
    mean = chance_of_y * rises(y) + (1 - chance_of_y) * rises(1 - y)
    assert_allclose(rises(y, is_quick=True), mean)

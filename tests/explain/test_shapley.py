import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_networks import N_DRAWS, random_expectations
from scipy.special import expit, softmax
from support import exact_shapley

from ssdl_ppl import LevelEffects
from ssdl_ppl.explain import shapley
from ssdl_ppl.explain.targets import log_odds
from ssdl_ppl.tables import imputation
from ssdl_ppl.tables.design import Design


def contributions(expectations, row, background, owners=None, scale=lambda values: values):
    owners = np.arange(background.X.shape[1]) if owners is None else np.array(owners)
    game = shapley.Shapley(expectations, scale, background, owners, owners.max() + 1)
    overall, by_draw = game.of_row(row, 0)
    assert_allclose(overall.sum(0), game.predictions(row)[0] - game.base_value, atol=1e-12)
    return overall, by_draw


def rows(n_rows, n_inputs):
    X = np.random.default_rng(1).normal(size=(1 + n_rows, n_inputs))
    return X[:1], X[1:]


@pytest.mark.parametrize(("hidden", "n_terms"), [((4, 3), 3), ((4,), 0), ((), 0), ((), 3)])
def test_every_draw_has_its_exact_shapley_values(hidden, n_terms):
    expectations = random_expectations(5, hidden, n_terms, LevelEffects([2], [3]), idle=[4])
    row, background = rows(4, 5)
    row[:, 2], background[:, 2], background[0, 1] = 1, [0, 1, 2, 2], row[0, 1]
    overall, by_draw = contributions(expectations, Design(row), Design(background))
    exact = exact_shapley(lambda X: expectations.at(Design(X)), row[0], background)
    assert_allclose(by_draw, exact, atol=1e-12)
    assert_allclose(overall, expectations.weights @ exact, atol=1e-12)
    assert_array_equal(overall[4], 0)
    assert_array_equal(by_draw[4], 0)
    assert_array_equal(by_draw[0, :N_DRAWS, 0] == 0, np.arange(N_DRAWS) % 2 == 0)


def test_the_inputs_of_a_column_play_together_on_the_scale_that_is_explained():
    expectations, (row, background) = random_expectations(5), rows(3, 3)
    owners = [0, 1, 2, 1, 0]

    def design(X):
        return Design(X[:, owners] ** [1, 1, 1, 2, 2])

    overall, _ = contributions(expectations, design(row), design(background), owners, np.log)
    exact = exact_shapley(
        lambda X: np.log(expectations.pooled(expectations.at(design(X)))), row[0], background
    )
    assert_allclose(overall, exact, atol=1e-12)


def test_an_unknown_cell_is_completed_for_each_draw_as_in_a_prediction():
    expectations, (row, background) = (
        random_expectations(5, levels=LevelEffects([2], [3])),
        rows(2, 5),
    )
    row[:, 2], background[:, 2] = 0, 1
    row[0, 1] = background[1, 2] = np.nan

    def design(X):
        def completions(rows):
            for number in range(imputation.N_COMPLETIONS):
                yield np.where(np.isnan(X[rows]), [0, number / 25 - 1, number % 3, 0, 0], X[rows])

        return Design(np.nan_to_num(X), np.isnan(X).any(1), completions)

    _, by_draw = contributions(expectations, design(row), design(background))
    exact = exact_shapley(lambda X: expectations.at(design(X)), row[0], background)
    assert_allclose(by_draw, exact, atol=1e-12)


def test_random_orders_err_by_little_beside_the_posteriors_spread(monkeypatch):
    expectations, (row, background) = random_expectations(9), rows(10, 9)
    sampled = contributions(expectations, Design(row), Design(background))
    monkeypatch.setattr(shapley, "_MOST_EXACT", 9)
    overall, by_draw = contributions(expectations, Design(row), Design(background))
    errors = np.abs(sampled[0] - overall) / by_draw.std(1)
    assert 0 < errors.max() < 0.1
    assert_allclose(sampled[1].std(1), by_draw.std(1), rtol=0.05)


def test_log_odds_keep_their_digits_where_a_probability_rounds_to_one():
    logits = np.array([-80.0, 0.3, 80.0])
    assert_allclose(log_odds(expit(logits[:, None] * [-1, 1]))[:, 0], logits)
    assert_allclose(log_odds(softmax(logits)), [-160, -79.7, 79.7])

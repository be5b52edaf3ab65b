"""Credible sets and selection, on draws whose answers are known."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssdl_ppl.explain import inclusion


def test_a_set_needs_correlated_columns_and_is_as_small_as_the_level_allows():
    draws = np.arange(100)
    acts = np.column_stack(
        [draws < 50, (draws >= 50) & (draws < 96), draws >= 96, draws >= 0, draws < 60, draws >= 40]
    )
    pairs, weights = np.array([[0, 1], [0, 2], [1, 2], [0, 3]]), np.full(100, 0.01)
    for level, expected in ((0.95, [0, 1]), (0.99, [0, 1, 2])):
        (sure, _), (shared, chance) = inclusion.credible_sets(acts, weights, pairs, level)
        assert (sure, shared) == ([3], expected)
        assert_allclose(chance, acts[:, expected].any(1).mean())


def test_columns_are_paired_by_their_inputs_correlation():
    X = np.random.default_rng(0).normal(size=(500, 5))
    X[:, 3], X[:, 4] = 0.1 * X[:, 3] - X[:, 0], X[:, 1]
    pairs = inclusion.correlated_pairs(X, np.array([0, 1, 2, 2, 3]), np.array([0.5, 1, 0.5, 0]))
    assert pairs.tolist() == [[0, 2]]


@pytest.mark.parametrize("fdr", [0.01, 0.1, 0.3])
def test_the_selection_is_the_longest_of_all_that_qualify(fdr):
    chances = np.random.default_rng(0).beta(0.6, 0.4, 10)
    subsets = (list(own) for size in range(1, 11) for own in combinations(range(10), size))
    longest = max((len(own) for own in subsets if np.mean(1 - chances[own]) <= fdr), default=0)
    assert inclusion.selected(chances, fdr).tolist() == np.argsort(-chances)[:longest].tolist()

"""Where chains start on a wide table."""

import numpy as np
import pytest

from ssdl_ppl.mcmc.starts.screening import shortlist


@pytest.mark.parametrize("is_label", [False, True])
def test_the_shortlist_keeps_inputs_without_a_linear_effect(is_label):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1500))
    X[:, 5] = 0
    y = 3 * X[:, 7] / (1 + X[:, 900] ** 2) + X[:, 300] ** 2 + 2 * X[:, 40] * X[:, 1400]
    y += rng.normal(0, 0.5, 1000)
    y = np.digitize(y, [0, 2]) if is_label else y
    chosen = shortlist(X, y, is_label=is_label)
    assert len(chosen) == 64
    assert {7, 40, 300, 900, 1400} <= set(chosen)


def test_the_shortlist_is_full_even_with_nothing_to_explain():
    X = np.random.default_rng(0).normal(size=(12, 300))
    assert len(shortlist(X, np.zeros(12), is_label=False)) == 64

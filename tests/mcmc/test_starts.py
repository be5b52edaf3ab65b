"""Where chains start on a wide or collinear table."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssdl_ppl import GaussianSlab, InputGates, SparseBNN, likelihoods
from ssdl_ppl.mcmc.starts.mean_field import first_means
from ssdl_ppl.mcmc.starts.principal_components import Components
from ssdl_ppl.mcmc.starts.rare_groups import RareGroups
from ssdl_ppl.mcmc.starts.screening import Shortlist, shortlist


@pytest.mark.parametrize("is_label", [False, True])
def test_the_shortlist_keeps_inputs_without_a_linear_effect(is_label):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1500))
    X[:, 5] = 0
    y = 3 * X[:, 7] / (1 + X[:, 900] ** 2) + X[:, 300] ** 2 + 2 * X[:, 40] * X[:, 1400]
    y += rng.normal(0, 0.5, 1000)
    y = np.digitize(y, [0, 2]) if is_label else y
    chosen, clear = shortlist(X, y, is_label=is_label)
    assert len(chosen) == 64
    assert {7, 40, 300, 900, 1400} <= set(chosen)
    assert {7, 300} <= set(clear) <= set(chosen)
    assert len(set(clear)) < 12


def test_the_shortlist_is_full_even_with_nothing_to_explain():
    X = np.random.default_rng(0).normal(size=(12, 300))
    assert len(shortlist(X, np.zeros(12), is_label=False)[0]) == 64


def gated(n_features, groups=None):
    prior = {
        "active_share": 0.5,
        "slab": GaussianSlab("learned"),
        "gates": InputGates(groups=groups),
    }
    return SparseBNN(n_features, (2,), likelihood_power=1.0, n_terms=3, **prior)


def outputs(model, values, X):
    by_input = values["gate"][model.gates.gate_of(model.n_features)]
    multipliers = model.network.spread(np.exp(values["slab_scale"]), by_input, np)
    return model.forward(values["unthresholded"] * multipliers, X)


def assert_same_function(view, X):
    rng = np.random.default_rng(0)
    values = first_means(view.narrow, view.is_clear, rng)
    expected = outputs(view.narrow, values, view.inputs(X))
    assert_allclose(outputs(view.model, view.widened(values, rng), X), expected, atol=1e-6)


def test_a_start_on_some_columns_gives_the_whole_network_the_same_function():
    view = Shortlist(gated(6, ["a", "b", "b", "c", "d", "d"]), np.array([0, 2, 5]), [2])
    assert view.is_clear.tolist() == [False, True, False]
    assert_same_function(view, np.random.default_rng(0).normal(size=(30, 6)))


def test_a_start_on_components_gives_a_spectrums_network_the_same_function():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 300)
    X = rng.normal(size=(150, 6)) @ np.exp(-(((grid - rng.random((6, 1))) / 0.2) ** 2))
    assert Components.if_collinear(gated(300), X + 0.3 * rng.normal(size=X.shape)) is None
    view = Components.if_collinear(gated(300), X)
    assert_allclose(view.inputs(X).T @ view.inputs(X) / 150, np.eye(6), atol=1e-6)
    assert_same_function(view, X)


@pytest.mark.parametrize("law", [likelihoods.HeteroscedasticMixture(), likelihoods.Hurdle()])
def test_a_rare_level_with_far_targets_is_put_in_and_no_other_row_changes(law):
    """Inputs 1 and 2 are levels of one category, and only the second is far from the rest."""
    rng, level = np.random.default_rng(0), np.arange(200) // 5
    X = np.column_stack([rng.normal(size=200), 6.0 * (level[:, None] == [0, 1]) - 0.2])
    y = rng.uniform(1, 2, 200) + 300 * (level == 1)
    model = replace(gated(3, [0, 1, 1]), likelihood=law)
    groups, view = RareGroups.of(model, X, y), Shortlist(model, np.arange(2), [0, 1])
    assert list(groups.rows) == [2]
    values = view.widened(first_means(view.narrow, view.is_clear, rng), rng)
    moved = groups.put_in(values)
    before, after = (outputs(model, own, X) for own in (values, moved))
    assert_allclose(after[level != 1], before[level != 1], atol=1e-9)
    means = getattr(law, "nonzero", law).point_prediction(after[level == 1], np)
    assert_allclose(np.median(means - y[level == 1]), 0, atol=1e-6)
    assert moved["gate"][1] > 10

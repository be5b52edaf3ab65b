"""The steps of a default member: screening its inputs, narrowing the table, and the short chain."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import two_hinges

from ssdl_ppl import SparseBNN, fit_svi, likelihoods
from ssdl_ppl.inference.narrowing import Narrowing
from ssdl_ppl.inference.sampling.dense import DenseChain, State, _inverse_root
from ssdl_ppl.inference.screening import _beyond, _missed_inputs, _weak_inputs, screen

SPLIT = np.arange(480), np.arange(480, 600)


def test_the_chain_draws_the_conjugate_posterior_of_the_rows_given():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3)) + 2 * rng.normal(size=(100, 1))
    y = X[:, 0] + rng.normal(0, 0.5, 100)
    model = SparseBNN(3, (), 4, likelihood_power=0.5, likelihood=likelihoods.Normal(0.5))
    chain = DenseChain(model, X, y, State(np.zeros(4), {}), seed=0)
    for rows in (np.arange(30), np.arange(100)):
        design = np.column_stack([X, np.ones(100)])[rows]
        covariance = np.linalg.inv(2 * design.T @ design + np.eye(4))
        draws = chain.run(rows, 60_000, 0.1).theta - covariance @ (2 * design.T @ y[rows])
        white = np.linalg.solve(np.linalg.cholesky(covariance), draws.T)
        assert_allclose(white.mean(1), 0, atol=0.1)
        assert_allclose(np.cov(white), np.eye(4), atol=0.15)


@pytest.mark.parametrize("overlap", [0.5, 1.0001, 1.05])
def test_a_metric_that_rounding_has_spoiled_still_gives_a_factor(overlap):
    metric = 1e12 * np.array([[1, overlap], [overlap, 1]])
    factor = _inverse_root(metric)
    assert_allclose(np.linalg.inv(factor @ factor.T), metric, rtol=0.11 if overlap > 1 else 1e-4)


def screened(X, y, hidden, n_active):
    model = SparseBNN(10, hidden, n_active, likelihood_power=0.99)
    posterior = fit_svi(model, X[:480], y[:480], n_starts=1, progress=False)
    return screen(posterior, np.arange(10), X, y, SPLIT)


def test_screening_drops_the_inputs_that_spare_coefficients_took():
    found = screened(*two_hinges(600, 0), (8,), 80)
    assert (found.needed.tolist(), found.weak.tolist()) == ([0, 1, 2], [])


def test_inputs_that_stand_in_for_each_other_are_not_all_dropped():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=600)
    X = signal[:, None] + rng.normal(0, 0.1, (600, 10))
    assert len(screened(X, signal + rng.normal(0, 2, 600), (), 11).needed) > 0


@pytest.mark.parametrize("shared", [0, 1])
def test_the_score_test_seldom_fires_on_noise_and_finds_many_weak_effects(shared):
    rng, alarms, hits = np.random.default_rng(0), [], []
    for _ in range(200):
        X = rng.normal(size=(300, 30)) + shared * rng.normal(size=(300, 1))
        noise, none = rng.normal(size=(300, 1)), np.zeros((300, 0))
        alarms.append(len(_weak_inputs(*_beyond(X, none, noise)[1:])) > 0)
        signal = noise + 0.12 * X.sum(1, keepdims=True)
        hits.append(len(_weak_inputs(*_beyond(X, none, signal)[1:])) > 10)
    assert np.mean(alarms) < 0.08
    assert np.mean(hits) > 0.9


def test_a_lost_input_is_recovered_and_a_poor_fit_alone_recovers_none():
    rng = np.random.default_rng(0)
    for _ in range(50):
        X, needed = rng.normal(size=(500, 40)), rng.normal(size=(500, 2))
        misfit = needed[:, :1] ** 2 + rng.normal(size=(500, 1)) * needed[:, 1:]
        lost = 3 * X[:, [7]] * needed[:, 1:] + misfit
        for slopes, expected in ((misfit, []), (lost, [7])):
            _, left, slopes = _beyond(X, needed, slopes)
            assert _missed_inputs(left, needed, slopes).tolist() == expected


@pytest.mark.parametrize("width", [4, 10])
def test_a_narrow_network_is_the_whole_one_without_the_other_inputs(width):
    rng, narrowing = np.random.default_rng(0), Narrowing(np.array([1, 6, 7]), width, 10)
    narrow, whole = (SparseBNN(d, (3, 2), 1, likelihood_power=1) for d in (width, 10))
    X, theta = rng.normal(size=(5, 10)), rng.normal(size=narrow.n_coefficients)
    source, target = narrowing.positions(narrow, whole)
    widened = np.bincount(target, theta[source], whole.n_coefficients)
    assert_allclose(whole.forward(widened, X), narrow.forward(theta, narrowing.of_table(X)))

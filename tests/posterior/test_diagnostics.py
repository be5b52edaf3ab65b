"""R-hat, the ESS and the error of an sd."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from ssdl_ppl.posterior.diagnostics import (
    Diagnostics,
    enough_chains,
    monte_carlo_error,
    standard_errors,
    worst_case,
)


def autoregression(correlation, n_chains):
    noise = np.random.default_rng(0).normal(size=(n_chains, 20_000))
    return lfilter([1], [1, -correlation], noise)


@pytest.mark.parametrize("n_chains", [1, 4])
def test_the_worst_quantity_has_the_figures_of_its_autoregression(n_chains):
    slow, quick = autoregression(0.8, n_chains), autoregression(0.0, n_chains)
    rhat, ess, sd_error = worst_case(np.stack([quick, np.zeros_like(slow), slow], axis=-1))
    assert_allclose(rhat, 1, atol=0.005)
    assert_allclose(ess, slow.size * (1 - 0.8) / (1 + 0.8), rtol=0.15)
    assert_allclose(sd_error, np.sqrt((1 + 0.8**2) / (1 - 0.8**2) / (2 * slow.size)), rtol=0.15)


@pytest.mark.parametrize("n_chains", [1, 4])
@pytest.mark.parametrize(("shift", "scale"), [(3, 1), (0, 6)])
def test_rhat_sees_a_stretch_with_another_mean_or_spread(n_chains, shift, scale):
    values = autoregression(0.0, n_chains)
    values[0, :10_000] = shift + scale * values[0, :10_000]
    assert worst_case(values[..., None])[0] > 1.05


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("where", [np.s_[:], np.s_[0, 5, 1]])
def test_draws_that_are_not_finite_have_not_converged(value, where):
    values = np.random.default_rng(0).normal(size=(4, 500, 2))
    values[where] = value
    found = Diagnostics(*worst_case(values), 0, 2000, 0.5, 0.5, np.ones((4, 1)))
    assert np.isnan([found.max_rhat, found.min_ess, found.sd_error]).all()
    assert "not all finite" in found.convergence_problem()


def test_standard_errors_match_those_of_a_two_state_chain():
    """It flips with chance q, so its mean over n steps has the variance (1 - q) / (4 q n)."""
    rng, q = np.random.default_rng(0), 0.05
    acts = (np.cumsum(rng.random((4, 2000, 60)) < q, axis=1) + rng.integers(2, size=(4, 1, 60))) % 2
    errors = standard_errors(acts.astype(bool))
    assert_allclose(np.median(errors), np.sqrt((1 - q) / (4 * q * 8000)), rtol=0.15)


def test_stuck_chains_get_a_large_error_and_a_sure_column_none():
    acts = np.ones((4, 100, 2), bool)
    acts[:2, :, 0] = False
    errors = standard_errors(acts)
    assert errors[0] > 0.25
    assert errors[1] == 0


@pytest.mark.parametrize("offset_sd", [0.0, 2.0])
def test_the_monte_carlo_error_is_the_spread_of_the_pooled_mean(offset_sd):
    """Each of 8 chains has its own offset, so with one they do not mix."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(8, 50, 2000)) + offset_sd * rng.normal(size=(8, 1, 2000))
    measured = np.sqrt(np.mean(values.mean((0, 1)) ** 2) / (1 + offset_sd**2))
    assert_allclose(monte_carlo_error(values), measured, rtol=0.07)


@pytest.mark.parametrize("precision", [0.1, 0.25, 0.6])
def test_the_advised_number_of_chains_suffices_however_stuck_they_are(precision):
    acts = np.zeros((enough_chains(precision), 20, 1), bool)
    acts[::2] = True
    assert monte_carlo_error(acts) <= precision
    assert standard_errors(acts)[0] <= 0.28 * precision

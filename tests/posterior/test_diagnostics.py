"""R-hat, the ESS and the error of an sd."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from ssdl_ppl.posterior.diagnostics import Diagnostics, worst_case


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

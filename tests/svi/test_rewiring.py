"""The Gauss-Newton search behind `fit_svi(rewire=True)`."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import two_hinges

from ssdl_ppl import GaussianSlab, SparseBNN, SpikeSlabGuide, UniformSlab, fit_svi, likelihoods
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.svi.rewiring.linearised import LeastSquares
from ssdl_ppl.svi.rewiring.pruning import pruned


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("hidden", [(), (4,), (4, 3)])
def test_the_jacobian_is_jaxs(hidden):
    architecture, rng = Architecture(3, hidden, 1, "tanh"), np.random.default_rng(0)
    X, size = rng.normal(size=(20, 3)), architecture.n_coefficients
    theta = rng.normal(size=size) * (rng.random(size) < 0.6)
    point = LeastSquares(architecture, X.T, np.zeros(20), 1, 1, 1, np.inf).at(theta)
    assert_allclose(-point.residual, architecture.forward(theta, X, np))
    expected = np.asarray(jax.jacobian(architecture.forward)(theta, X))[:, point.live]
    assert_allclose(point.jacobian.T, expected, atol=1e-5)


def test_pruning_a_linear_model_gives_the_ridge_fit_of_the_true_inputs():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 6)) + rng.normal(size=(200, 1))
    y = X[:, 1] - 2 * X[:, 4] + rng.normal(0, 0.1, 200)
    problem = LeastSquares(Architecture(6, ()), X.T, y, 1, 0.1, 1, np.inf)
    point, true = pruned(problem.at(np.ones(7)).descended(3), 7), X[:, [1, 4]]
    assert point.live.tolist() == [1, 4]
    assert_allclose(point.values, np.linalg.solve(true.T @ true + 0.01 * np.eye(2), true.T @ y))


@pytest.mark.parametrize("slab", [GaussianSlab(2), UniformSlab(4)], ids=repr)
def test_parameters_stand_for_the_moments_asked(slab):
    mean, sd = np.array([-3.0, 0, 1]), np.array([0.01, 1, 0.3])
    factors = slab.factors(*slab.params_for(mean, sd), np)
    assert_allclose([factors.mean, factors.sd], [mean, sd], atol=1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")
def test_rewiring_finds_detail_that_gradient_steps_miss():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2000, 1))
    truth = np.sin(2 * X[:, 0]) + 0.3 * np.sin(16 * X[:, 0])
    y = truth + rng.normal(0, 0.1, 2000)
    model = SparseBNN(1, (32,), 64, likelihood_power=0.9, slab=GaussianSlab(2))
    plain, rewired = (fit_svi(model, X, y, n_starts=1, progress=False, rewire=r) for r in (0, 1))
    assert rewired.elbo > plain.elbo + 100
    assert np.mean((rewired.sample_outputs(X, 100) - truth) ** 2) < 0.005
    assert (np.count_nonzero(rewired.sample_coefficients(50), axis=1) == 64).all()


def test_other_models_and_guides_are_refused():
    model = SparseBNN(10, (8,), 5, likelihood_power=1, likelihood=likelihoods.StudentT())
    with pytest.raises(ValueError, match="rewire needs"):
        fit_svi(model, *two_hinges(20, 0), rewire=True)
    model = SparseBNN(10, (8,), 5, likelihood_power=1)
    with pytest.raises(ValueError, match="rewire needs"):
        fit_svi(
            model, *two_hinges(20, 0), guide=SpikeSlabGuide(model, covariance="full"), rewire=True
        )

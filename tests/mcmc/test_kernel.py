"""The transition leaves the posterior invariant, and works under NumPyro's own MCMC."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC
from scipy import stats
from support import tiny_case

from ssdl_ppl import SparseBNN, SparseNUTS, likelihoods
from ssdl_ppl.mcmc.tempered import moves
from ssdl_ppl.mcmc.tempered.curvature import slope_and_curvature
from ssdl_ppl.mcmc.tempered.density import JointDensity
from ssdl_ppl.mcmc.tempered.kernel import transition
from ssdl_ppl.mcmc.tempered.nuts import first_tuning
from ssdl_ppl.models.problem import Problem

X = np.random.default_rng(0).normal(size=(8, 2))


def density_of(model):
    problem = Problem.of(model, X, np.zeros(len(X)))
    return JointDensity.of(problem, problem.structure())


def joint_test_z_scores():
    """Draw θ from the prior and y given θ, so that θ is an exact posterior draw. A sound kernel
    moves it to another, and no statistic of (θ, y) changes on average."""
    model = SparseBNN(
        2, (2,), 5, likelihood_power=1, likelihood=likelihoods.Normal(0.3), activation="tanh"
    )
    blank, layer = density_of(model), jnp.asarray(model.architecture.positions()[0])

    def statistics(point):
        index, values = point.active[0]
        live = moves.is_live(model.architecture, point.active[0])[index]
        totals = [
            (values**2).sum(),
            live.sum(),
            (live * values**2).sum(),
            layer[index].sum(),
            index.sum(),
        ]
        return jnp.array([point.log_likelihood, *totals])

    def change(key):
        prior_key, data_key, move_key = jax.random.split(key, 3)
        point = blank.prior_draw(prior_key)
        f = model.forward(point.active[0].dense(model.n_coefficients), X)
        y = f + 0.3 * jax.random.normal(data_key, f.shape)
        density = replace(blank, problem=replace(blank.problem, y=y))
        start, tuning = density.scored(point), first_tuning(density, point)

        def step(point, key):
            return transition(density, point, 1.0, tuning, key, 2)[0], None

        end = jax.lax.scan(step, start, jax.random.split(move_key, 4))[0]
        return statistics(end) - statistics(start)

    changes = np.asarray(jax.lax.map(change, jax.random.split(jax.random.key(0), 60_000)))
    assert (changes.std(0) > 0.1).all()
    return changes.mean(0) / stats.sem(changes)


@pytest.mark.slow
def test_the_joint_distribution_is_preserved():
    assert np.abs(joint_test_z_scores()).max() < 3.5


@pytest.mark.slow
def test_the_joint_test_catches_a_spoiled_acceptance_ratio(monkeypatch):
    sound = moves.is_accepted
    monkeypatch.setattr(
        moves, "is_accepted", lambda uniform, log_ratio: sound(uniform, 0.7 * log_ratio)
    )
    assert np.abs(joint_test_z_scores()).max() > 5


def test_slope_and_curvature_match_automatic_differentiation():
    model = SparseBNN(
        2, (3, 2), 14, likelihood_power=0.5, likelihood=likelihoods.Normal(0.5), activation="tanh"
    )
    density = density_of(model)
    point = jax.jit(density.prior_draw)(jax.random.key(1))
    theta = point.active[0].dense(model.n_coefficients)
    jacobian = jax.jit(jax.jacobian(model.forward))(theta, X)
    slope, curvature = jax.jit(lambda point: slope_and_curvature(density, point, 0))(point)
    assert np.count_nonzero(curvature) > 10
    assert_allclose(slope, -2 * model.forward(theta, X) @ jacobian, rtol=1e-4, atol=1e-5)
    assert_allclose(curvature, 2 * (jacobian**2).sum(0), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("chain_method", "n_chains"),
    [("sequential", 1), pytest.param("vectorized", 2, marks=pytest.mark.exhaustive)],
)
def test_numpyros_mcmc(chain_method, n_chains):
    model, X, y, truth = tiny_case("a")
    sizes = {"num_warmup": 300, "num_samples": 6000 // n_chains, "num_chains": n_chains}
    mcmc = MCMC(SparseNUTS(model), chain_method=chain_method, progress_bar=False, **sizes)
    mcmc.run(jax.random.key(0), X, y, extra_fields=("energy", "num_steps"))
    draws = mcmc.get_samples()
    assert (draws["mask"].sum(1) == model.n_active).all()
    assert_allclose(draws["mask"].mean(0), truth["inclusion_probability"], atol=0.03)
    assert_allclose(draws["f"], model.forward(draws["mask"] * draws["slab"], X), atol=1e-5)
    assert stats.kstest(draws["slab"][draws["mask"] == 0], "norm").pvalue > 1e-3
    assert set(mcmc.get_extra_fields()) == {"diverging", "energy", "num_steps"}

"""The transition leaves the posterior invariant, and works under NumPyro's own MCMC."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import MCMC
from scipy import stats
from support import tiny_case

from ssdl_ppl import (
    GaussianSlab,
    InputGates,
    LaplaceSlab,
    SparseBNN,
    SparseNUTS,
    UniformSlab,
    likelihoods,
)
from ssdl_ppl.mcmc.tempered import hinges, kernel, moves
from ssdl_ppl.mcmc.tempered.curvature import slope_and_curvature
from ssdl_ppl.mcmc.tempered.density import JointDensity
from ssdl_ppl.mcmc.tempered.kernel import Chain, transition
from ssdl_ppl.mcmc.tempered.nuts import Report, first_tuning
from ssdl_ppl.models.problem import Problem

X = np.random.default_rng(0).normal(size=(8, 2))


def density_of(model):
    problem = Problem.of(model, X, np.zeros(len(X)))
    return JointDensity.of(problem, problem.structure())


def network_of(hidden, n_active, **options):
    noise = likelihoods.Normal(0.3)
    return SparseBNN(2, hidden, n_active, likelihood_power=1, likelihood=noise, **options)


def whole_transition(density, point, beta, key):
    return transition(density, point, beta, first_tuning(density, point), key, 2)[0]


def hinge_moves(density, point, beta, key):
    (network,), keys = density.networks, jax.random.split(key)
    point = point.with_active(0, hinges.rescale_units(network, point.active[0], keys[0]))
    sds = jnp.linspace(0.1, 0.4, network.n_coefficients)
    return hinges.reflect_units(density, point, 0, beta, sds, keys[1], 4)


def joint_test_z_scores(model, move=whole_transition, beta=1.0, n_trials=60_000):
    """Draw θ from the prior and y given θ, so that θ is an exact posterior draw. A sound kernel
    moves it to another, and no statistic of (θ, y) changes on average."""
    blank, (layer, source, _) = density_of(model), model.architecture.positions()
    layer, is_bias = jnp.asarray(layer), jnp.asarray(source == model.architecture.fan_ins[layer])

    def statistics(density, point):
        index, values = point.active[0]
        live = moves.is_live(model.architecture, point.active[0])[index]
        totals = [
            (values**2).sum(),
            live.sum(),
            (live * values**2).sum(),
            (live * values).sum(),
            (live * is_bias[index] * values).sum(),
            (live * layer[index] * jnp.log(jnp.abs(values) + 0.01)).sum(),
            layer[index].sum(),
            index.sum(),
        ]
        return jnp.array([point.log_likelihood, density.terms(point)[1], *totals])

    def change(key):
        prior_key, data_key, move_key = jax.random.split(key, 3)
        point = blank.prior_draw(prior_key)
        theta = point.active[0].dense(model.n_coefficients) * blank.arguments(point, 0)[1]
        f = model.forward(theta, X)
        y = f + 0.3 / beta**0.5 * jax.random.normal(data_key, f.shape)
        density = replace(blank, problem=replace(blank.problem, y=y))
        start = density.scored(point)

        def step(point, key):
            return move(density, point, beta, key), None

        end = jax.lax.scan(step, start, jax.random.split(move_key, 4))[0]
        return statistics(density, end) - statistics(density, start)

    changes = np.asarray(jax.lax.map(change, jax.random.split(jax.random.key(0), n_trials)))
    assert (changes.std(0) > 0.1).all()
    return changes.mean(0) / stats.sem(changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "beta", "n_trials"),
    [(network_of((2,), 5, activation="tanh"), 1.0, 60_000), (network_of((2, 2), 9), 0.5, 20_000)],
    ids=["tanh", "relu"],
)
def test_the_joint_distribution_is_preserved(model, beta, n_trials):
    assert np.abs(joint_test_z_scores(model, beta=beta, n_trials=n_trials)).max() < 3.5


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"slab": GaussianSlab("learned")}, marks=pytest.mark.slow),
        pytest.param({}, marks=pytest.mark.exhaustive),
        pytest.param({"slab": LaplaceSlab((0.5, 1.0, 2.0))}, marks=pytest.mark.exhaustive),
        pytest.param(
            {"slab": UniformSlab(2), "activation": "leaky_relu"}, marks=pytest.mark.exhaustive
        ),
        pytest.param({"gates": InputGates(0.7), "n_terms": 1}, marks=pytest.mark.exhaustive),
    ],
)
def test_rescaling_and_reflecting_preserve_it_alone(options):
    z_scores = joint_test_z_scores(network_of((3, 2), 13, **options), hinge_moves, 0.5)
    assert np.abs(z_scores).max() < 3.5


@pytest.mark.parametrize(
    ("module", "model", "move"),
    [
        pytest.param(
            moves, network_of((2,), 5, activation="tanh"), whole_transition, marks=pytest.mark.slow
        ),
        pytest.param(hinges, network_of((3, 2), 13), hinge_moves, marks=pytest.mark.exhaustive),
    ],
    ids=["swaps", "hinges"],
)
def test_the_joint_test_catches_a_spoiled_acceptance_ratio(monkeypatch, module, model, move):
    sound = module.is_accepted
    monkeypatch.setattr(
        module, "is_accepted", lambda uniform, log_ratio: sound(uniform, 0.7 * log_ratio)
    )
    assert np.abs(joint_test_z_scores(model, move)).max() > 5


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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chain_method", "n_chains"),
    [("sequential", 1), pytest.param("vectorized", 2, marks=pytest.mark.exhaustive)],
)
def test_numpyros_mcmc(chain_method, n_chains):
    model, X, y, truth = tiny_case("a")
    sizes = {"num_warmup": 300, "num_samples": 6000 // n_chains, "num_chains": n_chains}
    mcmc = MCMC(SparseNUTS(model), chain_method=chain_method, progress_bar=False, **sizes)
    mcmc.warmup(jax.random.key(0), X, y)
    fields = ("energy", "num_steps", "potential_energy")
    mcmc.run(jax.random.key(1), X, y, extra_fields=fields)
    draws = mcmc.get_samples()
    assert (draws["mask"].sum(1) == model.n_active).all()
    assert_allclose(draws["mask"].mean(0), truth["inclusion_probability"], atol=0.03)
    assert_allclose(draws["f"], model.forward(draws["mask"] * draws["slab"], X), atol=1e-5)
    assert stats.kstest(draws["slab"][draws["mask"] == 0], "norm").pvalue > 1e-3

    extra = mcmc.get_extra_fields()
    assert set(extra) == {"diverging", *fields}
    log_likelihood = stats.norm.logpdf(y, draws["f"], model.likelihood.sd).sum(1)
    log_prior = (draws["mask"] * stats.norm.logpdf(draws["slab"])).sum(1)
    potential = -log_prior - model.likelihood_power * log_likelihood
    assert_allclose(extra["potential_energy"], potential, atol=1e-3)
    kinetic = extra["energy"] - potential
    assert kinetic.min() > -1e-3
    assert_allclose(kinetic.mean(), model.n_active / 2, rtol=0.1)

    again = mcmc.last_state
    mcmc.run(jax.random.key(2), X, y, extra_fields=fields)
    assert_array_equal(mcmc.last_state.chain.iteration, again.chain.iteration)
    assert not np.array_equal(mcmc.get_samples()["f"], draws["f"])


def test_a_divergence_follows_its_draw_through_an_exchange(monkeypatch):
    def diverging_if_hot(density, point, beta, tuning, key, max_depth, is_hot):
        report = Report(1.0, is_hot, 0.0, 0.0, 1, 0.1, tuning.mass, jnp.ones_like(tuning.mass))
        return point._replace(log_likelihood=jnp.zeros(())), report, 0.0

    monkeypatch.setattr(kernel, "transition", diverging_if_hot)
    chain = Chain(density_of(network_of((), 1)), 0, 0.8, 2, 2)

    def four_steps(key):
        return jax.lax.scan(lambda state, _: chain.step(state), chain.start(key), length=4)[1]

    # Equal likelihoods make every exchange succeed, and one is offered at every other step.
    assert jax.jit(four_steps)(jax.random.key(0)).diverging.tolist() == [True, False, True, False]

"""The Langevin kernel's fast paths, each against the model or a closed form."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy import stats

from ssdl_ppl import (
    GaussianSlab,
    GroupEffects,
    InputGates,
    LaplaceSlab,
    LevelEffects,
    Monotonic,
    SparseBNN,
    SparseLangevin,
    SparseNUTS,
    StudentTSlab,
    UniformSlab,
    fit_mcmc,
    fit_smc,
    fit_svi,
    likelihoods,
)
from ssdl_ppl.distributions.flat_top import FlatTop, soft_threshold
from ssdl_ppl.mcmc.langevin import sites
from ssdl_ppl.mcmc.langevin.density import Density
from ssdl_ppl.mcmc.langevin.dynamics import travel
from ssdl_ppl.mcmc.langevin.exchange import twins_in
from ssdl_ppl.mcmc.langevin.table import Table
from ssdl_ppl.mcmc.many_chains import Plan
from ssdl_ppl.models.problem import Problem

LINEAR = SparseBNN(2, (), active_share=0.5, likelihood_power=0.9)
X, Y = np.eye(2), np.ones(2)


@pytest.mark.parametrize(
    ("slab", "law"),
    [
        (GaussianSlab(2.0), stats.norm(0, 2)),
        (LaplaceSlab(0.5), stats.laplace(0, 0.5)),
        (StudentTSlab(3, 1.0), stats.t(3)),
        (UniformSlab(2.0), stats.uniform(-2, 4)),
    ],
)
def test_a_flat_tops_threshold_is_a_spike_and_the_slab(slab, law):
    top = FlatTop(slab.distribution(), 0.3)
    values = np.asarray(soft_threshold(top.sample(jax.random.key(0), (5000,)), top.half_width))
    assert_allclose(np.mean(values != 0), 0.3, atol=0.02)
    assert stats.kstest(values[values != 0], law.cdf).pvalue > 1e-3
    assert_allclose(2 * top.half_width * np.exp(top.log_prob(0.1)), 0.7, rtol=1e-5)
    assert_allclose(np.exp(top.log_prob(-top.half_width - 1)), 0.3 * law.pdf(1), rtol=1e-5)


@pytest.mark.usefixtures("float64")
def test_the_laid_out_table_has_the_models_density_and_gradient_however_many_gates_are_open():
    """With chunks, weights, level and group effects, and shared, open and monotone inputs."""
    rng, d = np.random.default_rng(0), 52
    X, y = rng.normal(size=(70, d)), rng.normal(size=70)
    X[:, :3], X[:, 3], X[:, 4] = 3.0 * (X[:, :3] > 0) - 1, rng.integers(5, size=70), 2.0
    model = replace(LINEAR, n_features=d, hidden=(3,), activation="softplus", n_terms=4)
    model = replace(
        model, slab=GaussianSlab("learned", 1.5), likelihood=likelihoods.HeteroscedasticMixture()
    )
    model = model.varied(
        gates=InputGates(0.5, [0, *range(d - 1)], always=[7], likely=[8]),
        levels=LevelEffects([3], [5]),
        groups=GroupEffects([4, 3]),
        monotonic=Monotonic(np.arange(d) == 6),
    )
    given = {"sample_weight": rng.uniform(0.5, 2, 70), "groups": rng.integers(3, size=(70, 2))}
    problem = Problem.observed(model, X, y, given)
    structure, network = problem.structure(), model.network
    density = Density.of(structure, Table.of(model, X, y, problem.row_arguments, 40))
    blank = jax.eval_shape(lambda: sites.prior_values(structure, jax.random.key(0)))

    @jax.jit
    @jax.value_and_grad
    def by_the_model(values):
        """Plus the log Jacobians from the model's sites to the chain's values."""
        slab, gates = values["unthresholded"], values["gate"]
        gate = network.gate_site(gates, {}, jnp.full(d - 1, 0.5), jnp)
        share = jax.nn.sigmoid(values["tail_share"])
        scales = {name: jnp.exp(values[name]) for name in ("slab_scale", "noise_scale", "group_sd")}
        own = {"unthresholded": slab + network.half_width * jnp.sign(slab), "gate": gate}
        own = values | own | scales | {"tail_share": share}
        jacobian = values["slab_scale"].sum() + values["noise_scale"] + jnp.log(share * (1 - share))
        jacobian += values["group_sd"].sum() - jax.nn.log_sigmoid(gate).sum()
        return log_density(model, (X, y), given, own)[0] + jacobian

    ours = jax.jit(density.value_and_slopes)
    for n_open in (4, 12, 40):
        is_open, gaps = rng.permutation(d - 1) < n_open, []
        is_open[[0, 2, 5, 6]] = True
        for _ in range(2):
            values = {name: rng.normal(0, 0.5, own.shape) for name, own in blank.items()}
            values["gate"] = np.abs(values["gate"]) * is_open
            (found, slopes), (expected, wanted) = ours(values), by_the_model(values)
            gaps.append(found - expected)
            slopes["gate"], wanted["gate"] = slopes["gate"][is_open], wanted["gate"][is_open]
            for name, own in wanted.items():
                assert_allclose(slopes[name], own, 1e-6, 1e-8, err_msg=name)
        assert_allclose(*gaps, atol=1e-6)


@pytest.mark.usefixtures("float64")
def test_the_steps_are_reversible_and_their_squared_energy_error_is_of_the_sixth_order():
    rng = np.random.default_rng(0)
    start, direction = rng.normal(size=(2, 20))
    direction /= np.linalg.norm(direction)

    @jax.jit
    def travelled(start, direction, stride):
        return travel(
            lambda x: (-(x**4).sum() / 4, -(x**3)), start, direction, 0.0, stride * np.ones(20), 5
        )

    there = travelled(start, direction, 0.1)
    back = travelled(there.position, -there.direction, 0.1)
    assert np.abs(there.position - start).max() > 0.3
    assert_allclose([back.position, -back.direction], [start, direction], atol=1e-9)
    errors = [travelled(start, direction, stride).energy_error for stride in (1e-4, 5e-5)]
    assert_allclose(errors[0] / errors[1], 2**6, rtol=0.2)


def test_twins_are_gates_of_one_size_whose_inputs_are_nearly_copies():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 50))
    model = replace(LINEAR, n_features=7, gates=InputGates(groups=[0, 1, 2, 3, 0, 1, 4]))
    twins = twins_in(np.column_stack([a, -a, a, c, b, b, d]), model.network, np)
    assert twins.chances.tolist() == [1, 1, 0, 0, 0]
    assert twins.partners[[0, 1, 4, 5]].tolist() == [1, 0, 5, 4]
    assert twins.signs[[0, 1, 4, 5]].tolist() == [-1, -1, 1, 1]


@pytest.mark.parametrize("work", [1e5, 1e7, 1e9])
@pytest.mark.parametrize("is_mixing", [False, True])
def test_a_plan_that_is_never_precise_ends_within_its_budget(work, is_mixing):
    plan = first = Plan.first(work, 6000, None, 0.25)
    while following := plan.more_precise(3.0, is_mixing):
        plan = following
    assert plan.seconds <= max(plan.budget, first.seconds)
    assert plan.n_chains == plan.most_chains or plan.seconds * (1 + 1 / plan.n_chains) > plan.budget
    assert plan.length // plan.stride >= 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: replace(LINEAR, n_active=2), "Give either n_active"),
        (lambda: replace(LINEAR, active_share=None), "Give either n_active"),
        (lambda: replace(LINEAR, active_share=1.5), "active_share must lie"),
        (lambda: fit_svi(LINEAR, X, Y), "needs an exact n_active"),
        (lambda: fit_smc(LINEAR, X, Y), "fit_smc needs an exact n_active"),
        (
            lambda: SparseNUTS(LINEAR).init(jax.random.key(0), 1, None, (X, Y), {}),
            "SparseNUTS needs",
        ),
        (lambda: fit_mcmc(LINEAR, X, Y, n_temperatures=2), "are for SparseNUTS"),
        (lambda: fit_mcmc(replace(LINEAR, slab=UniformSlab(2)), X, Y), "an unbounded slab"),
        (
            lambda: SparseLangevin(LINEAR).init(jax.random.key(0), 1, {}, (X, Y), {}),
            "lacks the sites",
        ),
        (
            lambda: SparseLangevin(SparseBNN(2, (), 1, likelihood_power=1)).init(
                jax.random.key(0), 1, None, (X, Y), {}
            ),
            "needs an active_share",
        ),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()

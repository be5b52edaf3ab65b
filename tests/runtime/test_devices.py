"""Accelerators, and several devices at once."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import FILES, two_hinges

from ssdl_ppl import SparseBNN, SparseNUTS, SpikeSlabGuide, fit_svi
from ssdl_ppl._runtime import devices
from ssdl_ppl._runtime.vectorising import at_once
from ssdl_ppl.likelihoods import Gibbs
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.pac_bayes import samplers
from ssdl_ppl.pac_bayes.linear_model import LinearGibbs
from ssdl_ppl.posterior.quantities import at_each_draw, outputs_of
from ssdl_ppl.svi import elbo, starts
from ssdl_ppl.svi.elbo import score_draws


@pytest.mark.parametrize(("backend", "asks"), [("gpu", True), ("cpu", False)])
def test_reported_figures_ask_an_accelerator_for_full_precision(backend, asks, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    # Each case has a shape of its own, so that it is traced afresh.
    model, (X, y) = SparseBNN(10, (3,), 5, likelihood_power=1), two_hinges(7 + asks, 0)
    problem = Problem.of(model, X, y)
    guide = SpikeSlabGuide(model).build(problem.structure())
    params, ones = guide.initial_params(np.zeros), np.ones((2, model.n_coefficients))
    sites = {"mask": ones, "slab": ones, "noise_sd": np.ones(2)}
    for lowered in (
        score_draws.lower(problem, guide, params, [ones], [np.ones(2)]),
        at_each_draw.lower(outputs_of, problem, {}, sites),
    ):
        products = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
        assert {"HIGHEST" in line for line in products} == {asks}


def precisions(function, *arguments):
    """Whether each matrix product of the traced function is at full precision."""
    lines = jax.jit(function).lower(*arguments).as_text().splitlines()
    return {"HIGHEST" in line for line in lines if "dot_general" in line}


def test_sparse_nuts_asks_an_accelerator_for_full_precision(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    model, data = SparseBNN(10, (), 2, likelihood_power=1), two_hinges(9, 0)
    kernel = SparseNUTS(model, n_temperatures=1)

    def start(key):
        return kernel.init(key, 10, None, data, {})

    state = jax.eval_shape(start, jax.random.key(0))
    assert precisions(start, jax.random.key(0)) == {True}
    assert precisions(lambda state: kernel.sample(state, data, {}), state) == {True}
    assert precisions(kernel.postprocess_fn(data, {}), state.z) == {True}


def test_the_gibbs_samplers_ask_an_accelerator_for_full_precision(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    task = LinearGibbs(Gibbs("hinge", 10)), np.ones((7, 3)), np.ones(7)
    theta, factor = np.ones((5, 3)), np.eye(3)
    particles = samplers.Particles(theta, np.ones(5), np.ones(5))
    for loop, arguments in (
        (samplers._first, (theta,)),
        (samplers._moved, (particles, factor, 0.5, 0.5, 0)),
        (samplers._langevin_steps, (theta[0], factor, theta, 0.5, 0)),
    ):
        assert precisions(loop.__wrapped__, *task, *arguments) == {True}


@pytest.mark.parametrize("n_components", [1, 2])
def test_the_elbos_of_a_fit_share_one_upload_of_the_table(n_components, monkeypatch):
    tables = []

    def recorded(problem, *arguments):
        tables.append(problem.X)
        return score_draws(problem, *arguments)

    monkeypatch.setattr(elbo, "score_draws", recorded)
    model, data = SparseBNN(10, (), 2, likelihood_power=0.9), two_hinges(100, 0)
    fit_svi(model, *data, n_starts=2, n_components=n_components, progress=False)
    assert len(tables) > 2 * elbo._N_BLOCKS
    assert len({table.unsafe_buffer_pointer() for table in tables}) == 1


@pytest.mark.slow
def test_an_accelerator_trains_all_starts_at_once_to_the_same_result(monkeypatch, tmp_path):
    model, data = SparseBNN(10, (3,), 6, likelihood_power=0.9), two_hinges(100, 0)
    options = {"n_starts": 3, "n_components": 1, "n_steps": 100, "batch_size": 50}
    in_turn, counts = fit_svi(model, *data, **options, progress=False), set()
    monkeypatch.setattr(devices, "accelerators", lambda: jax.devices()[:1])
    monkeypatch.setattr(
        starts, "at_once", lambda job, items: counts.add(len(items)) or at_once(job, items)
    )
    for _ in ("afresh", "from the checkpoint"):
        together = fit_svi(model, *data, **options, checkpoint=tmp_path / "fit", progress=False)
        assert_allclose(together.history.objective, in_turn.history.objective, rtol=1e-2)
        assert_allclose(together.params["slab_loc"], in_turn.params["slab_loc"], atol=0.02)
    assert counts == {3}


@pytest.mark.gpu
def test_full_precision_keeps_the_digits_of_float32():
    a, b = np.random.default_rng(0).normal(size=(2, 512, 512)).astype(np.float32)
    with devices.full_precision():
        product = jax.jit(jax.numpy.matmul)(a, b)
    # TensorFloat-32 would err by about 0.03.
    assert_allclose(product, a.astype(float) @ b, atol=5e-4)


SEVERAL_DEVICES = """
import jax, numpy as np
from support import two_hinges
from ssdl_ppl import SparseBNN, fit_svi
from ssdl_ppl._runtime import devices, jobs
from ssdl_ppl.svi.trainer import Trainer

assert jax.device_count() == 4
(X, y), model = two_hinges(1000, 0), SparseBNN(10, (8,), 10, likelihood_power=0.9)
options = {"n_starts": 1, "n_steps": 200, "batch_size": 128, "progress": False}
one = fit_svi(model, X, y, **options)

advance, calls = Trainer.advance, []
Trainer.advance = lambda *arguments: calls.append(arguments) or advance(*arguments)
four = fit_svi(model, X, y, devices=jax.devices(), **options)
program = jax.jit(advance.__wrapped__).lower(*calls[0]).compile().as_text()
assert "all-reduce" in program and "f32[32,8]" in program, "each device takes a quarter of the rows"
np.testing.assert_allclose(four.history.objective, one.history.objective, rtol=1e-3)
np.testing.assert_allclose(four.params["slab_loc"], one.params["slab_loc"], atol=0.01)
np.testing.assert_allclose(four.elbo, one.elbo, rtol=1e-3)

devices.accelerators = jax.devices
placed = jobs.run_all(lambda item: jax.numpy.zeros(1).device.id, range(6), 2)
assert placed == [0, 1, 2, 3, 0, 1], placed
fits = jobs.run_all(lambda item: fit_svi(model, X, y, **options), range(2), 2)
assert fits[0].elbo == fits[1].elbo == one.elbo
assert fit_svi(model, X, y, **options | {"n_starts": 4}).elbo > one.elbo - 5 * one.elbo_se
"""


VECTORISED_CHAINS = """
import warnings, jax, numpy as np
from ssdl_ppl import SparseBNN, SparseBNNRegressor, fit_mcmc
from ssdl_ppl._runtime import devices
from ssdl_ppl.mcmc.sampler import Sampler

warnings.simplefilter("ignore")
rng = np.random.default_rng(0)
X = rng.normal(size=(100, 3))
y = X[:, 0] + rng.normal(0, 0.5, 100)
least_squares = X[:, 0] * np.polyfit(X[:, 0], y, 1)[0]
devices.accelerators, advanced, seen = jax.devices, Sampler._all_advanced, set()

def watched(self, state, length, count):
    seen.add((count, len(jax.tree.leaves(state)[0].sharding.device_set)))
    return advanced(self, state, length, count)

Sampler._all_advanced = watched
fit = SparseBNNRegressor((), n_members=4, random_state=0).fit(X, y)
assert seen == {(4, 4)} and fit.select_features() == ["x0"], seen
np.testing.assert_allclose(fit.predict(X), least_squares, atol=0.15)

model = SparseBNN(3, (), 1, likelihood_power=1.0)
chains = fit_mcmc(model, X, y, n_chains=200, n_warmup=100, n_draws=50, progress=False)
assert (200, 4) in seen and chains.draws["mask"].shape == (200, 50, 4)
slopes = chains.draws["slab"][..., 0]
assert len(np.unique(slopes.mean(1))) == 200
np.testing.assert_allclose(slopes.mean(), X[:, 0] @ y / (X[:, 0] @ X[:, 0]), atol=0.01)
"""


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(SEVERAL_DEVICES, id="batches", marks=pytest.mark.exhaustive),
        pytest.param(VECTORISED_CHAINS, id="chains", marks=pytest.mark.slow),
    ],
)
def test_several_devices_give_the_result_of_one(script):
    settings = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command, folder = [sys.executable, "-c", script], FILES.parent
    subprocess.run(command, env=os.environ | settings, cwd=folder, check=True)

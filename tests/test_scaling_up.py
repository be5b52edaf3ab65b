"""The fast paths, each against the plain one that it stands for."""

import os
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import two_hinges

from ssdl_ppl import GaussianSlab, SparseBNN, fit_svi, likelihoods
from ssdl_ppl._runtime import devices
from ssdl_ppl.mcmc.starts.screening import shortlist
from ssdl_ppl.models.architecture import ladder_width
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.structure import inspect_model, structure_of
from ssdl_ppl.svi import compaction

HINGES = SparseBNN(10, (8,), 10, likelihood_power=0.9)


def test_the_ladder_is_short_and_wastes_little():
    widths = np.array([ladder_width(needed) for needed in range(1025)])
    assert sorted(set(widths))[:7] == [8, 16, 32, 48, 64, 96, 128]
    assert (widths >= np.arange(1025)).all()
    assert (widths[33:] < 1.5 * np.arange(33, 1025)).all()


def test_late_steps_on_the_live_part_give_as_good_a_guide(monkeypatch, tmp_path):
    (X, y), model = two_hinges(1000, 0), replace(HINGES, hidden=(48,), n_active=20)
    options = {"n_starts": 1, "progress": False}
    whole, sizes = fit_svi(model, X, y, **options), []
    advance = compaction.Compaction.advance

    def watched(part, *arguments):
        sizes.append(len(part.positions))
        if len(sizes) == 6:
            raise KeyboardInterrupt
        return advance(part, *arguments)

    monkeypatch.setattr(compaction, "_WORTH_COMPILING", 1)
    monkeypatch.setattr(compaction.Compaction, "advance", watched)
    fast = fit_svi(model, X, y, **options)
    assert len(sizes) == 4
    assert max(sizes) < model.n_coefficients / 2
    assert fast.elbo > whole.elbo - 5
    assert_allclose(fast.feature_inclusion, whole.feature_inclusion, atol=0.1)
    assert (np.count_nonzero(fast.sample_coefficients(50), axis=1) == 20).all()
    with pytest.raises(KeyboardInterrupt):
        fit_svi(model, X, y, checkpoint=tmp_path / "run", **options)
    assert fit_svi(model, X, y, checkpoint=tmp_path / "run", **options).elbo == fast.elbo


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


@pytest.mark.parametrize(
    "likelihood",
    [likelihoods.Normal(), likelihoods.StudentT(), likelihoods.Gibbs("squared", 3.0)],
    ids=repr,
)
def test_the_structure_is_what_running_the_model_finds(likelihood):
    model = replace(HINGES, likelihood=likelihood)
    known, found = structure_of(model), inspect_model(model, two_hinges(20, 0), {})
    assert jax.tree.structure(known) == jax.tree.structure(found)
    assert_allclose(jax.tree.leaves(known), jax.tree.leaves(found), rtol=0.4)


def test_a_long_table_in_chunks_has_the_same_outputs():
    X, y = two_hinges(20_001, 0)
    theta = np.random.default_rng(0).normal(size=HINGES.n_coefficients)
    sites = {"mask": 1, "slab": jax.device_put(theta), "noise_sd": 1.0}
    (f,) = Problem.of(HINGES, X, y).trace(sites)[1]
    assert_allclose(f, HINGES.forward(theta, X), atol=1e-4)


def test_another_slab_scale_compiles_nothing(compilations):
    options = {"n_starts": 1, "progress": False}
    wide = fit_svi(HINGES, *two_hinges(1000, 0), **options)
    compilations.clear()
    narrow = fit_svi(replace(HINGES, slab=GaussianSlab(0.05)), *two_hinges(1000, 0), **options)
    assert compilations == []
    assert narrow.elbo < wide.elbo - 20


@pytest.mark.parametrize("devices", [[], "cpu", [0, 1], 2])
def test_bad_devices(devices):
    with pytest.raises(ValueError, match="devices must list"):
        fit_svi(HINGES, *two_hinges(20, 0), devices=devices)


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
"""


@pytest.mark.slow
def test_several_devices_give_the_result_of_one():
    settings = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command, folder = [sys.executable, "-c", SEVERAL_DEVICES], os.path.dirname(__file__)
    subprocess.run(command, env=os.environ | settings, cwd=folder, check=True)

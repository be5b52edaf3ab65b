"""The fast paths, each against the plain one that it stands for."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import two_hinges

from ssdl_ppl import GaussianSlab, SparseBNN, fit_svi
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.svi import compaction

HINGES = SparseBNN(10, (8,), 10, likelihood_power=0.9)


@pytest.mark.slow
def test_late_steps_on_the_live_part_give_as_good_a_guide(monkeypatch, tmp_path):
    (X, y), model = two_hinges(1000, 0), replace(HINGES, hidden=(48,), n_active=20)
    options = {"n_starts": 1, "progress": False}
    wholes, sizes = [fit_svi(model, X, y, seed=seed, **options) for seed in range(4)], []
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
    assert_allclose(fast.feature_inclusion, wholes[0].feature_inclusion, atol=0.1)
    assert (np.count_nonzero(fast.sample_coefficients(50), axis=1) == 20).all()
    with pytest.raises(KeyboardInterrupt):
        fit_svi(model, X, y, checkpoint=tmp_path / "run", **options)
    assert fit_svi(model, X, y, checkpoint=tmp_path / "run", **options).elbo == fast.elbo
    # The two ELBOs of one seed differ with an sd of about 3.
    fasts = [fast, *(fit_svi(model, X, y, seed=seed, **options) for seed in range(1, 4))]
    assert np.mean([own.elbo for own in fasts]) > np.mean([own.elbo for own in wholes]) - 5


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

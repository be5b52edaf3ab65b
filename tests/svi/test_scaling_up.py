"""The fast paths, each against the plain one that it stands for."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import two_hinges

from ssdl_ppl import GaussianSlab, SparseBNN, fit_svi
from ssdl_ppl.models.problem import Problem

HINGES = SparseBNN(10, (8,), 10, likelihood_power=0.9)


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

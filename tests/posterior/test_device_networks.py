"""The networks that a long table runs on the device, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssdl_ppl import likelihoods
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.levels import LevelEffects
from ssdl_ppl.posterior.predictive import MemberDraws


@pytest.mark.parametrize(
    ("hidden", "n_outputs", "n_terms", "has_levels"),
    [((5, 3), 2, 4, True), ((5,), 1, 0, True), ((), 3, 4, False)],
)
def test_each_draw_has_its_own_outputs(hidden, n_outputs, n_terms, has_levels):
    rng, shape = np.random.default_rng(0), Architecture(11, hidden, n_outputs, "silu", n_terms)
    is_open = np.c_[rng.random((6, 11)) < 0.4, np.ones(6)]
    theta = rng.normal(size=(6, shape.n_coefficients)) * is_open[:, shape.input_of()]
    X, levels, effects = rng.normal(size=(20, 14)), None, None
    if has_levels:
        levels, effects = LevelEffects([7, 3], [4, 2]), rng.normal(size=(6, 6))
        X[:, [7, 3]] = rng.integers([4, 2], size=(20, 2))
    columns = np.arange(2, 13)
    draws = MemberDraws(shape, columns, theta, likelihoods.Normal(1), {}, 1, levels, effects)
    assert_allclose(draws.on_device()(X), draws.outputs(X), atol=1e-4)

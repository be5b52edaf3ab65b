"""R-hat, the ESS and the error of an sd."""

import numpy as np
from numpy.testing import assert_allclose

from ssdl_ppl.posterior.diagnostics import worst_case


def test_rhat_and_ess_agree_with_arviz():
    import arviz as az

    rng = np.random.default_rng(0)
    values = np.apply_along_axis(np.convolve, 1, rng.normal(size=(4, 2000)), np.ones(8), "valid")[
        :, :1900
    ]
    values[0] *= 1.5
    rhat, ess, _ = worst_case(np.stack([values, np.zeros_like(values)], axis=-1))
    assert_allclose(rhat, az.rhat(values, chain_axis=0, draw_axis=1), atol=0.002)
    assert_allclose(ess, az.ess(values, chain_axis=0, draw_axis=1), rtol=0.1)

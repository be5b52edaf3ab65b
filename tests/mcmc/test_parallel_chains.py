"""NumPyro's parallel chains need several devices, which only a new process can have."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import pickle
import jax, numpy as np
from numpyro.infer import MCMC
from ssdl_ppl import SparseBNN, SparseLangevin, SparseNUTS

assert jax.device_count() == 2
X = np.random.default_rng(0).normal(size=(30, 2))
y = 2 * X[:, 0] + np.random.default_rng(1).normal(0, 0.5, 30)
for kernel in (
    SparseNUTS(SparseBNN(2, (), 1, likelihood_power=0.9), n_temperatures=1),
    SparseLangevin(SparseBNN(2, (), active_share=0.5, likelihood_power=0.9)),
):
    mcmc = MCMC(kernel, num_warmup=200, num_samples=100, num_chains=2, progress_bar=False)
    mcmc.run(jax.random.key(0), X, y)
    again = pickle.loads(pickle.dumps(mcmc))
    np.testing.assert_equal(*jax.device_get([again.get_samples(), mcmc.get_samples()]))
    assert again.get_samples()["mask"][:, 0].mean() > 0.9
"""


@pytest.mark.exhaustive
def test_a_parallel_run_can_be_pickled():
    subprocess.run(
        [sys.executable, "-c", SCRIPT], env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"}, check=True
    )

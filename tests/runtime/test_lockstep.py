"""Vectorised starts and chains, which an accelerator gets, against the same jobs one by one."""

import threading

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import tiny_case

from ssdl_ppl import SparseBNNRegressor, fit_mcmc
from ssdl_ppl._runtime import jobs, lockstep
from ssdl_ppl._runtime.compiling import jit_loop

pytestmark = pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")


@pytest.fixture
def rounds(monkeypatch):
    """The number of calls in each round, with lockstep unless `n_jobs` is given."""
    sizes, run = [], lockstep._run
    monkeypatch.setattr(lockstep, "_run", lambda calls: sizes.append(len(calls)) or run(calls))
    for module in ("_runtime.jobs", "mcmc.many_chains"):
        monkeypatch.setattr(f"ssdl_ppl.{module}.takes_lockstep", lambda n_jobs: n_jobs is None)
    return sizes


@lockstep.in_lockstep
@jit_loop
def power(x, exponent):
    return jax.lax.fori_loop(0, exponent, lambda _, product: product @ x, np.eye(len(x)))


def test_jobs_of_any_length_and_shape_get_their_own_results(rounds):
    together = threading.Barrier(4)

    def job(number):
        if number < 4:
            together.wait(60)
        x = np.eye(2 + (number == 2)) * (number + 1.0)
        return [float(power(x, k)[0, 0]) for k in range(number + 1)]

    expected = [[(number + 1.0) ** k for k in range(number + 1)] for number in range(6)]
    assert jobs.run_together(job, range(6), None) == expected
    assert rounds[0] == 4


@pytest.mark.parametrize("shape", [(2, 3), ()])
def test_a_failure_in_or_between_steps_reaches_the_caller(rounds, shape):
    def job(number):
        for _ in range(3):
            x = np.ones(shape) if number == 1 else np.eye(2)
            power(x * len(x), 2)

    with pytest.raises(TypeError):
        jobs.run_together(job, range(4), None)


def test_one_accelerator_takes_lockstep_unless_the_jobs_are_given(monkeypatch):
    for n_devices, n_jobs in [(0, None), (1, None), (1, 2), (2, None)]:
        monkeypatch.setattr(jobs.devices, "accelerators", lambda n=n_devices: [None] * n)
        assert jobs.takes_lockstep(n_jobs) == ((n_devices, n_jobs) == (1, None))


@pytest.mark.exhaustive
def test_guides_and_their_chains_are_those_of_single_jobs(rounds, float64):
    X = np.random.default_rng(0).normal(size=(60, 4))
    settings = {"n_steps": 40, "mcmc_options": {"n_warmup": 0, "n_draws": 5}}
    fits = [
        SparseBNNRegressor((3,), random_state=0, n_jobs=n, **settings).fit(
            X[:, 1:], X[:, :2].sum(1)
        )
        for n in (None, 1)
    ]
    assert max(rounds) > 1
    assert_allclose(fits[0].path_.elbo, fits[1].path_.elbo, rtol=1e-6)
    assert_allclose(*(fit.predict(X[:, 1:]) for fit in fits), atol=1e-5)


@pytest.mark.exhaustive
def test_tempered_chains_are_those_of_single_jobs(rounds, float64):
    options = {"n_warmup": 0, "n_draws": 5, "progress": False}
    fits = [fit_mcmc(*tiny_case("a")[:3], n_jobs=n, **options) for n in (None, 1)]
    assert max(rounds) > 1
    assert_allclose(*(fit.draws["slab"] for fit in fits), atol=1e-5)

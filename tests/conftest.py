import os
import sys
from pathlib import Path

# Compiling is most of the suite's time. Set before JAX is imported, and inherited by subprocesses.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# The package's long loops ask for this level themselves. For the rest it saves a tenth of the time.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

# With a core each, workers do not fight over them through JAX's thread pools.
if hasattr(os, "sched_setaffinity") and (worker := os.environ.get("PYTEST_XDIST_WORKER")):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(
        0, cores[int(worker[2:]) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])] or cores
    )

import jax
import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

_FITTERS = tuple(f"ssdl_ppl.{name}" for name in ("svi", "mcmc", "estimators.gibbs"))
_default_rng = np.random.default_rng


def _shifted_rng(seed=None):
    """Another processor rounds otherwise, which changes a fit as much as another seed does."""
    is_fitter = sys._getframe(1).f_globals.get("__name__", "").startswith(_FITTERS)
    return _default_rng([int(os.environ["SEED_SHIFT"]), *np.ravel(seed)] if is_fitter else seed)


if "SEED_SHIFT" in os.environ:
    np.random.default_rng = _shifted_rng


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that gains an entry whenever JAX lowers a function."""
    events = []

    def listen(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            events.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)

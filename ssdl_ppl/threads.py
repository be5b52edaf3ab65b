"""Running independent fits side by side in one process, where they share compiled code."""

import functools
import threading
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

import jax
import joblib

from ssdl_ppl.errors import InputError

handler_lock = threading.RLock()
"""NumPyro's stack of handlers is global, so one thread at a time may run or trace a model."""


def run_all[T](job: Callable[[Any], T], items: Iterable[Any], n_jobs: int | None) -> list[T]:
    """`job(item)` for each item, through joblib. None means every core.

    Threads are the default because compiled code releases the GIL, and a process would compile it
    all again. `joblib.parallel_config` can choose another backend.
    """
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a nonzero whole number or None, not {n_jobs!r}.")
    items = list(items)
    wide_floats, device = jax.config.jax_enable_x64, jax.config.jax_default_device

    def run(item: Any) -> T:
        # JAX keeps these settings per thread.
        with jax.enable_x64(wide_floats), jax.default_device(device):
            return job(item)

    n_jobs = min(joblib.effective_n_jobs(-1 if n_jobs is None else n_jobs), max(len(items), 1))
    return joblib.Parallel(n_jobs, prefer="threads")(map(joblib.delayed(run), items))


@functools.cache
def loop_options() -> dict[str, Any]:
    """Compiler options for a long loop of small operations.

    By default XLA spreads one step over the CPU's cores, and the hand-overs take longer than the
    work: this order halves the time of a step. Level 1 compiles sooner and runs as fast. The
    options are not public, so they are tried first.
    """
    options = {
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_backend_optimization_level": 1,
    }
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def jit_loop(function: Callable[..., Any], **jit_arguments: Any) -> Callable[..., Any]:
    """`jax.jit` with `loop_options`, safe to call from several threads. It cannot be nested."""

    def traced(*args: Any, **kwargs: Any) -> Any:
        with handler_lock:
            return function(*args, **kwargs)

    # Deferred, because importing the package must not start JAX's backend.
    @functools.cache
    def compiled() -> Callable[..., Any]:
        return jax.jit(traced, compiler_options=loop_options(), **jit_arguments)

    setup_lock = threading.Lock()

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with setup_lock:
            jitted = compiled()
        return jitted(*args, **kwargs)

    return call

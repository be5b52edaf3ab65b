"""Compiled loops that several threads can share."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax

handler_lock = threading.RLock()
"""NumPyro's stack of handlers is global, so one thread at a time may run or trace a model."""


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

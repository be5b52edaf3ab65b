"""Compiled loops that several threads can share."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax

handler_lock = threading.RLock()
"""NumPyro's stack of handlers is global, so one thread at a time may run or trace a model."""


@functools.cache
def loop_options(is_large: bool) -> dict[str, Any]:
    """Compiler options for a long loop of operations that are small unless `is_large`.

    By default XLA spreads one step over the CPU's cores, and the hand-overs take longer than the
    work: this order, on one thread, halves the time of a step. Level 1 compiles sooner and runs as
    fast. The options are not public, so they are tried first.
    """
    options = {
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_cpu_multi_thread_eigen": is_large,
        "xla_backend_optimization_level": 1,
    }
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def jit_loop(
    function: Callable[..., Any], is_large: Callable[[Any], bool] = lambda first: False
) -> Callable[..., Any]:
    """`jax.jit` with `loop_options`, safe to call from several threads. It cannot be nested.

    `is_large` tells from the first argument whether a product is worth spreading over the cores.
    """

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        with handler_lock:
            return function(*args, **kwargs)

    # Deferred, because importing the package must not start JAX's backend.
    @functools.cache
    def compiled(large: bool) -> Callable[..., Any]:
        return jax.jit(traced, compiler_options=loop_options(large))

    setup_lock = threading.Lock()

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with setup_lock:
            jitted = compiled(is_large(args[0]))
        return jitted(*args, **kwargs)

    return call

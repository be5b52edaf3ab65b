"""Compiled loops that several threads can share."""

import functools
import threading
from collections.abc import Callable

import jax

from ssdl_ppl._runtime import private_apis

handler_lock = threading.RLock()
"""NumPyro's stack of handlers is global, so one thread at a time may run or trace a model."""


def jit_loop[R](
    function: Callable[..., R],
    is_large: Callable[..., bool] = lambda first: False,
    reads_much: Callable[..., bool] = lambda first: False,
) -> Callable[..., R]:
    """`jax.jit` with `loop_options`, safe to call from several threads. It cannot be nested.

    From the first argument, `is_large` tells whether a product is worth spreading over the cores,
    and `reads_much` whether each step goes through megabytes of data.
    """

    @functools.wraps(function)
    def traced(*args: object, **kwargs: object) -> R:
        with handler_lock:
            return function(*args, **kwargs)

    # Deferred, because importing the package must not start JAX's backend.
    @functools.cache
    def compiled(large: bool, much: bool) -> Callable[..., R]:
        return jax.jit(traced, compiler_options=private_apis.loop_options(large, much))

    setup_lock = threading.Lock()

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> R:
        with setup_lock:
            jitted = compiled(is_large(args[0]), reads_much(args[0]))
        return jitted(*args, **kwargs)

    return call

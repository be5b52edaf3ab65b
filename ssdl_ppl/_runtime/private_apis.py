"""Every use of an interface that its library does not document, with why no public one serves.

`tests/runtime/test_private_apis.py` has a test for each, which says what an upgrade broke.
"""

import functools

import jax
from joblib.parallel import LokyBackend, get_active_backend
from numpyro.infer import MCMC
from numpyro.infer.svi import SVIState
from numpyro.primitives import apply_stack, mutable

from ssdl_ppl._runtime.types import Array, Message


@functools.cache
def loop_options(is_large: bool, reads_much: bool) -> dict[str, str | int]:
    """Compiler options for a long loop of operations that are small unless `is_large`.

    By default XLA spreads one step over the CPU's cores, and the hand-overs take longer than the
    work: this order, on one thread, halves the time of a step. Level 1 compiles sooner and runs as
    fast. XLA's YNNPACK kernels save up to a quarter, but take aligned scratch memory at every call,
    which glibc fails to reuse while two loops run at once. A loop that `reads_much` would lose
    gigabytes to that, so it goes without. The options are not public, so they are tried first.
    """
    options: dict[str, str | int] = {
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_cpu_multi_thread_eigen": is_large,
        "xla_backend_optimization_level": 1,
    }
    if reads_much:
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def optax_params(state: SVIState) -> dict[str, Array]:
    """The very dict that an `SVI` with an Optax optimiser updates, to be changed in place.

    NumPyro has a public way to read the parameters, but none to set them and keep Adam's moments.
    """
    _, (params, _) = state.optim_state
    return params


def mutable_site(name: str, initial: dict[str, jax.Array]) -> None:
    """State that `SVI` carries from step to step. A loss has no other way to count the steps."""
    mutable(name, initial)


def send_to_handlers(message: Message) -> jax.Array:
    """The value that NumPyro's effect handlers give a message of a type of our own."""
    return apply_stack(message)["value"]


def configured_n_jobs() -> int | None:
    """What `joblib.parallel_config` has set. The public `effective_n_jobs` gives 1 for none."""
    return get_active_backend()[1]


def jobs_get_processes() -> bool:
    """Whether `joblib.parallel_config` gives each job a process to itself. Nothing public says."""
    return isinstance(get_active_backend(prefer="threads")[0], LokyBackend)


def mcmc_arguments(mcmc: MCMC) -> tuple[tuple[object, ...], dict[str, object]] | None:
    """What an `MCMC` gave its model, or None if it has no draws. ArviZ reads the same fields."""
    return None if mcmc._states is None else (mcmc._args, mcmc._kwargs)

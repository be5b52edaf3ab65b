"""Independent jobs through joblib: on threads by default, or wherever `parallel_config` says."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from itertools import cycle
from numbers import Integral

import jax
import joblib
from threadpoolctl import ThreadpoolController

from ssdl_ppl._runtime import devices, own_warnings, private_apis
from ssdl_ppl._runtime.cancellation import JobGroup
from ssdl_ppl.errors import InputError


@dataclass(frozen=True)
class _WithSettings[Item, Result]:
    """A job with the caller's settings, which other threads and processes do not inherit."""

    job: Callable[[Item], Result]
    wide_floats: bool
    device: tuple[str, int] | None
    """A platform and a number, because a device cannot be pickled."""
    group: JobGroup
    held: own_warnings.Categories

    def __call__(self, number: int, item: Item) -> tuple[int, Result]:
        device = self.device and jax.local_devices(backend=self.device[0])[self.device[1]]
        with (
            self.group.running(),
            jax.enable_x64(self.wide_floats),
            jax.default_device(device),
            own_warnings.held_back(*self.held),
        ):
            return number, self.job(item)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be seen)

    return ThreadpoolController()


class _SharedLimit:
    """BLAS has one setting for the process, so only the last caller to leave may restore it."""

    def __init__(self) -> None:
        self._lock, self._limit, self._n_callers = threading.Lock(), ExitStack(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._n_callers:
                self._limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._n_callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_callers -= 1
                if not self._n_callers:
                    self._limit.close()


_BLAS_LIMIT = _SharedLimit()


def one_blas_thread() -> AbstractContextManager[None]:
    """Small products are no faster on more threads, and would round differently."""
    return _BLAS_LIMIT()


def _places(n_items: int) -> list[tuple[str, int] | None]:
    """The devices that jobs take in turn: every accelerator, unless the caller has chosen one."""
    chosen = jax.config.jax_default_device
    if isinstance(chosen, str):
        return [(chosen, 0)]
    if chosen is None and (n_items < 2 or len(devices.accelerators()) < 2):
        return [None]
    return [
        (device.platform, jax.local_devices(backend=device.platform).index(device))
        for device in ([chosen] if chosen else devices.accelerators())
    ]


def _backend() -> dict[str, str]:
    """The "multiprocessing" backend forks, which JAX does not survive. Loky starts afresh."""
    with joblib.parallel_config() as config:
        forks = type(config["backend"]).__name__ == "MultiprocessingBackend"
    return {"backend": "loky"} if forks else {"prefer": "threads"}


def as_finished[Item, Result](
    job: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None, *, local: bool = False
) -> Iterator[tuple[int, Result]]:
    """Each item's number and `job(item)`, as they finish.

    With `n_jobs` None, `parallel_config` decides, or else every core works.
    Threads are the default because compiled code releases the GIL, and a process would compile it
    all again. `local` jobs share memory with the caller, and stay on threads under any backend.
    """
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a nonzero whole number or None, not {n_jobs!r}.")
    items, wide_floats, group = list(items), jax.config.jax_enable_x64, JobGroup()
    held = own_warnings.held.get()
    calls = [
        joblib.delayed(_WithSettings(job, wide_floats, device, group, held))(number, item)
        for (number, item), device in zip(enumerate(items), cycle(_places(len(items))))
    ]
    n_jobs = n_jobs or private_apis.configured_n_jobs() or -1
    n_jobs = 1 if local and len(calls) < 2 else n_jobs
    where = {"backend": "threading"} if local else _backend()
    parallel = joblib.Parallel(n_jobs, batch_size=1, return_as="generator_unordered", **where)
    try:
        with one_blas_thread():
            yield from parallel(calls)
    finally:
        group.cancel()


def run_all[Item, Result](
    job: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None, *, local: bool = False
) -> list[Result]:
    """`job(item)` for each item, in the items' order."""
    results = dict(as_finished(job, items, n_jobs, local=local))
    return [results[number] for number in range(len(results))]

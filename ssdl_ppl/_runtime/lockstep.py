"""Starts and chains that take their compiled steps together, as one vectorised program.

An accelerator runs one thread's program at a time, and one start of a small network leaves most of
it idle. Each job keeps its own thread for the work between the steps, in which the jobs differ.
"""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ssdl_ppl._runtime.compiling import jit_loop

LANES = 4
"""The most jobs that run at once. Fewer are padded, so that a program is compiled only once."""

current: ContextVar["Lockstep | None"] = ContextVar("lockstep", default=None)

type _Arguments = tuple[object, ...]
type _Vectorised = Callable[[list[_Arguments]], list[Any]]


class _Call(NamedTuple):
    function: _Vectorised
    arguments: _Arguments
    result: Future[Any]

    @property
    def program(self) -> Hashable:
        leaves, tree = jax.tree.flatten(self.arguments)
        return self.function, tree, tuple(map(jax.typeof, leaves))


class Lockstep:
    """A call waits until every job that has joined has made one, or has ended."""

    def __init__(self) -> None:
        self._lock, self._n_jobs = threading.Lock(), 0
        self._calls: list[_Call] = []

    @contextmanager
    def joined(self) -> Iterator[None]:
        with self._lock:
            self._n_jobs += 1
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)
            with self._lock:
                self._n_jobs -= 1
            self._run_if_all_wait()

    def call(self, function: _Vectorised, arguments: _Arguments) -> Any:
        call = _Call(function, arguments, Future())
        with self._lock:
            self._calls.append(call)
        self._run_if_all_wait()
        return call.result.result()

    def _run_if_all_wait(self) -> None:
        with self._lock:
            if len(self._calls) < self._n_jobs:
                return
            calls, self._calls = self._calls, []
        try:
            _run(calls)
        except BaseException as error:
            for call in calls:
                if not call.result.done():
                    call.result.set_exception(error)


def _run(calls: list[_Call]) -> None:
    by_program = defaultdict(list)
    for call in calls:
        by_program[call.program].append(call)
    for lanes in by_program.values():
        padded = [lanes[i % len(lanes)].arguments for i in range(LANES)]
        for call, result in zip(lanes, lanes[0].function(padded), strict=False):
            call.result.set_result(result)


def in_lockstep[R](loop: Callable[..., R]) -> Callable[..., R]:
    """For a `jit_loop`: in a job of a `Lockstep`, it is called together with the other jobs."""
    function = loop.__wrapped__  # type: ignore[attr-defined]

    @jit_loop
    def vectorised(lanes: list[_Arguments]) -> list[Any]:
        stacked = jax.vmap(function)(*jax.tree.map(lambda *x: jnp.stack(x), *lanes))
        return [jax.tree.map(lambda x, i=i: x[i], stacked) for i in range(len(lanes))]

    @functools.wraps(function)
    def call(*arguments: object) -> R:
        lockstep = current.get()
        return loop(*arguments) if lockstep is None else lockstep.call(vectorised, arguments)

    return call

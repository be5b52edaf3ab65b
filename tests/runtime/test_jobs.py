"""Threads, and their cancelling."""

import os
import threading
from concurrent.futures import CancelledError

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from ssdl_ppl._runtime.jobs import one_blas_thread, run_all
from ssdl_ppl._runtime.progress import progress_bar


def test_jobs_within_jobs_stop_when_their_caller_does():
    has_begun, is_abandoned, has_stopped, has_left = (threading.Event() for _ in range(4))

    def inner(_):
        with progress_bar("", 1, show=False) as advance:
            has_begun.set()
            is_abandoned.wait()
            try:
                advance(1)
            except CancelledError:
                has_stopped.set()

    def outer(number):
        if number:
            has_begun.wait()
            raise ZeroDivisionError
        try:
            run_all(inner, range(2), 2, local=True)
        finally:
            has_left.set()

    with pytest.raises(ZeroDivisionError):
        run_all(outer, range(2), 2)
    is_abandoned.set()
    assert has_stopped.wait(60)
    # Until then it limits BLAS, which the next test would see.
    assert has_left.wait(60)


def test_overlapping_callers_give_blas_its_threads_back():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(3, "blas"):
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert counts() == {1}
        second.__exit__(None, None, None)
        assert counts() == {3}


@pytest.mark.slow
def test_the_multiprocessing_backend_runs_jobs_in_other_processes():
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        squares, ids = zip(*run_all(lambda x: (x * x, os.getpid()), range(4), None), strict=True)
    assert squares == (0, 1, 4, 9)
    assert os.getpid() not in ids


@pytest.mark.parametrize("n_jobs", [1, 5])
def test_parallel_config_sets_the_number_of_jobs(n_jobs):
    together = threading.Barrier(n_jobs, timeout=60)

    def thread(_):
        together.wait()
        return threading.get_ident()

    with joblib.parallel_config(n_jobs=n_jobs):
        assert len(set(run_all(thread, range(10), None))) == n_jobs

"""Interrupts, threads and the cache of compiled code."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import CancelledError

import joblib
import pandas as pd
import pytest
from support import two_hinges
from threadpoolctl import threadpool_info, threadpool_limits

from ssdl_ppl._runtime.jobs import one_blas_thread, run_all
from ssdl_ppl._runtime.progress import progress_bar


@pytest.mark.parametrize("command", ["fit", pytest.param("select", marks=pytest.mark.exhaustive)])
def test_ctrl_c_while_threads_compile_gives_status_130(command, tmp_path):
    X, y = two_hinges(100, 0)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(tmp_path / "table.csv", index=False)
    arguments = [sys.executable, "-m", "ssdl_ppl", command, "table.csv", "--target=y", "--out=m"]
    settings = {"JAX_LOG_COMPILES": "1", "JAX_ENABLE_COMPILATION_CACHE": "0"}
    with subprocess.Popen(
        [*arguments, "--set=n_jobs=2" if command == "fit" else "--jobs=2"],
        cwd=tmp_path,
        env=os.environ | settings,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if "Compiling" in line and "start" in line)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert os.listdir(tmp_path) == ["table.csv"]


def test_jobs_within_jobs_stop_when_their_caller_does():
    has_begun, is_abandoned, has_stopped = (threading.Event() for _ in range(3))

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
        run_all(inner, range(2), 2, local=True)

    with pytest.raises(ZeroDivisionError):
        run_all(outer, range(2), 2)
    is_abandoned.set()
    assert has_stopped.wait(60)


def test_overlapping_callers_give_blas_its_threads_back():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(3, "blas"):
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert counts() == {1}
        second.__exit__(None, None, None)
        assert counts() == {3}


@pytest.mark.parametrize("n_jobs", [1, 5])
def test_parallel_config_sets_the_number_of_jobs(n_jobs):
    together = threading.Barrier(n_jobs, timeout=60)

    def thread(_):
        together.wait()
        return threading.get_ident()

    with joblib.parallel_config(n_jobs=n_jobs):
        assert len(set(run_all(thread, range(10), None))) == n_jobs


@pytest.mark.slow
def test_a_damaged_cache_is_mended_in_silence(tmp_path):
    model = os.path.join(os.path.dirname(__file__), "files", "v2_default_regressor.ssdl")
    (tmp_path / "new.csv").write_text("x0,x1\n0.5,1\n0.1,0\n")
    command = [sys.executable, "-m", "ssdl_ppl", "predict", model, tmp_path / "new.csv"]
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    first = subprocess.run(command, env=env, capture_output=True, check=True)
    for entry in (entries := list((tmp_path / "cache").glob("*-cache"))):
        entry.write_bytes(b"damaged")
    second = subprocess.run(command, env=env, capture_output=True, check=True)
    assert (second.stdout, second.stderr) == (first.stdout, first.stderr)
    assert entries
    assert not any(entry.exists() and entry.read_bytes() == b"damaged" for entry in entries)

"""Interrupts, and the cache of compiled code."""

import os
import signal
import subprocess
import sys

import pandas as pd
import pytest
from support import FILES, two_hinges

pytestmark = pytest.mark.slow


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


def test_a_damaged_cache_is_mended_in_silence(tmp_path):
    model = FILES / "v2_default_regressor.ssdl"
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

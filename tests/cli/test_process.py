"""Signals, the home folder, and the cache of compiled code."""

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
        program = "fitted_factors" if command == "fit" else "start"
        next(line for line in process.stderr if "Compiling" in line and program in line)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert os.listdir(tmp_path) == ["table.csv"]


_WRITING = """
import signal, sys, time
from ssdl_ppl.cli.interrupts import exiting_on_interrupt
from ssdl_ppl.io.storage import replacing
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with exiting_on_interrupt(), replacing("file") as temporary:
    temporary.write_text("half")
    while True:
        try:
            print(flush=True)
            time.sleep(99)
        except KeyboardInterrupt:
            if sys.argv[1] == "unwinds":
                raise
"""


@pytest.mark.parametrize(
    ("number", "state"),
    [(signal.SIGTERM, "unwinds"), (signal.SIGHUP, "unwinds"), (signal.SIGTERM, "is busy")],
)
def test_a_command_that_is_ended_while_it_writes_leaves_only_the_old_file(number, state, tmp_path):
    (tmp_path / "file").write_text("old")
    command = [sys.executable, "-c", _WRITING, state]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == 128 + number
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def predict(tmp_path, before="", **variables):
    """Run `ssdl predict` after some Python, with no cache or home but those in `variables`."""
    (tmp_path / "new.csv").write_text("x0,x1\n0.5,1\n0.1,0\n")
    program = f"{before}\nfrom ssdl_ppl.cli import main\nmain()"
    arguments = ["predict", FILES / "v2_default_regressor.ssdl", "new.csv"]
    names = [name for name in os.environ if not name.startswith(("HOME", "XDG_", "JAX_COMPIL"))]
    env = {name: os.environ[name] for name in names} | variables
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, check=True)


@pytest.mark.exhaustive
def test_a_command_needs_no_home_folder(tmp_path):
    no_account = "import atexit, pathlib, pwd; pwd.getpwuid = {}.__getitem__"
    # ArviZ asks for it as it is imported.
    done = predict(tmp_path, f"{no_account}; atexit.register(pathlib.Path.home)")
    assert (len(done.stdout.splitlines()), done.stderr) == (3, b"")
    assert os.listdir(tmp_path) == ["new.csv"]


def test_the_cache_drops_old_entries_to_stay_within_its_limit(tmp_path):
    (folder := tmp_path / "ssdl_ppl").mkdir()
    with (folder / "old-cache").open("wb") as old:
        old.truncate(250_000_000)
    predict(tmp_path, XDG_CACHE_HOME=str(tmp_path))
    assert 0 < sum(entry.stat().st_size for entry in folder.glob("*-cache")) < 250_000_000


@pytest.mark.exhaustive
def test_a_damaged_cache_is_mended_in_silence(tmp_path):
    first = predict(tmp_path, JAX_COMPILATION_CACHE_DIR="cache")
    for entry in (entries := list((tmp_path / "cache").glob("*-cache"))):
        entry.write_bytes(b"damaged")
    second = predict(tmp_path, JAX_COMPILATION_CACHE_DIR="cache")
    assert (second.stdout, second.stderr) == (first.stdout, first.stderr)
    assert entries
    assert not any(entry.exists() and entry.read_bytes() == b"damaged" for entry in entries)

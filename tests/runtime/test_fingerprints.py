"""What changes a function's fingerprint, and what does not."""

import os
import subprocess
import sys

import pytest

from ssdl_ppl._runtime.fingerprints import Fingerprint

SCRIPT = """
import functools, threading, types
import numpy as np, optax

RATE, OPTIONS, GRID, LOCK = 0.1, {"n_steps": 100}, np.arange(5000), threading.Lock()
OPTIMIZER = optax.adam(0.02)
helpers = types.ModuleType("helpers")
helpers.depth = 6

class Fitter:
    width = 7
    def __init__(self, size): self.size = size
    def __call__(self, x): return x * 8

FITTER = Fitter(9)

@functools.cache
def inner(x, *, scale=2):
    return inner(x - 1) if x in {"a", "b", "c"} else [RATE * i for i in GRID[3:]]

def outer(x, shift=4):
    with LOCK:
        return inner(x), OPTIONS, OPTIMIZER, helpers.depth, FITTER

method = functools.partial(outer, shift=11)
"""


def fingerprint(script):
    exec(compile(script, "script.py", "exec"), names := {"__name__": "__main__"})
    return Fingerprint(names["method"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 0.1", "= 0.2"),
        ("100}", "100, 'n_starts': 1}"),
        ("np.arange(5000)", "np.arange(5000) * (np.arange(5000) != 2500)"),
        ("0.02", "0.03"),
        ("depth = 6", "depth = 5"),
        ("width = 7", "width = 5"),
        ("x * 8", "x + 8"),
        ("Fitter(9)", "Fitter(5)"),
        ("scale=2", "scale=5"),
        ("[3:]", "[5:]"),
        ("shift=4", "shift=5"),
        ("shift=11", "shift=11, x=1"),
    ],
)
def test_all_that_a_function_reads_counts(old, new):
    before, after = fingerprint(SCRIPT), fingerprint(SCRIPT.replace(old, new))
    assert not before.parts.items() <= after.parts.items()


def test_comments_lines_and_other_variables_do_not():
    moved = "# A note.\nUNUSED = 1\n" + SCRIPT.replace("with LOCK:", "with LOCK:  # Why.\n")
    assert fingerprint(moved).digest == fingerprint(SCRIPT).digest


def test_another_process_finds_the_same():
    show = "\nfrom ssdl_ppl._runtime.fingerprints import *\nprint(Fingerprint(method).digest)"
    script = SCRIPT.replace(", optax", "").replace("optax.adam", "float")
    command = [sys.executable, "-c", f"exec(compile({script + show!r}, 'other.py', 'exec'))"]
    found = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "1"}, text=True)
    assert found.strip() == fingerprint(script).digest


def test_libraries_are_found_behind_helpers_and_imports():
    assert {"numpy", "optax"} <= fingerprint(SCRIPT).libraries
    script = "def fit():\n    from numpyro.infer import SVI\nmethod = lambda: fit()"
    assert fingerprint(script).libraries == {"numpyro"}

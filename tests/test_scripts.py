"""The example scripts, at reduced size."""

import runpy
import sys
from pathlib import Path

import pytest

GUIDES = Path(__file__).parents[1] / "guides"

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")]


@pytest.fixture
def run(monkeypatch):
    monkeypatch.syspath_prepend(GUIDES)
    monkeypatch.setattr(sys, "argv", ["script", "--quick"])
    return lambda name: runpy.run_path(str(GUIDES / f"{name}.py"))


@pytest.mark.parametrize("name", ["moments", "relaxed", "enumerated", "full_covariance"])
def test_one_family(run, name):
    result = run(name)["result"]
    assert result.mean_error < 1.5
    assert result.inclusion["fit"].iloc[0] > 0.9


def test_all_families(run):
    table = run("all_families")["table"]
    assert len(table) == 14
    sparse = table[table.guide != "AutoNormal"]
    assert (sparse.elbo_gap > -3 * sparse.elbo_gap_se).all()
    assert table.mean_error.notna().all()

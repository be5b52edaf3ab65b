"""The example scripts, at reduced size."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

GUIDES, MODELS = (Path(__file__).parents[1] / name for name in ("guides", "models"))

pytestmark = pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")


@pytest.fixture
def run(monkeypatch):
    monkeypatch.syspath_prepend(GUIDES)
    monkeypatch.setattr(sys, "argv", ["script", "--quick"])
    return lambda name, folder=GUIDES: runpy.run_path(str(folder / f"{name}.py"))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["moments", "relaxed", "enumerated", "full_covariance"])
def test_one_family(run, name):
    result = run(name)["result"]
    assert result.mean_error < 1.5
    assert result.inclusion["fit"].iloc[0] > 0.9


@pytest.mark.exhaustive
def test_all_families(run):
    table = run("all_families")["table"]
    assert len(table) == 18
    assert table.error.isna().all()
    assert (table.mismatch.notna() == (table.guide == "AutoNormal")).all()
    sparse = table[table.guide != "AutoNormal"]
    assert (sparse.elbo_gap > -3 * sparse.elbo_gap_se).all()
    assert table.mean_error.notna().all()


def used(result):
    return np.flatnonzero(result["posterior"].feature_inclusion > 0.5).tolist()


@pytest.mark.slow
def test_the_regression_model(run):
    result = run("regression", MODELS)
    assert used(result) == [0, 1]
    assert result["noise_sd"] == pytest.approx(0.2, abs=0.03)


@pytest.mark.slow
def test_the_classification_model(run):
    result = run("classification", MODELS)
    assert used(result) == [0, 1]
    assert result["error"] < 0.08


@pytest.mark.exhaustive
def test_the_model_of_grouped_counts(run):
    result = run("grouped_counts", MODELS)
    assert used(result) == [0]
    assert np.std(result["effect"] - result["true_effect"]) < 0.15


@pytest.mark.slow
def test_the_heavy_tailed_model(run):
    errors = run("heavy_tails", MODELS)["errors"]
    assert errors["StudentT"] < errors["Normal"] / 3


@pytest.mark.slow
def test_the_gibbs_model(run):
    result = run("gibbs_classifier", MODELS)
    np.testing.assert_allclose(result["classifier"].guide_.mean, result["exact_mean"], atol=0.08)


@pytest.mark.exhaustive
def test_guides_against_chains(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    errors = run("against_chains")["table"].set_index("method")["mean_error"]
    assert errors["16 chains"] < min(errors["1 chain"], errors["one guide"])

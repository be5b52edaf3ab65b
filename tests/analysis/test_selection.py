import json
import math
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import ssdl, standardised, two_hinges

import ssdl_ppl
from ssdl_ppl import DivergenceError, SparseBNN, likelihoods, select_architecture, theory
from ssdl_ppl.analysis import selection
from ssdl_ppl.analysis.candidates import default_candidates

CANDIDATES = [SparseBNN(10, (8,), S, likelihood_power=0.9) for S in (2, 5, 10, 20, 40)]
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 5))]


def select(X, y, candidates=CANDIDATES, **options):
    return select_architecture(X, y, candidates, progress=False, **options)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("prepare", "n_active"), [(np.asarray, 5), (standardised, 10)])
def test_the_smallest_network_that_holds_the_truth_wins(prepare, n_active, seed):
    # Centring the target and scaling the inputs costs biases that the raw data do not need.
    result = select(*map(prepare, two_hinges(1000, seed)), seed=seed)
    assert result.best.model.n_active == n_active
    assert np.flatnonzero(result.best.feature_inclusion > 0.5).tolist() == [0, 1, 2]
    table = result.table
    assert_allclose(table.log_prior, theory.architecture_log_prior(10, (8,)))
    assert_allclose(table.score, table.elbo + table.log_prior)
    assert (table.spread_elbo > table.elbo - 4 * table.elbo_se - 1).iloc[0]
    assert table.score.is_monotonic_decreasing
    assert table.elbo.tolist() == [posterior.elbo for posterior in result.posteriors]


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_pure_noise_has_no_input(seed):
    X, y = two_hinges(1000, seed)[0], np.random.default_rng(100 + seed).normal(size=1000)
    result = select(X, y, seed=seed)
    assert result.best.feature_inclusion.max() < 0.5
    assert result.spread.feature_inclusion.max() < 0.5


def test_a_near_tie_is_said_to_be_one():
    twins = [replace(CANDIDATES[1], n_active=S) for S in (5, 6)]
    result = select(*two_hinges(1000, 0), twins)
    assert result.table.close.tolist() == [False, True]
    assert "not clearly ahead of 1 other" in str(result)


def test_spread_guides_are_paid_for_coefficients_that_do_nothing():
    result = select(*two_hinges(1000, 0), CANDIDATES[1:4], masks="spread")
    elbo = result.table.set_index("n_active").elbo
    # Five spare coefficients can sit anywhere among the 66 that feed the six unused units.
    gain = math.log(math.comb(66, 5) * math.comb(97, 5) / math.comb(97, 10))
    assert_allclose(elbo[10] - elbo[5], gain, atol=1)
    assert result.best is result.spread


def test_a_failure_is_listed_and_the_search_goes_on():
    def broken(u):
        raise RuntimeError("no such activation")

    wide = SparseBNN(10, (10,), 5, likelihood_power=0.9, activation=broken)
    linear = SparseBNN(10, (), 3, likelihood_power=0.9)
    result = select(*two_hinges(1000, 0), [wide, CANDIDATES[1], linear], prior="paper", n_starts=1)
    assert result.best.model == linear
    assert result.is_clear
    assert result.table.failure.tolist() == [
        "",
        "RuntimeError: no such activation",
        "The prior gives it zero weight.",
    ]
    figure = result.plot()
    figure.canvas.draw()
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["linear"]
    plt.close(figure)
    with pytest.raises(DivergenceError, match=r"Every candidate failed.*no such activation"):
        select(*two_hinges(1000, 0), [wide])


@pytest.mark.slow
def test_an_interrupted_search_resumes_without_refitting(tmp_path, monkeypatch):
    fit_svi, calls = selection.fit_svi, []

    def counted(*args, **kwargs):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return fit_svi(*args, **kwargs)

    def search(**options):
        return select(*two_hinges(1000, 0), CANDIDATES[1:4], n_starts=1, n_jobs=1, **options).table

    whole = select(*two_hinges(1000, 0), CANDIDATES[1:4], n_starts=1).table
    monkeypatch.setattr(selection, "fit_svi", counted)
    with pytest.raises(KeyboardInterrupt):
        search(folder=tmp_path)
    assert search(folder=tmp_path).equals(whole)
    assert len(calls) == 6  # Three fresh fits and two warm ones, one of them begun twice.
    search(folder=tmp_path, seed=1)
    assert len(calls) == 11


@pytest.mark.parametrize("n_features", [1, 9, 30])
@pytest.mark.parametrize("prior", ["open", "paper"])
def test_the_default_search_spans_depths_and_budgets(n_features, prior):
    models = default_candidates(1000, n_features, prior)
    assert {len(model.hidden) for model in models} == {0, 1, 2}
    assert {2, 8, 32, 128} <= {model.n_active for model in models}
    assert all(
        np.isfinite(theory.architecture_log_prior(n_features, m.hidden, prior)) for m in models
    )


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (replace(CANDIDATES[0], likelihood_power=0.5), "only under one likelihood_power"),
        (replace(CANDIDATES[0], likelihood=likelihoods.Normal(0.2)), "only under one likelihood,"),
        (replace(CANDIDATES[0], n_features=3), r"X must have shape \(rows, 3\)"),
        ((8,), "list of SparseBNN"),
    ],
)
def test_scores_that_cannot_be_compared_are_refused(other, message):
    with pytest.raises(ValueError, match=message):
        select(*two_hinges(20, 0), [CANDIDATES[1], other])


@pytest.mark.slow
def test_the_select_command_saves_a_model_that_predicts(tmp_path):
    X, y = two_hinges(1000, 0)
    pd.DataFrame(X * 10, columns=list("abcdefghij")).assign(y=y + 50).to_csv(
        tmp_path / "t.csv", index=False
    )
    options = ["--set", "hidden=[(8,)]", "--set", "n_active=2,10", "--folder", tmp_path / "search"]
    command = ["select", tmp_path / "t.csv", "--target", "y", "--out", tmp_path / "model", *options]
    assert "n_active=10 has the highest score, and is clearly ahead" in ssdl(*command)[1]
    result = json.loads(ssdl(*command, "--json")[1])
    assert [row["n_active"] for row in result["candidates"]] == [10, 2]
    assert (tmp_path / "search" / "scores.png").exists()
    predicted = ssdl_ppl.load(tmp_path / "model").predict(
        pd.read_csv(tmp_path / "t.csv").iloc[:, :10]
    )
    assert np.sqrt(np.mean((predicted - y - 50) ** 2)) < 0.22
    assert ssdl(*command, "--prior", "flat")[0] == 2

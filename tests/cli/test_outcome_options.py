"""Weights, exposures, censored times and ordered classes, from the file to the report."""

import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from numpy.testing import assert_allclose
from support import ssdl

import ssdl_ppl
from ssdl_ppl.cli.settings import parse_likelihood
from ssdl_ppl.likelihoods import NegativeBinomial, Ordinal, StudentT

LINEAR = "--set hidden=() --set n_members=1 --set n_active=2 --set n_steps=1000"
X_NAME = "<i>$x_{1$"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=300), rng.uniform(0.2, 3, 300).round(2)
    time, limit = 1e5 * np.exp(x + 0.3 * rng.normal(size=300)), rng.exponential(2e5, 300)
    grade = np.array(["low", "mid", "high"])[np.digitize(3 * x + rng.logistic(size=300), [-2, 2])]
    columns = {
        X_NAME: x,
        "idle": rng.normal(size=300),
        "w": np.arange(300) % 3,
        "years": years,
        "claims": rng.poisson(years * np.exp(x)),
        "followUpDays": np.minimum(time, limit).round(),
        "status": 1 * (time < limit),
        "start": (np.minimum(time, limit) * (np.arange(300) % 4) / 4).round(),
        "grade": grade,
        "is_high": np.where(grade == "high", "<yes>", "<no>"),
    }
    return pd.DataFrame(columns)


@pytest.fixture
def run(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.to_csv("t.csv", index=False)
    return lambda command: ssdl(*command.split())


def test_the_outcomes_columns_are_no_inputs(run, table):
    out = run("fit t.csv --target claims --exposure years --weight 3 --dry-run --json")[1]
    about = json.loads(out)
    assert (about["exposure"], about["weight"], about["n_rows"]) == ("years", "w", 200)
    assert [about["columns"][x] for x in ("w", "years")] == ["weighs the rows", "the exposure"]
    assert about["target_mean"] == pytest.approx(np.average(table["claims"], weights=table["w"]))
    about = json.loads(
        run("fit t.csv --target grade --levels low,MID,top,high --dry-run --json")[1]
    )
    assert about["levels"] == ["low", "mid", "high"]
    assert "No row has the level(s) top" in about["notes"][0]


def test_a_count_of_two_values_is_not_classified(run):
    for option in ("--exposure years", "--likelihood poisson"):
        about = json.loads(run(f"fit t.csv --target status {option} --dry-run --json")[1])
        assert about["task"] == "regression"


def test_censored_times_are_pointed_out(run):
    assert "give --event 'status'" in run("fit t.csv --target followUpDays --dry-run")[2]
    for options in ("claims", "followUpDays --event status"):
        assert "give --event" not in run(f"fit t.csv --target {options} --dry-run")[2]


@pytest.mark.parametrize(
    ("options", "column", "cell", "words"),
    [
        ("claims --weight w", "w", "-1", "has '-1' on line 7, but a weight"),
        ("claims --weight w", "w", "", "is empty on line 7, but a weight"),
        ("claims --weight w", "w", "heavy", "has 'heavy' on line 7"),
        ("claims --exposure years", "years", "0", "has '0' on line 7, but an exposure"),
        ("claims --exposure years", "claims", "1.5", "has '1.5' on line 7, but a count"),
        ("claims --likelihood poisson", "claims", "-1", "has '-1' on line 7, but a count"),
        ("followUpDays --event status", "status", "2", "has '2' on line 7, but --event"),
        ("followUpDays --event status", "followUpDays", "-3", "has '-3' on line 7, but a time"),
        ("followUpDays --event status --entry start", "start", "1e9", "has '1e9' on line 7, but a"),
        ("grade --levels low,mid,high", "grade", "top", "has 'top' on line 7, but --levels"),
    ],
)
def test_a_bad_value_is_refused_by_its_line(run, table, options, column, cell, words):
    flawed = table.astype(object)
    flawed.loc[5, column] = cell
    # An earlier row that is left out must not shift the count.
    flawed.loc[1, options.split()[0]] = ""
    flawed.to_csv("t.csv", index=False)
    status, out, err = run(f"fit t.csv --target {options} --out model")
    assert (status, out) == (2, "")
    assert f"Column {column!r} {words}" in err.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("claims --exposure years --event status", "different kinds of target"),
        ("claims --weight years --exposure years", "two roles"),
        ("followUpDays --entry start", "needs --event too"),
        ("claims --weight claims", "two roles"),
        ("claims --weight followUpDays", "--weighting 'relative'"),
        ("grade --levels low,mid,high --task regression", "both for numbers"),
        ("claims --exposure years --likelihood bernoulli", "both for numbers"),
        ("grade --levels low,low", "two or more different"),
        ("grade --likelihood ordinal", "--levels A,B,C"),
        ("claims --likelihood gamma", "takes one of Bernoulli"),
        ("claims --likelihood poisson --set likelihood=Normal()", "once"),
    ],
)
def test_options_that_do_not_fit_together_are_refused(run, options, words):
    status, _, err = run(f"fit t.csv --target {options} --out model")
    assert status == 2
    assert words in err.splitlines()[-1]


def test_a_likelihood_is_named_freely():
    texts = ["negative-binomial", "student_t(df=4)", "ORDINAL"]
    assert [parse_likelihood(x, 3) for x in texts] == [NegativeBinomial(), StudentT(4), Ordinal(3)]


def fitted(run, options):
    """The held-out scores, the model and the report's text, after the checks that all share."""
    only = f"--only {X_NAME} --only idle"
    outputs = "--out m --report r.html --examples --json"
    status, out, err = run(f"fit t.csv {options} {only} {LINEAR} {outputs}")
    assert status == 0, err
    with open("r.html", encoding="utf-8") as file:
        page = BeautifulSoup(file, "html.parser")
    assert [heading.text.split()[0] for heading in page("h2")] == [
        *("How", "Can", "What", "Do", "Why", "Technical")
    ]
    assert not page("i") + page("yes")
    text = page.body.get_text()
    assert f"input is {X_NAME}." in text
    assert text.count("of the file") == 3
    assert not re.search(r"\de[-+]\d|\bnan\b", text + (shown := run("show m")[1]))
    assert "Linear model" in shown
    return json.loads(out)["held_out"], ssdl_ppl.load("m"), text


def written(result):
    assert result[0] == 0, result[2]
    return pd.read_csv(io.StringIO(result[1])), result[2]


@pytest.mark.slow
def test_weighted_counts_with_an_exposure(run, table):
    scores, model, text = fitted(run, "--target claims --exposure years --weight w")
    assert scores["deviance"] == pytest.approx(scores["linear_deviance"], rel=0.1)
    assert scores["gain"] == pytest.approx(scores["linear_deviance"] - scores["deviance"])
    assert scores["deviance"] < scores["constant_deviance"] / 1.5
    assert "Poisson regression" in text
    rates, (result, said) = model.predict(table), written(run("predict m t.csv"))
    assert_allclose(result["mean"], rates * table["years"])
    assert result["upper"].dtype == int
    assert "200 rows that have 'claims', weighted by 'w'" in said
    table.rename(columns={"years": "term"}).to_csv("new.csv", index=False)
    assert written(run("predict m new.csv --exposure term"))[0].equals(result)
    result, said = written(run("predict m new.csv"))
    assert_allclose(result["mean"], rates)
    assert "for an exposure of 1" in said
    assert "--times is for" in run("predict m t.csv --times 1")[2]


@pytest.mark.slow
def test_a_report_shows_no_row_unless_it_is_asked(run, table):
    table.assign(y=np.exp(9 + table[X_NAME] / 9 + table["idle"] / 9)).to_csv("t.csv", index=False)
    options = f"--only {X_NAME} --weight followUpDays --weighting relative {LINEAR}"
    assert run(f"fit t.csv --target y {options} --out m --report r.html")[0] == 0
    assert ssdl_ppl.load("m").weighting == "relative"
    page = BeautifulSoup(Path("r.html").read_text(encoding="utf-8"), "html.parser")
    assert [heading.text.split()[0] for heading in page("h2")] == [
        "How",
        "Can",
        "What",
        "Do",
        "Technical",
    ]
    assert "of the file" not in page.body.get_text()
    scatter = base64.b64decode(page.img["src"].partition(",")[2]).decode()
    assert "PathCollection" not in scatter  # Its coordinates would give each row's target.


@pytest.mark.slow
def test_censored_times(run, table):
    scores, model, text = fitted(run, "--target followUpDays --event status --entry start")
    assert scores["concordance"] == pytest.approx(scores["linear_concordance"], abs=0.02)
    assert "Cox regression" in text
    result, said = written(run("predict m t.csv --times 50000,1e5 --level 0.8"))
    assert_allclose(result["median"], 1e5 * np.exp(table[X_NAME]), rtol=0.2)
    assert_allclose(result["survival_1e5"], model.predict_survival(table, [1e5])[:, 0])
    lower = model.predict_survival_interval(table, [5e4], 0.8)[0]
    assert_allclose(result["lower_50000"], lower[:, 0])
    y = table[["status", "followUpDays", "start"]].set_axis(["event", "time", "entry"], axis=1)
    assert f"concordance {model.score(table, y):.3f}" in said
    assert "--times takes numbers" in run("predict m t.csv --times soon")[2]


@pytest.mark.slow
def test_ordered_classes(run):
    scores, model, text = fitted(run, "--target grade --levels low,mid,high")
    assert isinstance(model.likelihood_, Ordinal)
    assert scores["rps"] < scores["constant_rps"] / 2
    assert "low < mid < high" in text
    result, said = written(run("predict m t.csv"))
    assert list(result) == ["label", "p_low", "p_mid", "p_high", "note"]
    assert "ranked probability score" in said


@pytest.mark.slow
def test_two_classes(run, table):
    scores, model, text = fitted(run, "--target is_high")
    assert f"is {scores['auc']:.3f}, against {scores['linear_auc']:.3f}" in text
    assert "Threshold" in text
    assert text.count("(95% credible interval") == 3
    result = written(run("predict m t.csv --intervals --level 0.5"))[0]
    draws = model.fitted_.expectations.at(model._design(table))[..., 1]
    expected = np.quantile(draws, [0.25, 0.75], axis=1, method="hazen")
    assert_allclose(result[["lower_<yes>", "upper_<yes>"]].T, expected, atol=1e-9)

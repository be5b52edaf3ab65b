"""Groups, contrasts and what is known beforehand, from the file to the report."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from numpy.testing import assert_allclose
from support import ssdl

import ssdl_ppl
from ssdl_ppl.cli.report.effects import described
from ssdl_ppl.explain.wording import cell_text


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("questions")
    school, hours = np.arange(300) % 20, rng.uniform(0, 10, 300).round(1)
    table = pd.DataFrame({"school": [f"<s{k}>" for k in school], "year": np.arange(300) % 3})
    table = table.assign(hours=hours, tutored=rng.choice(["no", "yes"], 300))
    mean = hours + 2 * (table["tutored"] == "yes") + rng.normal(0, 3, 20)[school]
    table.assign(mark=mean + rng.normal(size=300)).to_csv(folder / "t.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def about(folder):
    options = "--target mark --group school --group 2 --always tutored --increasing hours --json"
    options += " --set hidden=() --set n_members=2"
    files = folder / "t.csv", "--out", folder / "m", "--report", folder / "r.html"
    status, out, err = ssdl("fit", *files, *options.split())
    assert status == 0, err
    return json.loads(out)


@pytest.mark.slow
def test_whole_groups_are_held_out_and_the_report_has_each_section(about, folder):
    assert about["held_out"]["n_rows"] == 4 * 15
    assert [row["grouping"] for row in about["group_sd"]] == ["school", "year"]
    page = BeautifulSoup((folder / "r.html").read_text(encoding="utf-8"), "html.parser")
    assert {"pairs", "changes", "groups"} <= {own.get("id") for own in page("h2")}
    for words in ("tutored from no to yes", "not allowed to fall as hours", "4 held-out groups"):
        assert words in page.text


@pytest.mark.slow
def test_predict_uses_the_groups_and_notes_new_ones(about, folder):
    rows = pd.read_csv(folder / "t.csv").head(3).drop(columns="year")
    rows.loc[2, "school"] = "another"
    rows.to_csv(folder / "new.csv", index=False)
    _, out, err = ssdl("predict", folder / "m", folder / "new.csv")
    found, fit = pd.read_csv(io.StringIO(out)), ssdl_ppl.load(folder / "m")
    assert_allclose(found["mean"], fit.predict(rows[fit.input_names_], groups=rows["school"]))
    assert found["note"].tolist() == ["new group: year"] * 2 + ["new group: school, year"]
    assert "no column 'year'" in err


@pytest.mark.slow
def test_contrast_writes_the_estimators_table(about, folder):
    command = "contrast", folder / "m", folder / "t.csv", "--column", "tutored", "--from", "no"
    found = pd.read_csv(io.StringIO(ssdl(*command, "--to", "yes", "--by", "year")[1]), index_col=0)
    assert found.index[:2].tolist() == ["all", "year = 0"]
    assert found["lower"]["all"] < 2 < found["upper"]["all"]
    status, _, err = ssdl(*command, "--to", "maybe")
    assert (status, "'maybe' is no value" in err) == (2, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--increasing hours --decreasing 3", "both --increasing and --decreasing"),
        ("--always hours --drop hours", "two roles"),
        ("--group mark", "two roles"),
        ("--always hours --set always_include=[0]", "Give always_include once"),
    ],
)
def test_options_that_contradict_each_other_are_refused(folder, options, message):
    command = "fit", folder / "t.csv", "--target", "mark", "--out", folder / "none"
    status, _, err = ssdl(*command, *options.split())
    assert (status, message in err) == (2, True)


@pytest.mark.parametrize(
    ("means", "words"),
    [
        ([1, 2, 3.1, 3], "rises from 1.00 to 3.00."),
        ([2, 5, 4, 1], "rises from 2.00 to 5.00 near 20, and then falls to 1.00."),
        ([3, 2, 1, 3], "falls from 3.00 to 1.00 near 30, and then rises to 3.00."),
    ],
)
def test_a_sentence_follows_a_curves_turns(means, words):
    text = described("age", pd.DataFrame({"value": [10, 20, 30, 40], "mean": means}))
    assert text == f"As age goes from 10 to 40, the average prediction {words}"


def test_cells_keep_the_digits_that_tell_them_apart():
    assert [cell_text(x) for x in (121.54024, 1 / 3, 2024.0, 1234567.0)] == [
        "121.54024",
        "0.3333",
        "2024",
        "1,234,567",
    ]
    close = pd.Series(121.5 + np.array([1, 2, 4]) / 300)
    assert len({cell_text(x, close) for x in close}) == 3

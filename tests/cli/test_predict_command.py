"""`ssdl predict` reads as `fit` did, and writes a row for every row."""

import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import FILES, ssdl

import ssdl_ppl
from ssdl_ppl.cli.new_rows import read_as_trained
from ssdl_ppl.tables.conventions import Conventions

ODD = "\x1b[31m" + "цвет"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A linear model, from a table that needs an option for nearly everything."""
    folder, rng = tmp_path_factory.mktemp("predict"), np.random.default_rng(0)
    mass, share, day = rng.integers(1000, 2000, 60), rng.integers(100, size=60), np.arange(60) % 12
    y = mass / 100 + share / 10 + day + rng.normal(0, 0.1, 60)
    lines = [
        f"{'-999' if i == 9 else f'1.{mass[i] - 1000:03}'}:{share[i]}%:{day[i] + 1}/1/2020:"
        f"{'да' if i % 2 else 'нет'}:7:{str(y[i].round(2)).replace('.', ',')}"
        for i in range(60)
    ]
    text = "\n".join([f"mass:share:day:{ODD}:{ODD}2:y", *lines])
    (folder / "table.txt").write_text(text, "cp1251")
    reading = [
        "--separator",
        ":",
        "--decimal",
        ",",
        "--missing=-999",
        "--dates",
        "day-first",
        "--encoding",
        "cp1251",
    ]
    linear = ["--set=hidden=()", "--set=n_members=1", "--set=n_active=6"]
    command = ["fit", folder / "table.txt", "--target=y", "--out", folder / "model"]
    status, out, err = ssdl(*command, *reading, *linear)
    assert status == 0
    assert "\x1b" not in out + err
    return folder


def predicted(folder, content, *options, model="model"):
    path = content if isinstance(content, Path) else folder / "new.csv"
    if path is not content:
        path.write_text(f"firm;mass;share;day;{ODD}\n{content}", "utf-8")
    status, out, err = ssdl("predict", folder / model, path, *options)
    assert status == 0, err
    return pd.read_csv(io.StringIO(out), keep_default_na=False), err


def expected(folder, mass, share=5.0):
    X = pd.DataFrame({"mass": mass, "share": share, "day": pd.Timestamp("2020-01-03"), ODD: "да"})
    return ssdl_ppl.load(folder / "model").predict(X)


def test_the_training_file_needs_no_option(folder):
    result, said = predicted(folder, folder / "table.txt")
    assert result["note"].tolist() == [""] * 9 + ["imputed: mass"] + [""] * 50
    assert float(said.split("(RMSE) ")[1].split(";")[0]) < 0.6


@pytest.mark.parametrize(
    ("cell", "options", "mass"),
    [
        ("1.628", [], 1628),
        ("1.628", ["--decimal=."], 1.628),
        ("1628.5", [], 1628.5),
        ("-999", [], np.nan),
    ],
)
def test_the_fits_conventions_hold_unless_something_says_otherwise(folder, cell, options, mass):
    result = predicted(folder, f"a;{cell};5%;3/1/2020;да\n", *options)[0]
    assert_allclose(result["mean"], expected(folder, [mass]))


def workbook(path, header, row, percent):
    book = openpyxl.Workbook()
    for cells in (header, row, row):
        book.active.append(cells)
        book.active.cell(book.active.max_row, percent).number_format = "0%"
    book.save(path)
    return path


def test_a_percent_is_the_same_from_a_workbook(folder):
    header, row = ["mass", "share", "day", "name"], [1500, 0.05, "2020-01-03", "да"]
    estimator = ssdl_ppl.load(folder / "model")
    book = workbook(folder / "new.xlsx", header, row, 2)
    table = read_as_trained(estimator, book, Conventions(header_row=1))
    assert table.read("share").tolist() == [5, 5]


def test_a_released_model_reads_percents_as_it_did(folder):
    model = FILES / "v2_default_regressor.ssdl"
    book = workbook(folder / "old.xlsx", ["x0", "x1"], [0.5, 1], 1)
    result = predicted(folder, book, model=model)[0]
    assert_allclose(result["mean"], ssdl_ppl.load(model).predict(np.array([[0.5, 1]] * 2)))


def test_every_row_has_its_row_and_the_rest_is_reported(folder):
    row = "1500;5%;3/1/2020;да\n"
    content = f";;;;\nBP;{row};;;;\n\nEni;{row}Total;1100;9%;3/1/2020;да\n;;;;\n"
    result, said = predicted(folder, content, "--keep=firm")
    assert result["firm"].tolist() == ["", "BP", "", "Eni", "Total"]
    assert result["note"][2].startswith("imputed: mass, share, day")
    assert "Skipped 2 empty line(s), from line 5." in said


@pytest.mark.parametrize(
    ("name", "read"), [("a.xlsx", pd.read_excel), ("a.parquet", pd.read_parquet)]
)
def test_the_suffix_chooses_the_format(folder, name, read):
    plain = predicted(folder, "=1+1;1500;5%;3/1/2020;да\n")[0]
    arguments = [folder / "model", folder / "new.csv", "--keep=firm", "--out", folder / name]
    assert ssdl("predict", *arguments)[0] == 0
    assert read(folder / name)["firm"].tolist() == ["=1+1"]
    assert_allclose(read(folder / name)["mean"], plain["mean"])


def test_escape_codes_are_shown_and_not_obeyed(folder):
    out = ssdl("show", folder / "model")[1]
    assert "\x1b" not in out
    assert "\\x1b[31m" in out


@pytest.mark.parametrize("name", ["v2_default_regressor", "v3_regressor"])
def test_a_huge_input_stays_in_its_row(name):
    estimator, X = ssdl_ppl.load(FILES / f"{name}.ssdl"), np.array([[0.3, 1], [1e300, 1]])
    with pytest.warns(ssdl_ppl.DataWarning, match="'x0'"):
        found = np.column_stack([*estimator.predict(X, True), estimator.predict_interval(X)])
    assert np.isfinite(found).all()
    assert_array_equal(found[0, 2:], estimator.predict_interval(X[:1])[0])

import ast
import importlib.util
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import FILES, ssdl, two_hinges

import ssdl_ppl
from ssdl_ppl.cli.settings import parse_settings

QUICK = ["--set", "hidden=8", "--set", "activation=relu", "--set", "n_members=1"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    X, y = two_hinges(600, 0)
    table = pd.DataFrame(X, columns=["[bold]a", *"bcdefghij"]).assign(id="=1+1", y=y)
    table.to_csv(folder / "table.csv", index=False)
    arguments = ["--target", "y", "--drop", "id", "--out", folder / "model", "--json", *QUICK]
    status, out, _ = ssdl("fit", folder / "table.csv", *arguments, "--set", "n_members=6")
    assert status == 0
    (folder / "result.json").write_text(out)
    return folder


def test_fit_prints_one_json_object(folder):
    result = json.loads((folder / "result.json").read_text())
    assert (result["task"], result["n_rows"]) == ("regression", 600)
    assert result["target_mean"] == pytest.approx(two_hinges(600, 0)[1].mean())
    assert [name for name, p in result["features"].items() if p > 0.5] == ["[bold]a", "b", "c"]
    assert result["held_out"]["n_rows"] == 120
    assert result["held_out"]["rmse"] < 0.25


@pytest.mark.slow
def test_fit_prints_names_as_they_are(folder, tmp_path):
    arguments = ["--target", "12", "--drop", "id", "--out", tmp_path / "model", *QUICK]
    _, out, err = ssdl("fit", folder / "table.csv", *arguments)
    assert "[bold]a" in out
    assert "95% intervals cover" in out
    assert "Device: " in err


def test_predict_matches_columns_by_name(folder, tmp_path):
    table = pd.read_csv(folder / "table.csv").head(5)
    table.loc[3, "b"] = 40
    table[table.columns[::-1]].to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    arguments = [
        "predict",
        folder / "model",
        tmp_path / "new.csv",
        "--keep",
        "id",
        "--level",
        "0.8",
    ]
    assert ssdl(*arguments, "--out", tmp_path / "out.csv")[0] == 0
    assert ssdl(*arguments)[1] == (tmp_path / "out.csv").read_text()
    result = pd.read_csv(tmp_path / "out.csv", keep_default_na=False)
    assert list(result) == ["id", "mean", "sd", "lower", "upper", "note"]
    assert result["id"].tolist() == ["'=1+1"] * 5
    assert result["note"].tolist() == ["", "", "", "out of range: b", ""]
    estimator, X = ssdl_ppl.load(folder / "model"), table.iloc[:, :10]
    np.testing.assert_allclose(result[["mean", "sd"]].T, estimator.predict(X, return_std=True))
    np.testing.assert_allclose(result[["lower", "upper"]], estimator.predict_interval(X, 0.8))


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    X, y = two_hinges(600, 0)
    table = pd.DataFrame(X, columns=[*"abcdefghij"])
    kinds = np.array(["=1+1", "none", "très"])[np.digitize(y, [-0.3, 0.5])]
    table.assign(y=[*kinds[:-1], "NA"]).to_csv(folder / "words.csv", index=False)
    table.assign(y=2 + 2 * (y > 0)).to_csv(folder / "codes.csv", index=False)
    table.assign(y=y.clip(-2, 4)).to_csv(folder / "numbers.csv", index=False)
    table.assign(y=[*y[:-1], "oops"]).to_csv(folder / "stray.csv", index=False)
    return folder


@pytest.mark.exhaustive
def test_fit_and_predict_classify_text(labelled, monkeypatch):
    monkeypatch.chdir(labelled)
    status, out, err = ssdl(
        *["fit", "words.csv", "--target", "y", "--out", "model", "--json"], *QUICK
    )
    result = json.loads(out)
    assert (status, result["task"], result["n_rows"]) == (0, "classification", 599)
    assert list(result["classes"]) == ["=1+1", "none", "très"]
    assert result["held_out"]["error"] < 0.25
    assert "the task is classification" in err
    written = pd.read_csv(io.StringIO(ssdl("predict", "model", "words.csv")[1]))
    assert list(written) == ["label", "p_=1+1", "p_none", "p_très", "note"]
    assert set(written["label"]) == {"'=1+1", "none", "très"}
    np.testing.assert_allclose(written.iloc[:, 1:4].sum(axis=1), np.ones(600))


def test_certify_saves_the_model_that_it_speaks_of(labelled, monkeypatch):
    monkeypatch.chdir(labelled)
    result = json.loads(ssdl("certify", "codes.csv", "--target=y", "--out=linear", "--json")[1])
    assert result["empirical_risk"] < result["bound"] < 0.35
    assert result["statement"] in ssdl("certify", "codes.csv", "--target=y")[1]
    written = pd.read_csv(io.StringIO(ssdl("predict", "linear", "codes.csv")[1]))
    assert np.mean(written["label"] != pd.read_csv("codes.csv")["y"]) < result["bound"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit stray.csv --target y --out new", "Column 'y' has 'oops' on line 601"),
        ("fit words.csv --target y --out new --task regression", "which is not a plain number"),
        ("fit numbers.csv --target y --out new --task classification", "the limit is 100 classes"),
        ("fit codes.csv --target y --out new --task both", "--task must be one of"),
        ("certify numbers.csv --target y", "give --y-range LOW HIGH"),
        ("certify numbers.csv --target y --y-range 0 1", "outside y_range"),
        ("certify words.csv --target y --model hinge", "Only binary classification"),
        ("certify codes.csv --target y --delta 5", "delta must lie"),
    ],
)
def test_a_mistake_about_the_task_is_named(labelled, monkeypatch, command, message):
    monkeypatch.chdir(labelled)
    status, out, err = ssdl(*command.split())
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]


FIT = "fit table.csv --target y --drop id --out new"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --target y --out new", "There is no file absent.csv"),
        ("fit table.csv --target z --out new", "no column 'z'"),
        ("fit table.csv --target y", "Give --out MODEL"),
        (f"{FIT} --report nowhere/page.html", "the folder nowhere does not exist"),
        (f"{FIT} --report new", "would overwrite"),
        (f"{FIT} --use id", "two roles"),
        (f"{FIT} --set hidden=9000,9000", "the limit is 20,000,000 coefficients"),
        ("show table.csv", "was not saved by ssdl_ppl"),
        (f"{FIT}/model", "the folder new does not exist"),
        (f"{FIT} --out table.csv", "would overwrite"),
        (f"{FIT} --set depth=3", "--set takes NAME=VALUE"),
        (f"{FIT} --set likelihood_power=0", "likelihood_power must be a positive"),
        (f"{FIT} --set n_steps=10000000000", "n_steps must be at most 100,000,000"),
        (f"{FIT} --set n_members=100000000", "n_members must be at most 10,000"),
        ("predict model table.csv --out new.xls", "Cannot write .xls files"),
        (f"{FIT} --set n_jobs=0", "n_jobs must be"),
        (f"{FIT} --set hidden=2 --set n_active=99", "n_active must lie in 1..25"),
        ("predict absent table.csv", "There is no file absent"),
        ("predict table.csv table.csv", "was not saved by ssdl_ppl"),
        ("predict model table.csv --level 95", "--level must lie"),
        ("predict model table.csv --keep z", "no column 'z'"),
    ],
)
def test_a_mistake_gets_one_sentence_and_status_2(folder, monkeypatch, command, message):
    monkeypatch.chdir(folder)
    status, out, err = ssdl(*command.split())
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]
    assert not (folder / "new").exists()


@pytest.mark.slow
def test_an_interrupted_fit_leaves_the_old_model(folder, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.chdir(folder)
    monkeypatch.setattr("ssdl_ppl.estimators.members.recorded", interrupt)
    before = (folder / "model").read_bytes()
    assert ssdl("fit", "table.csv", "--target=y", "--out=model", *QUICK)[0] == 130
    assert (folder / "model").read_bytes() == before


@pytest.mark.parametrize("path", sorted(FILES.glob("*.ssdl")), ids=lambda path: path.stem)
def test_show_opens_every_kind_of_file(path):
    status, out, _ = ssdl("show", path)
    assert status == 0
    assert "numpyro" in out
    assert json.loads(ssdl("show", path, "--json")[1])["format_version"] == int(path.name[1])


def test_settings_are_parsed_and_never_run():
    pairs = ["a=16,16", "b=UniformSlab(3)", "c=Normal(sd=0.5)", "d=auto", "e=exit(1)", "hidden=()"]
    assert parse_settings(pairs, [*"abcde", "hidden"]) == {
        "a": (16, 16),
        "b": ssdl_ppl.UniformSlab(3),
        "c": ssdl_ppl.likelihoods.Normal(0.5),
        "d": "auto",
        "e": "exit(1)",
        "hidden": (),
    }


@pytest.mark.parametrize(
    ("command", "words", "unwanted"),
    [
        ("--help", "predict", {"jax", "numpy", "pandas", "sklearn"}),
        ("fit t.csv --target y --dry-run", "regression", {"jax"}),
    ],
)
def test_a_quick_command_imports_no_heavy_library(tmp_path, command, words, unwanted):
    (tmp_path / "t.csv").write_text("x,y\n0.5,1.5\n0.1,2.5\n0.3,0.5\n")
    arguments = [sys.executable, "-X", "importtime", "-m", "ssdl_ppl", *command.split()]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert words in result.stdout
    assert not unwanted & {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


def test_the_modules_that_commands_import_late_exist():
    """mypy ignores a missing module, and an import inside a function fails only when it runs."""
    for path in (Path(ssdl_ppl.__file__).parent / "cli").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert importlib.util.find_spec(node.module), f"{path.name}: {node.module}"


@pytest.mark.exhaustive
def test_demo(tmp_path):
    status, out, _ = ssdl("demo", "--out", tmp_path / "demo")
    assert status == 0
    assert "95% intervals cover" in out
    estimator = ssdl_ppl.load(tmp_path / "demo" / "diabetes.ssdl")
    assert {"bmi", "log_triglycerides"} <= set(estimator.summary().index[:3])
    _, out, _ = ssdl("predict", tmp_path / "demo/diabetes.ssdl", tmp_path / "demo/diabetes.csv")
    assert len(out.splitlines()) == 443

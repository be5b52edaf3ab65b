"""DataFrames with text, flags, dates and gaps, from the encoding to the command line."""

import base64
import io
import json
import re
from contextlib import nullcontext
from xml.etree import ElementTree

import matplotlib.text
import numpy as np
import pandas as pd
import pyarrow
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from support import mixed_frame, ssdl

import ssdl_ppl
from ssdl_ppl import DataWarning, GibbsClassifier, SparseBNNRegressor, certify
from ssdl_ppl._runtime import limits
from ssdl_ppl.estimators.rows import checked_rows

pytestmark = pytest.mark.slow

ACTING = {"$x_{1$", "<script>", "watered", "sown"}
LINEAR = ["--set", "hidden=()", "--set", "n_members=1"]


def test_no_column_goes_in_silence_or_for_its_name_alone():
    numbers = np.random.default_rng(0).permutation(40)
    X = pd.DataFrame(
        {"price_index": range(40), "firm_id": numbers, "id": range(40), "void": np.nan}
    )
    with pytest.warns(DataWarning, match="Kept 'firm_id'.*Left out 'id'.*Left out 'void'"):
        inputs = checked_rows(X, numbers).inputs
    assert [column.kind for column in inputs.encoding.columns] == ["number"] * 2 + ["unused"] * 2


@pytest.mark.filterwarnings("error::ssdl_ppl.DataWarning")
@pytest.mark.parametrize(
    ("groups", "are_weights"),
    [
        (np.linspace(0.5, 2, 40), True),
        (np.arange(40) % 3 + 1, True),
        (pd.Series(range(40), name="Weight"), True),
        (np.arange(40) // 4 + 1.0, False),
        (["a", "b"] * 20, False),
    ],
)
def test_weights_are_no_groups(groups, are_weights):
    with pytest.warns(DataWarning, match="look like weights") if are_weights else nullcontext():
        training = checked_rows(np.eye(40), np.arange(40), groups)
    assert training.given.groups.max() + 1 == len(set(groups))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"x": [1, 2, "3o", 4]}), "'x' has '3o' on row 2"),
        (pd.DataFrame({"x": [1, 2, np.inf, 4]}), "'x' has 'inf' on row 2"),
        (pd.DataFrame(np.eye(4)[:, :2], columns=["x", "x"]), "two columns named 'x'"),
        (pd.DataFrame({"x": pd.Categorical(range(100_001))}), "limit is 100,000 categories"),
        (np.array([[1e300], [2e300], [3e300]]), "'x0' has a value beyond 1e"),
        (np.broadcast_to(0.0, (10**6, 10**4)), "the limit is 200,000,000 cells"),
        (np.broadcast_to(0.0, (4, limits.LIMITS["columns"] + 1)), "the limit is 20,000 columns"),
    ],
)
def test_bad_frames(X, message):
    with pytest.raises(ValueError, match=message):
        SparseBNNRegressor().fit(X, np.arange(len(X)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, (X, y) = tmp_path_factory.mktemp("mixed"), mixed_frame(500, 0)
    X.join(y.mask(y.index == 7)).to_csv(folder / "table.csv", index=False)
    outputs = ["--out", folder / "model", "--report", folder / "page.html", "--examples", "--json"]
    status, out, err = ssdl("fit", folder / "table.csv", "--target=yield", *outputs, *LINEAR)
    assert status == 0
    (folder / "result.json").write_text(out)
    (folder / "notes").write_text(err, encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def fitted():
    return SparseBNNRegressor((), n_members=1, random_state=0).fit(*mixed_frame(500, 0))


def test_a_frame_is_fitted_and_reported_by_its_own_columns(fitted):
    (X, y), summary = mixed_frame(1000, 1), fitted.summary()
    assert np.std(fitted.predict(X) - y) < 0.22
    assert set(summary.index) == set(X)
    assert set(summary.index[summary.inclusion > 0.5]) == ACTING
    assert (summary.inclusion[["id", "site", "remark"]] == 0).all()
    assert fitted.importance(X, y).index[0] == "<script>"
    assert [note.split("'")[1] for note in fitted.provenance_["notes"]] == ["id", "remark"]


def test_every_way_of_predicting_agrees(fitted, tmp_path):
    X, y = mixed_frame(9, 1)
    expected = fitted.predict(X)
    assert_array_equal(fitted.predict(X.iloc[:, :0:-1].assign(extra="?")), expected)
    assert_array_equal(fitted.predict(X.to_numpy()), expected)
    assert_allclose([fitted.predict(X[i : i + 1])[0] for i in range(9)], expected, atol=1e-9)
    fitted.save(tmp_path / "model")
    assert_array_equal(ssdl_ppl.load(tmp_path / "model").predict(X), expected)
    fitted.to_sparse().save(tmp_path / "sparse")
    assert_allclose(ssdl_ppl.load(tmp_path / "sparse").predict(X), expected, atol=0.1)
    assert "<script> = clay" in fitted.to_arviz(X, y)["constant_data"]["feature"]


def test_another_librarys_table_is_matched_by_name(fitted):
    X, y = mixed_frame(9, 1)
    table = pyarrow.table(X.iloc[:, ::-1])
    assert_array_equal(fitted.predict(table), fitted.predict(X))
    assert checked_rows(table, y).inputs.names == table.column_names


def test_scikit_learns_pandas_output_changes_nothing(fitted):
    X, y = mixed_frame(500, 0)
    with sklearn.config_context(transform_output="pandas"):
        assert_array_equal(sklearn.clone(fitted).fit(X, y).predict(X), fitted.predict(X))


def test_effects_are_in_the_columns_own_values(fitted):
    X = mixed_frame(200, 1)[0]
    soil = fitted.partial_dependence(X, "<script>").set_index("value")["mean"]
    assert_allclose(soil[["clay", "$砂_{$"]] - soil["=1+1"], [3, 1], atol=0.07)
    assert fitted.partial_dependence(X, "sown")["value"].dt.year.between(2020, 2024).all()


@pytest.mark.filterwarnings("ignore:Glyph")
def test_figures_draw_names_as_they_are(fitted):
    X, y = mixed_frame(50, 1)
    for figure, name in (
        (fitted.plot_network(), "$x_{1$"),
        (fitted.plot_importance(X, y), "$x_{1$"),
        (fitted.plot_partial_dependence(X, 1), "$x_{1$"),
        (fitted.plot_partial_dependence(X, 2), "$砂_{$"),
    ):
        figure.savefig(io.BytesIO())
        assert name in [text.get_text() for text in figure.findobj(matplotlib.text.Text)]


def test_a_frame_can_be_certified():
    (X, y), (new, new_y) = mixed_frame(600, 0), mixed_frame(2000, 1)
    certificate = certify(GibbsClassifier(), X, y > 2)
    assert np.mean(certificate.estimator.predict(new) != (new_y > 2)) < certificate.bound < 0.25
    assert certificate.estimator.coef_.shape == (1, len(certificate.estimator.encoded_names_))


def test_each_decision_is_printed_shown_and_kept(folder):
    result = json.loads((folder / "result.json").read_text())
    assert (result["n_rows"], set(result["features"])) == (499, ACTING | {"noise"})
    _, columns, dry = ssdl("fit", folder / "table.csv", "--target=yield", "--dry-run")
    shown, page = ssdl("show", folder / "model")[1], (folder / "page.html").read_text("utf-8")
    for text in ((folder / "notes").read_text("utf-8"), dry, shown, page.replace("&#39;", "'")):
        for decision in ("'id': it is a row id", "'site': it is constant", "'remark': it is free"):
            assert f"Left out {decision}" in text
        assert "Left out 1 row(s) without a target" in text
    assert "category, with 3 levels" in columns
    assert "95% intervals cover" in shown


def test_predict_notes_what_it_guessed_and_scores_the_rest(folder, tmp_path):
    X, y = mixed_frame(200, 1)
    table = X.fillna({"$x_{1$": 0}).join(y.mask(X["$x_{1$"].isna())).drop(columns="site")
    table.loc[0, ["$x_{1$", "watered"]] = [50, True]
    table.loc[1, ["$x_{1$", "<script>"]] = [np.nan, "peat"]
    table.loc[:1, "yield"] = np.nan
    table.to_parquet(tmp_path / "new.parquet")
    options = ["--keep", "<script>", "--out", tmp_path / "out.csv"]
    status, out, _ = ssdl("predict", folder / "model", tmp_path / "new.parquet", *options)
    written = pd.read_csv(tmp_path / "out.csv")
    assert (status, len(written)) == (0, 200)
    assert written["note"][0] == "out of range: $x_{1$"
    assert written["note"][1] == "imputed: $x_{1$; unseen category: <script>"
    assert set(written["<script>"]) == {"'=1+1", "clay", "$砂_{$", "peat"}
    known = table["yield"].dropna()
    rows = written.loc[known.index]
    assert f"{np.sqrt(np.mean((rows['mean'] - known) ** 2)):.4g}" in out
    assert f"{known.between(rows['lower'], rows['upper']).mean():.1%}" in out


def test_the_report_is_whole_and_runs_nothing(folder):
    page = (folder / "page.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    sources = re.findall(r'(?:src|href)="([^#"][^"]*)"', page)
    # The held-out rows, the effects, the sample rows, and the network.
    assert len(sources) == 2 + len(ACTING) + 3 + 1
    assert all(source.startswith("data:image/svg+xml;base64,") for source in sources)
    images = [ElementTree.fromstring(base64.b64decode(source[26:])) for source in sources]
    assert {"<script>", "$x_{1$"} <= {text for image in images for text in image.itertext()}


def test_held_out_rows_and_their_copies_are_not_fitted(tmp_path, monkeypatch):
    X, y = mixed_frame(250, 0)
    table = X[["noise", "watered"]].assign(y=np.where(y > 2, "=high", "<low>"))
    pd.concat([table, table]).to_csv(tmp_path / "twice.csv", index=False)
    kind, seen = ssdl_ppl.SparseBNNClassifier, []
    for method in ("fit", "predict_proba"):
        own = getattr(kind, method)
        monkeypatch.setattr(
            kind, method, lambda *given, own=own: seen.append(set(given[1]["noise"])) or own(*given)
        )
    outputs = ["--out", tmp_path / "model", "--report", tmp_path / "page.html"]
    assert ssdl("fit", tmp_path / "twice.csv", "--target=y", *outputs, *LINEAR)[0] == 0
    assert (len(seen[0]), len(seen[1]), seen[0] & seen[1]) == (200, 50, set())
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;low&gt;" in page
    assert "<low>" not in page

"""Rows that are unusual and real count as they were given, and none of them is saved."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ssdl_ppl
from ssdl_ppl import DataWarning, SparseBNNClassifier, SparseBNNRegressor
from ssdl_ppl.estimators import tabular
from ssdl_ppl.estimators.rows import checked_rows
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.tables.inputs import Inputs
from ssdl_ppl.tables.pilot_regression import is_explained

pytestmark = pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")
SMALL = {"n_members": 2, "n_steps": 1000, "random_state": 0}


@pytest.fixture(scope="module")
def shops():
    """A fit to a long tail, a flag on 8 rows with a huge effect, two pairs of twins and weights."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"area": rng.exponential(size=2000), "age": rng.normal(size=2000)})
    X["flagship"], X["months"] = 1.0 * (np.arange(2000) % 250 == 0), 12 * X["age"]
    X["kind"] = np.where(X["flagship"], "flagship", "branch")
    mean = 10 * np.sqrt(X["area"]) + 1000 * X["flagship"]
    y, weights = mean + rng.normal(0, 0.3, 2000), rng.uniform(0.5, 1.5, 2000)
    fit = SparseBNNRegressor((4,), **SMALL).fit(X, y, sample_weight=weights)
    return fit, X, y, mean, weights


@pytest.mark.slow
def test_a_long_tail_and_a_rare_group_are_fitted(shops):
    fit, X, _, mean, _ = shops
    for rows in (X["area"].nlargest(5).index, X.index[X["flagship"] == 1]):
        assert_allclose(fit.predict(X.loc[rows]), mean[rows], rtol=0.01, atol=1.5)
    assert fit.summary().index[0] in ("flagship", "kind")


@pytest.mark.slow
def test_no_chain_takes_a_rare_group_for_noise():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(1000, 3)), np.arange(1000) < 10])
    y = X[:, 0] + 1000 * X[:, 3] + rng.normal(size=1000)
    fit = SparseBNNRegressor(random_state=0).fit(X, y)
    assert_allclose(fit.predict_interval([[0, 0, 0, 1]]), [[998, 1002]], atol=3)


@pytest.mark.slow
def test_neither_a_file_nor_a_pickle_holds_a_rows_values(shops, tmp_path):
    fit, X, y, _, weights = shops
    fit.save(tmp_path / "model")
    with np.load(tmp_path / "model") as archive:
        arrays = [own.ravel() for own in archive.values() if own.dtype.kind == "f"]
    pickled, scaled = pickle.dumps(fit), tabular.standardised(fit, X)
    kish = checked_rows(X, y, None, RowArguments(weights), weighting="auto").weights
    for values in (*X[["area", "age", "months"]].to_numpy().T, *scaled.T[:2], y, kish):
        values = np.sort(values)[1:-1]
        assert sum(value.tobytes() in pickled for value in values[::20]) <= 1
        # In single precision a few agree by chance with some of the many coefficients.
        singles = values.astype(np.float32)
        assert max(np.isin(singles, own.astype(np.float32)).mean() for own in arrays) < 0.02
    again = ssdl_ppl.load(tmp_path / "model")
    explanation = again.explain(X[:2])
    assert_allclose(explanation.values.sum(1) + explanation.base_values, fit.predict(X[:2]))
    assert again.partial_dependence(X[:2], "flagship").attrs["twins"] == ["kind"]


@pytest.mark.slow
def test_a_summary_prints_every_column_in_a_narrow_terminal(shops):
    with pd.option_context("display.width", 80, "display.max_columns", 3):
        lines = str(shops[0].summary()).splitlines()
    assert lines[1].split() == shops[0].summary().columns.tolist()
    assert max(map(len, lines)) <= 80


@pytest.mark.slow
def test_far_ahead_an_interval_holds_the_continued_and_the_levelled_trend():
    day = np.arange(1000.0)[:, None]
    y = 100 + 0.1 * day[:, 0] + np.random.default_rng(0).normal(0, 2, 1000)
    fit, ahead = SparseBNNRegressor((), **SMALL).fit(day, y), np.array([[900.0], [3000], [-9000]])
    with pytest.warns(DataWarning, match="far outside"):
        near, later, earlier = fit.predict_interval(ahead)
    assert_allclose(near, [186, 194], atol=1)
    assert 190 < later[0] < 200 < 400 < later[1] < 470
    assert -1100 < earlier[0] < -800 < 100 < earlier[1] < 110


@pytest.mark.slow
def test_many_equal_rows_are_all_evidence():
    rng = np.random.default_rng(0)
    is_idle = np.arange(1000) < 400
    X = np.column_stack([is_idle, rng.gamma(2, 1, (1000, 2)) * ~is_idle[:, None]])
    y = np.where(is_idle, np.arange(1000) < 4, rng.random(1000) < 0.4)
    fit = SparseBNNClassifier((), 4, n_members=2, n_steps=1000, random_state=0).fit(X, y)
    assert fit.provenance_["n_rows"] == 1000
    assert_allclose(fit.predict_proba(X[:1])[0, 1], 0.01, atol=0.01)


@pytest.mark.parametrize("cause", ["a flag", "a long tail", "nothing"])
def test_only_far_targets_that_the_inputs_foretell_are_explained(cause):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=500), np.arange(500) < 4])
    X[:4, 1] *= cause == "a flag"
    X[:4, 0] += (cause == "a long tail") * np.array([-90, 40, 60, 150])
    y = X[:, 0] + 70 * (np.arange(500) < 4) * (cause != "a long tail") + rng.normal(size=500)
    y[4] = 1e9
    found = is_explained(*Inputs.learn(X, is_robust=True), y, np.arange(500) < 5)
    assert found[:6].tolist() == [cause != "nothing"] * 4 + [False] * 2

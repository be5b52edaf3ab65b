"""Outlying cells, repeated rows and gaps, before any model is fitted."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ssdl_ppl import DataWarning
from ssdl_ppl.cli import held_out
from ssdl_ppl.tables.copies import is_copy
from ssdl_ppl.tables.design import Design
from ssdl_ppl.tables.encoding import table_of
from ssdl_ppl.tables.imputation import Imputation
from ssdl_ppl.tables.inputs import Inputs
from ssdl_ppl.tables.training import TrainingData


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def design(X, new=None, is_robust=True):
    inputs, codes = Inputs.learn(X, is_robust=is_robust)
    return inputs.standardised(codes if new is None else new)


def test_clean_columns_are_only_standardised(rng):
    X = np.column_stack([rng.normal(size=500), rng.random(500) < 0.01, rng.poisson(0.1, 500)])
    X = np.column_stack([X, np.ones(500), (rng.random(500) < 0.03) * rng.gamma(3, size=500)])
    assert_array_equal(design(X), design(X, is_robust=False))


@pytest.mark.parametrize("n_rows", [20, 2000])
@pytest.mark.parametrize("outlier", [-1e12, 300, 1e6])
def test_one_cell_cannot_flatten_its_column(rng, n_rows, outlier):
    X = rng.normal(size=(n_rows, 1))
    X[3] = outlier
    found = design(X)[:, -1]
    assert np.abs(found).max() < 8
    assert np.delete(found, 3).std() > 0.5


def test_a_rare_cluster_of_huge_values_is_no_typing_error(rng):
    X = rng.normal(size=(5000, 1))
    X[:10] += 1e6
    found = design(X)[:, 0]
    assert found[:10].min() > found[10:].max() + 2


def test_far_values_level_off_smoothly(rng):
    X, new = rng.random((500, 1)), np.linspace(-20, 20, 4001)[:, None]
    slopes = np.diff(design(X, new)[:, 0]) * X.std() / 0.01
    assert_allclose(slopes[1960:2140], 1)
    assert 0 <= slopes.min() <= slopes[[0, -1]].max() < 1e-9
    assert np.abs(np.diff(slopes)).max() < 0.02


@pytest.mark.parametrize("sign", [1, -1])
def test_a_very_skewed_column_also_gives_its_ranks(rng, sign):
    logs = rng.normal(0, 3, 1000)
    inputs, codes = Inputs.learn(np.column_stack([logs, sign * np.exp(logs)]), is_robust=True)
    assert inputs.design_names == ["x0", "x1", "x1 (rank)"]
    assert inputs.owners.tolist() == [0, 1, 1]
    assert sign * np.corrcoef(inputs.standardised(codes)[:, 2], logs)[0, 1] > 0.99
    assert not inputs.ranges.is_gross_outlier(codes).any()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("law", ["exponential", "lognormal", "student", "pareto", "two apart"])
def test_no_training_value_is_levelled(rng, sign, law):
    values = {
        "exponential": rng.exponential(size=1000),
        "lognormal": rng.lognormal(0, 2, 1000),
        "student": rng.standard_t(2, 1000),
        "pareto": rng.pareto(1.5, 1000),
        "two apart": np.append(rng.normal(size=998), [200, 400]),
    }[law]
    X = sign * values[:, None]
    assert_allclose(design(X)[:, :1], (X - X.mean()) / X.std())


@pytest.mark.parametrize("n_rows", [2000, 200_000])
def test_a_long_tail_gets_its_ranks_and_a_gaussian_column_seldom_does(rng, n_rows):
    X = np.column_stack([rng.standard_t(3, n_rows), rng.normal(size=(n_rows, 20))])
    is_ranked = Inputs.learn(X, is_robust=True)[0].ranges.is_ranked
    assert is_ranked[0]
    assert is_ranked[1:].sum() <= 2


@pytest.mark.parametrize("sign", [1, -1])
def test_the_draws_of_a_far_row_run_from_the_last_value_to_beyond_its_own(sign):
    inputs, codes = Inputs.learn(sign * np.arange(1000.0)[:, None], is_robust=True)
    imputation = Imputation.of(inputs.encoding, inputs.ranges, codes, np.ones(1))
    with pytest.warns(DataWarning, match="far outside"):
        rows = Design.of(sign * np.array([[500.0], [1200], [3000]]), inputs, imputation, True)
    assert not rows.with_levelled_trends().is_incomplete.any()
    assert rows.is_incomplete.tolist() == [False, False, True]
    versions = np.vstack(list(rows.completions(np.array([2]))))
    days = sign * inputs.scaling.undo(versions)[:, 0]
    assert_allclose(np.quantile(days, [0, 0.15]), 999)
    assert 3000 < np.quantile(days, 0.85) < days.max() < 3600


def test_copies_are_those_that_pandas_finds(rng):
    table = pd.DataFrame(rng.integers(3, size=(400, 6)), dtype=float).replace(2, np.nan)
    assert 50 < table.duplicated().sum() < 350
    assert_array_equal(is_copy(list(table.to_numpy().T)), table.duplicated())


@pytest.mark.parametrize("chance", [0, 0.01])
def test_a_common_kind_of_row_is_on_both_sides_of_a_split(rng, chance):
    is_idle = np.arange(1000) < 400
    X = pd.DataFrame(rng.gamma(2, size=(1000, 3)) * ~is_idle[:, None])
    y = pd.Series(rng.random(1000) < np.where(is_idle, chance, 0.5))
    data = TrainingData(X, y, None, "classification", [], {}, "t.csv")
    assert 0.25 < is_idle[held_out._split(data, held_out._units(data), 0)[1]].mean() < 0.55


@pytest.mark.parametrize("is_grouped", [False, True])
def test_copies_stay_on_one_side_of_a_split(rng, is_grouped):
    rows = np.repeat(np.arange(200), 6)
    X = pd.DataFrame(rng.normal(size=(200, 2))[rows])
    groups = np.arange(len(rows)) // 4 if is_grouped else None
    data = TrainingData(X, X.sum(axis=1), groups, "regression", [], {}, "t.csv")
    train, test = held_out._split(data, held_out._units(data), 0)
    assert len(test)
    for units in [rows, groups][: 1 + is_grouped]:
        assert not set(units[train]) & set(units[test])


def completed(X, new):
    inputs, codes = Inputs.learn(X, is_robust=True)
    imputation = Imputation.of(inputs.encoding, inputs.ranges, codes, np.ones(X.shape[1]))
    return np.array(list(imputation.completions(inputs.encoding.codes(table_of(new)))))


def test_gaps_follow_the_conditional_law_of_a_gaussian_table(rng):
    covariance = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])
    X = pd.DataFrame(rng.multivariate_normal(np.zeros(3), covariance, 5000), columns=list("abc"))
    new = pd.DataFrame([[np.nan, 1, 1], [np.nan, np.nan, -1], [1e9, 1, 1], [0, 1, 2]])
    draws = completed(X, new.set_axis(X.columns, axis=1))
    slopes = np.linalg.solve(covariance[1:, 1:], covariance[0, 1:])
    mean, sd = slopes.sum(), np.sqrt(1 - slopes @ covariance[0, 1:])
    assert_allclose(draws.mean(0)[:, 0], [mean, -0.3, mean, 0], atol=0.06)
    assert_allclose(draws.std(0)[:, 0], [sd, 0.91**0.5, sd, 0], atol=0.06)
    assert_allclose(np.corrcoef(draws[:, 1, :2].T)[0, 1], 0.65 / (0.91 * 0.75) ** 0.5, atol=0.15)
    assert_array_equal(draws[:, :, 2], np.tile([1, -1, 1, 2], (50, 1)))


def test_a_missing_level_follows_the_shares_and_a_new_one_any_level():
    X = pd.DataFrame({"soil": ["clay"] * 80 + ["sand"] * 20})
    draws = completed(X, pd.DataFrame({"soil": [None, "peat", "sand"]}))
    assert_allclose(draws.mean(0)[:, 0], [0.2, 0.5, 1])


@pytest.mark.parametrize(("n_gaps", "is_learned"), [(2, False), (60, True)])
def test_only_a_gap_that_training_often_had_is_left_to_the_model(rng, n_gaps, is_learned):
    X = pd.DataFrame({"a": np.append(rng.normal(size=200), [np.nan] * n_gaps)})
    assert np.isnan(completed(X, X.tail(1))).all() == is_learned


def test_invented_rows_have_the_law_of_the_table_and_none_of_its_rows(rng):
    a = rng.lognormal(size=3000)
    X = pd.DataFrame({"a": a, "b": -np.log(a) + rng.normal(size=3000), "flag": 1.0 * (a > 6)})
    X["soil"] = rng.choice(["clay", "sand", None], 3000, p=[0.6, 0.3, 0.1])
    inputs, codes = Inputs.learn(X, is_robust=True)
    law = Imputation.of(inputs.encoding, inputs.ranges, codes, np.ones(4))
    drawn = law.invented(np.isnan(codes).mean(0), 20_000, rng)
    assert_allclose(np.nanmean(drawn, 0), np.nanmean(codes, 0), rtol=0.06, atol=0.03)
    assert_allclose(np.isnan(drawn).mean(0), [0, 0, 0, 0.1], atol=0.02)
    assert_allclose(np.corrcoef(np.log(drawn[:, 0]), drawn[:, 1])[0, 1], -(0.5**0.5), atol=0.04)
    assert set(drawn[:, 2]) == {0, 1}
    assert len(np.intersect1d(drawn[:, 1], codes)) == 2  # Its extremes.

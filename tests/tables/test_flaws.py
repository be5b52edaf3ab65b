"""Outlying cells, repeated rows and gaps, before any model is fitted."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ssdl_ppl.cli import held_out
from ssdl_ppl.tables.encoding import table_of
from ssdl_ppl.tables.imputation import Imputation
from ssdl_ppl.tables.inputs import Inputs
from ssdl_ppl.tables.pilot_regression import with_better_tails
from ssdl_ppl.tables.repeats import originals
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
    found = design(X)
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
@pytest.mark.parametrize(("effect", "levels_off"), [(np.asarray, False), (np.sqrt, True)])
def test_a_long_tail_levels_off_only_if_its_effect_does(rng, sign, effect, levels_off):
    sizes, other = rng.lognormal(0, 0.8, 800), rng.normal(size=800)
    inputs, codes = Inputs.learn(np.column_stack([sign * sizes, other]), is_robust=True)
    chosen = with_better_tails(inputs, codes, effect(sizes) + other + rng.normal(0, 0.2, 800))
    before, after = inputs.standardised(codes), chosen.standardised(codes)
    assert np.abs(before[:, 0]).max() > 5
    assert (np.abs(after[:, 0]).max() <= 3) == levels_off
    is_kept = (np.abs(before) < 2) | [False, True]
    assert_array_equal(after[is_kept], before[is_kept])
    assert_array_equal(np.argsort(after[:, 0]), np.argsort(before[:, 0]))


def tables(rng):
    dose, flags = rng.integers(8, size=900), rng.integers(2, size=(14, 900))
    return {
        "doses and deaths": [dose, rng.random(900) < dose / 8],
        "derived columns": [dose, dose**2, dose // 2, rng.poisson(dose)],
        "many flags": [*flags, flags[0] & flags[1]],
        "a function of one flag": [flags[0], flags[0]],
        "rounded measurements": [*rng.normal(size=(3, 900)).round(1)],
        "idle customers": [*flags[:4] * rng.random((4, 900)), flags[:4].any(0)],
    }


@pytest.mark.parametrize("name", tables(np.random.default_rng(0)))
def test_coincidences_are_no_copies(rng, name):
    columns = tables(rng)[name]
    assert pd.DataFrame(columns).T.duplicated().any()
    assert_array_equal(originals(columns), np.arange(900))


@pytest.mark.parametrize("n_rows", [110, 700])
@pytest.mark.parametrize("kind", ["numbers", "one number and a label", "answers"])
def test_copies_lead_to_their_originals(rng, kind, n_rows):
    columns = {
        "numbers": [*np.where(rng.random((4, 100)) < 0.1, np.nan, rng.normal(size=(4, 100)))],
        "one number and a label": [rng.normal(size=100), rng.choice(["no", "yes"], 100)],
        "answers": [*rng.integers(5, size=(12, 100))],
    }[kind]
    rows = np.arange(n_rows) % 100
    assert_array_equal(originals([own[rows] for own in columns]), rows)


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

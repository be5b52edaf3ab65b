"""A weight of 2 is the row twice, and a weight of 0 is the row left out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import mixed_frame

from ssdl_ppl import DataWarning, SparseBNNClassifier, SparseBNNRegressor
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators import likelihood_choice
from ssdl_ppl.estimators.rows import checked_rows
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.tables.weights import as_counts, repeated

pytestmark = pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(100, 3))
Y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100)
WEIGHTS = rng.integers(0, 4, 100)


def linear(kind=SparseBNNRegressor):
    return kind((), 2, n_members=1, n_steps=1000, random_state=0)


def test_the_design_and_the_target_are_scaled_as_repeated_rows_are():
    table, y = mixed_frame(100, 0)
    table, y, rows = table.drop(columns=["id", "remark"]), np.exp(y), np.repeat(range(100), WEIGHTS)
    weighted = checked_rows(table, y, None, RowArguments(WEIGHTS), is_robust=True)
    twice = checked_rows(table.iloc[rows], y.iloc[rows], None, is_robust=True)
    new = np.vstack([twice.codes, np.full(6, np.nan), np.full(6, -1)])
    assert_allclose(weighted.inputs.standardised(new), twice.inputs.standardised(new), atol=1e-9)
    ours = likelihood_choice.chosen(weighted.y, weighted.weights)
    assert ours.scaling == likelihood_choice.chosen(twice.y).scaling


@pytest.mark.parametrize("scale", [1, 0.01, 1e6])
def test_repeats_keep_the_weights_shares(scale):
    weights = scale * np.random.default_rng(0).exponential(size=500)
    counts = np.bincount(repeated(np.arange(500), weights), minlength=500)
    assert 500 <= counts.sum() <= 100_000
    assert np.abs(counts - counts.sum() * weights / weights.sum()).max() < 1.1


def test_a_row_of_weight_0_is_not_even_read():
    is_kept = WEIGHTS > 0
    spoiled = np.where(is_kept[:, None], X, np.nan), np.where(is_kept, Y, np.inf)
    fit = linear().fit(*spoiled, sample_weight=is_kept)
    assert_array_equal(fit.predict(X), linear().fit(X[is_kept], Y[is_kept]).predict(X))
    assert fit.score(X, Y, is_kept) == pytest.approx(fit.score(X[is_kept], Y[is_kept]))


def test_a_class_with_no_weight_is_no_class():
    y = np.where(WEIGHTS == 0, "rare", np.where(Y > 0, "high", "low"))
    fit = linear(SparseBNNClassifier).fit(X, y, sample_weight=WEIGHTS > 0)
    assert fit.classes_.tolist() == ["high", "low"]


@pytest.mark.slow
def test_weights_give_the_posterior_of_repeated_rows():
    # The heavy rows follow another line, so the weights move the mean as well as the width.
    y, rows = Y + X[:, 2] * (WEIGHTS == 3), np.repeat(range(100), WEIGHTS)
    options = {"hidden": (), "method": "mcmc", "random_state": 0}
    options["mcmc_options"] = {"n_draws": 500}
    weighted = SparseBNNRegressor(**options).fit(X, y, sample_weight=WEIGHTS)
    twice = SparseBNNRegressor(**options).fit(X[rows], y[rows])
    ours, theirs = (fit.sample_predictive(X, 4000, noise=False) for fit in (weighted, twice))
    # Each predicts with 400 draws.
    assert np.abs((ours.mean(0) - theirs.mean(0)) / theirs.std(0)).max() < 4 * np.sqrt(2 / 400)
    assert np.median(ours.std(0) / theirs.std(0)) == pytest.approx(1, abs=4 / np.sqrt(400))


def test_a_bad_weight_is_named_by_its_label():
    weights = pd.Series([1, 2, np.nan, -1] + [1] * 96, index=range(500, 600))
    with pytest.raises(InputError, match="row 502 is missing, and 1 more"):
        linear().fit(X, Y, sample_weight=weights)


@pytest.mark.parametrize(
    ("weights", "weighting", "counts"),
    [
        ([0, 0, 1, 9], "auto", [0, 0, 1, 9]),
        ([0.25, 0.25, 0.5], "auto", [2 / 3, 2 / 3, 4 / 3]),
        ([1e200, 1e200, 2e200], "relative", [2 / 3, 2 / 3, 4 / 3]),
        ([0.5, 700], "counts", [0.5, 700]),
    ],
)
def test_relative_weights_add_up_to_the_effective_number_of_rows(weights, weighting, counts):
    assert_allclose(as_counts(np.array(weights, float), weighting), counts)


def test_large_whole_weights_are_refused_until_their_meaning_is_given():
    with pytest.raises(InputError, match=r"weighting='counts'.*weighting='relative'"):
        linear().fit(X, Y, sample_weight=np.full(100, 6))
    relative = linear().set_params(weighting="relative").fit(X, Y, sample_weight=np.full(100, 6))
    assert_array_equal(relative.predict(X), linear().fit(X, Y).predict(X))


def test_copies_count_unless_they_are_dropped():
    rows = np.arange(100) % 70
    with pytest.warns(DataWarning, match="30 row.* exact copies"):
        assert linear().fit(X[rows], Y[rows]).provenance_["n_rows"] == 100
    rows = np.arange(130) % 100
    dropped = linear().set_params(repeats="drop").fit(X[rows], Y[rows])
    assert_array_equal(dropped.predict(X), linear().fit(X, Y).predict(X))

"""Counts, ordered classes and censored times in the estimators."""

from functools import cache

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import get_scorer, r2_score, roc_auc_score

import ssdl_ppl
from ssdl_ppl import (
    DataWarning,
    SparseBNNClassifier,
    SparseBNNRegressor,
    SparseBNNSurvival,
    likelihoods,
)
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators import likelihood_choice
from ssdl_ppl.estimators.rows import checked_rows

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")]

N_ROWS, LEVELS = 600, ["low", "mid", "high"]
LINEAR = {"hidden": (), "n_active": 2, "n_members": 1, "n_steps": 1000, "random_state": 0}
rng = np.random.default_rng(0)
X = rng.normal(size=(N_ROWS, 3))
DAYS, RATE = 1e4 * rng.lognormal(size=N_ROWS), 3e-4 * np.exp(0.6 * X[:, 0])
COUNTS = rng.poisson(DAYS * RATE * rng.gamma(2, 0.5, N_ROWS))
RANKS = np.digitize(2 * X[:, 0] + rng.logistic(size=N_ROWS), [-1, 1])
GRADES = pd.Categorical.from_codes(RANKS, LEVELS, ordered=True)
MEDIAN = 300 * np.exp(0.7 * X[:, 0])


def censored(times):
    ends = np.random.default_rng(1).permutation(times)
    return np.rec.fromarrays([times <= ends, np.minimum(times, ends)], names="event,time")


TIMES = censored(MEDIAN * rng.lognormal(0, 0.5, N_ROWS))


@cache
def fitted(name):
    if name == "count":
        return SparseBNNRegressor(**LINEAR).fit(X, COUNTS, exposure=DAYS)
    if name == "ordinal":
        return SparseBNNClassifier(**LINEAR).fit(X, GRADES)
    return SparseBNNSurvival(**LINEAR).fit(X, TIMES)


def test_a_count_has_its_rate_times_its_exposure():
    fit = fitted("count")
    assert isinstance(fit.likelihood_, likelihoods.NegativeBinomial)
    assert_allclose(fit.predict(X), RATE, rtol=0.25)
    assert_allclose(fit.predict(X, exposure=DAYS), DAYS * fit.predict(X), rtol=1e-9)
    assert_allclose(fit.to_sparse().predict(X), fit.predict(X), rtol=0.02)
    assert fit.predict_interval(X[:2], exposure=0).tolist() == [[0, 0], [0, 0]]


def test_a_counts_interval_draws_and_probabilities_are_of_one_law():
    fit, counts, row = fitted("count"), np.arange(400), {"X": X[:1], "exposure": 2e4}
    chances = np.exp(fit.log_predictive_density(X[[0] * 400], counts, exposure=2e4))
    assert chances.sum() == pytest.approx(1)
    ends = np.searchsorted(chances.cumsum(), [0.025, 0.975])
    assert_array_equal(fit.predict_interval(**row), [ends])
    draws = fit.sample_predictive(**row, n_draws=4000)
    assert abs(draws.mean() - counts @ chances) < 4 * stats.sem(draws[:, 0])
    tree = fit.to_arviz(X, COUNTS, n_draws=50, exposure=DAYS)
    assert tree["posterior_predictive"]["y"].mean() == pytest.approx(COUNTS.mean(), rel=0.15)
    assert tree["posterior_predictive"]["y"].dtype.kind == "i"


@pytest.mark.parametrize("method", ["score", "log_predictive_density", "importance", "to_arviz"])
def test_counts_are_not_scored_without_their_exposure(method):
    with pytest.raises(InputError, match="exposure"):
        getattr(fitted("count"), method)(X, COUNTS)


def test_counts_are_scored_at_their_exposure():
    truth = r2_score(COUNTS, DAYS * RATE)
    assert fitted("count").score(X, COUNTS, exposure=DAYS) == pytest.approx(truth, abs=0.03)


def test_rows_without_exposure():
    days, counts = np.append(DAYS, 0), np.append(COUNTS, 0)
    fit = clone(fitted("count")).fit(X[[*range(N_ROWS), 0]], counts, exposure=days)
    assert_array_equal(fit.predict(X), fitted("count").predict(X))
    with pytest.raises(InputError, match="Row 600 has an exposure of 0 but a count above 0"):
        fit.fit(X[[*range(N_ROWS), 0]], counts + 1, exposure=days)
    with pytest.raises(InputError, match="whole numbers"):
        fit.fit(X, COUNTS / 2, exposure=DAYS)


TARGETS = {
    "poisson": (True, lambda rng: rng.poisson(np.exp(1 + 0.5 * X[:, 0]))),
    "rare": (True, lambda rng: rng.poisson(0.15, N_ROWS)),
    "dispersed": (True, lambda rng: rng.negative_binomial(0.7, 0.08, N_ROWS)),
    "tens": (True, lambda rng: rng.poisson(np.exp(3.4 + 0.3 * X[:, 0]))),
    "flag": (False, lambda rng: rng.random(N_ROWS) < 0.1),
    "rating": (False, lambda rng: rng.integers(1, 6, N_ROWS)),
    "percentage": (
        False,
        lambda rng: 100 - rng.poisson(9 * rng.exponential(size=N_ROWS)).clip(0, 99),
    ),
    "price": (False, lambda rng: rng.lognormal(11, 0.5, N_ROWS).round()),
    "rounded curve": (False, lambda rng: (5 * X[:, 0] ** 2 + rng.random(N_ROWS)).round()),
    "hours or none": (False, lambda rng: (X[:, 0] > 0.5) * rng.normal(38, 6, N_ROWS).round()),
    "typing error": (False, lambda rng: np.append(rng.poisson(3, N_ROWS - 1), 30_000)),
}


@pytest.mark.parametrize("name", TARGETS)
def test_the_default_tells_counts_from_other_whole_numbers(name):
    expected, draw = TARGETS[name]
    y = draw(np.random.default_rng(0)).astype(float)
    training = checked_rows(X, y, None, is_robust=True)
    assert likelihood_choice.is_count(training, y) == expected


def test_ordered_classes_keep_their_order():
    fit = fitted("ordinal")
    assert (fit.ordered_classes_.tolist(), fit.likelihood_) == (LEVELS, likelihoods.Ordinal(3))
    assert fit.classes_.tolist() == ["high", "low", "mid"]
    truth = -np.diff(expit(2 * X[:, :1] - [-1, 1]), prepend=1, append=0)
    assert_allclose(fit.predict_proba(X), truth[:, [2, 0, 1]], atol=0.08)
    area = get_scorer("roc_auc_ovr")(fit, X, pd.Series(GRADES))
    assert area == pytest.approx(roc_auc_score(RANKS, truth, multi_class="ovr"), abs=0.02)
    assert_allclose(fit.to_sparse().predict_proba(X), fit.predict_proba(X), atol=0.08)
    likeliest = fit.sample_predictive([[-2, 0, 0], [0, 0, 0], [2, 0, 0]], 1, noise=False)
    assert likeliest.tolist() == [LEVELS]


def test_the_likelihood_decides_whether_the_order_counts():
    unordered = SparseBNNClassifier(**LINEAR, likelihood=likelihoods.Categorical(3))
    assert unordered.fit(X, GRADES).classes_.tolist() == sorted(LEVELS)
    assert unordered.ordered_classes_ is None
    ordered = SparseBNNClassifier(**LINEAR, likelihood=likelihoods.Ordinal(3))
    by_label = fitted("ordinal").predict_proba(X)
    assert_array_equal(ordered.fit(X, RANKS).predict_proba(X)[:, [2, 0, 1]], by_label)
    with pytest.raises(InputError, match="needs the order"):
        ordered.fit(X, np.asarray(GRADES))


def test_censoring_does_not_shorten_the_median():
    assert TIMES.event.mean() == pytest.approx(0.5, abs=0.05)
    assert stats.gmean(fitted("time").predict(X) / MEDIAN) == pytest.approx(1, abs=0.1)
    assert_allclose(fitted("time").to_sparse().predict(X), fitted("time").predict(X), rtol=0.02)


def test_late_entry_does_not_lengthen_the_median():
    rng = np.random.default_rng(3)
    times = MEDIAN[:, None] * rng.lognormal(0, 0.5, (N_ROWS, 50))
    entries = MEDIAN[:, None] * rng.uniform(-0.3, 2, (N_ROWS, 50)).clip(0)
    seen = np.arange(N_ROWS), (times > entries).argmax(1)
    y = pd.DataFrame({"event": True, "time": times[seen], "entry": entries[seen]})
    assert stats.gmean(y["time"] / MEDIAN) > 1.15
    fit = clone(fitted("time")).fit(X, y)
    assert stats.gmean(fit.predict(X) / MEDIAN) == pytest.approx(1, abs=0.09)


def test_curves_medians_and_densities_are_of_one_law():
    fit, row = fitted("time"), X[:1]
    times = np.r_[0, fit.predict_interval(row)[0], fit.predict(row)]
    assert_allclose(fit.predict_survival(row, times), [[1, 0.975, 0.025, 0.5]], atol=1e-6)
    lower, upper = fit.predict_survival_interval(row, times)
    assert (lower[0, 1:] < [0.975, 0.025, 0.5]).all()
    assert (upper[0, 1:] > [0.975, 0.025, 0.5]).all()
    y = pd.DataFrame({"time": 400.0, "event": [1, 0]})
    before, at, after = fit.predict_survival(row, [399.9, 400, 400.1])[0]
    expected = np.log([(before - after) / 0.2, at])
    assert_allclose(fit.log_predictive_density(X[[0, 0]], y), expected, atol=1e-5)
    draws = fit.sample_predictive(row, 4000)
    assert np.mean(draws > 400) == pytest.approx(at, abs=0.03)


def test_a_late_row_is_scored_given_that_it_lasted_until_its_entry():
    fit, y = fitted("time"), pd.DataFrame({"entry": [300, 400], "time": 400, "event": False})
    early, late = fit.predict_survival(X[:1], [300, 400])[0]
    assert_allclose(np.exp(fit.log_predictive_density(X[[0, 0]], y)), [late / early, 1], atol=0.005)


def test_partial_dependence_averages_what_predict_gives():
    """With no event in an arm, its draws' medians have a mean far above their middle."""
    arm, y = X.copy(), TIMES.copy()
    arm[:, 0] = np.arange(N_ROWS) < 30
    y.event[:30] = False
    fit = clone(fitted("time")).fit(arm, y)
    curve = fit.partial_dependence(arm, 0)
    expected = [fit.predict(np.c_[np.full(N_ROWS, x), X[:, 1:]]).mean() for x in (0, 1)]
    assert_allclose(curve["mean"], expected, rtol=1e-4)
    assert curve["mean"].between(curve["lower"], curve["upper"]).all()


def test_arviz_checks_censored_times():
    tree = fitted("time").to_arviz(X, TIMES, n_draws=100)
    assert_array_equal(tree["constant_data"]["y"], TIMES.event)
    by_draw = np.exp(tree["log_likelihood"]["y"]).mean(("chain", "draw"))
    assert_allclose(np.log(by_draw), fitted("time").log_predictive_density(X, TIMES), atol=0.3)
    az.plot_ppc_censored(tree, num_samples=5, backend="matplotlib")
    plt.close("all")


def test_times_in_the_forms_that_people_have():
    named = np.rec.fromarrays([TIMES.time, TIMES.event], names="days,died")
    assert fitted("time").score(X, named) == fitted("time").score(X, pd.DataFrame(TIMES)) > 0.75
    zero = TIMES.copy()
    zero.time[7] = 0
    with pytest.warns(DataWarning, match=r"time is 0 in row\(s\) 7"):
        assert np.isfinite(clone(fitted("time")).fit(X, zero).predict(X)).all()


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (TIMES.time, "fields or columns 'event' and 'time'"),
        (pd.DataFrame({"event": 2, "time": TIMES.time}), "row 0 has 2"),
        (pd.DataFrame({"event": 1, "time": -TIMES.time}), "time must be a number, at least 0"),
        (pd.DataFrame({"event": 0, "time": TIMES.time}), "no event"),
        (pd.DataFrame(TIMES).assign(start=0), r"field\(s\) \['start'\]"),
        (pd.DataFrame(TIMES).assign(entry=TIMES.time + 1), "entry must be .* up to the time"),
    ],
)
def test_bad_times_are_refused(y, message):
    with pytest.raises(InputError, match=message):
        SparseBNNSurvival().fit(X, y)


@pytest.mark.parametrize("name", ["count", "ordinal", "time"])
def test_each_outcome_is_saved(name, tmp_path):
    fit, y = fitted(name), {"count": COUNTS, "ordinal": GRADES, "time": TIMES}[name]
    fit.save(tmp_path / "file")
    loaded = ssdl_ppl.load(tmp_path / "file")
    assert_array_equal(loaded.predict(X), fit.predict(X))
    given = {"exposure": DAYS} if name == "count" else {}
    assert_array_equal(*(own.log_predictive_density(X, y, **given) for own in (loaded, fit)))
    assert loaded.summary().index[0] == "x0"


@pytest.mark.exhaustive
def test_the_default_finds_the_median_of_censored_weibull_times():
    times = censored(MEDIAN * np.random.default_rng(2).weibull(1.5, N_ROWS) / np.log(2) ** (2 / 3))
    fit = SparseBNNSurvival(n_steps=2000, n_members=2, random_state=0).fit(X, times)
    assert isinstance(fit.likelihood_, likelihoods.LogTime)
    assert stats.gmean(fit.predict(X) / MEDIAN) == pytest.approx(1, abs=0.1)
    assert fit.select_features() == ["x0"]


@pytest.mark.exhaustive
def test_the_default_fits_counts_and_ordered_classes():
    counts = np.random.default_rng(0).negative_binomial(2, 2 / (2 + 1e4 * RATE))
    fit = SparseBNNRegressor(random_state=0).fit(X, counts)
    assert isinstance(fit.likelihood_, likelihoods.NegativeBinomial)
    assert np.median(np.abs(fit.predict(X) / (1e4 * RATE) - 1)) < 0.1
    fit = SparseBNNClassifier(random_state=0).fit(X, GRADES)
    assert fit.likelihood_ == likelihoods.Ordinal(3, varying_gaps=True)
    assert np.abs(fit.predict_proba(X) - fitted("ordinal").predict_proba(X)).mean() < 0.03
    assert np.abs(fit.to_sparse().predict_proba(X) - fit.predict_proba(X)).mean() < 0.02

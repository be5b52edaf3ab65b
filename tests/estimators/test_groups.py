"""Group effects, against the mixed model that has a closed form."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ssdl_ppl
from ssdl_ppl import (
    GaussianSlab,
    GroupEffects,
    SparseBNN,
    SparseBNNClassifier,
    SparseBNNRegressor,
    SparseBNNSurvival,
    fit_mcmc,
    likelihoods,
)
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.groups import Groupings, group_table

pytestmark = pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")

RNG = np.random.default_rng(0)
TRAITS, EFFECTS = RNG.normal(size=(640, 3)), RNG.normal(0, 7, 640)


def pupils(school, seed):
    """One column acts. The other three describe the school, and do not."""
    x, noise = np.random.default_rng(seed).normal(size=(2, len(school)))
    return np.c_[x, TRAITS[school]], 500 + 10 * x + EFFECTS[school] + 10 * noise, school


@pytest.fixture(scope="module")
def fit():
    return SparseBNNRegressor((), random_state=0).fit(*pupils(np.arange(600) % 40, 1))


def test_idle_columns_of_the_groups_are_not_selected(fit):
    assert fit.select_features() == ["x0"]
    assert fit.feature_inclusion_[1:].mean() < 0.3


@pytest.mark.slow
def test_the_sd_and_the_effects_are_the_mixed_models(fit):
    from statsmodels.api import MixedLM, add_constant

    X, y, school = pupils(np.arange(600) % 40, 1)
    usual, found = MixedLM(y, add_constant(X[:, 0]), school).fit(), fit.group_effects()
    assert_allclose(fit.group_sd_.loc["group", "estimate"], usual.cov_re[0, 0] ** 0.5, rtol=0.1)
    expected = [own.item() for own in usual.random_effects.values()]
    assert np.sqrt(np.mean((found["estimate"] - expected) ** 2)) < 1
    assert (found["group"].tolist(), set(found["rows"])) == (list(map(str, range(40))), {15})


def test_intervals_cover_for_known_groups_and_more_widely_for_new_ones(fit):
    widths = []
    for school in (np.arange(600) % 40, np.arange(40, 640)):
        X, y, _ = pupils(school, 2)
        lower, upper = fit.predict_interval(X, 0.9, groups=school).T
        assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.04)
        widths.append(np.mean(upper - lower))
    assert widths[1] > 1.1 * widths[0]
    assert_allclose(fit.predict_interval(X, 0.9), np.c_[lower, upper])


def test_each_new_group_is_drawn_by_itself(fit):
    draws = fit.sample_predictive(np.zeros((4, 4)), 400, noise=False, groups=["a", "a", "b", None])
    assert_array_equal(draws[:, 0], draws[:, 1])
    assert np.abs(np.corrcoef(draws.T)[0, 2:]).max() < 0.2


def test_new_groups_cancel_in_a_mean_over_the_rows(fit):
    X = pupils(np.arange(600) % 40, 1)[0]
    curve = fit.partial_dependence(X, 0, n_points=3).iloc[1]
    X[:, 0] = curve["value"]
    assert curve["mean"] == pytest.approx(fit.predict(X).mean(), abs=0.1)
    assert curve["upper"] - curve["lower"] < fit.group_sd_["estimate"].item()


def test_a_saved_fit_knows_its_groups(fit, tmp_path):
    fit.save(tmp_path / "fit")
    opened, (X, y, school) = ssdl_ppl.load(tmp_path / "fit"), pupils(np.arange(30, 50), 3)
    assert_allclose(opened.predict(X, groups=school), fit.predict(X, groups=school))
    pd.testing.assert_frame_equal(opened.group_effects(), fit.group_effects())
    f = opened.to_arviz(X[:10], groups=school[:10])["posterior"]["f"].mean(("chain", "draw"))
    assert_allclose(f, fit.predict(X[:10], groups=school[:10]), atol=1)
    assert opened.score(X, y, groups=school) > opened.score(X, y)


def test_labels_are_matched_by_their_groupings_name_and_a_gap_is_a_group_by_itself():
    given = pd.DataFrame({"school": ["b", "a", None, None, "b"], "year": [1, 1, 2, 2, 2]})
    groupings, numbers = Groupings.learn(group_table(given, 5))
    assert numbers.T.tolist() == [[0, 1, 2, 3, 0], [0, 0, 1, 1, 1]]
    new = pd.DataFrame({"year": [2.0, 7, 7], "school": ["a", None, "c"]})
    assert groupings.places(group_table(new, 3)).tolist() == [[1, 5], [-3, -2], [-2, -2]]
    assert (groupings.places(group_table(new["year"], 3))[:, 0] < 0).all()
    with pytest.raises(InputError, match="must have the columns"):
        groupings.places(group_table([1, 2], 2))
    with pytest.raises(InputError, match="X has 4 rows but groups"):
        group_table(given, 4)


@pytest.mark.slow
def test_crossed_sds_have_the_posterior_that_quadrature_gives():
    rng = np.random.default_rng(0)
    groups, X = np.c_[np.arange(72) % 12, np.arange(72) // 12], rng.normal(size=(72, 1))
    y = X[:, 0] + rng.normal(0, 0.8, 12)[groups[:, 0]] + rng.normal(0, 0.5, 72)
    model = SparseBNN(1, (), active_share=1, likelihood_power=0.9, slab=GaussianSlab())
    model = model.varied(likelihood=likelihoods.Normal(0.5), groups=GroupEffects([12, 6]))
    # Short steps, so that the moves are tested and not the kernel's known bias.
    options = {"n_warmup": 300, "n_draws": 4000, "target_accept": 0.99, "progress": False}
    sds = fit_mcmc(model, X, y, model_kwargs={"groups": groups}, **options).pooled["group_sd"]

    grid = np.dstack(np.meshgrid(np.linspace(0.2, 2.2, 30), np.linspace(0.01, 0.79, 40)))
    shared = np.stack([own[:, None] == own for own in groups.T], -1)
    rest = X @ X.T + 1 + 0.25 / 0.9 * np.eye(72)
    grid = grid.reshape(-1, 2)
    logs = [stats.multivariate_normal(cov=rest + shared @ x**2).logpdf(y) - x @ x / 2 for x in grid]
    weights = np.exp(logs - np.max(logs))
    mean = np.average(grid, 0, weights)
    assert_allclose(sds.mean(0).ravel(), mean, rtol=0.05)
    assert_allclose(
        sds.std(0).ravel(), np.average((grid - mean) ** 2, 0, weights) ** 0.5, rtol=0.15
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classes", "times", "guides"])
def test_other_outcomes_have_effects_on_their_own_scale(kind):
    rng = np.random.default_rng(0)
    X, site = rng.normal(size=(1200, 2)), np.arange(1200) % 30
    effects = 1.2 * stats.zscore(rng.normal(size=30))
    f, options = X[:, 0] + effects[site], {"hidden": (), "n_members": 2, "random_state": 0}
    if kind == "classes":
        fit, y = SparseBNNClassifier(**options), f + rng.logistic(size=1200) > 0
    elif kind == "times":
        time = 50 * np.exp(f + rng.normal(size=1200))
        fit, y = SparseBNNSurvival(**options), np.rec.fromarrays([time < 150, time.clip(max=150)])
    else:
        fit, y = SparseBNNRegressor(method="svi", **options), f + rng.normal(size=1200)
    fit.fit(X, y, site)
    assert fit.group_sd_["estimate"].item() == pytest.approx(1.2, rel=0.2)
    assert np.corrcoef(fit.group_effects()["estimate"], effects)[0, 1] > 0.9
    assert fit.score(X, y, groups=site) > fit.score(X, y) + 0.05

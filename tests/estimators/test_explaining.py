"""`explain` and partial dependence across the estimators, and from the command line."""

import copy
import io
import sys
import types
from dataclasses import dataclass, fields, replace

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from support import FILES, exact_shapley, ssdl

import ssdl_ppl
from ssdl_ppl import DataWarning, SparseBNNRegressor, SparseBNNSurvival, likelihoods
from ssdl_ppl.estimators.tabular import codes_of
from ssdl_ppl.explain.fitted import Predictor
from ssdl_ppl.explain.importance import Observed
from ssdl_ppl.explain.recording import recorded
from ssdl_ppl.pac_bayes.losses import ClippedSquaredLoss
from ssdl_ppl.posterior.predictive import RowLaws

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")]
QUICK = {"n_members": 1, "n_steps": 1000, "random_state": 0}


def calls(n_rows, seed):
    """`charge` is a twin of `minutes`."""
    rng = np.random.default_rng(seed)
    minutes, town = (
        rng.normal(100, 20, n_rows),
        rng.choice(5, n_rows, p=[0.4, 0.3, 0.2, 0.07, 0.03]),
    )
    X = pd.DataFrame({"minutes": minutes, "charge": 0.2 * minutes, "$age_{$": rng.random(n_rows)})
    X["town"], X["fixed"] = np.array(["=a", "b", "$c_{$", "d", "e"])[town], 1.5
    y = 0.1 * minutes + 2 * X["$age_{$"] + np.array([0, 2, 1, 3, 3])[town]
    return X, (y + rng.normal(0, 0.3, n_rows)).rename("bill")


@pytest.fixture(scope="module")
def fitted():
    return SparseBNNRegressor((), **QUICK).fit(*calls(300, 0))


@pytest.fixture(scope="module")
def folder(fitted, tmp_path_factory):
    fitted.save((folder := tmp_path_factory.mktemp("explained")) / "model")
    calls(4, 1)[0].to_csv(folder / "rows.csv", index=False)
    return folder


def test_contributions_are_the_shapley_values_of_predict(fitted):
    X = calls(7, 1)[0].set_axis(list("abcdefg"))
    explanation = fitted.explain(X[:2].iloc[:, ::-1], X[2:], level=0.9)
    rows = X.to_numpy()
    assert_allclose(
        explanation.values[1], exact_shapley(fitted.predict, rows[1], rows[2:]), atol=1e-9
    )
    assert_allclose(explanation.base_values, fitted.predict(X[2:]).mean())
    for own in (explanation.values, explanation.lower, explanation.upper):
        assert_array_equal(own[:, 4], 0)
    assert explanation.data.equals(X[:2])
    table = explanation.to_frame().set_index(["row", "column"])
    assert table.loc["b", "town"].tolist()[:2] == [X["town"]["b"], explanation.values[1, 3]]


def test_an_interval_is_the_posteriors(fitted):
    """Against a row that differs in one column, the contribution is a difference of two means."""
    row = calls(1, 1)[0]
    both = pd.concat([row, row.assign(**{"$age_{$": 0.0})])
    draws = -np.diff(fitted.sample_predictive(both, 5000, noise=False))
    explanation = fitted.explain(both[:1], both[1:], level=0.8)
    ends = explanation.lower[0, 2], explanation.upper[0, 2]
    assert_allclose([np.mean(draws <= end) for end in ends], [0.1, 0.9], atol=0.02)


@pytest.mark.filterwarnings("ignore::ssdl_ppl.DataWarning")
def test_rows_with_unknown_cells_add_up_alone_and_after_saving(fitted, folder):
    X = calls(3, 1)[0]
    X.loc[1, "minutes"], X.loc[2, "town"] = np.nan, "new"
    explanation = fitted.explain(X)
    assert_allclose(explanation.values.sum(1) + explanation.base_values, fitted.predict(X))
    assert_allclose(explanation.base_values, fitted.predict(calls(300, 0)[0]).mean(), atol=0.02)
    again = ssdl_ppl.load(folder / "model").explain(X[1:2])
    assert_allclose([again.values, again.upper], [explanation.values[1:2], explanation.upper[1:2]])


def test_a_weight_of_two_is_the_row_twice_in_all_that_is_kept(fitted):
    (X, y), weights = calls(300, 0), np.arange(300) % 3
    codes, y, first = codes_of(fitted, X), y.to_numpy(), copy.copy(fitted)
    predictor = Predictor(*(getattr(fitted.fitted_, part.name) for part in fields(Predictor)))
    first.fitted_ = recorded(predictor, Observed(codes, y), weights)
    second = recorded(predictor, Observed(codes.repeat(weights, 0), y.repeat(weights)))
    np.testing.assert_equal(first.fitted_.to_record(), second.to_record())
    counts = first.partial_dependence(X[:5], "town").set_index("value")["count"]
    assert counts.to_dict() == pd.Series(weights).groupby(X["town"]).sum().to_dict()


def test_a_waterfall_leads_from_the_base_value_to_the_prediction(fitted):
    X = calls(2, 1)[0].assign(town="$c_{$")
    explanation = fitted.explain(X)
    figure = explanation.plot(1, n_columns=2)
    figure.savefig(io.BytesIO())
    bars = figure.axes[0].patches
    ends = [bar.get_x() + bar.get_width() for bar in bars]
    assert_allclose([bar.get_x() for bar in bars], [explanation.base_values[1], *ends[:-1]])
    assert_allclose(ends[-1], fitted.predict(X)[1])
    assert figure.axes[0].get_yticklabels()[-2].get_text() == "2 other columns"
    assert figure.axes[0].get_xlabel() == "predicted bill"
    plt.close(figure)


def test_mistakes_are_named(fitted, monkeypatch):
    X = calls(2, 1)[0]
    explanation = fitted.explain(X, X)
    monkeypatch.setitem(sys.modules, "shap", None)
    for call, message in (
        (lambda: fitted.explain(X, X[["minutes"]]), "background must be.*no column 'charge'"),
        (lambda: fitted.explain(X, X[:0]), "background must be.*no rows"),
        (lambda: fitted.explain(X, level=95), "level"),
        (lambda: explanation.plot(2), r"row must be a position in 0\.\.1"),
        (lambda: explanation.plot(0, label="yes"), "label must be"),
        (explanation.to_shap, "pip install shap"),
    ):
        with pytest.raises((ValueError, ImportError), match=message):
            call()


def test_shaps_own_plots_take_it(fitted):
    shap = pytest.importorskip("shap")
    X = calls(20, 1)[0]
    explanation = fitted.explain(X, X[:3])
    own = explanation.to_shap()
    own.feature_names = [name.strip("$") for name in own.feature_names]
    own.data[:, 3] = [name.strip("$") for name in X["town"]]
    assert_array_equal(own[3].upper_bounds, explanation.upper[3])
    for plot, part in (
        (shap.plots.waterfall, own[0]),
        (shap.plots.beeswarm, own),
        (shap.plots.bar, own),
    ):
        plt.figure()
        assert "minutes" in str(plot(part, show=False).figure.axes[0].get_yticklabels())
    plt.close("all")


def test_twins_move_together_and_the_figure_says_so(fitted, folder):
    X = calls(10, 1)[0]
    table = ssdl_ppl.load(folder / "model").partial_dependence(X, "minutes", n_points=3)
    together = [fitted.predict(X.assign(minutes=x, charge=0.2 * x)).mean() for x in table["value"]]
    assert_allclose(table["mean"], together)
    assert_allclose(table["with charge"], 0.2 * table["value"])
    alone = fitted.partial_dependence(X, "minutes", n_points=3, move_twins=False)
    assert_allclose(
        alone["mean"], [fitted.predict(X.assign(minutes=x)).mean() for x in alone.value]
    )
    assert "without its near twin charge" in alone.attrs["notes"][0]
    figure = fitted.plot_partial_dependence(X, "charge")
    assert figure.get_supxlabel() == "Moved together with its near twin minutes."
    plt.close(figure)


def test_a_figure_of_levels_has_their_counts_and_says_what_it_omits(fitted):
    X = calls(300, 0)[0]
    figure, counts = (
        fitted.plot_partial_dependence(X[:20], "town", n_points=3),
        X["town"].value_counts(),
    )
    figure.savefig(io.BytesIO())
    axes, order = figure.axes[0], ["b", "$c_{$", "=a"]
    assert [text.get_text() for text in axes.get_yticklabels()] == order
    assert [int(text.get_text()) for text in axes.child_axes[0].get_yticklabels()] == list(
        counts[order]
    )
    assert (
        f"2 rarest of 5 levels, with {counts[3:].sum()} training row(s): d, e"
        in figure.get_supxlabel()
    )
    plt.close(figure)


@pytest.mark.parametrize("name", ["v1_regressor", "v2_default_regressor", "v2_default_classifier"])
def test_a_released_file_explains_itself(name):
    opened, X = ssdl_ppl.load(FILES / f"{name}.ssdl"), np.array([[1.0, 0], [-1, 1], [0, 1]])

    def predict(X):
        if hasattr(opened, "classes_"):
            return logit(opened.predict_proba(X)[:, 1])
        return opened.predict(X)

    assert_allclose(
        opened.explain(X[:1], X[1:]).values[0], exact_shapley(predict, X[0], X[1:]), atol=1e-8
    )
    with pytest.warns(DataWarning, match="has no background"):
        explanation = opened.explain(X)
    assert_allclose(explanation.values.sum(1) + explanation.base_values, predict(X))
    table = opened.partial_dependence(X, 1)
    assert {0, 1} <= set(table["value"].astype(float))
    if name != "v1_regressor":
        assert table.drop_duplicates("value")["count"].sum() == opened.provenance_["n_rows"]


def test_a_certified_regressor_explains_its_clipped_prediction():
    opened, X = ssdl_ppl.load(FILES / "v3_regressor.ssdl"), np.array([[2.0, 0], [-2, 1], [0, 1]])
    clipped = replace(opened.fitted_.target, certified_loss=ClippedSquaredLoss(-1.0, 1.0))
    opened._keep(replace(opened.fitted_, target=clipped))
    exact = exact_shapley(opened.predict, X[0], X[1:])
    assert_allclose(opened.explain(X[:1], X[1:]).values[0], exact, atol=1e-9)


def test_a_survival_fit_explains_its_median_and_ranks_by_censored_times():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3))
    time, limit = 10 * np.exp(X[:, 0] + 0.2 * rng.normal(size=100)), 10 * np.exp(2 * X[:, 2])
    y = np.rec.fromarrays([time < limit, np.minimum(time, limit)], names="event,time")
    fitted = SparseBNNSurvival((), 2, **QUICK).fit(X, y)
    explanation = fitted.explain(X[:1], X[1:4])
    assert_allclose(explanation.values[0], exact_shapley(fitted.predict, X[0], X[1:4]), atol=1e-5)
    assert explanation.quantity == "median time"
    assert fitted.importance(X, y).query("lower > 0").index.tolist() == ["x0"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class OwnCounts(likelihoods.Likelihood):
    """It does not say what its output means."""

    target = "count"

    def distribution(self, f, latents):
        return dist.NegativeBinomial2(jnp.exp(f), 5.0)

    def exposed(self, f, exposure, xp):
        return f + xp.log(exposure)


def test_a_users_own_law_is_explained_in_the_targets_units():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3))
    y = rng.poisson(np.exp(2 + 0.5 * X[:, 0]))
    fitted = SparseBNNRegressor((), 2, likelihood=OwnCounts(), **QUICK).fit(X, y)
    mean, (lower, upper) = fitted.predict(X), fitted.predict_interval(X, noise=False).T
    assert ((lower < mean) & (mean < upper)).all()
    assert_allclose(fitted.explain(X[:2]).predictions, mean[:2])
    assert_allclose(fitted.partial_dependence(X, 2, n_points=2)["mean"], mean.mean(), rtol=0.02)
    assert_allclose(fitted.importance(X, y)["importance"]["x0"], 2 * mean.var(), rtol=0.25)
    doubled = fitted.importance(X, 2 * y, exposure=2)
    assert_allclose(doubled, 4 * fitted.importance(X, y), atol=1e-9)
    assert_allclose(fitted.feature_importances_[0], 2 * mean.var(), rtol=0.25)
    assert_allclose(fitted.to_sparse().predict(X), mean, rtol=0.02)
    with pytest.raises(ValueError, match="is for point_prediction"):
        ssdl_ppl.certify(SparseBNNRegressor(likelihood=OwnCounts()), X, y, y_range=(0, 99))


@pytest.mark.parametrize(
    ("target", "law", "expected"),
    [
        ("label", lambda f: dist.Bernoulli(logits=f), [0, 1]),
        ("amount", lambda f: dist.LogNormal(f, 1.0), np.exp([-1.5, 3.5])),
        ("real", lambda f: dist.Cauchy(f, 1.0), [-2, 3]),
        ("real", lambda f: dist.FoldedDistribution(dist.Normal(f)), [-2, 3]),
    ],
)
def test_a_draw_predicts_what_its_law_says(target, law, expected):
    body = {"target": target, "distribution": lambda self, f, latents: law(f)}
    likelihood = types.new_class("Own", (likelihoods.Likelihood,), {}, lambda own: own.update(body))
    laws = RowLaws(likelihood(), np.array([[-2.0, 3.0]]), {}, 1.0)
    assert_allclose(laws.point_prediction, [expected], rtol=1e-6)


def test_the_command_writes_tables_and_figures(fitted, folder):
    command = "explain", folder / "model", folder / "rows.csv"
    status, out, _ = ssdl(*command, "--row", 3, "--row", 1)
    table, X = pd.read_csv(io.StringIO(out)), calls(4, 1)[0]
    assert (status, table["row"].tolist()) == (0, [3] * 5 + [1] * 5)
    sums = table.groupby("row")["contribution"].sum() + table["base_value"][0]
    assert_allclose(sums, fitted.predict(X)[[0, 2]])
    assert ssdl(*command, "--out", folder / "all.parquet")[0] == 0
    towns = pd.read_parquet(folder / "all.parquet").query("column == 'town'")
    assert towns["value"].tolist() == X["town"].tolist()
    assert ssdl(*command, "--row", 2, "--out", folder / "one.png")[0] == 0
    assert plt.imread(folder / "one.png").ndim == 3
    assert ssdl(*command, "--row", 2, "--row", 4, "--out", folder / "two.pdf")[0] == 0
    assert b"/Count 2" in (folder / "two.pdf").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--row", 0], "--row must lie in 1..4"),
        (["--row", 5], "--row must lie in 1..4"),
        (["--out", "all.png"], "holds one plot"),
        (["--out", "rows.csv"], "would overwrite"),
        (["--out", "why.html"], "Cannot write .html"),
    ],
)
def test_the_command_names_a_mistake(folder, monkeypatch, options, message):
    monkeypatch.chdir(folder)
    status, out, err = ssdl("explain", "model", "rows.csv", *options)
    assert (status, out) == (2, "")
    assert message in err

"""The ArviZ export, `loo` and `compare`, on a linear model whose posterior is Gaussian."""

from dataclasses import replace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

from ssdl_ppl import (
    ApproximationWarning,
    ConvergenceWarning,
    MismatchWarning,
    SparseBNN,
    TemperingWarning,
    compare,
    fit_mcmc,
    fit_smc,
    fit_svi,
    likelihoods,
    loo,
    plot_bands,
)

plt.switch_backend("agg")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ssdl_ppl.TemperingWarning")]

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    RNG.normal(size=(40, 1)) + 0.6 * RNG.normal(size=(40, 3)), columns=["a", "$x_{1$", "c"]
)
Y = X.to_numpy() @ [1, -0.5, 0] + RNG.normal(size=40)
DESIGN = np.column_stack([X, np.ones(40)])
MODEL = SparseBNN(3, (), 4, likelihood_power=0.5, likelihood=likelihoods.Normal(1))


def exact_posterior(rows=slice(None)):
    covariance = np.linalg.inv(np.eye(4) + 0.5 * DESIGN[rows].T @ DESIGN[rows])
    return 0.5 * covariance @ DESIGN[rows].T @ Y[rows], covariance


@pytest.fixture(scope="module")
def fits():
    return {
        "mcmc": fit_mcmc(MODEL, X, Y, progress=False),
        "smc": fit_smc(MODEL, X, Y, n_particles=2048, progress=False),
        "svi": fit_svi(MODEL, X, Y, n_starts=1, progress=False),
    }


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("method", ["mcmc", "smc", "svi"])
def test_export_and_netcdf_round_trip(fits, method, tmp_path):
    with pytest.warns(TemperingWarning, match=r"α = 0\.5.*ssdl_ppl\.loo"):
        tree = fits[method].to_arviz(X, Y, n_draws=300)
    draws = tree["posterior"].to_dataset()
    assert draws.sizes["draw"] == 300
    assert draws.feature.values.tolist() == list(X)
    assert draws.coefficient.values.tolist() == [f"{name} -> f" for name in [*X, "bias"]]
    assert_allclose(
        draws.weight.sel({"layer": 1, "from": 2, "to": 0}), draws.theta[..., 2], rtol=1e-6
    )
    assert_allclose(draws.bias.sel(layer=1, to=0), draws.theta[..., 3], rtol=1e-6)
    assert_allclose(draws.f, draws.theta.values @ DESIGN.T, atol=1e-5)
    assert_allclose(tree["log_likelihood"]["y"], stats.norm.logpdf(Y, draws.f), atol=1e-4)
    assert_allclose((tree["posterior_predictive"]["y"] - draws.f).std(), 1, atol=0.03)
    assert_allclose(tree["observed_data"]["y"], Y)
    assert len(az.summary(tree, var_names=["theta"], kind="stats")) == 4
    tree.to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as again:
        assert again.equals(tree)


def test_arviz_reads_the_chains(fits):
    tree = fits["mcmc"].to_arviz(X.to_numpy(), Y, n_draws=300)
    assert az.summary(tree).filter(like="theta", axis=0)["r_hat"].astype(float).max() < 1.05
    assert {"diverging", "energy", "n_steps"} <= set(tree["sample_stats"].data_vars)
    plots = az.plot_trace(tree, var_names=["theta"]), az.plot_energy(tree), az.plot_ppc_dist(tree)
    assert all(plot.viz["figure"].item().axes for plot in plots)


def test_loo_matches_exact_refits_where_plain_loo_does_not(fits):
    exact = 0.0
    for i, row in enumerate(DESIGN):
        mean, covariance = exact_posterior(np.arange(40) != i)
        exact += stats.norm(row @ mean, np.sqrt(1 + row @ covariance @ row)).logpdf(Y[i])
    assert abs(loo(fits["mcmc"], X, Y).elpd - exact) < 0.5
    assert abs(az.loo(fits["mcmc"].to_arviz(X, Y)).elpd - exact) > 2


def test_loo_guards_its_assumptions(fits):
    with pytest.warns(ApproximationWarning):
        loo(fits["svi"], X, Y)
    with pytest.raises(ValueError, match="the very rows"):
        loo(fits["mcmc"], X, Y + 1)


def test_compare_measures_what_the_closed_form_predicts(fits):
    result = compare(fits["svi"], fits["mcmc"], X, evidence=fits["smc"])
    covariance = exact_posterior()[1]
    mean_field = 1 / np.diag(np.linalg.inv(covariance))
    ratios = np.sqrt(DESIGN**2 @ mean_field / np.diag(DESIGN @ covariance @ DESIGN.T))
    assert result.mean_error < 0.08
    assert 0 < result.noise_floor < 0.08
    assert_allclose(result.sd_ratio, np.median(ratios), atol=0.04)
    assert_allclose(result.wasserstein, np.abs(ratios - 1).mean() * np.sqrt(2 / np.pi), atol=0.04)
    kl = (np.linalg.slogdet(covariance)[1] - np.log(mean_field).sum()) / 2
    assert_allclose(result.elbo_gap, kl, atol=0.1)

    table = pd.concat([result.to_frame(), compare(fits["smc"], fits["mcmc"], X).to_frame()])
    assert table.guide.tolist() == ["moments/diagonal", "smc"]
    assert table.elbo_gap.isna().tolist() == [False, True]
    assert table.iloc[0][
        ["likelihood_power", "n_active", "seed", "reference_converged"]
    ].tolist() == [0.5, 4, 0, True]
    figure = result.plot()
    figure.canvas.draw()
    assert "$x_{1$" in [label.get_text() for label in figure.axes[2].get_yticklabels()]


def test_an_unconverged_reference_is_flagged(fits):
    with pytest.warns(ConvergenceWarning, match="not converged"):
        short = fit_mcmc(MODEL, X, Y, n_warmup=0, n_draws=5, progress=False)
    with pytest.warns(ConvergenceWarning, match="reference is unreliable"):
        assert not compare(fits["svi"], short, X).reference_converged


def exact_outputs(design):
    mean, covariance = exact_posterior()
    return design @ mean, np.sqrt(np.diag(design @ covariance @ design.T))


GRID = pd.DataFrame({"a": 0.5, "$x_{1$": 0.0, "c": np.linspace(3, -3, 40)})
GRID_MEAN, GRID_SD = exact_outputs(np.column_stack([GRID, np.ones(40)]))


@pytest.mark.filterwarnings("error")
def test_export_on_a_grid_without_y(fits, tmp_path):
    tree = fits["mcmc"].to_arviz(GRID, n_draws=300)
    assert "log_likelihood" not in tree.children
    assert tree["observed_data"]["y"].isnull().all()
    replicates = tree["posterior_predictive"]["y"]
    assert_allclose(replicates.std(("chain", "draw")), np.hypot(GRID_SD, 1), rtol=0.15)
    assert list(tree["constant_data"].data_vars) == ["c", "a", "x1", "X"]
    tree.to_netcdf(tmp_path / "grid.nc")

    def line_of(plot):
        (axes,) = plot.viz["figure"].item().axes
        return axes.get_xlabel(), *axes.lines[0].get_data()

    assert line_of(az.plot_lm(tree))[0] == "c"
    _, x, f = line_of(az.plot_lm(tree, y="f", group="posterior", smooth=False))
    assert_allclose(x, GRID["c"][::-1])
    assert np.abs((f[::-1] - GRID_MEAN) / GRID_SD).max() < 0.15


def test_plot_lm_shows_the_data(fits):
    plot = az.plot_lm(fits["svi"].to_arviz(X, Y, n_draws=300), x="c")
    points = plot.viz["figure"].item().axes[0].collections[-1].get_offsets()
    assert_allclose(points, np.column_stack([X["c"], Y]))


def test_bands_are_the_exact_intervals(fits):
    posteriors = {"_$x_{1$": fits["mcmc"], "shifted": fits["mcmc"].sample_outputs(GRID, 500) + 9}
    figure = plot_bands(posteriors, GRID, data=(X.to_numpy(), Y), column="c", level=0.8)
    figure.canvas.draw()
    (axes,) = figure.axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == list(posteriors)
    band, _, points = axes.collections
    x, edge = band.get_paths()[0].vertices.T
    found = [(edge[x == c].min(), edge[x == c].max()) for c in GRID["c"]]
    standardised = (found - GRID_MEAN[:, None]) / GRID_SD[:, None]
    assert_allclose(standardised, np.tile(stats.norm.interval(0.8), (40, 1)), atol=0.12)
    assert_allclose(axes.lines[1].get_ydata()[::-1], GRID_MEAN + 9, atol=0.2)
    assert_allclose(points.get_offsets(), np.column_stack([X["c"], Y]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"posteriors": [np.zeros((9, 40))]}, "must map labels"),
        ({"column": 3}, "one of the 3 column"),
        ({"column": "dose"}, "not 'dose'"),
        ({"level": 95}, "level must lie"),
        ({"output": 1}, "has 1 output"),
        ({"data": X}, "must be a pair"),
        ({"data": (X, Y[1:])}, "40 rows but y"),
    ],
)
def test_bands_name_a_mistake(options, message):
    with pytest.raises(ValueError, match=message):
        plot_bands(**{"posteriors": {"a": np.zeros((9, 40))}, "X": GRID} | options)


@pytest.mark.filterwarnings("error::ssdl_ppl.MismatchWarning")
def test_trees_give_what_their_posteriors_do(fits, tmp_path):
    direct = compare(fits["svi"], fits["mcmc"], X, n_draws=1200)
    fits["mcmc"].to_arviz(X, n_draws=300).to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        result = compare(fits["svi"].to_arviz(X, n_draws=1200), tree, X)
        with pytest.raises(ValueError, match="other rows than X's"):
            compare(fits["svi"], tree, GRID)
    assert_allclose(result.rows, direct.rows)
    assert_allclose(result.inclusion, direct.inclusion)
    assert (result.likelihood_power, result.mismatch, result.converged) == (0.5, None, True)


@pytest.mark.parametrize(
    ("model", "y", "mismatch"),
    [
        (replace(MODEL, likelihood_power=1.0), Y, "α (1 against 0.5)"),
        (replace(MODEL, n_active=3), Y, "the model (n_active 3 against 4)"),
        (MODEL, Y + 1, "the training data"),
    ],
)
def test_another_posterior_is_flagged(fits, model, y, mismatch):
    fit = fit_svi(model, X, y, n_starts=1, progress=False)
    for side in (fit.to_arviz(X, n_draws=300), fit):
        with pytest.warns(MismatchWarning, match="even an exact fit"):
            result = compare(side, fits["smc"], X)
        assert result.mismatch == mismatch
    assert np.isnan(result.elbo_gap)
    assert mismatch in result.plot().get_suptitle()

"""The ArviZ export, `loo` and `compare`, on a linear model whose posterior is Gaussian."""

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
    SparseBNN,
    TemperingWarning,
    compare,
    fit_mcmc,
    fit_smc,
    fit_svi,
    likelihoods,
    loo,
)

plt.switch_backend("agg")
pytestmark = pytest.mark.filterwarnings("ignore::ssdl_ppl.TemperingWarning")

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

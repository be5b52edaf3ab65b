"""A posterior that was fitted to a DataFrame reads others by their names."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import with_draws

from ssdl_ppl import (
    SparseBNN,
    compare,
    fit_mcmc,
    fit_smc,
    fit_svi,
    likelihoods,
    load,
    loo,
    select_architecture,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::ssdl_ppl.ConvergenceWarning", "ignore::ssdl_ppl.MismatchWarning"
)

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(40, 3)), columns=["dose", "age", "site"])
Y = 2 * X["dose"].to_numpy() + RNG.normal(size=40)
OTHER = X[["site", "dose", "age"]]
MODEL = SparseBNN(3, (), 1, likelihood_power=1.0, likelihood=likelihoods.Normal(1))
SLOPES = RNG.normal(2, 0.15, (400, 1))


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    path = tmp_path_factory.mktemp("named") / "fit"
    with_draws(MODEL, SLOPES * [1, 0, 0, 0], X, Y).save(path)
    return load(path)


@pytest.mark.parametrize("table", [OTHER, OTHER.assign(note="text"), X.to_numpy()])
def test_every_method_matches_by_name(fit, table):
    f = SLOPES * X["dose"].to_numpy()
    assert_allclose(fit.sample_outputs(table, 400).mean(0), f.mean(0), 1e-4)
    density = fit.log_predictive_density(table, Y, n_draws=400)
    assert_allclose(density, np.log(stats.norm(f).pdf(Y).mean(0)), 1e-4)
    tree = fit.to_arviz(table, Y)
    assert_allclose(tree["constant_data"]["dose"], X["dose"])
    assert tree["posterior"]["included"].sel(feature="dose").all()
    assert loo(fit, table, Y).elpd == loo(fit, X, Y).elpd


def test_fits_to_two_orders_are_compared_column_by_column(fit):
    other = with_draws(MODEL, SLOPES * [0, 1, 0, 0], OTHER, Y)
    for side in (other, other.to_arviz(X)):
        result = compare(fit, side, X[["age", "site", "dose"]])
        assert result.mean_error < 1e-4
        assert result.inclusion.sum(axis=1).to_dict() == {"age": 0, "site": 0, "dose": 2}


def test_absent_and_repeated_names_are_refused(fit):
    with pytest.raises(ValueError, match=r"lacks the columns \['dose'\]"):
        fit.sample_outputs(X.rename(columns={"dose": "Dose"}), 1)
    with pytest.raises(ValueError, match="two columns of one name"):
        fit.sample_outputs(X[["dose", "age", "site", "dose"]], 1)
    assert_allclose(fit.sample_outputs(pd.DataFrame(X.to_numpy()), 400), fit.sample_outputs(X, 400))


@pytest.mark.slow
def test_a_start_with_another_order_is_refused():
    with pytest.raises(ValueError, match="init was fitted to the columns in the order"):
        fit_svi(MODEL, OTHER, Y, init=fit_svi(MODEL, X, Y, n_starts=1))


@pytest.mark.parametrize(
    "fitter",
    [
        pytest.param(lambda: fit_svi(MODEL, X, Y, n_starts=1), marks=pytest.mark.slow),
        pytest.param(
            lambda: select_architecture(X, Y, [MODEL], n_starts=1).best, marks=pytest.mark.slow
        ),
        pytest.param(lambda: fit_mcmc(MODEL, X, Y, n_draws=200), marks=pytest.mark.exhaustive),
        pytest.param(lambda: fit_smc(MODEL, X, Y, n_particles=256), marks=pytest.mark.exhaustive),
    ],
    ids=["svi", "selection", "mcmc", "smc"],
)
def test_every_fitter_keeps_the_names(fitter):
    assert np.corrcoef(fitter().sample_outputs(OTHER, 400).mean(0), X["dose"])[0, 1] > 0.99

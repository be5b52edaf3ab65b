"""A fixed site is obeyed or refused by name, and no row gets another group's effect."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from scipy import stats
from support import grouped_data, grouped_model, with_draws

from ssdl_ppl import GaussianSlab, InputGates, SparseBNN, fit_mcmc, fit_smc, fit_svi, sparse_network
from ssdl_ppl.models.problem import Problem

X, Y, GROUPS = grouped_data()
PLAIN = SparseBNN(3, (), 1, likelihood_power=0.5)
GATED = SparseBNN(3, (), 1, likelihood_power=0.5, gates=InputGates(), slab=GaussianSlab("learned"))
VALUES = {
    "mask": np.array([0, 1, 0, 0]),
    "slab": np.ones(4),
    "gate": np.ones(3),
    "gate_share": 0.5,
    "slab_scale": np.ones(GATED.network.n_scales, np.float32),
}
THETAS, EFFECTS = np.eye(4)[[1]], np.array([[-2.0, 0.0, 3.0]])


@pytest.mark.parametrize("handler", [handlers.condition, handlers.substitute, handlers.do])
@pytest.mark.parametrize(
    "site", ["mask", "slab", *(pytest.param(x, marks=pytest.mark.slow) for x in [*VALUES][2:])]
)
def test_a_fixed_site_of_the_network_is_refused_by_name(handler, site):
    model = handler(PLAIN if site in ("mask", "slab") else GATED, {site: VALUES[site]})
    for fitter in (fit_svi, fit_mcmc, fit_smc):
        with pytest.raises(ValueError, match=f"fixes the network's site '{site}'"):
            fitter(model, X, Y)


def test_so_is_one_of_a_named_network_or_around_the_fitter():
    model = handlers.condition(grouped_model, {"net_mask": VALUES["mask"]})
    with pytest.raises(ValueError, match="site 'net_mask'"):
        fit_svi(model, X, Y, model_kwargs=GROUPS)
    with handlers.condition(data=VALUES), pytest.raises(ValueError, match="fixes the site 'mask'"):
        fit_svi(PLAIN, X, Y)


def test_another_site_is_fixed_by_condition_and_not_by_substitute():
    dense = SparseBNN(3, (), 4, likelihood_power=0.5)
    model = handlers.condition(dense, {"noise_sd": 2.0, "mask": np.ones(4, int)})
    found = with_draws(model, THETAS, X, Y).log_predictive_density(X, Y, n_draws=1)
    assert_allclose(found, stats.norm(X[:, 1], 2).logpdf(Y), 1e-5)
    with pytest.raises(ValueError, match=r"'noise_sd'.*handlers\.condition"):
        Problem.of(handlers.substitute(PLAIN, {"noise_sd": 2.0}), X, Y).structure()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"group": [0, 4], "n_groups": 5}, r"'effect' was fitted with the shape \(3,\).*\(5,\)"),
        ({"group": [0, 3]}, "index 3 is out of bounds"),
        ({"group": [0, -1]}, "group holds the index -1"),
    ],
)
def test_a_new_group_is_refused(given, message):
    fit = with_draws(grouped_model, THETAS, X, Y, GROUPS, effect=EFFECTS)
    known = fit.sample_outputs(X[:2], 1, model_kwargs={"group": [2, 0]})
    assert_allclose(known[0], X[:2, 1] + [3, -2], 1e-5)
    for y in (None, Y[:2]):
        with pytest.raises(ValueError, match=message):
            fit.to_arviz(X[:2], y, model_kwargs=given)


def test_a_fit_refuses_a_group_past_its_plate():
    with pytest.raises(ValueError, match="index 3 is out of bounds"):
        fit_svi(grouped_model, X, Y, model_kwargs=GROUPS | {"group": GROUPS["group"] + 1})


def test_a_model_may_answer_for_unknown_groups_itself():
    def model(X, y=None, *, group, n_groups):
        effect = numpyro.sample("effect", dist.Normal().expand([n_groups]))
        own = jnp.where(group < 0, 0, effect[jnp.maximum(group, 0)])
        f = numpyro.deterministic("f", sparse_network(None, X, hidden=(), n_active=1) + own)
        numpyro.sample("y", dist.Normal(f), obs=y)

    fit = with_draws(model, THETAS, X, Y, GROUPS, effect=EFFECTS)
    found = fit.sample_outputs(X[:2], 1, model_kwargs={"group": [-1, 2]})
    assert_allclose(found[0], X[:2, 1] + [0, 3], 1e-5)

"""`compare` on draws that our fitters did not make, and on draws whose law is known."""

import arviz as az
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from scipy.signal import lfilter

from ssdl_ppl import (
    ConvergenceWarning,
    MismatchWarning,
    SparseBNN,
    SparseNUTS,
    compare,
    fit_svi,
    likelihoods,
)
from ssdl_ppl.analysis.comparison import compare_draws
from ssdl_ppl.analysis.function_draws import FunctionDraws

plt.switch_backend("agg")
pytestmark = pytest.mark.filterwarnings(
    "error::ssdl_ppl.MismatchWarning", "error::ssdl_ppl.ConvergenceWarning"
)

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(2, 40, 3))
Y = X @ [1, -0.5, 0] + RNG.normal(size=40)
MODEL = SparseBNN(3, (), 4, likelihood_power=0.5, likelihood=likelihoods.Normal(1))


def exact_draws(rows):
    """Of f, under the Gaussian posterior of MODEL."""
    design = np.column_stack([X, np.ones(40)])
    covariance = np.linalg.inv(np.eye(4) + 0.5 * design.T @ design)
    mean = 0.5 * covariance @ design.T @ Y
    theta = np.random.default_rng(1).multivariate_normal(mean, covariance, 4000)
    return theta[:, :3] @ rows.T + theta[:, 3:]


def run(kernel, *args, **kwargs):
    mcmc = MCMC(kernel, num_warmup=200, num_samples=2000, progress_bar=False)
    mcmc.run(jax.random.key(0), *args, **kwargs)
    return mcmc


def assert_agree(result):
    assert result.mean_error < 3 * result.noise_floor < 0.2
    assert 0.9 < result.worst_sd_ratio <= result.sd_ratio < 1.1


@pytest.fixture(scope="module")
def guide():
    return fit_svi(MODEL, X, Y, n_starts=1, progress=False)


def test_the_worst_rows_are_found_where_the_median_is_right():
    fit, reference = np.random.default_rng(0).normal(size=(2, 4000, 40))
    fit[:, 7] *= 0.4
    fit[:, 21] -= 1.5
    result = compare(fit, reference.reshape(4, 1000, 40), X)
    assert (result.worst_sd_row, result.worst_mean_row) == (7, 21)
    found = result.to_frame().loc[0, ["sd_ratio", "worst_sd_ratio", "worst_mean_error"]]
    assert_allclose(found.tolist(), [1, 0.4, 1.5], atol=0.06)
    assert result.worst_rows.index[0] == 7
    assert result.worst_rows.loc[21, "error"] == -result.worst_mean_error
    assert np.isnan([result.inclusion_error, result.elbo_gap, result.likelihood_power]).all()
    figure = result.plot()
    assert [[text.get_text() for text in a.texts] for a in figure.axes] == [["row 21"], ["row 7"]]
    plt.close(figure)


def test_several_outputs_and_a_certain_row():
    fit, reference = np.random.default_rng(0).normal(size=(2, 2000, 40, 2))
    fit[:, 7, 1] *= 0.4
    fit[:, 0], reference[:, 0] = 0.1, 0.1
    result = compare(fit, reference, X)
    assert result.worst_sd_row == 7
    assert result.worst_rows["output"].iloc[0] == 1
    assert_allclose([result.worst_sd_ratio, result.noise_floor], [0.4, 0.001**0.5], rtol=0.08)


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_the_noise_floor_is_the_error_between_draws_of_one_law(correlation):
    """A mean of n steps of an AR(1) chain has (1 + ρ) / (1 - ρ) / n times a step's variance."""
    rng = np.random.default_rng(0)
    chains = lfilter(
        [(1 - correlation**2) ** 0.5], [1, -correlation], rng.normal(size=(4, 1100, 400)), 1
    )
    result = compare(rng.normal(size=(2000, 400)), chains[:, 100:], np.zeros((400, 1)))
    floor = np.sqrt(1 / 2000 + (1 + correlation) / (1 - correlation) / 4000)
    assert_allclose(result.noise_floor, floor, rtol=0.05)
    assert_allclose(result.mean_error, floor, rtol=0.12)


def test_the_noise_floor_of_a_guide_against_runs_of_particles():
    rng = np.random.default_rng(0)
    guide = FunctionDraws(2 * rng.normal(size=(1, 1000, 400, 1)), "guide", "none", verdict="")
    # Each run has 20 ancestors, whose copies lie in no order.
    particles = rng.permuted(rng.normal(size=(8, 20, 400, 1)).repeat(10, 1), axis=1)
    runs = FunctionDraws(particles, "smc", "runs", verdict="")
    floor = compare_draws(guide, runs, np.zeros((400, 1))).noise_floor
    assert_allclose(floor, np.sqrt(4 / 1000 + 1 / 160), rtol=0.05)


def test_chains_that_disagree_or_diverge_are_flagged():
    chains = np.random.default_rng(0).normal(size=(4, 300, 40))
    apart = chains + np.arange(4)[:, None, None]
    with pytest.warns(ConvergenceWarning, match="reference is unreliable.*R-hat reaches"):
        result = compare(chains, apart, X)
    assert (result.converged, result.reference_converged) == (True, False)
    tree = az.from_dict(
        {"posterior": {"f": chains}, "sample_stats": {"diverging": chains[..., 0] > 0}}
    )
    with pytest.warns(ConvergenceWarning, match="diverged"):
        compare(chains, tree, X)


def test_a_tree_gives_the_group_that_has_the_rows():
    trained, predicted = np.split(np.random.default_rng(0).normal(size=(2, 300, 45)), [40], 2)
    tree = az.from_dict({"posterior": {"f": trained}, "predictions": {"f": predicted}})
    assert compare(tree, trained, X).mean_error == compare(tree, predicted, X[:5]).mean_error == 0
    rows_first = tree["posterior"]["f"].transpose(..., "chain", "draw")
    assert compare(rows_first, trained, X).mean_error == 0
    tree = az.from_dict({"posterior": {"f": trained}, "predictions": {"f": trained + 1}})
    with pytest.raises(ValueError, match="a different f in each"):
        compare(tree, trained, X)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (np.ones((40, 300)), r"\(draws, 40\) or \(chains, draws, 40\), not \(40, 300\)"),
        (np.ones(40), r"not \(40,\)"),
        (np.ones((1, 40)), "gives 1 draw"),
        (np.full((9, 40), np.nan), "NaN"),
        (np.ones((9, 40)), "all the same"),
        (np.ones((9, 40, 2)), "differ in size: 1 and 2"),
        ({"f": np.ones((9, 40))}, "or an array of draws of f, not dict"),
        (az.from_dict({"posterior": {"g": np.ones((1, 9))}}), "no variable f"),
        (MCMC(NUTS(MODEL), num_warmup=1, num_samples=1), "Call its run method"),
    ],
)
def test_what_cannot_be_compared_is_refused(fit, message):
    with pytest.raises(ValueError, match=message):
        compare(exact_draws(X), fit, X)


@pytest.mark.slow
def test_nuts_on_a_dense_network_is_run_at_new_rows(guide):
    """As many rows as it was trained on, so that its stored f would pass for theirs."""
    dense = handlers.block(handlers.substitute(MODEL, {"mask": np.ones(4, int)}), hide=["mask"])
    mcmc = run(NUTS(dense), jnp.asarray(X), jnp.asarray(Y))
    assert_agree(result := compare(mcmc, exact_draws(NEW), NEW))
    assert (result.guide, result.likelihood_power, result.n_active) == ("NUTS", 0.5, 4)
    assert compare(guide, mcmc, NEW).mismatch is None
    assert_agree(compare(az.from_numpyro(mcmc), exact_draws(X), X))


def test_a_model_of_any_signature_and_without_f(guide):
    def regression(power, target, offset, inputs):
        theta = numpyro.sample("theta", dist.Normal().expand([4]).to_event(1))
        with numpyro.plate("rows", len(inputs)), handlers.scale(scale=power):
            numpyro.sample("obs", dist.Normal(inputs @ theta[:3] + theta[3] + offset), obs=target)

    mcmc = run(NUTS(regression), 0.5, Y, np.zeros(40), inputs=X)
    assert_agree(compare(exact_draws(X), mcmc, X))
    with pytest.raises(ValueError, match="'offset' for each training row"):
        compare(exact_draws(NEW), mcmc, NEW)
    offset = np.arange(5.0)
    assert_agree(
        compare(exact_draws(NEW[:5]) + offset, mcmc, NEW[:5], model_kwargs={"offset": offset})
    )
    with pytest.raises(ValueError, match="no argument of its model takes inputs with 2 column"):
        compare(exact_draws(NEW[:5]), mcmc, NEW[:5, :2])
    with pytest.warns(MismatchWarning, match=r"differ in the model \(SparseBNN against regression"):
        compare(guide, mcmc, X)


@pytest.mark.slow
def test_an_mcmc_has_no_effect_for_a_new_group():
    def model(X, y, group):
        effect = numpyro.sample("effect", dist.Normal().expand([2]).to_event(1))
        numpyro.sample("y", dist.Normal(effect[group]), obs=y)

    mcmc = run(NUTS(model), X, Y, np.arange(40) % 2)
    with pytest.raises(ValueError, match="index 2 is out of bounds"):
        compare(exact_draws(NEW[:2]), mcmc, NEW[:2], model_kwargs={"group": np.array([1, 2])})


@pytest.mark.slow
def test_our_kernel_under_numpyros_mcmc(guide):
    mcmc = run(SparseNUTS(MODEL, n_temperatures=1), X, y=Y)
    assert_agree(compare(exact_draws(NEW[:5]), mcmc, NEW[:5]))
    result = compare(guide, mcmc, X)
    assert (result.mismatch, result.inclusion_error) == (None, 0)
    with pytest.warns(MismatchWarning, match="differ in the training data"):
        compare(fit_svi(MODEL, X, -Y, n_starts=1, progress=False), mcmc, X)

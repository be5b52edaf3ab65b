"""Users' own models, and NumPyro's own tools, against the closed forms of a linear model."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, DiscreteHMCGibbs, HMCGibbs, Trace_ELBO
from numpyro.infer.autoguide import AutoDelta, AutoLaplaceApproximation, AutoNormal
from scipy import special, stats
from support import grouped_data, grouped_model, with_draws

import ssdl_ppl
from ssdl_ppl import (
    SparseBNN,
    SparseNUTS,
    SpikeSlabGuide,
    as_posterior,
    fit_mcmc,
    fit_smc,
    fit_svi,
    likelihoods,
    loo,
    sparse_network,
)
from ssdl_ppl.io import storage
from ssdl_ppl.mcmc.tempered.density import JointDensity
from ssdl_ppl.models.problem import Problem

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ssdl_ppl.TemperingWarning")]

KEY, POWER = jax.random.key(0), 0.5
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 1))
Y = 0.8 * X[:, 0] + RNG.normal(size=60)
DESIGN = np.c_[X, np.ones(60)]
COVARIANCE = np.linalg.inv(np.eye(2) + POWER * DESIGN.T @ DESIGN)
MEAN = POWER * COVARIANCE @ DESIGN.T @ Y
LOG_Z = (
    POWER * stats.norm(DESIGN @ MEAN).logpdf(Y).sum()
    + stats.norm.logpdf(MEAN).sum()
    - stats.multivariate_normal(MEAN, COVARIANCE).logpdf(MEAN)
)


def line(X):
    return sparse_network(None, X, hidden=(), n_active=2)


def subsampled(X, y=None):
    plate = numpyro.plate("rows", len(X), subsample_size=20)
    with plate as rows:
        X, y = X[rows], None if y is None else y[rows]
    f = numpyro.deterministic("f", line(X))
    with plate, handlers.scale(scale=POWER):
        numpyro.sample("y", dist.Normal(f), obs=y)


def any_fit(model, X, y, **model_kwargs):
    """A posterior whose guide is as it starts. What is read off its draws needs no training."""
    problem = Problem.of(model, X, y, model_kwargs)
    params = SpikeSlabGuide(model).build(problem.structure()).initial_params(np.ones)
    params = {name: value + 0.5 for name, value in params.items()}
    return as_posterior(model, SpikeSlabGuide(model), params, X, y, model_kwargs=model_kwargs)


def test_a_subsampled_model_is_scored_on_all_rows():
    fit = fit_svi(subsampled, X, Y, n_starts=1, n_steps=30_000, progress=False)
    assert -3 * fit.elbo_se < LOG_Z - fit.elbo < 0.1
    assert_allclose(fit.sample_outputs(X[:5], 4000).mean(0), DESIGN[:5] @ MEAN, atol=0.05)
    spread = np.sqrt(1 + np.diag(DESIGN @ COVARIANCE @ DESIGN.T))
    expected = stats.norm(DESIGN @ MEAN, spread).logpdf(Y)
    assert_allclose(fit.log_predictive_density(X, Y, n_draws=20_000), expected, atol=0.1)


def test_the_samplers_density_has_all_rows():
    problem = Problem.of(subsampled, X, Y)
    point = jax.jit(JointDensity.of(problem, problem.structure()).prior_draw)(KEY)
    expected = POWER * stats.norm(DESIGN @ point.active[0].values).logpdf(Y).sum()
    assert_allclose(point.log_likelihood, expected, rtol=1e-5)


@pytest.mark.exhaustive
def test_the_samplers_take_a_subsampled_model():
    assert fit_smc(subsampled, X, Y, progress=False).log_evidence == pytest.approx(LOG_Z, abs=0.1)
    stock = MCMC(SparseNUTS(subsampled), num_warmup=300, num_samples=2000, progress_bar=False)
    stock.run(KEY, X, Y)
    ours = fit_mcmc(subsampled, X, Y, progress=False).sample_outputs(X, 2000)
    for f in (ours, stock.get_samples()["f"]):
        assert_allclose(f.mean(0), DESIGN @ MEAN, atol=0.06)


LIMIT = 0.8
CENSORED, CLIPPED = Y > LIMIT, np.minimum(Y, LIMIT)
THETAS = RNG.normal([0.8, 0], 0.15, (400, 2))


def censored_terms(thetas):
    law = stats.norm(thetas @ DESIGN.T)
    return np.where(CENSORED, law.logsf(LIMIT), law.logpdf(Y))


def censored_model(add_term, term_power=POWER):
    def model(X, y, *, censored, centre):
        f, is_censored = line(X), censored
        # Terms of the prior: one has as many entries as three new rows, and one reads the rows.
        numpyro.factor("pull", -((numpyro.param("knob", np.ones(3)) - centre) ** 2))
        numpyro.factor("flatness_prior", -(f**2))
        rows = numpyro.plate("rows", len(X))
        with rows, handlers.scale(scale=POWER), handlers.mask(mask=~is_censored):
            numpyro.sample("y", dist.Normal(f), obs=y)
        with handlers.scale(scale=term_power):
            add_term(rows, is_censored, norm.logsf(y, f))

    return model


def masked_factor(rows, is_censored, log_tail):
    with rows, handlers.mask(mask=is_censored):
        numpyro.factor("tail", log_tail)


def bare_factor(rows, is_censored, log_tail):
    numpyro.factor("tail", jnp.where(is_censored, log_tail, 0))


def masked_site(rows, is_censored, log_tail):
    with rows, handlers.mask(mask=is_censored):
        numpyro.sample("tail", dist.Bernoulli(jnp.exp(log_tail)), obs=1)


def summed_factor(rows, is_censored, log_tail):
    numpyro.factor("tail", (is_censored * log_tail).sum())


def censored_fit(*args, thetas=THETAS):
    given = {"censored": CENSORED, "centre": np.zeros(3)}
    return with_draws(censored_model(*args), thetas, X, CLIPPED, given)


@pytest.mark.parametrize("add_term", [masked_factor, bare_factor, masked_site])
def test_a_censoring_term_is_part_of_the_predictive_density(add_term):
    fit, rows = censored_fit(add_term), [*np.flatnonzero(CENSORED)[:2], np.argmin(Y)]
    found = fit.log_predictive_density(
        X[rows], CLIPPED[rows], n_draws=400, model_kwargs={"censored": CENSORED[rows]}
    )
    assert_allclose(found, special.logsumexp(censored_terms(THETAS), 0, 1 / 400)[rows], atol=1e-4)


@pytest.mark.parametrize("term_power", [POWER, 2.0])
def test_arviz_and_loo_have_the_censoring_term_and_each_terms_power(term_power):
    powers = np.where(CENSORED, term_power, POWER)
    axis = np.linspace(-1, 1, 121)
    grid = np.stack(np.meshgrid(axis + 0.8, axis), -1).reshape(-1, 2)
    terms = censored_terms(grid)
    log_posterior = terms @ powers + stats.norm.logpdf(grid).sum(1)
    left_out = special.log_softmax(log_posterior[:, None] - powers * terms, axis=0)
    thetas = np.random.default_rng(0).choice(grid, 4000, p=special.softmax(log_posterior))
    fit = censored_fit(masked_factor, term_power, thetas=thetas)
    assert_allclose(loo(fit, X, CLIPPED).elpd_i, special.logsumexp(left_out + terms, 0), atol=0.03)
    found = fit.to_arviz(X, CLIPPED)["log_likelihood"]["y"][0]
    assert_allclose(found, censored_terms(thetas), atol=1e-4)


def test_a_factor_that_is_one_sum_is_refused():
    with pytest.raises(ValueError, match=r"'tail' depends on the data.* an entry for each row"):
        censored_fit(summed_factor).log_predictive_density(X, CLIPPED)


def test_a_masked_loss_is_no_density():
    def model(X, y):
        f = line(X)
        with handlers.mask(mask=y > 0):
            numpyro.factor("loss", -abs(y - f))

    assert not Problem.of(model, X, Y).structure().has_density


def test_the_training_rows_arguments_serve_only_those_rows(tmp_path):
    X, y, given = grouped_data()
    fit = any_fit(grouped_model, X, y, **given)
    fit.save(path := tmp_path / "fit")
    f, reversed_groups = fit.sample_outputs(X, 3), {"group": given["group"][::-1]}
    for own in (fit, ssdl_ppl.load(path, model=grouped_model)):
        assert_allclose(own.sample_outputs(jnp.asarray(X), 3), f)
        again = own.sample_outputs(X[::-1], 3, model_kwargs=reversed_groups)
        assert_allclose(again, f[:, ::-1], atol=1e-6)
        for other in (X[::-1], X[:1]):
            with pytest.raises(ValueError, match=r"\['group'\] have an entry for each of its 60"):
                own.sample_outputs(other, 3)
    with pytest.raises(ValueError, match="X has 4 rows but group has 1"):
        fit.sample_outputs(X[:4], 3, model_kwargs={"group": [0]})
    assert fit.likelihood_power(fit.context.blank_problem()) == 0.5

    kind, record = storage.read(path)
    del record["setting"]["x_hash"]
    with mock.patch.object(storage, "FORMAT_VERSION", 2):
        storage.write(path, kind, record)
    older = ssdl_ppl.load(path, model=grouped_model)
    assert older.problem(X, y, None).digest() == fit.context.data_hash
    with pytest.raises(ValueError, match="Pass them again"):
        older.sample_outputs(X[::-1], 3)


def dense(model):
    return handlers.block(handlers.substitute(model, {"mask": np.ones(2, int)}), hide=["mask"])


def test_a_laplace_approximation_gives_its_gaussian():
    guide = AutoLaplaceApproximation(dense(subsampled))
    fit = as_posterior(subsampled, guide, {"auto_loc": MEAN}, X, Y)
    # The posterior is Gaussian, so every draw has the same weight.
    assert fit.elbo == pytest.approx(LOG_Z, abs=1e-3)
    assert_allclose(np.cov(fit.sample_coefficients(4000).T), COVARIANCE, atol=0.003)
    assert fit.label == "AutoLaplaceApproximation"


def test_a_point_mass_is_refused():
    guide = AutoDelta(dense(subsampled))
    handlers.seed(guide, 0)(X, Y)
    with pytest.raises(ValueError, match=r"point mass at \['slab'\].* no ELBO"):
        as_posterior(subsampled, guide, {"slab_auto_loc": MEAN}, X, Y)
    flat = AutoLaplaceApproximation(dense(subsampled), hessian_fn=lambda f, x: -jnp.eye(2))
    with pytest.raises(ValueError, match="not positive definite"):
        as_posterior(subsampled, flat, {"auto_loc": MEAN}, X, Y)


def bnn(n_active):
    return SparseBNN(1, (), n_active, likelihood_power=POWER, likelihood=likelihoods.Normal(1))


@pytest.mark.parametrize(
    "start",
    [
        lambda model: NUTS(model).init(KEY, 1, None, (X, Y), {}),
        lambda model: DiscreteHMCGibbs(NUTS(model)).init(KEY, 1, None, (X, Y), {}),
        lambda model: handlers.seed(AutoNormal(model), 0)(X, Y),
    ],
    ids=["NUTS", "DiscreteHMCGibbs", "AutoNormal"],
)
def test_numpyros_algorithms_refuse_an_exact_mask(start):
    with pytest.raises((RuntimeError, ValueError, AssertionError), match=r"[Dd]iscrete"):
        start(bnn(1))


def test_trace_elbo_warns_of_the_mask():
    svi = SVI(bnn(1), SpikeSlabGuide(bnn(1)), optax.adam(0.01), Trace_ELBO())
    with pytest.warns(UserWarning, match="Trace_ELBO.*discrete"):
        jax.eval_shape(lambda: svi.init(KEY, X, Y))


@pytest.mark.parametrize(
    "kernel",
    [
        lambda model: NUTS(handlers.condition(model, {"mask": np.ones(2, int)})),
        pytest.param(lambda model: NUTS(dense(model)), marks=pytest.mark.exhaustive),
        pytest.param(
            lambda model: HMCGibbs(NUTS(model), lambda **_: {"mask": jnp.ones(2, int)}, ["mask"]),
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_nuts_samples_a_network_whose_mask_is_given(kernel):
    mcmc = MCMC(kernel(bnn(2)), num_warmup=200, num_samples=2000, progress_bar=False)
    mcmc.run(KEY, X, Y)
    assert_allclose(mcmc.get_samples()["slab"].mean(0), MEAN, atol=0.02)

"""A user's code that reads something which then changes. No earlier result may stand in for it."""

import os
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import with_draws

from ssdl_ppl import (
    MismatchWarning,
    SparseBNN,
    compare,
    fit_smc,
    fit_svi,
    likelihoods,
    run_study,
    select_architecture,
    sparse_network,
)
from ssdl_ppl.models.problem import Problem, log_terms

pytestmark = pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 1))
Y = 2 * X[:, 0] + RNG.normal(size=60)
THETAS = RNG.normal(size=(8, 2))
SHIFT = 0.0


def shifted(shift, sd=lambda: 1.0):
    def model(X, y=None):
        f = numpyro.deterministic("f", sparse_network(None, X, hidden=(), n_active=2) + shift())
        numpyro.sample("y", dist.Normal(f, sd()), obs=y)

    return model


def by_global(patch):
    return lambda: SHIFT, lambda: patch.setitem(globals(), "SHIFT", 3.0)


def by_attribute(patch):
    settings = SimpleNamespace(shift=0.0)
    return lambda: settings.shift, lambda: setattr(settings, "shift", 3.0)


def by_array(patch):
    settings = SimpleNamespace(values=np.zeros(5000))
    return lambda: jnp.sum(settings.values), lambda: settings.values.put(2500, 3.0)


def by_device_array(patch):
    values = jnp.zeros(5000)

    def change():
        nonlocal values
        values = values.at[2500].set(3.0)

    return lambda: jax.jit(lambda: values.sum())(), change


@jax.jit
def log_likelihood(problem):
    return log_terms(problem.trace({"mask": 1, "slab": jnp.array([1.0, 0.0])})[0])[1]


class Shifted(likelihoods.Likelihood):
    def __init__(self, shift):
        self.shift = shift

    def distribution(self, f, latents):
        return dist.Normal(f + self.shift())


def with_likelihood(shift):
    return SparseBNN(1, (), 2, likelihood_power=1.0, likelihood=Shifted(shift))


@pytest.mark.parametrize("reader", [by_global, by_attribute, by_array, by_device_array])
def test_compiled_code_is_shared_until_the_model_changes(reader, monkeypatch):
    shift, change = reader(monkeypatch)
    problem = partial(Problem.observed, shifted(shift), X, Y, None)
    assert jax.tree.structure(problem()) == jax.tree.structure(problem())
    assert_allclose(log_likelihood(problem()), stats.norm(X[:, 0]).logpdf(Y).sum(), 1e-5)
    change()
    assert_allclose(log_likelihood(problem()), stats.norm(X[:, 0] + 3).logpdf(Y).sum(), 1e-5)


def test_the_data_may_be_refilled():
    y, model = Y.copy(), shifted(lambda: 0.0)
    holder = jax.jit(lambda: jnp.sum(y))
    holder()
    y += 3
    found = log_likelihood(Problem.observed(model, X, y, None))
    assert_allclose(found, stats.norm(X[:, 0]).logpdf(Y + 3).sum(), 1e-5)


def test_large_whole_numbers_reach_the_model():
    def model(X, y=None, *, sizes, unit):
        f = sparse_network(None, X, hidden=(), n_active=2) + jnp.log(sizes) - jnp.log(unit)
        numpyro.sample("y", dist.Normal(f), obs=jnp.log(y))

    y, given = np.full(60, 10**11), {"sizes": np.full(60, 10**12), "unit": np.int64(10**10)}
    expected = stats.norm(X[:, 0] + np.log(100)).logpdf(np.log(y))
    assert_allclose(log_likelihood(Problem.observed(model, X, y, given)), expected.sum(), 1e-5)
    fit = with_draws(model, np.array([[1.0, 0.0]]), X, y, given)
    assert_allclose(fit.log_predictive_density(X, y, n_draws=1), expected, 1e-5)


def test_a_likelihoods_array_may_be_refilled():
    class Known(likelihoods.Likelihood):
        def distribution(self, f, latents):
            return dist.Normal(f, self.sds[0])

    law = Known()
    law.sds = np.ones(1)
    for law.sds[0] in (1.0, 3.0):
        assert_allclose(law.row_scores(0 * Y, {}, Y, 60), stats.norm.logpdf(Y, 0, law.sds), 1e-5)


def test_an_activation_and_a_loss_count_by_what_they_read(monkeypatch):
    shift, change = by_attribute(monkeypatch)
    loss = likelihoods.Gibbs(lambda f, y: (y - f - shift()) ** 2, 10)
    models = [
        SparseBNN(1, (2,), 2, likelihood_power=1.0, activation=lambda u: jnp.tanh(u + shift())),
        SparseBNN(1, (), 2, likelihood_power=1.0, likelihood=loss),
    ]
    monkeypatch.setattr(jax, "clear_caches", partial((cleared := []).append, True))
    before = [Problem.of(model, X, Y).code_digest() for model in models * 2]
    assert (before[:2], cleared) == (before[2:], [])
    change()
    assert not {Problem.of(model, X, Y).code_digest() for model in models} & set(before)
    assert len(cleared) == 2


def test_a_fit_refuses_what_a_later_change_would_falsify():
    read = {"shift": 0.0, "sd": 1.0}
    model = shifted(lambda: read["shift"], lambda: read["sd"])
    first = with_draws(model, THETAS, X, Y)
    read["sd"] = 2.0
    second = with_draws(model, THETAS, X, Y)
    with pytest.warns(MismatchWarning, match="an earlier model"):
        assert compare(first, second, X).mean_error == 0
    with pytest.raises(ValueError, match="no longer the one that was fitted"):
        first.log_predictive_density(X, Y)
    read["shift"] = 1.0
    with pytest.raises(ValueError, match="no longer the one that was fitted"):
        second.sample_outputs(X, 8)


def test_a_study_reuses_no_row_of_a_changed_model(monkeypatch, tmp_path):
    monkeypatch.setenv("MODEL_SHIFT", "0")
    models = {"own": shifted(lambda: float(os.getenv("MODEL_SHIFT")))}
    draws, calls = RNG.normal(size=(100, 60)), []

    def method(model, X, y, seed):
        calls.append(seed)
        return draws

    counts = []
    for shift in "003":
        monkeypatch.setenv("MODEL_SHIFT", shift)
        options = {"X_test": X, "reference": method, "folder": tmp_path, "progress": False}
        run_study(models, {"method": method}, X, Y, **options)
        counts.append(len(calls))
    assert counts == [2, 2, 4]


def intercept(fit):
    return fit.sample_coefficients(2000)[:, 1].mean()


MOVE = -3 * np.linalg.solve(np.eye(2) + (D := np.c_[X, np.ones(60)]).T @ D, D.sum(0))[1]
"""Of the intercept's posterior mean, under a shift of 3."""


@pytest.mark.slow
def test_a_second_fit_has_the_new_value_and_refuses_the_old_checkpoint(monkeypatch, tmp_path):
    shift, change = by_global(monkeypatch)
    fit = partial(fit_svi, shifted(shift), X, Y, n_starts=1, n_steps=1500, progress=False)
    before = intercept(fit(checkpoint=tmp_path / "run"))
    assert intercept(fit(checkpoint=tmp_path / "run")) == before
    change()
    with pytest.raises(ValueError, match="not a checkpoint of this fit"):
        fit(checkpoint=tmp_path / "run")
    assert intercept(fit()) - before == pytest.approx(MOVE, abs=0.1)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["smc", "selection"])
def test_samplers_and_saved_searches_have_the_new_value(kind, monkeypatch, tmp_path):
    shift, change = by_attribute(monkeypatch)
    own, candidates = shifted(shift), [with_likelihood(shift)]

    def fit():
        if kind == "smc":
            return fit_smc(own, X, Y, n_particles=256, n_runs=2, progress=False)
        options = {"n_starts": 1, "n_steps": 1500, "folder": tmp_path, "progress": False}
        return select_architecture(X, Y, candidates, **options).best

    before = intercept(fit())
    change()
    assert intercept(fit()) - before == pytest.approx(MOVE, abs=0.15)

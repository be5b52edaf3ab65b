import pickle
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from support import assert_numpyro_elbo_agrees, grouped_data, grouped_model, tiny_case, two_hinges

import ssdl_ppl
from ssdl_ppl import (
    ConvergenceWarning,
    DivergenceError,
    Schedule,
    SparseBNN,
    SpikeSlabGuide,
    fit_svi,
    likelihoods,
)
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.svi.batches import for_training
from ssdl_ppl.svi.checkpoint import Checkpoint
from ssdl_ppl.svi.trainer import Trainer

pytestmark = pytest.mark.filterwarnings("error::ssdl_ppl.ConvergenceWarning")

HINGES = SparseBNN(10, (8,), 10, likelihood_power=0.9)


@cache
def tiny_fit(letter):
    return fit_svi(*tiny_case(letter)[:3], progress=False)


@cache
def hinges_fit():
    return fit_svi(HINGES, *two_hinges(1000, 0), n_starts=2, n_components=1, progress=False)


@pytest.mark.parametrize(
    ("repeats", "power", "batch_size"),
    [(1, 0.5, None), (1, 0.5, 4), (1, 0.5, 2), (1, 0.5, 3), (2, 0.25, None)],
)
def test_tempering_is_applied_once(repeats, power, batch_size):
    y = np.tile([1.0, 2, 3, 4], repeats)
    model = SparseBNN(1, (), 2, likelihood_power=power, likelihood=likelihoods.Normal(1))
    posterior = fit_svi(model, np.zeros((len(y), 1)), y, batch_size=batch_size, progress=False)
    weight, bias = posterior.sample_coefficients(100_000).T
    assert_allclose([bias.mean(), bias.var()], [5 / 3, 1 / 3], atol=0.03)
    assert_allclose([weight.mean(), weight.var()], [0, 1], atol=0.03)


@pytest.mark.parametrize("letter", "abcd")
def test_elbo_is_a_close_bound_on_the_evidence(letter):
    model, _, _, truth = tiny_case(letter)
    posterior = tiny_fit(letter)
    assert -3 * posterior.elbo_se <= truth["log_Z_alpha"] - posterior.elbo <= 3.5
    assert ((posterior.sample_coefficients(2000) != 0).sum(1) == model.n_active).all()


def test_a_linear_fit_is_a_posterior_and_not_a_pruned_network():
    truth, posterior = tiny_case("a")[3], tiny_fit("a")
    assert truth["log_Z_alpha"] - posterior.elbo < 0.35
    assert_allclose(posterior.inclusion_probability, truth["inclusion_probability"], atol=0.1)
    assert_array_equal(posterior.feature_inclusion, posterior.inclusion_probability[:5])


@pytest.mark.parametrize("letter", "bc")
def test_numpyros_trace_graph_elbo_agrees(letter):
    assert_numpyro_elbo_agrees(tiny_fit(letter), *tiny_case(letter)[1:3])


@pytest.mark.slow
def test_numpyros_trace_graph_elbo_agrees_with_learned_noise():
    assert_numpyro_elbo_agrees(hinges_fit(), *two_hinges(1000, 0))


def test_finds_the_inputs_and_the_noise():
    posterior = hinges_fit()
    assert np.flatnonzero(posterior.feature_inclusion > 0.5).tolist() == [0, 1, 2]
    assert_allclose(posterior.sample(500)["noise_sd"].mean(), 0.2, atol=0.02)


def test_log_predictive_density_is_untempered():
    posterior, (X, y) = hinges_fit(), two_hinges(50, 1)
    f, sd = posterior.sample_outputs(X, 4000), posterior.sample(4000)["noise_sd"]
    expected = special.logsumexp(stats.norm(f, sd[:, None]).logpdf(y), 0) - np.log(4000)
    assert_allclose(posterior.log_predictive_density(X, y, n_draws=4000), expected, atol=0.03)


def test_history_reports_an_elbo_only_at_the_final_budget():
    history = hinges_fit().history
    assert history.budget.iloc[0] > 0.9 * HINGES.n_coefficients
    assert history.budget.is_monotonic_decreasing
    assert (history.elbo.isna() == (history.budget > 10 + 1e-6)).all()
    assert history.elbo.iloc[-1] + hinges_fit().elbo_credit == hinges_fit().elbo


def test_other_data_budgets_and_lengths_compile_nothing(compilations):
    earlier = hinges_fit()
    compilations.clear()
    model = replace(HINGES, n_active=7, likelihood_power=0.5)
    fit_svi(model, *two_hinges(1000, 1), n_steps=3000, n_starts=1, seed=3, progress=False)
    warm = fit_svi(model, *two_hinges(1000, 0), init=earlier, n_steps=1500, progress=False)
    assert compilations == []
    assert np.flatnonzero(warm.feature_inclusion > 0.5).tolist() == [0, 1, 2]


def test_a_chunk_needs_no_transfer():
    problem = Problem.of(HINGES, *two_hinges(1000, 0))
    guide = SpikeSlabGuide(HINGES).build(problem.structure())
    trainer = jax.device_put(
        Trainer(for_training(problem, 128, None), 128, guide, Schedule(), 100, None)
    )
    params = guide.initial_params(np.random.default_rng(0).standard_normal)
    state, count = trainer.start(0, params, np.array(guide.dense_budgets())), jax.device_put(100)
    trainer.advance(state, count)
    with jax.transfer_guard("disallow"):
        objective = trainer.advance(state, count)[2].block_until_ready()
    assert np.isfinite(objective)


@pytest.mark.parametrize("stop_after", [3, 14, 20])
def test_a_resumed_fit_equals_an_uninterrupted_one(stop_after, tmp_path, monkeypatch):
    store, stored = Checkpoint.store, []

    def store_then_stop(*args):
        store(*args)
        stored.append(1)
        if len(stored) == stop_after:
            raise KeyboardInterrupt

    def fit(seed=0):
        options = {"n_starts": 2, "n_components": 1, "n_jobs": 1, "progress": False, "seed": seed}
        return fit_svi(HINGES, *two_hinges(1000, 0), checkpoint=tmp_path / "run", **options)

    whole = hinges_fit()
    monkeypatch.setattr(Checkpoint, "store", store_then_stop)
    with pytest.raises(KeyboardInterrupt):
        fit()
    resumed = fit()
    assert len(stored) == 20
    assert resumed.elbo == whole.elbo
    assert resumed.history.equals(whole.history)
    jax.tree.map(assert_array_equal, resumed.params, whole.params)
    with pytest.raises(ValueError, match="not a checkpoint of this fit"):
        fit(seed=1)


@pytest.mark.parametrize("n_steps", [1, 30, 200])
def test_a_short_fit_warns(n_steps):
    with pytest.warns(ConvergenceWarning, match="settled"):
        fit_svi(HINGES, *two_hinges(1000, 0), n_steps=n_steps, n_starts=1, progress=False)


def test_a_diverging_fit_raises():
    X, y = two_hinges(1000, 0)
    with pytest.raises(DivergenceError, match="diverged"):
        fit_svi(HINGES, X * 1e25, y, n_starts=2, progress=False)
    with pytest.raises(DivergenceError, match="smaller learning rate"):
        fit_svi(*tiny_case("a")[:3], optimizer=optax.sgd(1e6), progress=False)


def test_progress_goes_to_standard_error(capsys):
    fit_svi(*tiny_case("a")[:3], n_starts=1)
    captured = capsys.readouterr()
    assert "100%" in captured.err
    assert captured.out == ""


def test_a_users_own_model(tmp_path):
    X, y, kwargs = grouped_data()
    posterior = fit_svi(grouped_model, X, y, model_kwargs=kwargs, n_components=1, progress=False)
    design = np.column_stack([X[:, 1], np.eye(3)[kwargs["group"]]])
    precision = np.diag([1, 0.25, 0.25, 0.25]) + 2 * design.T @ design
    draws = posterior.sample(20_000)
    fitted = np.column_stack([draws["net_slab"][:, 1], draws["effect"]])
    assert_allclose(fitted.mean(0), np.linalg.solve(precision, 2 * design.T @ y), atol=0.03)
    assert_allclose(fitted.std(0), np.diag(precision) ** -0.5, rtol=0.1)
    assert_numpyro_elbo_agrees(posterior, X, y, **kwargs)

    posterior.save(tmp_path / "own.ssdl")
    with pytest.raises(ValueError, match="Pass it again"):
        ssdl_ppl.load(tmp_path / "own.ssdl")
    again = ssdl_ppl.load(tmp_path / "own.ssdl", model=grouped_model)
    new = {"model_kwargs": {"group": [2, 0]}}
    assert_array_equal(
        again.sample_outputs(X[:2], 9, **new), posterior.sample_outputs(X[:2], 9, **new)
    )
    with pytest.raises(ValueError, match="needs a batch_size argument"):
        fit_svi(grouped_model, X, y, model_kwargs=kwargs, batch_size=10)


def test_saved_and_pickled_whole(tmp_path):
    posterior = hinges_fit()
    posterior.save(tmp_path / "fit.ssdl")
    for again in (ssdl_ppl.load(tmp_path / "fit.ssdl"), pickle.loads(pickle.dumps(posterior))):
        assert (again.model, again.elbo, again.elbo_se) == (
            HINGES,
            posterior.elbo,
            posterior.elbo_se,
        )
        assert again.history.equals(posterior.history)
        assert_array_equal(again.sample_coefficients(5), posterior.sample_coefficients(5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_steps": 0}, "n_steps must be"),
        ({"batch_size": -1}, "batch_size must be"),
        ({"n_starts": 0}, "n_starts must be"),
        ({"guide": lambda X, y: None}, "pass the result to as_posterior"),
        ({"init": {}}, "init must be"),
        ({"checkpoint": "no/such/folder/file"}, "does not exist"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        fit_svi(*tiny_case("a")[:3], **options)


def test_init_of_another_architecture_is_refused():
    with pytest.raises(ValueError, match="init has"):
        fit_svi(HINGES, *two_hinges(20, 0), init=tiny_fit("a"))


@pytest.mark.gpu
def test_a_gpu_fit_has_the_elbo_that_the_cpu_measures():
    X, y = two_hinges(1000, 0)
    posterior = hinges_fit()
    assert np.flatnonzero(posterior.feature_inclusion > 0.5).tolist() == [0, 1, 2]
    on_gpu = ssdl_ppl.as_posterior(HINGES, posterior.guide, posterior.params, X, y)
    with jax.default_device(jax.devices("cpu")[0]):
        on_cpu = ssdl_ppl.as_posterior(HINGES, posterior.guide, posterior.params, X, y)
    assert_allclose(on_gpu.elbo, on_cpu.elbo, atol=1e-2)

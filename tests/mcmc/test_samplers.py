"""`fit_mcmc` and `fit_smc` against posteriors that are known."""

import itertools
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from support import grouped_data, grouped_model, tiny_case, two_hinges

import ssdl_ppl
from ssdl_ppl import ConvergenceWarning, SparseBNN, SparseBNNRegressor, fit_mcmc, fit_smc
from ssdl_ppl.mcmc import smc
from ssdl_ppl.mcmc.tempered import sampler
from ssdl_ppl.mcmc.tempered.density import Active

pytestmark = pytest.mark.filterwarnings("error::ssdl_ppl.ConvergenceWarning")
slow, exhaustive = pytest.mark.slow, pytest.mark.exhaustive


def assert_exact(posterior, truth):
    draws = posterior.pooled
    f = posterior.model.forward(draws["mask"] * draws["slab"], truth["x_test"])
    assert (draws["mask"].sum(1) == posterior.model.n_active).all()
    assert_allclose(posterior.inclusion_probability, truth["inclusion_probability"], atol=0.03)
    assert_allclose((f.mean(0) - truth["f_mean"]) / truth["f_sd"], 0, atol=0.1)
    assert_allclose(f.std(0), truth["f_sd"], rtol=0.1)
    if hasattr(posterior, "log_evidence"):
        error = abs(posterior.log_evidence - truth["log_Z_alpha"])
        assert error < min(0.1, 5 * posterior.log_evidence_se)


@pytest.mark.parametrize(
    ("letter", "fit"),
    [
        ("a", fit_mcmc),
        pytest.param("a", fit_smc, marks=slow),
        pytest.param("d", fit_mcmc, marks=slow),
        *(pytest.param(letter, fit_mcmc, marks=exhaustive) for letter in "bc"),
        pytest.param("b", fit_smc, marks=slow),
        *(pytest.param(letter, fit_smc, marks=exhaustive) for letter in "cd"),
    ],
)
def test_tiny_posteriors(fit, letter):
    model, X, y, truth = tiny_case(letter)
    assert_exact(fit(model, X, y, progress=False), truth)


def by_importance_sampling(model, X, y, x_test):
    """Every mask in turn, with its slab drawn from the prior."""
    rng, size = np.random.default_rng(0), model.n_coefficients
    all_masks = list(itertools.combinations(range(size), model.n_active))
    n_each, sd, totals = 12_000_000 // len(all_masks), model.likelihood.sd, []
    for active in all_masks:
        theta = np.zeros((n_each, size))
        theta[:, active] = model.slab.draw(rng, (n_each, model.n_active))
        squares = (((model.forward(theta, X) - y) / sd) ** 2).sum(1)
        log_likelihood = -squares / 2 - len(y) * np.log(sd * np.sqrt(2 * np.pi))
        weight, f = np.exp(model.likelihood_power * log_likelihood), model.forward(theta, x_test)
        totals.append([weight.sum(), weight @ (theta != 0), weight @ f, weight @ f**2])
    total, inclusion, first, second = map(sum, zip(*totals, strict=True))
    return {
        "x_test": x_test,
        "log_Z_alpha": np.log(total / (n_each * len(all_masks))),
        "inclusion_probability": inclusion / total,
        "f_mean": first / total,
        "f_sd": np.sqrt(second / total - (first / total) ** 2),
    }


@exhaustive
@pytest.mark.parametrize("letter", "bd")
def test_other_data_of_that_size(letter):
    model, rng = tiny_case(letter)[0], np.random.default_rng(1)
    X = rng.uniform(-1, 1, (20, 1))
    y = np.abs(X[:, 0] + 0.3) - 0.4 + rng.normal(0, 0.4, 20)
    truth = by_importance_sampling(model, X, y, np.linspace(-0.9, 0.9, 5)[:, None])
    for fit in (fit_mcmc, fit_smc):
        assert_exact(fit(model, X, y, progress=False), truth)


def test_identical_columns_share_their_inclusion_in_every_chain():
    model, X, _, _ = tiny_case("a")
    X[:, 1] = X[:, 0] = 5 * X[:, 0]
    y = 2 * X[:, 0] - 3 * X[:, 3] + np.random.default_rng(0).normal(0, 0.5, len(X))
    inclusion = fit_mcmc(model, X, y, progress=False).diagnostics.chain_inclusion
    assert_allclose(inclusion[:, :2], 0.5, atol=0.1)


@pytest.mark.parametrize(
    "fit", [pytest.param(fit_mcmc, marks=slow), pytest.param(fit_smc, marks=exhaustive)]
)
def test_group_effects_match_their_closed_form(fit, tmp_path):
    X, y, kwargs = grouped_data(slope=0.2)
    log_evidence, means, squares = [], [], []
    for column in np.column_stack([X, np.ones(len(X))]).T:
        design, prior = (
            np.column_stack([column, np.eye(3)[kwargs["group"]]]),
            np.diag([1.0, 4, 4, 4]),
        )
        # At α = ½ the noise variance 0.25 doubles, and each row leaves the constant below.
        marginal = stats.multivariate_normal(cov=design @ prior @ design.T + 0.5 * np.eye(len(y)))
        log_evidence.append(marginal.logpdf(y) + len(y) * np.log(2 * np.pi) / 4)
        covariance = np.linalg.inv(np.linalg.inv(prior) + 2 * design.T @ design)
        means.append(covariance @ design.T @ y * 2)
        squares.append(np.diag(covariance) + means[-1] ** 2)
    chance = special.softmax(log_evidence)
    mean, sd = (chance @ means)[1:], np.sqrt(chance @ squares - (chance @ means) ** 2)[1:]

    posterior = fit(grouped_model, X, y, model_kwargs=kwargs, progress=False)
    effect = posterior.sample(8000)["effect"]
    assert_allclose(posterior.inclusion_probability, chance, atol=0.03)
    assert_allclose((effect.mean(0) - mean) / sd, 0, atol=0.1)
    assert_allclose(effect.std(0), sd, rtol=0.1)
    if fit is fit_smc:
        assert_allclose(
            posterior.log_evidence, special.logsumexp(log_evidence) - np.log(4), atol=0.1
        )

    posterior.save(tmp_path / "fit")
    again = ssdl_ppl.load(tmp_path / "fit", model=grouped_model)
    assert repr(again) == repr(posterior)
    np.testing.assert_equal(
        (again.draws, again.sample_stats), (posterior.draws, posterior.sample_stats)
    )


def test_a_short_run_warns_and_does_not_depend_on_the_jobs():
    options = {"n_warmup": 0, "n_draws": 10, "thinning": 3, "progress": False}
    with pytest.warns(ConvergenceWarning, match="the ESS falls to"):
        first, second = (fit_mcmc(*tiny_case("a")[:3], n_jobs=n, **options) for n in (1, 2))
    assert not first.diagnostics.converged
    assert first.draws["slab"].shape == (4, 10, 6)
    assert_array_equal(first.draws["slab"], second.draws["slab"])


@pytest.mark.parametrize(
    ("rhats", "n_draws"),
    [([1.04], 500), ([1.3], 500), ([1.07, 1.04], 1000), ([1.07, 1.07, 1.07], 2000)],
)
def test_only_chains_that_have_nearly_converged_get_more_work(monkeypatch, rhats, n_draws):
    monkeypatch.setattr("ssdl_ppl.mcmc.fit._WORK_PER_CHAIN", 1)
    left = iter(rhats)
    monkeypatch.setattr(sampler, "worst_case", lambda _: (next(left), 200.0, 0.1))
    with pytest.warns(ConvergenceWarning) if rhats[-1] > 1.05 else nullcontext():
        posterior = fit_mcmc(*tiny_case("a")[:3], n_chains=1, n_warmup=200, progress=False)
    assert posterior.draws["slab"].shape == (1, n_draws, 6)


@pytest.mark.filterwarnings("ignore:The SMC runs disagree")
def test_smc_weights_its_runs_by_their_evidence(monkeypatch):
    model, X, y, _ = tiny_case("a")
    real, evidence = smc._run, [0.0, 1.0, 3.0, 4.0]

    def marked(*args):
        """Run k holds the first coefficients and one of its own, and has a given evidence."""
        run, k = real(*args), next(numbers)
        points, latents = run.particles
        positions, values = points.active[0]
        positions = np.broadcast_to([*range(model.n_active - 1), 5 - k], positions.shape)
        points = points.with_active(0, Active(positions, values))
        return run._replace(particles=(points, latents), log_evidence=np.log(evidence[k] + 1e-30))

    numbers = itertools.count()
    monkeypatch.setattr(smc, "_run", marked)
    posterior = fit_smc(model, X, y, n_particles=64, n_runs=4, n_jobs=1, progress=False)
    shares = np.array(evidence[::-1]) / 8
    assert posterior.draws["mask"].shape == (4, 64, 6)
    assert_allclose(posterior.inclusion_probability[2:], shares, atol=0.005)
    assert_allclose(posterior.sample(800)["mask"].mean(0)[2:], shares, atol=0.01)
    assert_allclose(posterior.chains(None)[0]["mask"].mean((0, 1))[2:], shares, atol=0.005)
    assert_allclose(posterior.log_evidence, np.log(2))


def test_a_large_network_is_refused_at_once():
    model, (X, y) = SparseBNN(10, (32, 32), 150, likelihood_power=1), two_hinges(1000, 0)
    for fit in (fit_mcmc, fit_smc):
        with pytest.raises(ValueError, match=r"the limit is 1e\+06.*max_work=None"):
            fit(model, X, y)
    with pytest.raises(ValueError, match="takes it in mcmc_options"):
        SparseBNNRegressor((256, 256), method="mcmc").fit(X, y)


@slow
def test_the_regressor_can_sample(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3))
    y = 100 + 30 * X[:, 1] + rng.normal(0, 5, 80)
    estimator = SparseBNNRegressor((), method="mcmc", random_state=0).fit(X, y)
    assert estimator.posteriors_[0].diagnostics.converged
    mean, sd = estimator.predict([[0, 1, 0]], return_std=True)
    assert_allclose([mean[0], sd[0]], [130, 5], atol=1.5)
    estimator.save(tmp_path / "model")
    assert_array_equal(ssdl_ppl.load(tmp_path / "model").predict(X), estimator.predict(X))


@pytest.mark.gpu
def test_the_sampler_is_exact_on_a_gpu():
    model, X, y, truth = tiny_case("a")
    assert_exact(fit_mcmc(model, X, y, n_draws=1500, n_warmup=200, progress=False), truth)

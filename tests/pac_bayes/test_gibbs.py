"""The linear Gibbs classifier."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import Trace_ELBO
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support import noisy_halfspace, standardised

import ssdl_ppl
from ssdl_ppl import GibbsClassifier, LinearGibbs, likelihoods
from ssdl_ppl.pac_bayes import solvers
from ssdl_ppl.pac_bayes.gaussian_guide import COVARIANCES, LOSSES, Criterion, Gaussian, Rows

FIXED = {"inverse_temperature": 40.0, "prior_variance": 0.7, "random_state": 0}


def criterion_and_guide(loss, covariance):
    rng = np.random.default_rng(0)
    X, y, _ = noisy_halfspace(60, 3, 0)
    criterion = Criterion(Rows(X, 2.0 * y - 1), loss, 40.0, Gaussian.round(rng.normal(size=3), 0.7))
    start = criterion.start(covariance)
    change = rng.uniform(0, 0.3, start.scale.shape)
    return criterion, start.moved(
        Gaussian(np.ones(3), np.tril(change) if change.ndim == 2 else change), -1
    )


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("loss", LOSSES)
def test_gradients_equal_differences(loss, covariance):
    criterion, guide = criterion_and_guide(loss, covariance)
    direction = Gaussian(np.array([1.0, -2, 0.5]), guide.scale**2)
    gradient = criterion(guide)[1]
    ahead, behind = (criterion(guide.moved(direction, step))[0] for step in (1e-6, -1e-6))
    slope = gradient.mean @ direction.mean + (gradient.scale * direction.scale).sum()
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


def test_a_row_of_zeros_predicts_the_second_class():
    guide, rows = Gaussian.round(np.ones(2), 1), Rows(np.zeros((4, 2)), np.array([1, 1, 1, -1]))
    assert (guide.risk(rows, "zero_one"), guide.risk(rows, "hinge")) == (0.25, 1)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_closed_form_elbo_is_the_numpyro_models(loss):
    X, y, _ = noisy_halfspace(60, 3, 0)
    fit = GibbsClassifier(loss, covariance="full", **FIXED).fit(X, y)
    model = LinearGibbs(likelihoods.Gibbs(loss, 40), 0.7)

    def guide(X, y):
        numpyro.sample(
            "theta", dist.MultivariateNormal(fit.guide_.mean, scale_tril=fit.guide_.factor)
        )

    design = np.column_stack([standardised(X), np.ones(60)])
    keys = jax.random.split(jax.random.key(0), 20_000)
    losses = jax.jit(jax.vmap(lambda key: Trace_ELBO().loss(key, {}, model, guide, design, y)))(
        keys
    )
    assert abs(fit.elbo_ + losses.mean()) < 4 * stats.sem(losses)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_every_solver_reaches_one_optimum_within_its_guarantee(covariance):
    X, y, _ = noisy_halfspace(60, 3, 0)
    best = GibbsClassifier(covariance=covariance, **FIXED).fit(X, y)
    for solver in ("projected", "stochastic"):
        fit = GibbsClassifier(covariance=covariance, solver=solver, n_steps=4000, **FIXED).fit(X, y)
        gap = (best.elbo_ - fit.elbo_) / 40
        assert -1e-9 < gap < min(fit.optimisation_gap_, 0.01)
        assert fit.bound_history_[-1] < fit.bound_history_[0]


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_the_feasible_set_holds_the_optimum_and_bounds_the_slope(covariance):
    criterion, _ = criterion_and_guide("hinge", covariance)
    start, rng = criterion.start(covariance), np.random.default_rng(0)
    region = solvers.FeasibleSet(criterion, start, stochastic=False)
    best = solvers.quasi_newton(criterion, start)
    assert criterion(region.project(best))[0] == pytest.approx(criterion(best)[0], abs=1e-12)
    for _ in range(100):
        scale = rng.normal(size=start.scale.shape)
        far = Gaussian(rng.normal(0, 30, 3), np.tril(scale) if scale.ndim == 2 else scale)
        guide = region.project(far)
        gradient, step = criterion(guide)[1], guide.moved(start, -1)
        assert np.linalg.norm(np.append(gradient.mean, gradient.scale)) <= region.lipschitz
        assert np.linalg.norm(np.append(step.mean, step.scale)) <= region.most_distance + 1e-12


@pytest.mark.parametrize(
    ("loss", "method"), [("hinge", "smc"), ("zero_one", "smc"), ("hinge", "langevin")]
)
def test_samplers_match_quadrature(loss, method):
    X, y, _ = noisy_halfspace(60, 1, 0)
    fit = GibbsClassifier(loss, method, n_draws=4000, **FIXED).fit(X, y)
    axis = np.linspace(-5, 5, 400)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    margins = (grid[:, :1] * standardised(X).T + grid[:, 1:]) * (2 * y - 1)
    losses = np.maximum(1 - margins, 0) if loss == "hinge" else margins < 0
    log_density = stats.norm(0, 0.7**0.5).logpdf(grid).sum(1) - 40 * losses.mean(1)
    mean = softmax(log_density) @ grid
    assert_allclose(fit.draws_.mean(0), mean, atol=0.04)
    assert_allclose(
        fit.draws_.std(0), np.sqrt(softmax(log_density) @ (grid - mean) ** 2), rtol=0.08
    )
    log_evidence = logsumexp(log_density) + 2 * np.log(axis[1] - axis[0])
    assert fit.elbo_ < log_evidence
    if method == "smc":
        assert fit.log_evidence_ == pytest.approx(log_evidence, abs=0.15)


def test_annealing_stops_at_the_bounds_first_rise():
    X, y, _ = noisy_halfspace(500, 5, 0)
    stopped = GibbsClassifier("zero_one", inverse_temperature="bound").fit(X, y)
    assert len(stopped.bound_history_) > 1
    assert (np.diff(stopped.bound_history_) < 0).all()
    longer = GibbsClassifier("zero_one", inverse_temperature=4000).fit(X, y).bound_history_
    assert abs(longer.argmin() - (len(stopped.bound_history_) - 1)) <= 1
    assert_array_equal(stopped.plot_bound().axes[0].lines[0].get_ydata(), stopped.bound_history_)


@pytest.mark.parametrize("loss", LOSSES)
def test_defaults_rival_logistic_regression_on_unbalanced_classes(loss):
    X, _, truth = noisy_halfspace(6000, 40, 0)
    y = np.where(X @ truth + np.random.default_rng(1).normal(0, 0.3, 6000) > 0.8, "rare", "usual")
    X = X * np.arange(1, 41) + 100
    fit = GibbsClassifier(loss, random_state=0).fit(X[:600], y[:600])
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:600], y[:600])
    assert fit.score(X[600:], y[600:]) > peer.score(X[600:], y[600:]) - 0.015
    assert_allclose(fit.decision_function(X), X @ fit.coef_[0] + fit.intercept_, atol=1e-9)
    assert_array_equal(fit.vote_share(X) >= 0.5, fit.predict(X) == "usual")


def test_theory_settings_saving_and_grid_search(tmp_path):
    X, y, _ = noisy_halfspace(100, 3, 0)
    fit = GibbsClassifier(inverse_temperature="theory", prior_variance="theory")
    search = GridSearchCV(make_pipeline(fit), {"gibbsclassifier__loss": LOSSES}, cv=2)
    fit = search.fit(X, np.array(["a", "b"], dtype=object)[y]).best_estimator_[0]
    assert (fit.inverse_temperature_, fit.prior_variance_) == pytest.approx((20, 0.5))
    fit.save(tmp_path / "model")
    again = ssdl_ppl.load(tmp_path / "model")
    assert again.get_params() == fit.get_params()
    for name in ("coef_", "intercept_", "bound_history_", "classes_", "elbo_"):
        assert_array_equal(getattr(again, name), getattr(fit, name))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "zero_one", "method": "langevin"}, "has no gradient"),
        ({"loss": "zero_one", "solver": "projected"}, "needs a convex loss"),
        ({"inverse_temperature": -1}, "inverse_temperature must be a positive"),
        ({"prior_variance": "guess"}, "prior_variance must be one of"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        GibbsClassifier(**settings).fit(*noisy_halfspace(20, 2, 0)[:2])


def test_scikit_learns_checks():
    check_estimator(GibbsClassifier(inverse_temperature="theory", prior_variance="bound"))

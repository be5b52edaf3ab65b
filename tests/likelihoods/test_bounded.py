"""Shares and percentages: the law against SciPy, the default's choice, and a whole fit."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, softmax

import ssdl_ppl
from ssdl_ppl import SparseBNNRegressor
from ssdl_ppl.cli.settings import parse_likelihood
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators import likelihood_choice
from ssdl_ppl.estimators.scores import regression_scores
from ssdl_ppl.likelihoods import Bounded
from ssdl_ppl.models.row_arguments import NO_ARGUMENTS
from ssdl_ppl.posterior import summaries
from ssdl_ppl.posterior.predictive import RowLaws

LAW = Bounded(10, 30, centre=0.5, spread=2)
ENDS = {"low_intercept": -1.0, "low_slope": -0.5, "high_intercept": -2.0, "high_slope": 1.0}


@pytest.mark.parametrize(("f", "noise"), [(-1.0, 0.3), (0.4, 2.0), (0.1, 0.003)])
def test_the_law_is_scipys_betas_with_two_atoms(f, noise):
    latents = ENDS | {"noise_scale": noise, "wild_share": 0.05}
    outputs, mean = np.array([f, 0, 0.2, 0.3]), expit(0.5 + 2 * f)
    sizes = 1 / (4 * noise**2 * expit(0.5) * expit(-0.5)), 1 / min(mean, 1 - mean)
    parts = [stats.beta(size * mean, size * (1 - mean), 10, 20) for size in sizes]
    low, rest, high = softmax([-0.8 - 0.5 * f, 0, -1.7 + f])

    def mixed(method, *at):
        return rest * np.dot([0.95, 0.05], [getattr(part, method)(*at) for part in parts])

    @jax.jit
    def evaluated(outputs, latents, y):
        law = LAW.distribution(outputs, latents)
        draws = law.sample(jax.random.key(0), (20_000,))
        return law.log_prob(y), law.cdf(y), law.mean, law.variance, draws

    y = parts[0].ppf([0.2, 0.3, 0.45])
    logs, cdf, *moments, draws = evaluated(outputs, latents, np.r_[9, 10, y, 30, 31])
    assert_allclose(np.exp(logs), [0, low, *mixed("pdf", y), high, 0], rtol=1e-3)
    assert_allclose(cdf, [0, low, *(low + mixed("cdf", y)), 1, 1], atol=1e-4)
    first, second = (10**k * low + mixed("moment", k) + 30**k * high for k in (1, 2))
    assert_allclose(moments, [first, second - first**2], rtol=1e-4)
    found = [np.mean(draws == 10), np.mean(draws <= y[-1]), np.mean(draws == 30)]
    assert_allclose(found, [low, cdf[4], high], atol=0.015)

    levels = np.array([low / 2, *(low + mixed("cdf", y)), 1 - high / 2])
    laws = RowLaws(
        LAW, outputs[None, None], jax.tree.map(lambda x: np.full((1, 1), x), latents), 1.0
    )
    (quantiles,) = np.asarray(summaries.quantiles([laws], levels))
    assert_allclose(quantiles, [10, *y, 30], atol=5e-4 * noise)
    assert_array_equal(quantiles[[0, -1]], [10, 30])


def targets():
    rng = np.random.default_rng(0)
    z = rng.normal(size=1000)
    return {
        "heaped at 1": (np.clip(0.97 + 0.2 * z, 0, 1), (1, False, True)),
        "heaped at 0": (np.clip(0.05 + 0.2 * z, 0, 1), (1, True, False)),
        "heaped at both": (np.clip(0.5 + 0.5 * z, 0, 1), (1, True, True)),
        "heaped at neither": (rng.beta(2, 5, 1000), (1, False, False)),
        "quarters": (rng.binomial(4, 0.6, 1000) / 4, (1, True, True)),
        "marks heaped at 100": (np.clip(90 + 15 * z, 0, 100).round(), (100, False, True)),
        "percentages": (100 * rng.beta(5, 2, 1000), (100, False, False)),
        "fat, %": (100 * rng.beta(2, 8, 1000), (100, False, False)),
        "ages": (np.clip(45 + 17 * z, 0, 94).round(), None),
        "ages with a centenarian": (np.append(rng.uniform(0, 90, 999).round(), 100), None),
        "temperatures": (55 + 10 * z, None),
        "a score far from both ends": (0.5 + 0.05 * z, None),
        "a small amount": (0.003 * np.exp(z), None),
        "rescaled by its range": ((z - z.min()) / np.ptp(z), None),
        "a flag": (1.0 * (z > 0), None),
    }


@pytest.mark.parametrize("name", targets())
def test_only_shares_and_percentages_get_limits(name):
    y, expected = targets()[name]
    law = likelihood_choice.chosen(y, None, name if "%" in name else None).likelihood
    found = (law.high, law.reaches_low, law.reaches_high) if isinstance(law, Bounded) else None
    assert found == expected


def test_limits_that_are_given():
    law, y = parse_likelihood("bounded(1, 5)"), np.array([1, 2, 4.5])
    law = likelihood_choice.under(law, y, NO_ARGUMENTS, is_log=False).likelihood
    assert (law.low, law.high, law.reaches_low, law.reaches_high) == (1, 5, True, False)
    with pytest.raises(InputError, match=r"Bounded\(0, 1\) needs y between .* row 1 has 2"):
        likelihood_choice.under(Bounded(), y, NO_ARGUMENTS, is_log=False)
    with pytest.raises(InputError, match="low must be below high"):
        Bounded(1, 1)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")
def test_a_percentage_that_is_heaped_at_100(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    y = np.clip(97 + 10 * X[:, 0] + rng.normal(0, 12, 1500), 0, 100)
    fit = SparseBNNRegressor((4,), n_members=2, n_steps=1500, random_state=0).fit(
        X[:1000], y[:1000]
    )
    fit.save(tmp_path / "file")
    fit, X, y = ssdl_ppl.load(tmp_path / "file"), X[1000:], y[1000:]
    mean, bounds = fit.predict(X), fit.predict_interval(X)
    assert (bounds.min() > 0, bounds.max()) == (True, 100)
    z = (3 - 10 * X[:, 0]) / 12
    assert np.abs(mean - (100 - 12 * (z * stats.norm.cdf(z) + stats.norm.pdf(z)))).mean() < 1
    chances = np.exp(fit.log_predictive_density(X, np.full(500, 100)))
    assert np.abs(chances - stats.norm.sf(z)).mean() < 0.05
    assert np.mean(fit.sample_predictive(X, 100) == 100) == pytest.approx(chances.mean(), abs=0.02)
    scores = regression_scores(fit, X, y)
    assert scores["coverage50"] == pytest.approx(scores["expected50"], abs=0.09)
    explanation = fit.explain(X[:2])
    assert_allclose(explanation.values.sum(1) + explanation.base_values, mean[:2])
    assert fit.to_arviz(X, y, n_draws=20)["posterior_predictive"]["y"].max() == 100
    fit.to_sparse().save(tmp_path / "small")
    small = ssdl_ppl.load(tmp_path / "small")
    assert np.abs(small.predict(X) - mean).mean() < 0.3
    assert small.predict([[50, 0]]) <= 100

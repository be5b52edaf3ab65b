"""The laws of skewed amounts and of many zeros, and the choice of a target's law."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from ssdl_ppl.distributions.skewed import Skewed
from ssdl_ppl.distributions.zero_or import ZeroOr
from ssdl_ppl.estimators import likelihood_choice
from ssdl_ppl.likelihoods import Bernoulli, HeteroscedasticMixture, Hurdle, Normal, Positive
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.posterior import summaries
from ssdl_ppl.posterior.predictive import RowLaws

pytestmark = pytest.mark.usefixtures("float64")
MEAN, LOG_SD, SHARES = 2.0, 0.7, np.array([0.9 * 0.7, 0.9 * 0.3, 0.1])
SHAPE = np.pi / 6**0.5 / LOG_SD
PARTS = [
    stats.lognorm(LOG_SD, scale=MEAN * np.exp(-(LOG_SD**2) / 2)),
    stats.weibull_min(SHAPE, scale=MEAN / special.gamma(1 + 1 / SHAPE)),
    stats.loglaplace(3, scale=MEAN * 8 / 9),
]


def mixed(name, *arguments):
    return SHARES @ [getattr(part, name)(*arguments) for part in PARTS]


def test_the_skewed_law_against_scipy():
    law, y = Skewed(MEAN, LOG_SD, 0.3, 0.1), np.array([1e-6, 0.3, 2, 9, 1e9])
    assert_allclose([part.mean() for part in PARTS], MEAN)
    assert_allclose(law.log_prob(y), np.log(mixed("pdf", y)))
    assert_allclose(law.cdf(y), mixed("cdf", y), atol=1e-12)
    assert_allclose(law.variance, mixed("var"))
    assert (law.log_prob(0.0), law.cdf(-1.0)) == (-np.inf, 0)
    draws = law.sample(jax.random.key(0), (20_000,))
    assert stats.kstest(draws, lambda y: mixed("cdf", np.asarray(y))).pvalue > 0.01


def test_a_hurdle_against_scipy():
    law, y = ZeroOr(special.logit(0.25), Skewed(MEAN, LOG_SD, 0.3, 0.1)), np.array([0, 3.0])
    assert_allclose(np.exp(law.log_prob(y)), [0.75, 0.25 * mixed("pdf", 3)])
    assert_allclose(law.cdf(y), 0.75 + 0.25 * mixed("cdf", y))
    assert_allclose([law.mean, law.variance], [0.5, 0.25 * mixed("moment", 2) - 0.25])
    draws = law.sample(jax.random.key(0), (20_000,))
    assert_allclose([(draws == 0).mean(), draws.mean()], [0.75, 0.5], atol=0.03)


@pytest.mark.parametrize("nonzero", [Positive(), Normal()])
def test_quantiles_invert_the_cdf_or_sit_on_its_jump(nonzero):
    likelihood, levels = Hurdle(nonzero), np.array([0.025, 0.5, 0.975])
    f = np.random.default_rng(0).normal(0, 2, (2, 200, likelihood.n_outputs))
    latents = {name: np.full((2, 1), 0.05 + ("noise" in name)) for name in likelihood.priors()}
    laws = RowLaws(likelihood, f, latents, 0.5)
    found = np.asarray(summaries.quantiles([laws], levels)).T
    before, after = (laws.distribution.cdf(found[:, None] + h).mean(1) for h in (-1e-30, 0))
    assert ((before < levels[:, None] + 1e-4) & (levels[:, None] - 1e-4 < after)).all()
    assert 0.1 < (found == 0).mean() < 0.9
    assert_allclose(likelihood.point_prediction(f, np), laws.distribution.mean)


def targets():
    rng = np.random.default_rng(0)
    normal, is_kept = rng.normal(size=1000), rng.random(1000) < 0.3
    symmetric, skewed = HeteroscedasticMixture, np.exp(normal)
    return {
        "gaussian": (normal + 5, symmetric),
        "gaussian with a typing error": (np.append(normal + 5, 1e7), symmetric),
        "rounded about zero": ((2 * normal).round(), symmetric),
        "a flag": (1.0 * is_kept, symmetric),
        "skewed far from zero": (skewed + 1000, symmetric),
        "constant": (np.zeros(1000), symmetric),
        "prices": (1e6 * skewed, Positive),
        "losses": (-skewed, Positive),
        "prices with one zero": (np.append(skewed, 0), Hurdle),
        "claims": (is_kept * skewed, Hurdle),
        "very rare claims": ((normal > 2.2) * skewed[::-1], Hurdle),
        "refunds": (is_kept * -skewed, Hurdle),
        "rare changes": (is_kept * normal, Hurdle),
    }


@pytest.mark.parametrize("name", targets())
def test_the_law_follows_the_target(name):
    y, law = targets()[name]
    chosen = likelihood_choice.chosen(y)
    assert type(chosen.likelihood) is law
    chosen.likelihood.check_targets(chosen.values)
    is_outlier = likelihood_choice.is_outlier(y)
    assert np.flatnonzero(is_outlier).tolist() == [1000] * ("typing" in name)
    assert_allclose(chosen.scaling.undo(chosen.values)[~is_outlier], y[~is_outlier], atol=1e-9)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_wild_amount_is_found_and_does_not_set_the_units(sign):
    y = sign * np.random.default_rng(0).lognormal(size=500)
    spoiled = np.append(y, sign * 1e5)
    assert np.flatnonzero(likelihood_choice.is_outlier(spoiled)).tolist() == [500]
    assert_allclose(likelihood_choice.chosen(spoiled).scaling.scale, y.mean(), rtol=0.1)


def test_what_is_refused():
    with pytest.raises(ValueError, match="positive numbers, but row 1 has -3"):
        likelihood_choice.under(Positive(), np.array([2.0, -3, 4]), RowArguments(), is_log=False)
    with pytest.raises(ValueError, match="continuous law"):
        Hurdle(Bernoulli())

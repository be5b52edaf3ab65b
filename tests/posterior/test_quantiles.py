"""The secant search for quantiles, in both precisions, against plain bisection in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from ssdl_ppl import likelihoods
from ssdl_ppl.posterior import inversion, summaries
from ssdl_ppl.posterior.predictive import RowLaws

N_DRAWS, N_ROWS = 5, 120
LEVELS = np.array([0.002, 0.025, 0.25, 0.5, 0.9, 0.998])
CASES = {
    "normal": likelihoods.Normal(),
    "heteroscedastic": likelihoods.HeteroscedasticNormal(),
    "mixture": likelihoods.HeteroscedasticMixture(),
    "student_4": likelihoods.HeteroscedasticStudentT(),
    "student_near_2": likelihoods.StudentT(df=2.05),
    "student_learned": likelihoods.StudentT(),
    "log_time": likelihoods.LogTime(),
    "positive": likelihoods.Positive(),
    "hurdle": likelihoods.Hurdle(),
    "signed_hurdle": likelihoods.Hurdle(likelihoods.HeteroscedasticMixture()),
    "poisson": likelihoods.Poisson(),
    "negative_binomial": likelihoods.NegativeBinomial(base_rate=30),
}
QUICK = ("mixture", "hurdle", "negative_binomial")
LATENT_RANGES = {"noise_df": (2.5, 60), "wild_share": (0.001, 0.1), "dispersion": (0.01, 5)}


def random_laws(likelihood, dtype):
    """The first rows' draws nearly agree. In the last rows, the cdf has steps between them."""
    rng, outputs = np.random.default_rng(0), likelihood.n_outputs
    spread = np.geomspace(0.01, 3, N_ROWS)[:, None]
    f = rng.normal(0, 2, (N_ROWS, outputs)) + spread * rng.normal(size=(N_DRAWS, N_ROWS, outputs))
    latents = {
        name: rng.uniform(*LATENT_RANGES.get(name, (0.1, 0.9)), (N_DRAWS, 1))
        for name in likelihood.priors()
    }
    f = (f if outputs > 1 else f[..., 0]).astype(np.float32).astype(dtype)
    return RowLaws(likelihood, f, latents, rng.dirichlet(np.ones(N_DRAWS)))


def bisected(laws, levels):
    """The least y whose cdf reaches each level, (rows, levels)."""
    is_count = laws.likelihood.target == "count"
    low, high = np.full((2, len(levels), N_ROWS), 40.0) * [[[0 if is_count else -1]], [[1]]]
    with jax.enable_x64(True):
        cdf = jax.jit(jax.vmap(lambda y: laws.weights @ laws.distribution.cdf(y)))
        for _ in range(60):
            middle = (low + high) / 2
            y = np.floor(np.sinh(middle)) if is_count else np.sinh(middle)
            is_enough = np.asarray(cdf(y)) >= np.reshape(levels, (-1, 1))
            low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    return (np.floor(np.sinh(high)) if is_count else np.sinh(high)).T


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in CASES]
)
def test_quantiles_are_those_of_bisection(name):
    exact = random_laws(CASES[name], np.float64)
    expected = bisected(exact, LEVELS)
    for dtype, tolerance in ((np.float64, 1e-7), (np.float32, 1e-4)):
        found = np.asarray(summaries.quantiles([random_laws(CASES[name], dtype)], LEVELS), float)
        if exact.likelihood.target == "count":
            assert_array_equal(found, expected)
            continue
        width = expected[:, -1:] - expected[:, :1]
        size = np.abs(expected) if name in ("positive", "hurdle") else width
        assert (np.abs(found - expected) <= tolerance * size + 1e-15).all()
        assert_array_equal(found == 0, np.abs(expected) < 1e-15)


def test_far_tails_keep_their_digits_in_float32():
    laws, levels = random_laws(CASES["mixture"], np.float32), summaries.central_levels(1 - 1e-7)
    assert_allclose(summaries.quantiles([laws], levels), bisected(laws, levels), rtol=1e-6)


def test_one_draw_has_the_quantiles_of_scipy():
    f = np.linspace(-3, 12, 40)
    for likelihood, law in (
        (likelihoods.Poisson(), stats.poisson(np.exp(f))),
        (likelihoods.StudentT(2.5, 0.3), stats.t(2.5, f, 0.3)),
    ):
        found = summaries.quantiles([RowLaws(likelihood, f[None], {}, 1.0)], LEVELS)
        assert_allclose(found, law.ppf(LEVELS[:, None]).T, rtol=0, atol=1e-7)


def test_draws_that_nearly_agree_need_few_values_of_the_cdf():
    laws, trials = random_laws(CASES["mixture"], np.float32), []
    laws = RowLaws(laws.likelihood, laws.f[:, :30], laws.latents, laws.weight)

    def cdf(y):
        jax.debug.callback(trials.append, y)
        return laws.weights @ laws.distribution.cdf(y)

    inversion.quantile(cdf, jnp.array(0.975), *summaries.mean_and_sd([laws]).T, "real")
    jax.effects_barrier()
    assert 1 <= len(trials) <= 4

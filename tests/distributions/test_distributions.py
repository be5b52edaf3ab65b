import itertools
import math

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from numpyro.distributions import kl_divergence
from scipy import special, stats
from support import golden

from ssdl_ppl.distributions import ConditionalBernoulli, UniformSubset
from ssdl_ppl.distributions.fitted_mask import FittedMask


def enumerate_law(logits, k):
    masks = np.array([m for m in itertools.product((0, 1), repeat=len(logits)) if sum(m) == k])
    return masks, special.log_softmax(masks @ np.asarray(logits, float))


def assert_drawn_from(draws, masks, log_probs):
    counts = (draws[:, None] == masks).all(-1).sum(0)
    assert counts.sum() == len(draws)
    assert stats.chisquare(counts, len(draws) * np.exp(log_probs)).pvalue > 1e-3


@golden("log_binomial")
def test_log_binomial(given, expected):
    law = UniformSubset(given["T"], given["S"])
    assert_allclose(law.entropy(), expected["log_binomial"], rtol=2e-6)
    with jax.enable_x64(True):
        assert_allclose(law.entropy(), expected["log_binomial"], rtol=1e-9)


def assert_matches(given, expected, tolerance):
    logits, k = jnp.array(given["logits"]), given["S"]
    close = {"rtol": tolerance, "atol": tolerance}

    def kl(logits):
        return kl_divergence(ConditionalBernoulli(logits, k), UniformSubset(len(logits), k))

    law = ConditionalBernoulli(logits, k)
    assert_allclose(law.log_normaliser, expected["log_normaliser"], **close)
    assert_allclose(law.mean, expected["marginals"], **close)
    assert_allclose(law.entropy(), expected["entropy"], **close)
    assert_allclose(kl(logits), expected["kl_to_uniform"], **close)
    if "grad_kl" in expected:
        assert_allclose(jax.jit(jax.grad(kl))(logits), expected["grad_kl"], **close)
    on_host = FittedMask(given["logits"], k)
    assert_allclose(on_host.mean, expected["marginals"], atol=1e-12)
    assert_allclose(on_host.kl, expected["kl_to_uniform"], atol=1e-9)


@golden("conditional_bernoulli_small")
def test_small_laws_in_float64(given, expected, float64):
    assert_matches(given, expected, 1e-9)


@golden("conditional_bernoulli_large")
@pytest.mark.parametrize(("wide", "tolerance"), [(True, 1e-9), (False, 2e-5)])
def test_large_laws(given, expected, wide, tolerance):
    with jax.enable_x64(wide):
        assert_matches(given, expected, tolerance)


@jax.jit
def describe(logits, k, masks):
    law = ConditionalBernoulli(logits, k)
    slope = jax.grad(lambda logits: ConditionalBernoulli(logits, k).entropy())(logits)
    return law.log_prob(masks), law.mean, law.entropy(), slope, law.sample(jax.random.key(0), (50,))


@hypothesis.given(
    st.lists(st.sampled_from([-50.0, 0.0, 50.0]) | st.floats(-50, 50), min_size=6, max_size=6),
    st.integers(0, 6),
)
@hypothesis.example([50.0, -50.0] * 3, 1)
@hypothesis.example([50.0, -50.0] * 3, 5)
@hypothesis.example([50.0, -50.0] * 3, 6)
@hypothesis.example([-50.0] * 6, 6)
def test_agrees_with_enumeration_under_jit(logits, k):
    masks, log_probs = enumerate_law(logits, k)
    padded = np.resize(masks, (20, 6))
    log_prob, mean, entropy, slope, draws = describe(jnp.array(logits), k, padded)
    assert_allclose(log_prob[: len(masks)], log_probs, rtol=1e-5, atol=1e-4)
    assert_allclose(mean, np.exp(log_probs) @ masks, atol=1e-5)
    assert_allclose(entropy, -np.exp(log_probs) @ log_probs, atol=1e-4)
    assert np.isfinite(slope).all()
    assert (draws.sum(1) == k).all()
    on_host = FittedMask(logits, k)
    assert_allclose(on_host.mean, np.exp(log_probs) @ masks, atol=1e-10)
    assert on_host.draw(np.random.default_rng(0), 5)[0].shape == (5, k)


LOGITS = [1.5, -0.5, 0.0, 2.0, -1.0, 0.3]


def test_draws_follow_the_law():
    draws = ConditionalBernoulli(LOGITS, 3).sample(jax.random.key(1), (40_000,))
    assert_drawn_from(np.asarray(draws), *enumerate_law(LOGITS, 3))
    draws = UniformSubset(6, 3).sample(jax.random.key(1), (40_000,))
    assert_drawn_from(np.asarray(draws), *enumerate_law(np.zeros(6), 3))


def test_host_draws_follow_the_law_and_know_their_density():
    masks, log_probs = enumerate_law(LOGITS, 3)
    index, log_ratio = FittedMask(LOGITS, 3).draw(np.random.default_rng(1), 40_000)
    draws = np.eye(6, dtype=int)[index].sum(1)
    assert_drawn_from(draws, masks, log_probs)
    which = (draws[:, None] == masks).all(-1).argmax(1)
    assert_allclose(log_ratio, log_probs[which] + math.log(len(masks)))


def test_batches_of_logits():
    logits = np.array([LOGITS, LOGITS[::-1]])
    law = ConditionalBernoulli(logits, 2)
    draws = law.sample(jax.random.key(0), (3,))
    assert draws.shape == (3, 2, 6)
    assert law.log_prob(draws).shape == (3, 2)
    assert_allclose(law.mean[1], law.mean[0][::-1], atol=1e-6)


def test_kl_between_two_laws():
    (_, log_q), (_, log_p) = enumerate_law(LOGITS, 2), enumerate_law(LOGITS[::-1], 2)
    kl = kl_divergence(ConditionalBernoulli(LOGITS, 2), ConditionalBernoulli(LOGITS[::-1], 2))
    assert_allclose(kl, np.exp(log_q) @ (log_q - log_p), rtol=1e-5)
    assert kl_divergence(ConditionalBernoulli(LOGITS, 2), UniformSubset(6, 3)) == np.inf


@pytest.mark.parametrize("mask", [[1, 1, 1, 0, 0, 0], [0.5, 0.5, 1, 0, 0, 0]])
def test_other_masks_are_impossible(mask):
    assert UniformSubset(6, 2).log_prob(jnp.array(mask)) == -np.inf
    assert ConditionalBernoulli(LOGITS, 2).log_prob(jnp.array(mask)) == -np.inf


@pytest.mark.parametrize("k", [-1, 7, 1.5])
def test_impossible_sizes_are_refused(k):
    with pytest.raises(ValueError, match="k must be"):
        UniformSubset(6, k)
    with pytest.raises(ValueError, match="k must be"):
        ConditionalBernoulli(LOGITS, k)


def test_many_undecided_coins_are_drawn_with_their_exact_marginals():
    law = FittedMask(np.random.default_rng(0).normal(size=150), 60)
    positions, log_ratios = law.draw(np.random.default_rng(1), 4000)
    assert_allclose(np.bincount(positions.ravel()) / 4000, law.mean, atol=0.035)
    assert_allclose(log_ratios.mean(), law.kl, atol=0.3)

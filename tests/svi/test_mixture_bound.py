"""The credit for symmetry and mixing, against a sum over every symmetry."""

import math
from itertools import permutations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

from ssdl_ppl import GaussianSlab
from ssdl_ppl.distributions.fitted_mask import FittedMask
from ssdl_ppl.guides.exact_law import IndependentLaw
from ssdl_ppl.guides.symmetry import LabellingScore, log_n_symmetries
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.svi.mixture_bound import Overlaps, symmetry_credit

SHAPES = [
    Architecture(2, (3,), 1, "tanh"),
    Architecture(1, (2, 3), 2, "relu", n_terms=1),
    Architecture(1, (2, 2), 1, "tanh"),
]


def symmetries(shape):
    """Each as the positions that θ is read from, and the signs that it is given."""
    flips = (1, -1) if shape.activation == "tanh" else (1,)
    each = [product(permutations(range(w)), product(flips, repeat=w)) for w in shape.hidden]
    first, last = ((range(w), np.ones(w)) for w in (shape.n_features, shape.n_outputs))
    layers, path = shape.split(1.0 + np.arange(shape.n_coefficients))
    for hidden in product(*each):
        ends, parts = [first, *hidden, last], []
        for (weights, bias), (rows, left), (columns, right) in zip(
            layers, ends, ends[1:], strict=False
        ):
            parts += [
                weights[np.ix_(rows, columns)] * np.outer(left, right),
                bias[list(columns)] * right,
            ]
        image = np.concatenate([*map(np.ravel, parts), path.ravel()])
        yield np.abs(image).astype(int) - 1, np.sign(image)


def law_of(shape, logits, mean, sd):
    slab = GaussianSlab()
    factors = slab.factors(*slab.params_for(mean, sd + np.zeros(len(mean))), np)
    return IndependentLaw(FittedMask(logits, shape.n_coefficients * 2 // 3), factors)


def random_law(shape, sharpness, seed):
    logits, mean = np.random.default_rng(seed).normal(size=(2, shape.n_coefficients))
    return law_of(shape, 2 * sharpness * logits, sharpness * mean, 0.5)


def log_density(law, theta):
    """Up to a constant that all laws of one shape share."""
    active = law.mask.tilted_logits + stats.norm.logpdf(theta, law.slab.mean, law.slab.sd)
    positions, log_ratio = law.mask.draw(np.random.default_rng(0), 1)
    return (active * (theta != 0)).sum(-1) + log_ratio - law.mask.tilted_logits[positions].sum()


def exact_credit(shape, laws, weights):
    """E[log q_k - log of the symmetrised mixture], and its standard error."""
    images, rng, terms = list(symmetries(shape)), np.random.default_rng(1), 0
    for law, weight in zip(laws, weights, strict=True):
        theta = law.draw(rng, 3000).over(np.zeros((3000, shape.n_coefficients)))
        mixed = [
            math.log(w / len(images)) + log_density(other, signs * theta[:, order])
            for other, w in zip(laws, weights, strict=True)
            for order, signs in images
        ]
        terms += weight * (log_density(law, theta) - logsumexp(mixed, axis=0))
    return terms.mean(), stats.sem(terms)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_listed_symmetries_keep_the_function(shape):
    rng, images = np.random.default_rng(0), list(symmetries(shape))
    theta, X = rng.normal(size=shape.n_coefficients), rng.normal(size=(4, shape.n_features))
    assert_allclose(math.log(len(images)), log_n_symmetries(shape))
    for order, signs in images:
        assert_allclose(shape.forward(signs * theta[order], X, np), shape.forward(theta, X, np))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_sampled_sum_is_unbiased(shape):
    law, rng = random_law(shape, 0.3, 0), np.random.default_rng(0)
    score, draws = LabellingScore(shape, law.marginals()), law.draw(rng, 5)
    theta, terms = draws.over(np.zeros((5, shape.n_coefficients))), []
    for order, signs in symmetries(shape):
        positions = np.nonzero(image := signs * theta[:, order])
        moved = positions[1].reshape(5, -1), image[positions].reshape(5, -1)
        terms.append(score.log_score(draws._replace(positions=moved[0], values=moved[1])))
    found = score.log_sum(draws, 20_000, rng, is_own=False)
    assert_allclose(found, logsumexp(terms, axis=0), atol=0.05)


@pytest.mark.parametrize("weights", [(1.0,), (0.6, 0.3, 0.1)])
@pytest.mark.parametrize("sharpness", [0.1, 0.4, 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_credit_is_at_most_the_enumerated_one_and_close_to_it(shape, sharpness, weights):
    laws, weights = (
        [random_law(shape, sharpness, k) for k in range(len(weights))],
        np.array(weights),
    )
    overlaps = Overlaps.drawn([shape], [[law] for law in laws], weights, np.random.default_rng(0))
    (found, error), (exact, exact_error) = (
        overlaps.credit(weights),
        exact_credit(shape, laws, weights),
    )
    noise = 3 * math.hypot(error, exact_error) + 1e-9
    assert exact - 0.2 - noise < found < exact + noise


def test_dead_units_earn_nothing():
    shape = Architecture(1, (4,), 1, "tanh")
    is_live = np.isin(range(13), (0, 4, 8))
    slab = GaussianSlab().factors(3.0 * is_live, -1.0 * is_live, np)
    logits = np.where(is_live, 30, np.where(np.arange(13) < 8, 0, -30))
    credit = symmetry_credit(
        [shape], [IndependentLaw(FittedMask(logits, 5), slab)], np.random.default_rng(0)
    )
    assert_allclose(credit.value, math.log(4 * 2), atol=1e-3)


def test_a_relabelled_copy_counts_once_and_other_modes_by_their_elbos():
    shape, rng = SHAPES[0], np.random.default_rng(0)
    (logits, mean), (order, signs) = 8 * rng.normal(size=(2, 13)), list(symmetries(shape))[29]
    laws = [
        [law_of(shape, logits, mean, 0.1)],
        [law_of(shape, logits[order], signs * mean[order], 0.1)],
        [law_of(shape, logits, mean + 5, 0.1)],
    ]
    elbos, overlaps = np.array([0.0, 0.0, -1.0]), Overlaps.drawn([shape], laws, np.ones(3) / 3, rng)
    weights = overlaps.best_weights(elbos)
    assert_allclose([weights[:2].sum(), weights[2]], softmax([0, -1]), atol=0.01)
    bound = weights @ elbos + overlaps.credit(weights).value
    assert_allclose(bound, math.log(48) + logsumexp([0, -1]), atol=0.01)

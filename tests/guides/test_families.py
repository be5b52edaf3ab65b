"""The enumerated, relaxed and full-covariance guides."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_numpyro_elbo_agrees, tiny_case, two_hinges

import ssdl_ppl
from ssdl_ppl import SparseBNN, SpikeSlabGuide, fit_svi, likelihoods

pytestmark = pytest.mark.slow


def fit(model, X, y, mask, covariance, **options):
    guide = SpikeSlabGuide(model, mask=mask, covariance=covariance)
    return fit_svi(model, X, y, guide=guide, n_components=1, progress=False, **options)


@cache
def tiny_fit(letter, mask, covariance):
    return fit(*tiny_case(letter)[:3], mask, covariance)


@pytest.mark.parametrize(
    ("letter", "mask", "covariance", "most_gap"),
    [
        ("a", "enumerated", "full", 0.05),
        ("c", "enumerated", "diagonal", 1.1),
        ("a", "relaxed", "diagonal", 0.35),
        ("b", "moments", "full", 3.5),
        pytest.param("b", "enumerated", "full", 0.4, marks=pytest.mark.exhaustive),
        pytest.param("d", "enumerated", "full", 0.7, marks=pytest.mark.exhaustive),
        pytest.param("d", "relaxed", "full", 3.5, marks=pytest.mark.exhaustive),
    ],
)
def test_each_family_is_an_exact_guide_close_to_the_evidence(
    letter, mask, covariance, most_gap, tmp_path
):
    (model, X, y, truth), posterior = tiny_case(letter), tiny_fit(letter, mask, covariance)
    assert -3 * posterior.elbo_se <= truth["log_Z_alpha"] - posterior.elbo <= most_gap
    assert_numpyro_elbo_agrees(posterior, X, y)

    draws = posterior.source.laws[0].draw(np.random.default_rng(0), 40_000)
    assert abs(draws.log_ratio.mean() - posterior.kl) < 4 * draws.log_ratio.std() / 200
    active = posterior.sample_coefficients(10_000) != 0
    assert (active.sum(1) == model.n_active).all()
    assert_allclose(active.mean(0), posterior.inclusion_probability, atol=0.02)

    posterior.save(tmp_path / "fit")
    again = ssdl_ppl.load(tmp_path / "fit")
    assert_array_equal(again.sample_coefficients(5), posterior.sample_coefficients(5))


def test_the_relaxed_guide_finds_the_likeliest_mask():
    likeliest = max(tiny_case("a")[3]["masks"], key=lambda mask: mask["probability"])["active"]
    masks, counts = np.unique(
        tiny_fit("a", "relaxed", "diagonal").sample(4000)["mask"], axis=0, return_counts=True
    )
    assert np.flatnonzero(masks[counts.argmax()]).tolist() == likeliest


def test_the_relaxed_guide_finds_three_inputs_of_ten():
    model = SparseBNN(10, (8,), 10, likelihood_power=0.9)
    posterior = fit(model, *two_hinges(1000, 0), "relaxed", "diagonal")
    assert np.flatnonzero(posterior.feature_inclusion > 0.5).tolist() == [0, 1, 2]
    assert posterior.feature_inclusion[:3].min() > 0.99


def test_full_covariance_matches_a_correlated_closed_form():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 1)) + 0.15 * rng.normal(size=(100, 3)) + 1
    y = X @ [1.0, -1, 0.5] + rng.normal(0, 0.3, 100)
    model = SparseBNN(3, (), 4, likelihood_power=0.5, likelihood=likelihoods.Normal(0.3))
    draws = fit(model, X, y, "moments", "full", n_starts=1).sample_coefficients(50_000)
    design = np.column_stack([X, np.ones(100)])
    covariance = np.linalg.inv(np.eye(4) + 0.5 * design.T @ design / 0.09)
    mean = covariance @ design.T @ y * 0.5 / 0.09
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert_allclose(whitened.mean(1), 0, atol=0.1)
    assert_allclose(np.cov(whitened), np.eye(4), atol=0.15)


def test_what_is_not_offered_names_what_is():
    uniform, large = tiny_case("c")[0], SparseBNN(50, (30,), 10, likelihood_power=1)
    for mask in ("moments", "relaxed", "enumerated"):
        with pytest.raises(ValueError, match="With a UniformSlab, use covariance='diagonal'"):
            SpikeSlabGuide(uniform, mask=mask, covariance="full")
    with pytest.raises(ValueError, match="up to 2000 masks"):
        SpikeSlabGuide(large, mask="enumerated")
    with pytest.raises(ValueError, match="n_active up to 1000"):
        SpikeSlabGuide(replace(large, n_active=1001), covariance="full")
    with pytest.raises(ValueError, match=r"\('enumerated', 'full'\)"):
        SpikeSlabGuide(large, covariance="low_rank")
    with pytest.raises(ValueError, match="pairs only with an enumerated init"):
        fit(*tiny_case("a")[:3], "moments", "diagonal", init=tiny_fit("a", "enumerated", "full"))

"""The search for a best start, and mixtures of guides."""

from functools import cache

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import Predictive
from support import tiny_case

import ssdl_ppl
from ssdl_ppl import (
    ConvergenceWarning,
    GaussianSlab,
    SparseBNN,
    fit_svi,
    likelihoods,
    sparse_network,
)
from ssdl_ppl.posterior import reports
from ssdl_ppl.svi import search

pytestmark = pytest.mark.slow


@cache
def mixture(letter):
    return fit_svi(*tiny_case(letter)[:3], n_components=4, n_steps=3000, progress=False)


@pytest.mark.parametrize(
    "letter", ["b", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in "acd")]
)
def test_a_mixtures_elbo_is_a_bound_and_beats_one_guides(letter):
    model, X, y, truth = tiny_case(letter)
    found, single = mixture(letter), fit_svi(model, X, y, n_starts=2, n_steps=3000, progress=False)
    assert single.elbo - 3 * single.elbo_se < found.elbo < truth["log_Z_alpha"] + 3 * found.elbo_se
    assert_allclose(found.weights.sum(), 1)


def test_a_mixture_is_a_posterior_like_any_other(tmp_path):
    (model, X, y, _), found = tiny_case("c"), mixture("c")
    assert len(found.weights) > 1
    own = Predictive(
        model, guide=found.guide, params=found.params, num_samples=8000, return_sites=["mask", "f"]
    )
    theirs, f = own(jax.random.key(0), X), found.sample_outputs(X, 8000)
    for masks in (theirs["mask"], found.sample(8000)["mask"]):
        assert_allclose(masks.mean(0), found.inclusion_probability, atol=0.025)
    assert_allclose((theirs["f"].mean(0) - f.mean(0)) / f.std(0), 0, atol=0.07)
    found.save(tmp_path / "fit")
    again = ssdl_ppl.load(tmp_path / "fit")
    for name in ("label", "elbo", "elbo_credit", "kl", "weights", "feature_inclusion", "history"):
        assert_array_equal(getattr(again, name), getattr(found, name))
    assert_array_equal(again.sample_coefficients(9), found.sample_coefficients(9))
    assert fit_svi(model, X, y, init=again, progress=False).elbo > found.elbo - 5


@pytest.mark.exhaustive
def test_a_mixture_resumes_from_its_checkpoint(tmp_path):
    options = {
        "n_components": 4,
        "n_steps": 3000,
        "checkpoint": tmp_path / "run",
        "progress": False,
    }
    for n_jobs in (1, 2):
        assert fit_svi(*tiny_case("c")[:3], n_jobs=n_jobs, **options).elbo == mixture("c").elbo


def test_what_cannot_be_mixed_is_refused():
    def with_a_param(X, y=None):
        f = sparse_network("net", X, hidden=(), n_active=1) + numpyro.param("shift", 0.0)
        numpyro.sample("y", dist.Normal(f), obs=y)

    model, X, y, _ = tiny_case("a")
    with pytest.raises(ValueError, match=r"numpyro.param site.*shift"):
        fit_svi(with_a_param, X, y, n_components=2, n_steps=10, progress=False)
    with pytest.raises(ValueError, match="n_starts must be a whole number of at least 3"):
        fit_svi(model, X, y, n_components=3, n_starts=2)


def curve_with_a_gap():
    """Most starts end with one unit, 750 nats short. log Z is 12.2, by SMC."""
    rng = np.random.default_rng(0)
    X = np.r_[rng.uniform(-2, -0.7, 25), rng.uniform(0.7, 2, 25)][:, None]
    settings = {"slab": GaussianSlab(2.0), "likelihood": likelihoods.Normal(0.1)}
    model = SparseBNN(1, (3,), 6, likelihood_power=0.9, activation="tanh", **settings)
    return model, X, np.sin(2 * X[:, 0]) + 0.1 * rng.normal(size=50)


@pytest.mark.filterwarnings("error::ssdl_ppl.ConvergenceWarning")
@pytest.mark.parametrize("rewire", [None, False])
def test_a_poor_optimum_that_recurs_does_not_end_the_search(rewire):
    # With this seed all eight starts of the first round end there.
    assert fit_svi(*curve_with_a_gap(), seed=3, n_starts=8, progress=False).elbo < -700
    assert 0 < fit_svi(*curve_with_a_gap(), seed=3, rewire=rewire, progress=False).elbo < 12.2


def test_a_best_start_that_never_recurs_is_warned_of(monkeypatch):
    monkeypatch.setattr(search, "_MOST_STARTS", 16)
    monkeypatch.setattr(search, "has_recurred", never := lambda *_: False)
    monkeypatch.setattr(reports, "has_recurred", never)
    with pytest.warns(
        ConvergenceWarning, match=r"best of 16 starts has not recurred.* nats behind"
    ):
        fit_svi(*curve_with_a_gap(), rewire=False, progress=False)


@pytest.mark.parametrize(
    ("elbos", "expected"),
    [([0, -3, -700], True), ([-700, -4, 0], False), ([0], False), ([-np.inf, -np.inf], False)],
)
def test_recurrence(elbos, expected):
    assert reports.has_recurred(elbos, 50, 6) is expected

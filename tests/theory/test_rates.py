import math

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate
from support import golden

from ssdl_ppl import GaussianSlab, TheoryWarning, theory
from ssdl_ppl.distributions.fitted_mask import FittedMask
from ssdl_ppl.guides.exact_law import IndependentLaw
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.slabs.base import SPREAD_GAIN
from ssdl_ppl.models.slabs.uniform import UniformFactors


def networks_of(given):
    return theory.NetworkClass(given["d"], given["L"], given["D"], given["S"], given["B"])


@golden("rate")
def test_rates(given, expected):
    n, networks = given["n"], networks_of(given)
    assert_allclose(theory.rate(n, networks), expected["uniform"], rtol=1e-12)
    assert_allclose(
        theory.rate(n, networks, "gaussian"), expected["gaussian_corrected"], rtol=1e-12
    )
    printed = theory.rate(n, networks, "gaussian", as_published=True)
    assert_allclose(printed, expected["gaussian_as_published"], rtol=1e-12)


@golden("oracle_bound")
def test_bounds(given, expected):
    noise = {"likelihood_power": given["alpha"], "noise_sd": given["sigma"]}
    bound = theory.oracle_bound(given["r_n"], approximation_error=given["approx_error"], **noise)
    bound += theory.optimisation_term(given["elbo_gap"], n_rows=given["n"], **noise)
    best = theory.selection_bound([1e9, bound], [0, given["log_prior"]], n_rows=given["n"], **noise)
    assert_allclose(best, expected["bound"], rtol=1e-12)


@golden("renyi_random_design")
def test_the_random_design_factor_repairs_the_renyi_identity(given, expected):
    c, alpha, sigma = given["c"], given["alpha"], given["sigma"]
    kappa = theory.random_design_factor(c, likelihood_power=alpha, noise_sd=sigma)
    mean = integrate.quad(
        lambda x: math.exp(-alpha * (1 - alpha) * (c * x / sigma) ** 2 / 2), 0, 1
    )[0]
    renyi, claimed = -math.log(mean) / (1 - alpha), alpha * c**2 / 3 / (2 * sigma**2)
    assert_allclose(
        [renyi, claimed, kappa], [expected[k] for k in ("renyi", "claimed", "kappa")], rtol=1e-9
    )
    assert renyi <= claimed <= kappa * renyi


@golden("theorem1_architecture")
def test_the_holder_architecture_and_rate(given, expected):
    arguments = given["n"], given["d"], given["beta"]
    found = theory.holder_architecture(*arguments, given["C_D"])
    values = [
        found.depth,
        found.printed_width,
        found.width,
        found.n_coefficients,
        found.most_active,
        found.n_active,
        found.is_dense,
    ]
    assert values == [expected[k] for k in ("L", "D_formula", "D", "T", "S_max", "S", "dense")]
    assert Architecture(given["d"], found.hidden).n_coefficients == expected["T"]
    assert_allclose(theory.holder_rate(*arguments), expected["rate_with_log"], rtol=1e-12)


@golden("architecture_log_prior")
@pytest.mark.parametrize("prior", ["paper", "open"])
def test_architecture_priors(given, expected, prior):
    value = -math.inf if expected[prior] is None else expected[prior]
    assert_allclose(
        theory.architecture_log_prior(given["d"], given["hidden"], prior), value, rtol=1e-12
    )


@golden("witness")
@pytest.mark.parametrize("slab", ["uniform", "gaussian"])
def test_the_worst_witness(given, expected, slab):
    size = Architecture(given["d"], (given["D"],) * (given["L"] - 1)).n_coefficients
    theta = given["B"] * (np.arange(size) < given["S"])
    witness = theory.witness(theta, given["n"], networks_of(given), slab)
    assert_allclose(
        [witness.scale, witness.kl],
        [expected[f"s_{slab}"], expected[f"worst_kl_{slab}"]],
        rtol=1e-10,
    )


@st.composite
def settings(draw, least_depth=1):
    """A class of networks, one of its members, and inputs that include corners of the cube."""
    d, depth, bound = (
        draw(st.integers(1, 3)),
        draw(st.integers(least_depth, 4)),
        draw(st.floats(2, 10)),
    )
    width, activation = (
        draw(st.integers(d, 5)),
        draw(st.sampled_from(["relu", "tanh", "identity", "leaky_relu"])),
    )
    architecture = Architecture(d, (width,) * (depth - 1), activation=activation)
    size, rng = architecture.n_coefficients, np.random.default_rng(draw(st.integers(0, 2**30)))
    n_active = draw(st.just(size) | st.integers(1, size))
    # Coefficients that all sit at the bound come closest to breaking the inequalities.
    values = np.full(size, bound) if draw(st.booleans()) else rng.uniform(-bound, bound, size)
    theta = values * (rng.permutation(size) < n_active)
    X = np.vstack([np.ones(d), -np.ones(d), rng.uniform(-1, 1, (20, d))])
    return theory.NetworkClass(d, depth, width, n_active, bound), architecture, theta, X, rng


def layer_values(architecture, theta, X):
    """h_1 to h_L, each from our forward pass on the network cut off at that layer."""
    for layer, width in enumerate(architecture.widths[1:]):
        part = Architecture(
            architecture.n_features, architecture.hidden[:layer], width, architecture.activation
        )
        h = part.forward(theta[: part.n_coefficients], X, np)
        yield h if layer == len(architecture.hidden) else architecture.activate(h, np)


@hypothesis.given(settings())
def test_layers_are_bounded(setting):
    networks, architecture, theta, X, _ = setting
    for layer, h in enumerate(layer_values(architecture, theta, X), 1):
        assert np.abs(h).max() <= theory.activation_bound(networks, layer)


@hypothesis.given(settings(), st.floats(1e-3, 20), st.booleans())
def test_changes_in_layers_are_bounded(setting, size, stays_in_class):
    networks, architecture, theta, X, rng = setting
    moved = theta + size * rng.uniform(-1, 1) * rng.choice(
        [np.ones_like(theta), rng.normal(size=len(theta))]
    )
    if stays_in_class:
        moved = moved.clip(-networks.bound, networks.bound)
    weights, biases = zip(
        *((w.max(), b.max()) for w, b in architecture.layers(np.abs(moved - theta))), strict=True
    )
    pairs = zip(
        layer_values(architecture, theta, X), layer_values(architecture, moved, X), strict=True
    )
    for layer, (before, after) in enumerate(pairs, 1):
        bound = theory.perturbation_bound(
            networks, weights[:layer], biases[:layer], stays_in_class=stays_in_class
        )
        assert np.abs(after - before).max() <= bound * (1 + 1e-9)


@pytest.mark.filterwarnings("ignore::ssdl_ppl.TheoryWarning")
@hypothesis.given(
    settings(least_depth=2), st.integers(10, 100_000), st.sampled_from(["uniform", "gaussian"])
)
def test_the_witness_is_close_and_cheap(setting, n, slab):
    networks, architecture, theta, X, _ = setting
    witness = theory.witness(theta, n, networks, slab)
    draws = witness.sample(100)
    errors = ((architecture.forward(draws, X, np) - architecture.forward(theta, X, np)) ** 2).max(1)
    assert (errors.max() if slab == "uniform" else errors.mean()) <= networks.n_active / (2 * n)
    assert witness.kl <= n * theory.rate(n, networks, slab)

    if slab == "gaussian":
        factors = GaussianSlab(1).factors(
            theta, np.full(len(theta), witness.log_scale / SPREAD_GAIN), np
        )
    else:
        assert np.abs(draws).max() <= networks.bound
        room = networks.bound - np.abs(theta)
        half = (witness.scale + np.minimum(witness.scale, room)) / 2
        factors = UniformFactors(theta, half, np.log(half / networks.bound), networks.bound)
    guide = IndependentLaw(FittedMask(200.0 * witness.mask, networks.n_active), factors)
    assert_allclose(witness.kl, guide.kl, rtol=1e-9)


def test_the_printed_gaussian_rate_fails_for_a_large_bound():
    networks = theory.NetworkClass.of(2, (4, 4), 10, bound=10)
    kl = theory.witness(10.0 * (np.arange(37) < 10), 1000, networks, "gaussian").kl
    assert (
        theory.rate(1000, networks, "gaussian", as_published=True)
        < kl / 1000
        < theory.rate(1000, networks, "gaussian")
    )


def test_assumptions_are_checked():
    with pytest.warns(TheoryWarning, match="two hidden layers"):
        theory.rate(100, theory.NetworkClass.of(3, (8,), 5))
    with pytest.raises(ValueError, match="bound >= 2"):
        theory.NetworkClass.of(3, (8,), 5, bound=1)
    with pytest.raises(ValueError, match=r"likelihood_power must lie in \(0, 1\)"):
        theory.oracle_bound(0.1, likelihood_power=1, noise_sd=1)
    with pytest.raises(ValueError, match="at most 2 nonzero"):
        theory.witness([1, 1, 1], 10, theory.NetworkClass.of(2, (), 2))

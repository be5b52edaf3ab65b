import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import stats
from support import golden, two_hinges

from ssdl_ppl import SparseBNN, UniformSlab, fit_svi, likelihoods, sparse_network
from ssdl_ppl.models.activations import NAMED
from ssdl_ppl.models.architecture import Architecture, ladder_width
from ssdl_ppl.models.structure import inspect_model, structure_of

X = np.random.default_rng(0).normal(size=(12, 3))
Y = X[:, 0]


def small(**changes):
    return SparseBNN(
        **{"n_features": 3, "hidden": (4,), "n_active": 6, "likelihood_power": 0.5} | changes
    )


@golden("coefficient_count")
def test_coefficient_count(given, expected):
    model = SparseBNN(given["d"], given["hidden"], 1, likelihood_power=1)
    assert model.n_coefficients == expected["T"]
    assert len(model.architecture.layers(np.zeros(expected["T"]))) == expected["L"]


@golden("forward_pass")
def test_forward_pass(given, expected):
    model = SparseBNN(given["d"], given["hidden"], 1, likelihood_power=1)
    assert_allclose(model.forward(given["theta"], given["x"]), expected["f"], atol=1e-14)
    compiled = jax.jit(model.forward)(np.array(given["theta"]), np.array(given["x"]))
    assert_allclose(compiled, expected["f"], atol=1e-6)


@pytest.mark.parametrize("name", NAMED)
def test_activations_are_the_usual_ones(name):
    u = np.linspace(-6, 6, 25)
    assert_allclose(NAMED[name](u, np), getattr(jax.nn, name)(u), atol=1e-5)


def test_a_function_can_be_the_activation():
    theta = np.random.default_rng(0).normal(size=21)
    own, named = small(activation=jnp.tanh), small(activation="tanh")
    assert_allclose(own.forward(theta, X), named.forward(theta, X), atol=1e-5)


def test_sites_and_prior_draws():
    draws = Predictive(small(slab=UniformSlab(2)), num_samples=30)(jax.random.key(0), X)
    shapes = {name: value.shape[1:] for name, value in draws.items()}
    assert shapes == {"mask": (21,), "slab": (21,), "noise_sd": (), "f": (12,), "y": (12,)}
    assert (draws["mask"].sum(1) == 6).all()
    assert np.abs(draws["slab"]).max() <= 2
    assert_allclose(draws["f"], small().forward(draws["mask"] * draws["slab"], X), atol=1e-5)


@pytest.mark.parametrize("rows", [np.arange(12), np.array([7, 2, 3])])
def test_only_the_likelihood_is_tempered_and_scaled(rows):
    model = small(likelihood=likelihoods.Normal(0.7))
    mask, slab = np.arange(21) % 4 == 0, np.linspace(-1, 1, 21)
    sites = {"mask": mask.astype(int), "slab": slab, "rows": jnp.array(rows)}
    value, _ = log_density(model, (X, Y), {"batch_size": len(rows)}, sites)
    likelihood = stats.norm(model.forward(mask * slab, X), 0.7).logpdf(Y)[rows].mean() * 12
    assert_allclose(
        value, 0.5 * likelihood + stats.norm.logpdf(slab).sum() - np.log(54264), rtol=1e-5
    )


def test_models_are_frozen_and_hashable():
    assert {small(hidden=[4]), small(n_active=np.int64(6))} == {small()}
    with pytest.raises(AttributeError):
        small().n_active = 3


def test_named_network_with_several_outputs():
    with handlers.trace() as trace, handlers.seed(rng_seed=0):
        f = sparse_network("net", X, hidden=(2, 2), n_active=5, n_outputs=3)
    assert f.shape == (12, 3)
    assert list(trace) == ["net_mask", "net_slab"]


def test_pruning_keeps_the_function():
    rng = np.random.default_rng(0)
    whole = Architecture(3, (5, 4), 2, "sigmoid")
    for share in np.linspace(0, 0.6, 25):
        used = rng.random(whole.n_coefficients) < share
        theta = used * rng.normal(size=(2, whole.n_coefficients))
        part, kept, columns = whole.pruned(used)
        assert_allclose(
            part.forward(theta[:, kept], X[:, columns], np), whole.forward(theta, X, np)
        )


def test_an_input_is_connected_when_it_can_move_the_output():
    rng = np.random.default_rng(0)
    architecture = Architecture(3, (3, 3), activation="identity")
    masks = rng.random((200, architecture.n_coefficients)) < 0.3
    moved = architecture.forward(masks * 1.0, np.eye(3), np) - architecture.forward(
        masks * 1.0, np.zeros((1, 3)), np
    )
    assert (architecture.reaches_output(masks)[0] == (moved > 0)).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_active": 0}, "n_active must be a whole number of at least 1"),
        ({"n_active": 22}, r"n_active must lie in 1\.\.21"),
        ({"n_active": 2.5}, "n_active must be a whole number"),
        ({"likelihood_power": 0}, "likelihood_power must be a positive"),
        ({"likelihood_power": np.inf}, "likelihood_power must be a positive, finite"),
        ({"likelihood_power": np.nan}, "likelihood_power must be a positive"),
        ({"hidden": 4}, "hidden must be a sequence"),
        ({"hidden": (4, 0)}, "Each width in hidden"),
        ({"activation": "rellu"}, "activation must be one of 'relu'"),
        ({"slab": 1.0}, "slab must be"),
        ({"likelihood": likelihoods.Normal}, "likelihood must be an instance"),
    ],
)
def test_bad_settings(changes, message):
    with pytest.raises(ValueError, match=message):
        small(**changes)


@pytest.mark.parametrize(
    ("inputs", "targets", "message"),
    [
        (np.where(X[4, 1] == X, np.nan, X), Y, r"X holds 1 NaN .* \[4, 1\]"),
        (X, np.full(12, np.inf), "y holds 12 NaN or infinite"),
        (X[:, :2], Y, r"X must have shape \(rows, 3\)"),
        (X[:, 0], Y, "X must have shape"),
        (X, Y[:5], "X has 12 rows but y"),
        (X, X, r"y must have shape \(12,\)"),
        (X.astype(str).astype(object) + "x", Y, "X must be an array of real numbers"),
    ],
)
def test_bad_data(inputs, targets, message):
    with pytest.raises(ValueError, match=message), handlers.seed(rng_seed=0):
        small()(inputs, targets)
    with pytest.raises(ValueError, match=message):
        fit_svi(small(), inputs, targets)


@pytest.mark.parametrize(
    "context", [lambda: numpyro.plate("rows", 12), lambda: handlers.scale(scale=0.5)]
)
def test_a_network_inside_a_plate_or_a_scale_is_refused(context):
    def model(X, y):
        with context():
            f = sparse_network("net", X, hidden=(), n_active=1)
            numpyro.sample("y", numpyro.distributions.Normal(f), obs=y)

    with pytest.raises(ValueError, match="outside every plate"):
        fit_svi(model, X, Y)


def test_the_additive_path_is_a_line_and_damped_cosines():
    model = SparseBNN(2, (), 1, likelihood_power=1, n_terms=9)
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    curves = model.forward(np.eye(model.n_coefficients)[3:], X).reshape(9, 2, -1)
    assert_allclose(curves[0], X.T)
    for order in range(1, 9):
        wave = np.cos(np.pi * order / (1 + np.exp(-X.T)))
        found = curves[order] * max(order / 2, 1) ** 1.25
        assert_allclose(found, wave - wave.mean(), atol=0.04)


def test_the_ladder_is_short_and_wastes_little():
    widths = np.array([ladder_width(needed) for needed in range(1025)])
    assert sorted(set(widths))[:7] == [8, 16, 32, 48, 64, 96, 128]
    assert (widths >= np.arange(1025)).all()
    assert (widths[33:] < 1.5 * np.arange(33, 1025)).all()


@pytest.mark.parametrize(
    "likelihood",
    [likelihoods.Normal(), likelihoods.StudentT(), likelihoods.Gibbs("squared", 3.0)],
    ids=repr,
)
def test_the_structure_is_what_running_the_model_finds(likelihood):
    model = SparseBNN(10, (8,), 10, likelihood_power=0.9, likelihood=likelihood)
    known, found = structure_of(model), inspect_model(model, two_hinges(20, 0), {})
    assert jax.tree.structure(known) == jax.tree.structure(found)
    assert_allclose(jax.tree.leaves(known), jax.tree.leaves(found), rtol=0.4)

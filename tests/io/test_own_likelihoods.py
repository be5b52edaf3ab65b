"""A fit with the user's own likelihood is saved without its code, and opens with its class."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import ssdl

from ssdl_ppl import SparseBNN, SparseBNNRegressor, load
from ssdl_ppl.errors import InputError
from ssdl_ppl.io import storage
from ssdl_ppl.likelihoods import Hurdle, Likelihood
from ssdl_ppl.models import records


class Laplace(Likelihood):
    def __init__(self, variance):
        self.scale = (variance / 2) ** 0.5

    def rescaled(self, scale):
        return Laplace(2 * (self.scale / scale) ** 2)

    def distribution(self, f, latents):
        return dist.Laplace(f, self.scale)


@dataclass
class Linked(Likelihood):
    sds: np.ndarray = field(default_factory=lambda: np.array([0.5, 2.0]))
    link: Callable = jnp.tanh

    def distribution(self, f, latents):
        return dist.Normal(self.link(f), self.sds[0])


@dataclass(frozen=True, slots=True)
class Slotted(Likelihood):
    limits: tuple[float, float]

    def distribution(self, f, latents):
        return dist.Normal(f, self.limits[0])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3))
    y = 20 * X[:, 0] + rng.laplace(0, 3, 100)
    options = {"n_members": 1, "n_steps": 1000, "random_state": 0}
    fitted = SparseBNNRegressor((), 2, likelihood=Laplace(18), **options).fit(X, y)
    folder = tmp_path_factory.mktemp("own")
    fitted.save(folder / "estimator")
    fitted.posteriors_[0].save(folder / "posterior")
    return fitted, X, folder


@pytest.mark.parametrize("given", [Laplace, Laplace(999), [Linked, Laplace]])
def test_an_estimator_opens_with_its_class_and_its_own_values(saved, given):
    fitted, X, folder = saved
    opened = load(folder / "estimator", likelihood=given)
    assert opened.likelihood == Laplace(18)
    assert_array_equal(opened.predict_interval(X), fitted.predict_interval(X))


def test_a_posterior_opens_with_its_class_or_its_model(saved):
    (posterior,), path = saved[0].posteriors_, saved[2] / "posterior"
    for opened in (load(path, likelihood=Laplace), load(path, posterior.model)):
        assert opened.model == posterior.model
        assert_array_equal(opened.sample_coefficients(5), posterior.sample_coefficients(5))


@pytest.mark.parametrize("name", ["estimator", "posterior"])
def test_without_the_class_the_remedy_is_named(saved, name):
    for given in (None, Linked):
        with pytest.raises(InputError, match=r"class Laplace.*load\(path, likelihood=Laplace\)"):
            load(saved[2] / name, likelihood=given)
    with pytest.raises(InputError, match="must be a subclass of Likelihood"):
        load(saved[2] / name, likelihood="Laplace")
    status, out, _ = ssdl("show", saved[2] / name)
    assert status == 0
    assert "likelihood=Laplace" in out


def reopened(value, path, given):
    storage.write(path / "file", "thing", {"value": records.encode(value)})
    record = storage.read(path / "file")[1]["value"]
    return records.decode(records.with_own_likelihoods(record, given))


@pytest.mark.parametrize("law", [Linked(np.ones(3)), Slotted((1.0, 2.0)), Hurdle(Laplace(3))])
def test_dataclasses_arrays_and_nested_laws_come_back(law, tmp_path):
    model = SparseBNN(2, (), 1, likelihood_power=0.5, likelihood=law)
    classes = {cls.__name__: cls for cls in (Linked, Slotted, Laplace)}
    assert reopened(model, tmp_path, classes) == model


def test_an_attribute_that_is_code_comes_from_an_instance(tmp_path):
    law = Linked(np.ones(1), jnp.exp)
    with pytest.raises(InputError, match=r"\['link'\].*likelihood=Linked\(\.\.\.\)"):
        reopened(law, tmp_path, {"Linked": Linked})
    opened = reopened(law, tmp_path, {"Linked": Linked(link=jnp.exp)})
    assert (opened.link, opened.sds.tolist()) == (jnp.exp, [1])


def test_a_changed_attribute_is_not_hidden_by_compiled_code():
    law, y = Laplace(2), np.array([1.0, 2.0])
    for law.scale in (1.0, 3.0):
        expected = stats.laplace.logpdf(y, scale=law.scale)
        assert_allclose(law.row_scores(np.zeros(2), {}, y, 2), expected, 1e-6)

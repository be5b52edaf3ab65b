"""The posterior on a working set of columns, given that every other gate is closed."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.distributions.transforms import biject_to

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array, Scalar, Sites
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.layers import propagate, rows_last
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.models.rows_last import by_row, path_rows_last, terms_rows_last
from ssdl_ppl.models.slabs.gaussian import LOG_SCALE_MEAN, LOG_SCALE_SD


class Point[A: Array](NamedTuple):
    """A chain's state, for the whole model or for a working set. Draws add a first axis."""

    mask: A
    slab: A
    """In units of the slab's sd."""
    log_scales: A
    strengths: A
    """Of the gates. In a working set each stands in its gate's first slot, and the others are 0."""
    free: A
    """The likelihood's latents, unconstrained, in the order of its `priors`."""
    effects: A | None = None
    """Of the levels, if the model has any."""


type HostPoint = Point[np.ndarray]
type TracedPoint = Point[jax.Array]


class Slots(NamedTuple):
    """Which column of the working set is what. A gate's columns lie side by side."""

    gate_slot: Array
    """For each slot, the first slot of its gate."""
    is_real: Array
    """For each coefficient, whether it belongs to the model and not to the padding."""
    is_rotating: Array
    """For each slot."""
    log_prior: Array
    """Of a set of open gates, by its size. A learned share is integrated out."""
    log_draw_chance: Array
    """Of drawing these rotating gates, by the number of them that are open."""
    of_levels: Array | None = None
    """The slots of the inputs with level effects."""


class Rows(NamedTuple):
    X: Array
    y: Array
    weights: Array
    """The power of each row's likelihood, which is 0 for the rows that pad the table."""
    given: RowArguments
    terms: Array | None = None
    """Of the additive path at X, once computed: (terms, slots, rows). The first is X itself."""
    places: Array | None = None
    """Of each row's level effects. X has zeros for them."""


@traced("model", "rows", "n_rows", "slots")
@dataclass(frozen=True)
class GatedDensity:
    model: SparseBNN
    """With an input for each slot. Only its shape, slab and likelihood count."""
    rows: Rows
    """In chunks, along a first axis."""
    n_rows: Scalar
    """Or their total weight."""
    slots: Slots

    def with_terms(self) -> "GatedDensity":
        return replace(self, rows=self.rows._replace(terms=self._terms(self.rows.X)))

    def given(self, effects: jax.Array | None) -> "GatedDensity":
        """With the level effects, if there are any, as inputs like the others."""
        return self if effects is None else replace(self, rows=self.filled(self.rows, effects))

    def filled(self, rows: Rows, effects: jax.Array) -> Rows:
        own, terms = self._terms(effects[rows.places]), jnp.asarray(rows.terms)
        return rows._replace(terms=terms.at[..., self.slots.of_levels, :].set(own))

    def _terms(self, X: Array) -> jax.Array:
        return terms_rows_last(jnp.swapaxes(X, -1, -2), max(self.model.n_terms, 1))

    def sds[A: (np.ndarray, jax.Array)](self, point: Point[A], xp: ModuleType = jnp) -> A:
        """What multiplies each entry of `slab`, if it is active."""
        scales = xp.exp(point.log_scales) if self.model.slab.is_learned else None
        spread = self.model.network.spread(scales, point.strengths[..., self.slots.gate_slot], xp)
        return xp.multiply(self.model.slab.sd, spread)

    def coefficients[A: (np.ndarray, jax.Array)](self, point: Point[A], xp: ModuleType = jnp) -> A:
        return point.mask * point.slab * self.sds(point, xp)

    def log_likelihood(self, theta: jax.Array, free: jax.Array) -> jax.Array:
        return self._summed(lambda rows: self.of_rows(theta, free, rows))

    def log_likelihood_and_slopes(
        self, theta: jax.Array, free: jax.Array
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        return self._summed(
            lambda rows: jax.value_and_grad(self.of_rows, (0, 1))(theta, free, rows)
        )

    def of_rows(self, theta: jax.Array, free: jax.Array, rows: Rows) -> jax.Array:
        latents = constrained(self.model.likelihood, free)[0]
        return jnp.matmul(rows.weights, self.scores(theta, latents, rows))

    def scores(self, theta: jax.Array, latents: Mapping[str, Array], rows: Rows) -> jax.Array:
        """Each row's log-likelihood."""
        shape, terms = self.model.architecture, jnp.asarray(rows.terms)
        layers, path = shape.split(theta)
        f = propagate(layers, terms[0], rows_last, shape.activation, jnp)
        if shape.n_terms:
            f += path_rows_last(path, terms.reshape(len(path), -1))
        return rows.given.scores(self.model.likelihood, by_row(f), latents, rows.y, self.n_rows)

    def _summed[T](self, function: Callable[[Rows], T]) -> T:
        return jax.tree.map(lambda parts: parts.sum(0), lax.map(function, self.rows))

    def log_hyperprior(self, point: TracedPoint) -> jax.Array:
        """Of the log scales and the gates, whose open ones have Exponential(1) strengths."""
        is_open, slots = point.strengths > 0, self.slots
        log_set = slots.log_prior[is_open.sum()]
        log_set += slots.log_draw_chance[(is_open & slots.is_rotating).sum()]
        return log_set - point.strengths.sum() + log_scale_prior(point.log_scales).sum()


def log_scale_prior(log_scales: jax.Array) -> jax.Array:
    return -(((log_scales - LOG_SCALE_MEAN) / LOG_SCALE_SD) ** 2) / 2


def constrained(likelihood: Likelihood, free: Array) -> tuple[dict[str, jax.Array], Scalar]:
    """The likelihood's latents, and the log prior density of `free`, which may have more axes."""
    latents, log_prior, start = {}, 0.0, 0
    for name, prior in likelihood.priors().items():
        transform = biject_to(prior.support)
        shape = transform.inverse_shape(prior.shape())
        stop = start + math.prod(shape)
        own = free[..., start:stop].reshape((*free.shape[:-1], *shape))
        latents[name], start = transform(own), stop
        log_prior += prior.log_prob(latents[name]).sum()
        log_prior += transform.log_abs_det_jacobian(own, latents[name]).sum()
    return latents, log_prior


@jax.jit
def unconstrained(likelihood: Likelihood, latents: Sites) -> jax.Array:
    priors = likelihood.priors()
    parts = [biject_to(prior.support).inv(latents[name]).ravel() for name, prior in priors.items()]
    return jnp.concatenate([jnp.zeros(0), *parts])

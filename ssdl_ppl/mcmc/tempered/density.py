"""The tempered posterior as a density on the S active coefficients and the other latents."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array, Scalar, Sites
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.layers import propagate, rows_last
from ssdl_ppl.models.network import Network, replace_networks
from ssdl_ppl.models.problem import Problem, Trace, log_terms
from ssdl_ppl.models.structure import Structure

type Outputs = Callable[[Network, jax.Array, Scalar], jax.Array]
"""Stands in for a network in the model: f, from X and the multipliers of the coefficients."""


class Active(NamedTuple):
    """A network's S slots, each holding the position of an active coefficient and its value."""

    positions: jax.Array
    values: jax.Array

    def dense(self, size: int) -> jax.Array:
        return (
            jnp.zeros(size, self.values.dtype)
            .at[self.positions]
            .set(self.values, unique_indices=True)
        )

    def mask(self, size: int) -> jax.Array:
        return jnp.zeros(size, bool).at[self.positions].set(True, unique_indices=True)

    def moved(self, slot: jax.Array, position: jax.Array, value: jax.Array) -> "Active":
        is_slot = jnp.arange(len(self.positions)) == slot
        return Active(
            jnp.where(is_slot, position, self.positions), jnp.where(is_slot, value, self.values)
        )


class Point(NamedTuple):
    active: tuple[Active, ...]
    free: dict[str, jax.Array]
    """The other latents, unconstrained."""
    log_likelihood: jax.Array
    """Times α, but not times the inverse temperature."""

    def with_active(self, number: int, active: Active) -> "Point":
        return self._replace(active=(*self.active[:number], active, *self.active[number + 1 :]))


def outputs_of(architecture: Architecture, theta: jax.Array, X: jax.Array) -> jax.Array:
    """`Architecture.forward` with the rows last, which halves the time of a narrow network."""
    if architecture.n_terms or not architecture.hidden:
        return architecture.forward(theta, X)
    f = propagate(architecture.layers(theta), X.T, rows_last, architecture.activation, jnp)
    return architecture.squeeze(f.T)


@traced("problem")
@dataclass(frozen=True)
class JointDensity:
    """The prior times the tempered likelihood, both read from the model."""

    problem: Problem
    networks: tuple[Network, ...]
    latent_names: tuple[str, ...]

    @classmethod
    def of(cls, problem: Problem, structure: Structure) -> "JointDensity":
        return cls(problem, structure.networks, tuple(latent.name for latent in structure.latents))

    @property
    def has_hidden_units(self) -> bool:
        return any(network.architecture.hidden for network in self.networks)

    def terms(self, point: Point) -> tuple[jax.Array, jax.Array]:
        """The log prior of the unconstrained latents, and the log-likelihood times α."""
        return self.terms_given(point.free, self.outputs(point))

    def scored(self, point: Point) -> Point:
        log_likelihood = self.terms(point)[1]
        return point._replace(
            log_likelihood=jnp.where(jnp.isnan(log_likelihood), -jnp.inf, log_likelihood)
        )

    def outputs(self, point: Point) -> Outputs:
        by_name = {net.name: own for net, own in zip(self.networks, point.active, strict=True)}
        return lambda network, X, multipliers: outputs_of(
            network.architecture,
            by_name[network.name].dense(network.n_coefficients) * multipliers,
            X,
        )

    def arguments(self, point: Point, number: int) -> tuple[jax.Array, Scalar]:
        """The X and the multipliers that the model gives to the network `number`."""
        outputs, seen = self.outputs(point), {}

        def recorded(network: Network, X: jax.Array, multipliers: Scalar) -> jax.Array:
            seen[network.name] = X, multipliers
            return outputs(network, X, multipliers)

        self.trace(point.free, recorded)
        return seen[self.networks[number].name]

    def terms_given(
        self, free: dict[str, jax.Array], outputs: Outputs
    ) -> tuple[jax.Array, jax.Array]:
        trace, log_jacobian = self.trace(free, outputs)
        log_prior, log_likelihood = log_terms(trace)
        return log_prior + log_jacobian, log_likelihood

    def latents(self, point: Point) -> dict[str, jax.Array]:
        """The other latents, on their own scale."""
        trace, _ = self.trace(point.free, self.outputs(point))
        return {name: trace[name]["value"] for name in self.latent_names}

    def trace(self, free: dict[str, jax.Array], outputs: Outputs) -> tuple[Trace, Scalar]:
        log_jacobians = []

        def constrained(site: dict[str, Any]) -> jax.Array | None:
            if site["type"] != "sample" or site["name"] not in free:
                return None
            transform = biject_to(site["fn"].support)
            value = transform(free[site["name"]])
            log_jacobians.append(transform.log_abs_det_jacobian(free[site["name"]], value).sum())
            return value

        with (
            handlers.trace() as trace,
            handlers.substitute(substitute_fn=constrained),
            replace_networks(outputs),
        ):
            self.problem.run()
        return trace, sum(log_jacobians)

    def prior_draw(self, key: jax.Array, given: Mapping[str, Array] | None = None) -> Point:
        """Any sites that are `given` take those values."""
        model = handlers.substitute(handlers.seed(self.problem.run, key), dict(given or {}))
        trace = handlers.trace(model).get_trace()
        active = []
        for network in self.networks:
            (index,) = jnp.nonzero(trace[network.site("mask")]["value"], size=network.n_active)
            active.append(Active(index, trace[network.site("slab")]["value"][index]))
        sites = [trace[name] for name in self.latent_names]
        free = {site["name"]: biject_to(site["fn"].support).inv(site["value"]) for site in sites}
        return self.scored(Point(tuple(active), free, jnp.zeros(())))


def as_sites(
    structure: Structure, active: tuple[Active, ...], latents: Sites, rng: np.random.Generator
) -> Sites:
    """The inactive slab entries, which the sampler does not carry, are drawn from their prior."""
    sites: Sites = {}
    for network, (index, values) in zip(structure.networks, active, strict=True):
        shape = (*index.shape[:-1], network.n_coefficients)
        mask, slab = np.zeros(shape, np.int32), network.slab.draw(rng, shape).astype(values.dtype)
        np.put_along_axis(mask, np.asarray(index), 1, axis=-1)
        np.put_along_axis(slab, np.asarray(index), values, axis=-1)
        sites |= {network.site("mask"): mask, network.site("slab"): slab}
    return sites | latents

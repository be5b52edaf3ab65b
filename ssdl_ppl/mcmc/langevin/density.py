"""The posterior as a density of the chain's position, which is a dict by the model's sites.

A coefficient's place is its site `unthresholded`. A gate's place is flat-topped too: its strength
is the size of its soft threshold, and its flat part has the prior odds of being closed for its
half-width. A learned scale's place is its logarithm, and any other latent's is unconstrained.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Scalar
from ssdl_ppl.errors import InputError
from ssdl_ppl.mcmc.langevin.any_model import AnyModel
from ssdl_ppl.mcmc.langevin.table import Table
from ssdl_ppl.models.network import Network
from ssdl_ppl.models.slabs.uniform import UniformSlab
from ssdl_ppl.models.structure import Structure

type Values = dict[str, jax.Array]
"""A position after its soft thresholds."""


def log_scale_prior(network: Network, log_scales: jax.Array) -> jax.Array:
    mean, sd = network.slab.log_scale_law
    return -(((log_scales - mean) / sd) ** 2) / 2


def _membership(owners: np.ndarray, n_owners: int) -> np.ndarray:
    return (owners == np.arange(n_owners)[:, None]).astype(np.float32)


def of_gates(network: Network, values: jax.Array, otherwise: float) -> jax.Array:
    """Each coefficient's entry in `values`, which are by gate. An index has a slow gradient."""
    shape = network.architecture
    assert network.gates is not None
    if len(values) < shape.n_features:
        values = values[network.gates.gate_of(shape.n_features)]
    first, path = jnp.repeat(values, shape.widths[1]), jnp.repeat(values, shape.n_outputs)
    between = jnp.full(shape.n_coefficients - len(first) - shape.n_terms * len(path), otherwise)
    gated = jnp.concatenate([first, between, jnp.tile(path, shape.n_terms)])
    return network.at_unshrunk(otherwise, gated, jnp, likely=False)


def of_scales(network: Network, values: jax.Array, otherwise: float) -> jax.Array:
    """As `of_gates`, for `values` by learned scale."""
    return jnp.append(values, otherwise) @ _membership(network.scale_of(), len(values) + 1)


def multipliers(network: Network, values: Values) -> jax.Array:
    product = jnp.ones(network.n_coefficients) * network.fixed_multipliers()
    if network.slab.is_learned:
        product *= of_scales(network, jnp.exp(values[network.site("slab_scale")]), 1.0)
    if network.gates is not None:
        product *= of_gates(network, jnp.abs(values[network.site("gate")]), 1.0)
    return product


@traced("networks", "data")
@dataclass(frozen=True)
class Density:
    networks: tuple[Network, ...]
    data: Table | AnyModel

    @classmethod
    def of(cls, structure: Structure, data: Table | AnyModel) -> "Density":
        for network in structure.networks:
            if network.active_share is None:
                raise InputError(
                    "SparseLangevin needs an active_share in every network. For an exact n_active, "
                    "use SparseNUTS."
                )
            if isinstance(network.slab, UniformSlab):
                raise InputError(
                    "SparseLangevin needs an unbounded slab. Under a UniformSlab, give an integer "
                    "n_active, or use NumPyro's NUTS."
                )
        return cls(structure.networks, data)

    def half_widths(self, values: Values, shares: Mapping[str, Scalar]) -> Values:
        widths: dict[str, Scalar] = {}
        for network in self.networks:
            widths[network.site("unthresholded")] = network.half_width
            if network.gates is not None:
                common, d = shares[network.site("gate_share")], network.architecture.n_features
                widths[network.site("gate")] = 1 / network.gates.shares(common, d, jnp) - 1
        return {name: jnp.full_like(x, widths.get(name, 0)) for name, x in values.items()}

    def split(self, values: Values) -> tuple[tuple[dict[str | None, jax.Array], Values], jax.Array]:
        """The networks' coefficients with the other latents, and the networks' log prior."""
        thetas, free, log_prior = {}, dict(values), jnp.zeros(())
        for network in self.networks:
            slab = free.pop(network.site("unthresholded"))
            thetas[network.name] = network.signed(slab, jnp) * multipliers(network, values)
            log_prior += network.slab.distribution().log_prob(slab).sum()
            if network.slab.is_learned:
                log_prior += log_scale_prior(network, free.pop(network.site("slab_scale"))).sum()
            if network.gates is not None:
                log_prior -= jnp.abs(free.pop(network.site("gate"))).sum()
        return (thetas, free), log_prior

    def value_and_slopes(
        self, values: Values, prior_weight: Scalar = 1.0, **options: jax.Array
    ) -> tuple[jax.Array, Values]:
        (arguments, log_prior), backward = jax.vjp(self.split, values)
        thetas, free = arguments
        rest, slopes = self.data.value_and_slopes(thetas, free, **options)
        return log_prior + rest, backward((slopes, jnp.ones(()) * prior_weight))[0]

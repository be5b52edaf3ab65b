"""Between a chain's values and the model's sites."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from numpyro.distributions.transforms import biject_to

from ssdl_ppl._runtime.types import Array
from ssdl_ppl.distributions.flat_top import soft_threshold
from ssdl_ppl.mcmc.langevin.density import Density, Values
from ssdl_ppl.mcmc.langevin.kernel import State
from ssdl_ppl.models.structure import Structure


def free_of(structure: Structure, sites: Mapping[str, Array]) -> Values:
    """The latents outside the networks, unconstrained: those in `sites`, or else typical ones."""
    own = structure.hyperprior_names
    return {
        latent.name: biject_to(latent.support).inv(
            jnp.asarray(sites.get(latent.name, latent.typical), float)
        )
        for latent in structure.latents
        if latent.name not in own
    }


def values_of(structure: Structure, sites: Mapping[str, Array]) -> Values:
    """A network's coefficients may be given as `unthresholded`, or as `mask` and `slab`."""
    values = free_of(structure, sites)
    for network in structure.networks:
        if (site := network.site("unthresholded")) in sites:
            values[site] = soft_threshold(jnp.asarray(sites[site]), network.half_width)
        else:
            values[site] = jnp.multiply(sites[network.site("mask")], sites[network.site("slab")])
        if network.slab.is_learned:
            values[network.site("slab_scale")] = jnp.log(sites[network.site("slab_scale")])
        if network.gates is not None:
            values[network.site("gate")] = jnp.asarray(network.strengths(sites, jnp))
    return values


def prior_values(structure: Structure, key: jax.Array) -> Values:
    """The coefficients are a draw of their prior. Every gate is open, and the rest is typical."""
    values = free_of(structure, {})
    for number, network in enumerate(structure.networks):
        unthresholded = network.unthresholded_prior().sample(jax.random.fold_in(key, number))
        values[network.site("unthresholded")] = soft_threshold(unthresholded, network.half_width)
        if network.slab.is_learned:
            values[network.site("slab_scale")] = jnp.full(
                network.n_scales, network.slab.log_scale_law[0]
            )
        if network.gates is not None:
            n_gates = network.gates.n_gates(network.architecture.n_features)
            values[network.site("gate")] = jnp.full(n_gates, first_strength(n_gates))
    return values


def first_strength(n_open: int) -> float:
    """Many open gates start weaker, so that a unit's input is no larger than with eight."""
    return min(1.0, (8 / n_open) ** 0.5)


def draw_of(density: Density, state: State) -> Values:
    """The model's latent sites, but with `slab` for `unthresholded` and `strengths` for `gate`."""
    values, draw = state.values, {}
    for network in density.networks:
        draw[network.site("slab")] = values[network.site("unthresholded")]
        if network.slab.is_learned:
            draw[network.site("slab_scale")] = jnp.exp(values[network.site("slab_scale")])
        if network.gates is not None:
            draw[network.site("strengths")] = jnp.abs(values[network.site("gate")])
            if network.gates.share is None:
                draw[network.site("gate_share")] = state.shares[network.site("gate_share")]
    return draw | density.data.latents(*density.split(values)[0])

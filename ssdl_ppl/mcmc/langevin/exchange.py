"""Two columns that are nearly copies trade their gates and weights.

Without it, a chain would stay with whichever of them it met first.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ssdl_ppl._runtime.types import Array
from ssdl_ppl.mcmc.langevin.any_model import AnyModel
from ssdl_ppl.mcmc.langevin.density import Density, Values
from ssdl_ppl.mcmc.langevin.moves import Randoms
from ssdl_ppl.mcmc.metropolis import choose, is_accepted
from ssdl_ppl.models.additive import is_odd
from ssdl_ppl.models.network import Network

_LEAST_CORRELATION = 0.9
"""Below it, an exchange is hardly ever accepted."""
_MOST_ROWS = 500
"""They estimate the correlations, which only choose what is proposed."""


class Twins(NamedTuple):
    """Each gate's partner is the likest one with as many inputs."""

    chances: Array
    """For each gate: 1 if it is offered exchanges, and otherwise 0."""
    partners: Array
    """For each input, the matching one of its gate's partner."""
    signs: Array
    """Of those correlations."""


def _gate_of(network: Network) -> np.ndarray:
    n_features = network.architecture.n_features
    return network.gates.gate_of(n_features) if network.gates else np.arange(n_features)


def twins_in(X: Array, network: Network, xp: ModuleType) -> Twins:
    gate_of, sample = _gate_of(network), X[:: -(-len(X) // _MOST_ROWS)].astype("float32")
    sample = sample - sample.mean(0)
    sample = sample / (xp.linalg.norm(sample, axis=0) + 1e-6)
    order, sizes = np.argsort(gate_of, kind="stable"), np.bincount(gate_of)
    starts = np.cumsum(sizes) - sizes
    firsts = sample[:, order[starts]]
    likeness = (
        xp.abs(firsts.T @ firsts) * (sizes[:, None] == sizes) * ~np.eye(len(sizes), dtype=bool)
    )
    # These columns have a prior of their own.
    is_plain = (
        network.gates.is_ordinary(len(gate_of)) if network.gates else np.ones(len(sizes), bool)
    )
    if network.monotonic is not None:
        is_plain &= np.bincount(gate_of, np.abs(network.monotonic.signs)) == 0
    likeness = likeness * np.outer(is_plain, is_plain)
    places = xp.asarray(starts)[likeness.argmax(1)][gate_of] + np.argsort(order) - starts[gate_of]
    partners = xp.asarray(order)[places.clip(max=len(order) - 1)]
    signs = xp.where((sample * sample[:, partners]).sum(0) < 0, -1, 1)
    return Twins(1 * (likeness.max(1) > _LEAST_CORRELATION), partners, signs)


def twins_in_any_model(density: Density, values: Values) -> dict[str, Twins]:
    """By each network's site. Its inputs may depend on the model's latents."""
    assert isinstance(density.data, AnyModel)
    inputs = density.data.inputs(*density.split(values)[0])
    return {
        own.site("unthresholded"): twins_in(inputs[own.name], own, jnp) for own in density.networks
    }


def exchanged(
    density: Density,
    network: Network,
    twins: Twins,
    values: Values,
    information: Values,
    randoms: Randoms,
) -> tuple[Values, Values]:
    """One pair's Metropolis move. The prior is the same either way, and the masses go along."""
    shape, gate_of, ends = network.architecture, _gate_of(network), jnp.cumsum(twins.chances)
    for_pair, for_test = randoms.uniform(2)
    is_own = (gate_of == jnp.argmax(ends > for_pair * ends[-1])) & (ends[-1] > 0)
    inputs = np.arange(shape.n_features)
    others = jnp.where(is_own, twins.partners, shape.n_features)
    origins = jnp.where(is_own, twins.partners, inputs).at[others].set(inputs, mode="drop")
    signs = jnp.where(is_own, twins.signs, 1).at[others].set(twins.signs, mode="drop")

    def traded(sites: Mapping[str, jax.Array], signs: jax.Array) -> Values:
        sites, site = dict(sites), network.site("unthresholded")
        ((first, _), *_), path = shape.split(sites[site])
        between = sites[site][first.size : shape.n_coefficients - path.size]
        path = path.reshape(shape.n_terms, shape.n_features, shape.n_outputs)[:, origins]
        path *= jnp.where(is_odd(shape.n_terms)[:, None], signs, 1)[..., None]
        sites[site] = jnp.concatenate(
            [(first[origins] * signs[:, None]).ravel(), between, path.ravel()]
        )
        if network.gates is not None:
            gate_origins = jnp.asarray(gate_of)[origins[np.unique(gate_of, return_index=True)[1]]]
            sites[network.site("gate")] = sites[network.site("gate")][gate_origins]
        return sites

    proposed = traded(values, signs)
    both = jax.tree.map(lambda *pair: jnp.stack(pair), values, proposed)
    old, new = lax.map(lambda own: density.data.value(*density.split(own)[0]), both)
    accept = is_accepted(for_test, new - old)
    return choose(accept, (proposed, traded(information, jnp.abs(signs))), (values, information))

"""Moves that leave a network's function as it is, and so need no likelihood."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import expit, logit

from ssdl_ppl.mcmc.langevin.density import Values, log_scale_prior, of_gates, of_scales
from ssdl_ppl.mcmc.metropolis import is_accepted
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.groups import EFFECT_SITE, SD_SITE, moved_outputs
from ssdl_ppl.models.network import Network


class Randoms:
    """Uniforms and normals that are cut from one draw, since each draw takes long to compile."""

    def __init__(self, key: jax.Array, size: int) -> None:
        self._uniforms, self._n_used = jax.random.uniform(key, (size,), minval=1e-7), 0

    def uniform(self, size: int) -> jax.Array:
        self._n_used += size
        assert self._n_used <= len(self._uniforms)
        return self._uniforms[self._n_used - size : self._n_used]

    def normal(self, size: int) -> jax.Array:
        return 2**0.5 * jax.lax.erf_inv(2 * self.uniform(size) - 1)


def moved_share(
    network: Network, gates: jax.Array, share: jax.Array, randoms: Randoms
) -> jax.Array:
    """A Metropolis step in the log odds that a gate is open."""
    assert network.gates is not None
    counts = network.gates.share_counts(network.architecture.n_features)
    gates = gates[network.gates.is_ordinary(network.architecture.n_features)]
    a, b = counts[0] + (gates != 0).sum(), counts[1] + (gates == 0).sum()
    new = expit(logit(share) + 2.4 * jnp.sqrt(1 / a + 1 / b) * randoms.normal(1)[0])
    gain = a * jnp.log(new / share) + b * jnp.log((1 - new) / (1 - share))
    return jnp.where(is_accepted(randoms.uniform(1)[0], gain), new, share)


def rescaled(network: Network, values: Values, randoms: Randoms) -> Values:
    """Multiply each gate, and then each learned scale, by what divides the slab values under it.

    Gradient steps creep along these curved ridges. The move inverts the values' mean square, which
    is near 1 under the slab. So it is its own inverse, and goes as far past the mode as it began.
    """
    values, site, law = dict(values), network.site("unthresholded"), network.slab.distribution()

    def log_factors(
        spread: Callable[..., jax.Array],
        like: jax.Array,
        prior_gain: Callable[[jax.Array], jax.Array],
    ) -> jax.Array:
        slab, summed = values[site], jax.vjp(lambda x: spread(network, x, 0.0), like)[1]
        (counts,) = summed((slab != 0).astype(slab.dtype))
        (squares,) = summed((slab / network.slab.width) ** 2)
        logs = jnp.log(jnp.where(counts > 0, squares, 1) / counts.clip(1))
        (gain,) = summed(
            law.log_prob(slab * jnp.exp(-spread(network, logs, 0.0))) - law.log_prob(slab)
        )
        logs *= is_accepted(randoms.uniform(len(like)), gain + prior_gain(logs) - counts * logs)
        values[site] = slab * jnp.exp(-spread(network, logs, 0.0))
        return logs

    if (gates := values.get(network.site("gate"))) is not None:
        logs = log_factors(
            of_gates,
            gates,
            lambda logs: jnp.where(gates == 0, -jnp.inf, logs - jnp.abs(gates) * jnp.expm1(logs)),
        )
        values[network.site("gate")] = gates * jnp.exp(logs)
    if (scales := values.get(network.site("slab_scale"))) is not None:
        values[network.site("slab_scale")] += log_factors(
            of_scales,
            scales,
            lambda logs: log_scale_prior(network, scales + logs) - log_scale_prior(network, scales),
        )
    return values


def regrouped(model: SparseBNN, values: Values, randoms: Randoms) -> Values:
    """Trade each grouping's effects against the outputs' biases, and then against their sd.

    Groups with many rows fix only the sum and the product. The first move proposes the effects'
    mean from its prior, and the second inverts their mean square, as `rescaled` does.
    """
    assert model.groups is not None
    groups, network, law = model.groups, model.network, model.slab.distribution()
    slab, effects, log_sds = values["unthresholded"], values[EFFECT_SITE], values[SD_SITE]
    _, output_biases = network.architecture.layers(np.arange(len(slab)))[-1]
    biases = output_biases[moved_outputs(model.likelihood)]
    gains = np.broadcast_to(network.fixed_multipliers(), len(slab))[biases]
    parts, new_log_sds, width = [], [], len(biases)
    for own, log_sd in zip(jnp.split(effects, groups.starts[1:]), log_sds, strict=True):
        excess = own.mean(0) - randoms.normal(width) / len(own) ** 0.5
        old, new = slab[biases], slab[biases] + excess * jnp.exp(log_sd) / gains
        gain = law.log_prob(new) - law.log_prob(old)
        moves = is_accepted(randoms.uniform(width), gain) & (old != 0)
        slab, own = slab.at[biases].set(jnp.where(moves, new, old)), own - moves * excess

        square = (own**2).mean(0)
        of_effects = len(own) * ((square - 1 / square) / 2 - jnp.log(square))
        of_sd = jnp.log(square) - jnp.exp(2 * log_sd) * (square**2 - 1) / 2
        factor = jnp.where(is_accepted(randoms.uniform(width), of_effects + of_sd), square, 1)
        parts.append(own / factor)
        new_log_sds.append(log_sd + jnp.log(factor))
    moved = {EFFECT_SITE: jnp.concatenate(parts), SD_SITE: jnp.stack(new_log_sds)}
    return values | moved | {"unthresholded": slab}

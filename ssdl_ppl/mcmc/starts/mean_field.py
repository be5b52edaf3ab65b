"""Where a default chain starts: at a draw of a quick Gaussian guide with every coefficient active.

From the prior, a chain takes long to find a sharp network. Plain optimising finds one soon, but
memorises a noisy table, which a chain takes as long to forget. So the guide first fits freely, and
the KL term then grows to its full weight and removes what the rows do not support.
"""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.types import Array, Sites
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.mcmc.langevin.density import Density, Values
from ssdl_ppl.mcmc.langevin.sites import first_strength, free_of
from ssdl_ppl.mcmc.langevin.table import Table
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.levels import SITE
from ssdl_ppl.models.structure import Structure

BATCH_ROWS = 128
_LEARNING_RATE, _FIRST_LOG_SD = 0.06, -4.0
"""A high rate finds sharper networks. It falls to 0 over the second half of the steps."""
_FIRST_KL_WEIGHT, _KL_RISE = 0.01, 0.25
"""After the free phase, the weight rises to 1 over this share of the steps."""
_MOST_NARROW_GATES = 24
"""With more, the free phase memorises the rows through idle inputs."""
_KEY_STRIDE = np.uint32(2654435761)
"""Between the keys of two steps. Folding the step in would take longer to compile."""
_WEAK_GATE = 0.25
"""The first strength of an input that screening did not single out, against the usual one."""
_STRONG_SD, _MOST_FAINTNESS = 0.5, 4.0
"""Of the outputs. Below it the first scales fall with their variance, by at most so many nats."""


def _free_share(n_gates: int) -> float:
    """Of the steps. A wide table needs more of them afterwards, to forget what it has memorised.

    The gates stay open so long, or an input that acts only with others would lose its own.
    """
    return 0.65 if n_gates <= _MOST_NARROW_GATES else 0.5


def _log_scales(model: SparseBNN, faintness: float) -> np.ndarray:
    """They stay fixed. Small ones for the noise keep it from absorbing what the mean should fit."""
    hidden = [0.0, *[-0.5] * len(model.hidden)][: len(model.hidden)]
    n_outputs = model.likelihood.n_outputs
    is_mean = (np.arange(n_outputs) == 0) | (model.likelihood.target == "label")
    n_bands = (model.network.n_scales - len(hidden)) // n_outputs - 1
    of_outputs = [np.where(is_mean, -1, -2.5), *[np.where(is_mean, -2, -2.5)] * n_bands]
    return np.concatenate([hidden, np.concatenate(of_outputs) - faintness])


def faintness_of(model: SparseBNN, means: Sites, X: np.ndarray) -> float:
    """By how much the log scales should fall, if the guide with these `means` varies so little.

    Under scales that suit a strong signal, faint inputs lose their gates, and a short chain is too
    slow to lower the scales and open them again.
    """
    network, scales = model.network, np.exp(means["slab_scale"])
    theta = network.signed(means["unthresholded"]) * network.spread_gates(
        scales, np.abs(means["gate"]), np
    )
    X = X if model.levels is None else model.levels.substituted(X, means[SITE], np)
    spread = model.architecture.forward(theta, X, np).std(0).max()
    return float(np.clip(2 * np.log(_STRONG_SD / (spread + 1e-9)), 0, _MOST_FAINTNESS))


def first_means(
    model: SparseBNN, is_clear: np.ndarray, rng: np.random.Generator, faintness: float = 0
) -> Sites:
    """Of the network's own values."""
    size = 0.5 if model.slab.is_learned else 0.15
    strong, weak = (
        first_strength(max(is_clear.sum(), 1)),
        _WEAK_GATE * first_strength(len(is_clear)),
    )
    slab = rng.normal(0, size * model.slab.width, model.n_coefficients)
    means = {"unthresholded": slab, "gate": np.where(is_clear, strong, weak)}
    return means | ({"slab_scale": _log_scales(model, faintness)} if model.slab.is_learned else {})


@jit_loop
def fitted_factors(
    density: Density,
    structure: Structure,
    means: Mapping[str, Array],
    key: jax.Array,
    n_free: jax.Array | int,
) -> tuple[Values, Values]:
    """The means and the sds. Its ELBO is of no use, since no coefficient can be inactive."""
    table, values = density.data, dict(means) | free_of(structure, {})
    assert isinstance(table, Table)
    flat, unravel = ravel_pytree(values)
    free_share = _free_share(len(values["gate"]))
    n_steps = jnp.ceil(n_free / free_share).astype(int)
    waits = {"gate": free_share, "slab_scale": 1.0}
    begins = ravel_pytree(
        {name: jnp.full(x.shape, waits.get(name, 0.0)) for name, x in values.items()}
    )[0]
    adam = optax.scale_by_adam(b2=0.99)

    def step(
        number: jax.Array, carry: tuple[jax.Array, optax.OptState]
    ) -> tuple[jax.Array, optax.OptState]:
        (params, moments), progress = carry, number / n_steps
        left = jnp.clip(1 - (progress - free_share) / _KL_RISE, 0, 1)
        weight = _FIRST_KL_WEIGHT**left
        own_key = jax.random.wrap_key_data(key + number.astype("uint32") * _KEY_STRIDE)
        noise = Noise(own_key).nearly_normal(flat.shape) * jnp.exp(params[1]) * (begins < 1)
        draw, chunk = unravel(params[0] + noise), number % table.n_chunks
        by_site = density.value_and_slopes(draw, weight, chunk=chunk)[1]
        slopes = jnp.nan_to_num(ravel_pytree(by_site)[0], posinf=0, neginf=0)
        change, moments = adam.update(jnp.stack([slopes, slopes * noise + weight]), moments)
        rate = _LEARNING_RATE * jnp.minimum(2 * (1 - progress), ((number + 1) / 20).clip(max=1))
        return params + rate * (progress >= begins) * change, moments

    params = jnp.stack([flat, jnp.full_like(flat, _FIRST_LOG_SD)])
    params = lax.fori_loop(0, n_steps, step, (params, adam.init(params)))[0]
    return unravel(params[0]), unravel(jnp.exp(params[1]) * (begins < 1))


def drawn(model: SparseBNN, means: Sites, sds: Sites, rng: np.random.Generator) -> Sites:
    """A draw, in which a coefficient or gate is 0 with the chance that its factor implies.

    That is the prior odds times the factor's density at 0 over the slab's (Savage and Dickey).
    """
    assert model.gates is not None
    assert model.active_share is not None
    values = {name: rng.normal(means[name], sds[name], means[name].shape) for name in means}
    a, b = model.gates.share_counts(model.n_features)
    odds = {
        "unthresholded": (1 / model.active_share - 1) * model.slab.width,
        "gate": b / a * math.sqrt(2 / math.pi),
    }
    for name, own in odds.items():
        own = own / sds[name] * np.exp(-((means[name] / sds[name]).astype(float) ** 2) / 2)
        values[name] *= rng.random(own.shape) >= own / (1 + own)
    return values

"""The log-likelihood's slope and Gauss-Newton curvature in every coefficient of one network.

They only shape proposals, so an approximation here costs speed and never exactness.
"""

from typing import Any

import jax
import jax.numpy as jnp

from ssdl_ppl.mcmc.tempered.density import JointDensity, Point
from ssdl_ppl.models.network import Network


def slope_and_curvature(
    density: JointDensity, point: Point, number: int
) -> tuple[jax.Array, jax.Array]:
    """Two vectors of length T, for the network `number`, whether a coefficient is active or not."""
    network, outputs = density.networks[number], density.outputs(point)
    architecture = network.architecture

    def log_likelihood(nudge: Any) -> tuple[jax.Array, Any]:
        """With `nudge` added to the network's outputs. Also returns the network's arguments."""
        seen = []

        def nudged(other: Network, X: jax.Array, multipliers: Any) -> jax.Array:
            f = outputs(other, X, multipliers)
            if other.name != network.name:
                return f
            seen.append((X, multipliers))
            return f + (architecture.squeeze(nudge) if jnp.ndim(nudge) else nudge)

        return density.terms_given(point.free, nudged)[1], seen[0]

    X, multipliers = log_likelihood(0.0)[1]
    layers = architecture.layers(point.active[number].dense(network.n_coefficients) * multipliers)
    still = jnp.zeros((len(X), architecture.n_outputs))
    row_slope, bend = jax.linearize(jax.grad(lambda nudge: log_likelihood(nudge)[0]), still)

    inputs, gains = [X], []
    for weights, bias in layers[:-1]:
        before = inputs[-1] @ weights + bias
        after, gain = jax.jvp(architecture.activate, (before,), (jnp.ones_like(before),))
        inputs.append(after)
        gains.append(gain)

    slope = curvature = jnp.zeros(network.n_coefficients)
    for k in range(architecture.n_outputs):
        effect = still.at[:, k].set(1.0)
        row_curvature = jnp.abs(bend(effect)[:, k, None])
        slopes, curvatures = [], []
        if architecture.n_terms:
            terms = architecture.terms(X)
            slopes.append((terms.T @ (effect * row_slope[:, k, None])).ravel())
            curvatures.append((terms.T**2 @ (effect * row_curvature)).ravel())
        for depth in reversed(range(len(layers))):
            pull, weight = effect * row_slope[:, k, None], effect**2 * row_curvature
            slopes += [pull.sum(0), (inputs[depth].T @ pull).ravel()]
            curvatures += [weight.sum(0), (inputs[depth].T ** 2 @ weight).ravel()]
            if depth:
                effect = (effect @ layers[depth][0].T) * gains[depth - 1]
        slope += jnp.concatenate(slopes[::-1])
        curvature += jnp.concatenate(curvatures[::-1])
    return jnp.nan_to_num(slope * multipliers), jnp.nan_to_num(curvature * multipliers**2)

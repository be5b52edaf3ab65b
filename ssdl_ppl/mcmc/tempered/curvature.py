"""The log-likelihood's slope and Gauss-Newton curvature in every coefficient of one network.

They only shape proposals, so an approximation here costs speed and never exactness.
"""

from typing import Any

import jax
import jax.numpy as jnp

from ssdl_ppl._runtime.types import Array
from ssdl_ppl.mcmc.tempered.density import JointDensity, Point
from ssdl_ppl.models.layers import Layer, propagate, rows_first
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
    row_slope, hessian_times = jax.linearize(
        jax.grad(lambda nudge: log_likelihood(nudge)[0]), still
    )

    def with_shifts(shifts: list[jax.Array]) -> tuple[Array, list[Array]]:
        """The outputs if `shifts` are added to the pre-activations, and each layer's input."""
        inputs = []

        def shifted(layer: tuple[Layer, jax.Array], h: Array) -> Array:
            inputs.append(h)
            return rows_first(layer[0], h) + layer[1]

        pairs = zip(layers, shifts, strict=True)
        return propagate(pairs, X, shifted, architecture.activation, jnp), inputs

    no_shifts = [jnp.zeros((len(X), width)) for width in architecture.widths[1:]]
    _, backward, inputs = jax.vjp(with_shifts, no_shifts, has_aux=True)

    slope = curvature = jnp.zeros(network.n_coefficients)
    for k in range(architecture.n_outputs):
        # Output k's derivative in every pre-activation, row by row.
        (effects,) = backward(still.at[:, k].set(1.0))
        row_curvature = jnp.abs(hessian_times(effects[-1])[:, k, None])
        slopes, curvatures = [], []
        for entering, effect in zip(inputs, effects, strict=True):
            first, second = effect * row_slope[:, k, None], effect**2 * row_curvature
            slopes += [(entering.T @ first).ravel(), first.sum(0)]
            curvatures += [(entering.T**2 @ second).ravel(), second.sum(0)]
        if (terms := architecture.terms(X)) is not None:
            slopes.append((terms.T @ first).ravel())
            curvatures.append((terms.T**2 @ second).ravel())
        slope += jnp.concatenate(slopes)
        curvature += jnp.concatenate(curvatures)
    return jnp.nan_to_num(slope * multipliers), jnp.nan_to_num(curvature * multipliers**2)

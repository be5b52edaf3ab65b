"""The log-likelihood's slope and Gauss-Newton curvature in every coefficient of one network.

They only shape proposals, so an approximation here costs speed and never exactness.
"""

import jax
import jax.numpy as jnp

from ssdl_ppl._runtime.types import Scalar
from ssdl_ppl.mcmc.tempered.density import JointDensity, Point
from ssdl_ppl.models.layers import propagate, rows_last
from ssdl_ppl.models.network import Network


def slope_and_curvature(
    density: JointDensity, point: Point, number: int
) -> tuple[jax.Array, jax.Array]:
    """Two vectors of length T, for the network `number`, whether a coefficient is active or not."""
    network, outputs = density.networks[number], density.outputs(point)
    architecture = network.architecture

    def log_likelihood(offset: jax.Array) -> jax.Array:
        """With `offset`, of shape (outputs, rows), added to the network's outputs."""

        def with_offset(other: Network, X: jax.Array, multipliers: Scalar) -> jax.Array:
            f = outputs(other, X, multipliers)
            return f + architecture.squeeze(offset.T) if other.name == network.name else f

        return density.terms_given(point.free, with_offset)[1]

    X, multipliers = density.arguments(point, number)
    layers = architecture.layers(point.active[number].dense(network.n_coefficients) * multipliers)
    no_offset = jnp.zeros((architecture.n_outputs, len(X)))
    row_slope, hessian_times = jax.linearize(jax.grad(log_likelihood), no_offset)

    def with_shifts(shifts: list[jax.Array]) -> tuple[jax.Array, list[jax.Array]]:
        """The outputs if `shifts` are added to the pre-activations, and each layer's input."""
        inputs = []

        def shifted(
            layer: tuple[tuple[jax.Array, jax.Array], jax.Array], h: jax.Array
        ) -> jax.Array:
            inputs.append(h)
            return rows_last(layer[0], h) + layer[1]

        pairs = zip(layers, shifts, strict=True)
        return propagate(pairs, X.T, shifted, architecture.activation, jnp), inputs

    # A ReLU that nothing enters has no slope at 0, which would hide what a first weight can do.
    no_shifts = [jnp.full((width, len(X)), 1e-30) for width in architecture.widths[1:]]
    _, backward, inputs = jax.vjp(with_shifts, no_shifts, has_aux=True)

    slope = curvature = jnp.zeros(network.n_coefficients)
    for k in range(architecture.n_outputs):
        # Output k's derivative in every pre-activation, row by row.
        (effects,) = backward(no_offset.at[k].set(1.0))
        row_curvature = jnp.abs(hessian_times(effects[-1])[k])
        slopes, curvatures = [], []
        for entering, effect in zip(inputs, effects, strict=True):
            first, second = effect * row_slope[k], effect**2 * row_curvature
            slopes += [(entering @ first.T).ravel(), first.sum(1)]
            curvatures += [(entering**2 @ second.T).ravel(), second.sum(1)]
        if architecture.n_terms:
            terms = architecture.terms(X)
            assert terms is not None
            slopes.append((terms.T @ first.T).ravel())
            curvatures.append((terms.T**2 @ second.T).ravel())
        slope += jnp.concatenate(slopes)
        curvature += jnp.concatenate(curvatures)
    return jnp.nan_to_num(slope * multipliers), jnp.nan_to_num(curvature * multipliers**2)

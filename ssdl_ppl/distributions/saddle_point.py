"""The parts of a gamma, beta or count density that stay small however large its arguments are.

The usual formulas subtract log-gammas, which in float32 loses 0.1 a row at a count of 100,000.
"""

import jax
import jax.numpy as jnp

from ssdl_ppl._runtime.types import Scalar

_SERIES_WITHIN = 0.25
"""So near a ratio of 1, seven terms are right to 1e-12, and the plain formula loses digits."""
_SHIFT = 5
"""From here on, four terms of Stirling's series are right to 1e-9."""


def divergence(ratio: jax.Array, excess: jax.Array) -> jax.Array:
    """ratio - 1 - log ratio. `excess` is ratio - 1, worked out so that it keeps its own digits."""
    is_near = jnp.abs(excess) < _SERIES_WITHIN
    near = jnp.where(is_near, excess, 0)
    u = near / (2 + near)  # The logarithm is 2 artanh u.
    series = sum(u ** (2 * k + 1) / (2 * k + 1) for k in range(1, 7))
    return jnp.where(is_near, near * u - 2 * series, excess - jnp.log(ratio))


def stirling_error(z: Scalar) -> jax.Array:
    """log Γ(z) less Stirling's formula for it."""
    is_small, small = z < _SHIFT, jnp.minimum(z, _SHIFT)
    inverse = 1 / jnp.where(is_small, z + _SHIFT, z)
    square = inverse**2
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680)))
    # Γ(z + 1) = z Γ(z) carries a small z up to the series, more quickly than `gammaln` runs.
    between = (small + 1) * (small + 2) * (small + 3) * (small + 4)
    steps = (small + 0.5) * jnp.log(1 + _SHIFT / small) + jnp.log((small + _SHIFT) ** 4 / between)
    return series + jnp.where(is_small, steps - _SHIFT, 0)

"""Both tails of a beta law, from which those of counts and of Student's t follow.

JAX's `betainc` has no gradient in its parameters, and fails when they are large. The density of
the law's logit is log-concave, so one fixed quadrature serves for parameters of any size.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ssdl_ppl._runtime.types import Scalar

_STEP = 1 / 6
_GRID = np.arange(-3, 3.6, _STEP)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))
"""The double exponential rule for a function that decays over (0, ∞)."""
_LONGEST_RISE = 40.0
"""Of the logit. Beyond it the log density is a straight line, and the exponential overflows."""


def log_beta_tails(
    a: Scalar, b: Scalar, x: Scalar, rest: Scalar, log_density: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """log P(X < x) and log P(X > x) under Beta(a, b).

    `rest` is 1 - x with its own digits, and `log_density` is that of logit X at logit x.
    """
    is_mirrored = x > rest
    a, b = jnp.where(is_mirrored, b, a), jnp.where(is_mirrored, a, b)
    x, rest = jnp.where(is_mirrored, rest, x), jnp.where(is_mirrored, x, rest)
    # The tail that leads away from the mode is integrated, and the other is what remains.
    slope = a * rest - b * x
    width = lax.stop_gradient(1 / (jnp.abs(slope) + jnp.sqrt((a + b) * x * rest)))
    nodes, weights = _NODES.astype(width.dtype), _WEIGHTS.astype(width.dtype)
    steps = jnp.where(slope > 0, -width, width)[..., None] * nodes
    rise = jnp.minimum(steps, _LONGEST_RISE)
    growth = jnp.log1p(x[..., None] * jnp.expm1(rise)) + (steps - rise)
    heights = jnp.exp(a[..., None] * steps - (a + b)[..., None] * growth)
    away = log_density + jnp.log(width * (heights * weights).sum(-1))
    away = jnp.minimum(away, -jnp.finfo(away.dtype).eps)
    other, is_lower = jnp.log1p(-jnp.exp(away)), (slope > 0) != is_mirrored
    return jnp.where(is_lower, away, other), jnp.where(is_lower, other, away)

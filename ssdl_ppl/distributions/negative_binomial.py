"""A negative binomial law that keeps its digits where it is nearly Poisson."""

import math

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln

_SERIES_FROM = 5.0
"""From here on, three terms of Stirling's series are right to 1e-8."""


class StableNegativeBinomial(dist.NegativeBinomial2):
    """NumPyro's law subtracts log-gammas of the concentration, which loses 0.01 a row at 10⁴."""

    def log_prob(self, value: jax.Array) -> jax.Array:
        is_count = (value >= 0) & (value % 1 == 0)
        y, size, mean = jnp.where(is_count, value, 0.0), self.concentration, self.mean
        growth = jnp.log1p(y / size)
        rising = _stirling_error(size + y) - _stirling_error(size) - growth / 2
        spread = (size + y) * (growth - jnp.log1p(mean / size))
        return jnp.where(
            is_count, rising + spread + y * jnp.log(mean) - y - gammaln(y + 1), -jnp.inf
        )


def _stirling_error(z: jax.Array) -> jax.Array:
    """log Γ(z) less Stirling's formula for it."""
    small, inverse = jnp.minimum(z, _SERIES_FROM), 1 / jnp.maximum(z, _SERIES_FROM)
    exact = gammaln(small) - (small - 0.5) * jnp.log(small) + small - math.log(2 * math.pi) / 2
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    return jnp.where(z < _SERIES_FROM, exact, series)

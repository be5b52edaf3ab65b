"""A law of counts that keeps its digits up to 10¹³.

Draws are whole numbers held as floats, since JAX's default integers end at 2 × 10⁹.
"""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import lax

from ssdl_ppl._runtime.types import Scalar
from ssdl_ppl.distributions.beta_tails import log_beta_tails
from ssdl_ppl.distributions.saddle_point import divergence, stirling_error

_POISSON_SIZE = 1e22
"""A negative binomial law of this concentration is Poisson's, to the last digit that counts."""
_NEARLY_NORMAL = 1e4
"""From this rate or shape on, JAX's samplers lose digits, and a skewed normal errs by 1e-6."""
_MOST_SUMMED = 50
"""Up to this count, adding the chances one by one is far quicker than the quadrature."""


class Count(dist.Distribution):
    """Negative binomial, with the variance mean + mean² / size. By default it is Poisson."""

    support = dist.constraints.nonnegative_integer
    pytree_data_fields = ("_mean", "size")

    def __init__(self, mean: jax.Array, size: Scalar = _POISSON_SIZE) -> None:
        self._mean, self.size = mean, size
        super().__init__(jnp.broadcast_shapes(*map(jnp.shape, (mean, size))), validate_args=False)

    @property
    def mean(self) -> jax.Array:
        return jnp.broadcast_to(self._mean, self.batch_shape)

    @property
    def variance(self) -> jax.Array:
        return self.mean * (1 + self.mean / self.size)

    def log_prob(self, value: jax.Array) -> jax.Array:
        mean, size = self.mean, self.size
        value = jnp.asarray(value, jnp.result_type(mean))
        y = jnp.maximum(value, 1)
        ratio, excess = (size + y) / (size + mean), (y - mean) / (size + mean)
        misfit = size * divergence(ratio, excess)
        misfit += y * divergence(ratio * mean / y, -excess * (size / y))
        errors = stirling_error(size + y) - stirling_error(size) - stirling_error(y)
        of_positive = errors - misfit - jnp.log(2 * jnp.pi * y * (1 + y / size)) / 2
        logs = jnp.where(value == 0, -size * jnp.log1p(mean / size), of_positive)
        return jnp.where((value >= 0) & (value % 1 == 0), logs, -jnp.inf)

    def log_survival(self, value: jax.Array) -> jax.Array:
        return jnp.where(value < 0, 0, self._log_tails(value)[0])

    def cdf(self, value: jax.Array) -> jax.Array:
        def integrated() -> jax.Array:
            return jnp.where(value < 0, 0, jnp.exp(self._log_tails(value)[1]))

        return lax.cond(jnp.max(value) > _MOST_SUMMED, integrated, lambda: self._summed(value))

    def _summed(self, value: jax.Array) -> jax.Array:
        mean, size = self.mean, self.size
        share = mean / (size + mean)

        def add(y: jax.Array, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            chance, total = sums
            return chance * share * (size + y) / (y + 1), total + chance * (y <= value)

        of_zero = jnp.exp(-size * jnp.log1p(mean / size))
        sums = of_zero, jnp.zeros_like(of_zero * value)
        # Under `vmap` this runs whatever the value is.
        last = jnp.minimum(jnp.max(value), _MOST_SUMMED).astype(int)
        return lax.fori_loop(0, last + 1, add, sums)[1].clip(max=1)

    def _log_tails(self, value: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, size, y = self.mean, self.size, jnp.floor(jnp.maximum(value, 0.0))
        share, rest = mean / (size + mean), size / (size + mean)
        log_density = self.log_prob(y) + jnp.log(share * (size + y))
        return log_beta_tails(y + 1, size, share, rest, log_density)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        (for_small, for_large, for_count), size = jax.random.split(key, 3), self.size
        shape = self.shape(sample_shape)
        small = jax.random.gamma(for_small, jnp.minimum(size, _NEARLY_NORMAL), shape) / size
        # Wilson and Hilferty: the cube root of a gamma variable is nearly normal.
        root = 1 - 1 / (9 * size) + jax.random.normal(for_large, shape) / (3 * size**0.5)
        return _poisson(for_count, self.mean * jnp.where(size < _NEARLY_NORMAL, small, root**3))


def _poisson(key: jax.Array, rate: jax.Array) -> jax.Array:
    for_small, for_large = jax.random.split(key)
    small = jax.random.poisson(for_small, jnp.minimum(rate, _NEARLY_NORMAL))
    z = jax.random.normal(for_large, rate.shape)
    return jnp.where(rate < _NEARLY_NORMAL, small, jnp.round(rate + rate**0.5 * z + (z**2 - 1) / 6))

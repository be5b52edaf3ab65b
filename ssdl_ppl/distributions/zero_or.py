"""An atom at zero beside a continuous law."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from ssdl_ppl.distributions.censored import log_survival


class ZeroOr(dist.Distribution):
    """A draw of `nonzero` with probability sigmoid(`logit`), and otherwise exactly 0.

    NumPyro's zero-inflated law takes only discrete ones, and has no cdf.
    """

    support = dist.constraints.real
    pytree_data_fields = ("logit", "nonzero")

    def __init__(self, logit: jax.Array, nonzero: dist.Distribution) -> None:
        self.logit, self.nonzero = logit, nonzero
        shape = jnp.broadcast_shapes(jnp.shape(logit), nonzero.batch_shape)
        super().__init__(shape, validate_args=False)

    @property
    def _chance(self) -> jax.Array:
        return jax.nn.sigmoid(self.logit)

    def log_prob(self, value: jax.Array) -> jax.Array:
        is_zero = value == 0
        size = jnp.where(is_zero, 0, self.nonzero.log_prob(jnp.where(is_zero, 1, value)))
        return jax.nn.log_sigmoid(jnp.where(is_zero, -self.logit, self.logit)) + size

    def cdf(self, value: jax.Array) -> jax.Array:
        return self._chance * self.nonzero.cdf(value) + (1 - self._chance) * (value >= 0)

    def log_survival(self, value: jax.Array) -> jax.Array:
        beyond = jax.nn.log_sigmoid(self.logit) + log_survival(self.nonzero, value)
        return jnp.where(value < 0, jnp.logaddexp(beyond, jax.nn.log_sigmoid(-self.logit)), beyond)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        for_zero, for_size = jax.random.split(key)
        is_nonzero = jax.random.bernoulli(for_zero, self._chance, sample_shape + self.batch_shape)
        return jnp.where(is_nonzero, self.nonzero.sample(for_size, sample_shape), 0)

    @property
    def mean(self) -> jax.Array:
        return self._chance * self.nonzero.mean

    @property
    def variance(self) -> jax.Array:
        return self._chance * (self.nonzero.variance + (1 - self._chance) * self.nonzero.mean**2)

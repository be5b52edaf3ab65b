"""Targets that are known only to exceed their recorded value, or are seen only above another."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr

from ssdl_ppl._runtime.types import Array
from ssdl_ppl.distributions.beta_tails import log_beta_tails

NO_ENTRY = -(2.0**100)
"""It stands for an entry of minus infinity, among data that must be finite."""


class RightCensored(dist.Distribution):
    """A row has the density of `law` if its `event` is true, and otherwise the chance to exceed it.

    Both are given that it exceeds its `entry`. Draws are neither censored nor truncated.
    NumPyro's censored law takes 1 - cdf, whose gradient is 0 far in the tail.
    """

    support = dist.constraints.real
    pytree_data_fields = ("law", "event", "entry")

    def __init__(
        self, law: dist.Distribution, event: Array | None, entry: Array | None = None
    ) -> None:
        self.law, self.event, self.entry = law, event, entry
        shapes = (jnp.shape(given) for given in (event, entry) if given is not None)
        super().__init__(jnp.broadcast_shapes(law.batch_shape, *shapes), validate_args=False)

    def log_prob(self, value: jax.Array) -> jax.Array:
        logs = self.law.log_prob(value)
        if self.event is not None:
            logs = jnp.where(self.event, logs, log_survival(self.law, value))
        if self.entry is None:
            return logs
        is_late = self.entry > NO_ENTRY
        lasting = log_survival(self.law, jnp.where(is_late, self.entry, value))
        return logs - jnp.where(is_late, lasting, 0)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return self.law.sample(key, sample_shape)


def log_survival(law: dist.Distribution, value: jax.Array) -> jax.Array:
    """log P(y > value). A law keeps its digits in the tail by having a method of this name."""
    if isinstance(law, dist.Normal):
        return log_ndtr((law.loc - value) / law.scale)
    if isinstance(law, dist.StudentT):
        return _of_student(law, value)
    if hasattr(law, "log_survival"):
        return law.log_survival(value)
    beyond = 1 - law.cdf(value)
    return jnp.log(jnp.maximum(beyond, jnp.finfo(beyond.dtype).eps))


def _of_student(law: dist.StudentT, value: jax.Array) -> jax.Array:
    """(1 + z / √(df + z²)) / 2 has the law Beta(df / 2, df / 2)."""
    z = (value - law.loc) / law.scale
    root = jnp.sqrt(law.df + z**2)
    larger = (1 + jnp.where(z > 0, z, -z) / root) / 2
    smaller = law.df / (4 * root**2 * larger)
    x, rest = jnp.where(z > 0, larger, smaller), jnp.where(z > 0, smaller, larger)
    log_density = law.log_prob(value) + jnp.log(law.scale * root / 2)
    return log_beta_tails(law.df / 2, law.df / 2, x, rest, log_density)[1]

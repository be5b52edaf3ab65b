"""Targets that are known only to exceed their recorded value."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr

from ssdl_ppl._runtime.types import Array


class RightCensored(dist.Distribution):
    """A row has the density of `law` if its `event` is true, and otherwise the chance to exceed it.

    Draws are uncensored. NumPyro's censored law takes 1 - cdf, whose gradient is 0 far in the tail.
    """

    support = dist.constraints.real
    pytree_data_fields = ("law", "event")

    def __init__(self, law: dist.Distribution, event: Array) -> None:
        self.law, self.event = law, event
        shape = jnp.broadcast_shapes(law.batch_shape, jnp.shape(event))
        super().__init__(shape, validate_args=False)

    def log_prob(self, value: jax.Array) -> jax.Array:
        return jnp.where(self.event, self.law.log_prob(value), log_survival(self.law, value))

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return self.law.sample(key, sample_shape)


def log_survival(law: dist.Distribution, value: jax.Array) -> jax.Array:
    """log P(y > value). A law keeps its digits in the tail by having a method of this name."""
    if isinstance(law, dist.Normal):
        return log_ndtr((law.loc - value) / law.scale)
    if hasattr(law, "log_survival"):
        return law.log_survival(value)
    beyond = 1 - law.cdf(value)
    return jnp.log(jnp.maximum(beyond, jnp.finfo(beyond.dtype).eps))

"""A continuous law whose soft threshold is a spike and a slab."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints

from ssdl_ppl._runtime.types import Array


def soft_threshold[A: Array](u: A, half_width: Array | float, xp: ModuleType = jnp) -> A:
    """Exactly 0 within `half_width` of 0. Anything else moves that much closer."""
    return u - xp.clip(u, -half_width, half_width)


def unthresholded[A: Array](
    values: A, half_width: Array | float, uniform: Array, xp: ModuleType = jnp
) -> A:
    """The inverse of `soft_threshold`. A zero is placed in the flat part by its `uniform`."""
    return values + half_width * xp.where(values == 0, 2 * uniform - 1, xp.sign(values))


@jax.jit
def half_width_of(slab: dist.Distribution, share: Array | float) -> jax.Array:
    """Of a flat part that is as high as the slab's peak, and leaves the slab this share."""
    return (1 - share) / share / (2 * jnp.exp(slab.log_prob(jnp.zeros(()))))


class FlatTop(dist.Distribution):
    """A symmetric `slab`, cut at 0 and pulled apart, with a flat piece in the gap.

    A draw's soft threshold follows the slab with probability `share`, and is otherwise 0.
    """

    pytree_data_fields = ("slab", "share", "half_width")

    def __init__(self, slab: dist.Distribution, share: Array | float) -> None:
        self.slab, self.share, self.half_width = slab, share, half_width_of(slab, share)
        super().__init__(jnp.shape(share), validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        if (bound := getattr(self.slab.support, "upper_bound", None)) is None:
            return constraints.real
        return constraints.interval(-bound - self.half_width, bound + self.half_width)

    def log_prob(self, value: jax.Array) -> jax.Array:
        return jnp.log(self.share) + self.slab.log_prob(soft_threshold(value, self.half_width))

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        for_slab, for_rest = jax.random.split(key)
        chance, place = jax.random.uniform(for_rest, (2, *(shape := self.shape(sample_shape))))
        values = (chance < self.share) * self.slab.sample(for_slab, shape)
        return unthresholded(values, self.half_width, place)

"""Noise between Gaussian and Student's t with 4 degrees of freedom, all in closed form.

Learning the degrees of freedom would do the same job, but that law's cdf is an iteration, which
intervals could not afford for every draw and row.
"""

import math

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import erf, ndtr, ndtri

from ssdl_ppl._runtime.types import Scalar


class NormalOrStudent(dist.Distribution):
    """loc + scale × z, where z is Student's t with chance `tail_share`, and else is Gaussian."""

    support = dist.constraints.real
    pytree_data_fields = ("loc", "scale", "tail_share")

    def __init__(self, loc: Scalar, scale: Scalar, tail_share: Scalar) -> None:
        self.loc, self.scale, self.tail_share = loc, scale, tail_share
        shape = jnp.broadcast_shapes(*map(jnp.shape, (loc, scale, tail_share)))
        super().__init__(shape, validate_args=False)

    def log_prob(self, value: jax.Array) -> jax.Array:
        square = ((value - self.loc) / self.scale) ** 2
        # Written with one logarithm, which would otherwise cost as much as a small network.
        student = 3 / 8 * jax.lax.rsqrt(1 + square / 4) ** 5
        normal = jnp.exp(-square / 2) / math.sqrt(2 * math.pi)
        return jnp.log((self.tail_share * student + (1 - self.tail_share) * normal) / self.scale)

    def cdf(self, value: jax.Array) -> jax.Array:
        z = (value - self.loc) / self.scale
        # `ndtr` takes twice as long, for digits in a tail where Student's part is far the larger.
        normal = (1 + erf(z / math.sqrt(2))) / 2
        return self.tail_share * student_cdf(z) + (1 - self.tail_share) * normal

    def log_survival(self, value: jax.Array) -> jax.Array:
        z = (value - self.loc) / self.scale
        root, size = jnp.sqrt(4 + z**2), jnp.where(z > 0, z, -z)
        gap = 4 / (root * (root + size))  # 1 less the sine in `student_cdf`, with all its digits.
        tail = self.tail_share * gap**2 * (3 - gap) / 4 + (1 - self.tail_share) * ndtr(-size)
        return jnp.log(jnp.where(z > 0, tail, 1 - tail))

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        shape = (2, *sample_shape, *self.batch_shape)
        for_law, level = jax.random.uniform(key, shape, minval=1e-7, maxval=1 - 1e-7)
        sine = 2 * jnp.sin(jnp.arcsin(2 * level - 1) / 3)  # The root of the cdf's cubic.
        student = 2 * sine / jnp.sqrt(1 - sine**2)
        return self.loc + self.scale * jnp.where(for_law < self.tail_share, student, ndtri(level))

    @property
    def mean(self) -> jax.Array:
        return jnp.broadcast_to(self.loc, self.batch_shape)

    @property
    def variance(self) -> jax.Array:
        return jnp.broadcast_to(self.scale**2 * (1 + self.tail_share), self.batch_shape)


def student_cdf(z: jax.Array) -> jax.Array:
    """The cdf of the standard t with 4 degrees of freedom."""
    sine = z * jax.lax.rsqrt(4.0 + z**2)
    return 0.5 + sine * (3 - sine**2) / 4

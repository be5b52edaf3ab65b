"""Gaussian slabs in which some entries share a Cholesky factor."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.scipy.stats import norm
from numpyro.distributions import Distribution, constraints

from ssdl_ppl._runtime.types import Array


class CorrelatedSlab(Distribution):
    """loc + scale × noise, where the noise at `index` is `mixing` @ N(0, I), and else N(0, 1)."""

    support = constraints.real_vector
    reparametrized_params: ClassVar = ["loc", "scale", "mixing"]
    arg_constraints: ClassVar = {
        "loc": constraints.real_vector,
        "scale": constraints.independent(constraints.positive, 1),
        "mixing": constraints.lower_cholesky,
    }
    pytree_data_fields = ("loc", "scale", "index", "mixing")

    def __init__(self, independent: Distribution, index: Array, mixing: Array) -> None:
        self.loc, self.scale = independent.base_dist.loc, independent.base_dist.scale
        self.index, self.mixing = index, mixing
        super().__init__(event_shape=self.loc.shape, validate_args=False)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        noise = jax.random.normal(key, sample_shape + self.event_shape)
        return self.loc + self.scale * noise.at[..., self.index].set(
            noise[..., self.index] @ self.mixing.T
        )

    def log_prob(self, value: jax.Array) -> jax.Array:
        noise = (value - self.loc) / self.scale
        unmix = jnp.vectorize(
            lambda x: solve_triangular(self.mixing, x, lower=True), signature="(s)->(s)"
        )
        normal = noise.at[..., self.index].set(unmix(noise[..., self.index]))
        log_volume = jnp.log(self.scale).sum() + jnp.log(jnp.diag(self.mixing)).sum()
        return norm.logpdf(normal).sum(-1) - log_volume

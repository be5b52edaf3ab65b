"""A law for positive amounts whose mean, variance and cdf are all in closed form."""

import math

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln, ndtr, ndtri

from ssdl_ppl._runtime.types import Scalar

_OUTLIER_SCALE = 1 / 3
"""The scale of the Laplace law of an outlier's logarithm. From 1/2 on, y would have no variance."""


class Skewed(dist.Distribution):
    """A mixture of a log-normal, a Weibull and a log-Laplace law, all with the same `mean`.

    In the first two, log y has the sd `log_sd`. Gamma laws lie between them, so the mean is right
    for those too, as that of a log-normal alone would not be. The third, with the weight
    `wild_share`, absorbs outliers.
    """

    support = dist.constraints.positive
    pytree_data_fields = ("_mean", "log_sd", "weibull_share", "wild_share")

    def __init__(
        self, mean: Scalar, log_sd: Scalar, weibull_share: Scalar, wild_share: Scalar
    ) -> None:
        self._mean, self.log_sd = mean, log_sd
        self.weibull_share, self.wild_share = weibull_share, wild_share
        shape = jnp.broadcast_shapes(*map(jnp.shape, (mean, log_sd, weibull_share, wild_share)))
        super().__init__(shape, validate_args=False)

    @property
    def _shares(self) -> tuple[Scalar, Scalar, Scalar]:
        inliers = 1 - self.wild_share
        return inliers * (1 - self.weibull_share), inliers * self.weibull_share, self.wild_share

    @property
    def _scales(self) -> tuple[Scalar, Scalar, Scalar]:
        """The scale of log y in each component."""
        return self.log_sd, self.log_sd * math.sqrt(6) / math.pi, _OUTLIER_SCALE

    @property
    def _shifts(self) -> tuple[Scalar, Scalar, Scalar]:
        """The logarithm of the mean, less the location of log y."""
        normal, gumbel, laplace = self._scales
        return normal**2 / 2, gammaln(1 + gumbel), -math.log(1 - laplace**2)

    def _standardised(self, value: jax.Array) -> list[jax.Array]:
        excess = jnp.log(jnp.where(value > 0, value, 1) / self._mean)
        pairs = zip(self._shifts, self._scales, strict=True)
        return [(excess + shift) / scale for shift, scale in pairs]

    def _mixed(self, *parts: Scalar) -> Scalar:
        return sum(share * part for share, part in zip(self._shares, parts, strict=True))

    def log_prob(self, value: jax.Array) -> jax.Array:
        normal, gumbel, laplace = self._standardised(value)
        gumbel = gumbel.clip(max=30)
        logs = (
            -(normal**2) / 2 - math.log(2 * math.pi) / 2,
            gumbel - jnp.exp(gumbel),
            -jnp.abs(laplace) - math.log(2),
        )
        most = jax.lax.stop_gradient(jnp.maximum(jnp.maximum(logs[0], logs[1]), logs[2]))
        parts = (jnp.exp(own - most) / scale for own, scale in zip(logs, self._scales, strict=True))
        density = self._mixed(*parts) / jnp.where(value > 0, value, 1)
        return jnp.where(value > 0, most + jnp.log(density), -jnp.inf)

    def cdf(self, value: jax.Array) -> jax.Array:
        normal, gumbel, laplace = self._standardised(value)
        in_tail = 0.5 - jnp.sign(laplace) * jnp.expm1(-jnp.abs(laplace)) / 2
        return (value > 0) * self._mixed(ndtr(normal), -jnp.expm1(-jnp.exp(gumbel)), in_tail)

    def log_survival(self, value: jax.Array) -> jax.Array:
        normal, gumbel, laplace = self._standardised(value)
        tail = jnp.exp(-jnp.abs(laplace)) / 2
        parts = ndtr(-normal), jnp.exp(-jnp.exp(gumbel.clip(max=30)))
        beyond = self._mixed(*parts, jnp.where(laplace > 0, tail, 1 - tail))
        return jnp.log(jnp.where(value > 0, beyond + jnp.finfo(tail.dtype).tiny, 1))

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        shape = (2, *sample_shape, *self.batch_shape)
        for_law, level = jax.random.uniform(key, shape, minval=1e-7, maxval=1 - 1e-7)
        standard = ndtri(level), jnp.log(-jnp.log1p(-level)), dist.Laplace().icdf(level)
        triples = zip(standard, self._scales, self._shifts, strict=True)
        normal, gumbel, laplace = (z * scale - shift for z, scale, shift in triples)
        inlier = jnp.where(for_law < self._shares[0], normal, gumbel)
        return self._mean * jnp.exp(jnp.where(for_law < 1 - self.wild_share, inlier, laplace))

    @property
    def mean(self) -> jax.Array:
        return jnp.broadcast_to(self._mean, self.batch_shape)

    @property
    def variance(self) -> jax.Array:
        normal, gumbel, laplace = self._scales
        return self.mean**2 * self._mixed(
            jnp.expm1(normal**2),
            jnp.expm1(gammaln(1 + 2 * gumbel) - 2 * gammaln(1 + gumbel)),
            (1 - laplace**2) ** 2 / (1 - 4 * laplace**2) - 1,
        )

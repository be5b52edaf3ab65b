"""The law of the logarithm of a time that is log-normal, Weibull or log-logistic."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr, logit, logsumexp, ndtri

from ssdl_ppl._runtime.types import Scalar

_GUMBEL_SD, _LOGISTIC_SD = math.pi / math.sqrt(6), math.pi / math.sqrt(3)
_GUMBEL_MEDIAN = math.log(math.log(2))
_GUMBEL_MEAN = (-np.euler_gamma - _GUMBEL_MEDIAN) / _GUMBEL_SD
"""Of the part that is Gumbel's law of a minimum, once it has the median 0 and the sd 1."""
_MOST_LOG_HAZARD = 30.0
"""Beyond it a cumulative hazard would overflow, and that part's density is 0 anyway."""


class LogLifetime(dist.Distribution):
    """A mixture of a normal, a Gumbel and a logistic law, which share their `median` and `sd`.

    The Gumbel part has the weight `weibull_share`, and the logistic part has `logistic_share` of
    the rest.
    """

    support = dist.constraints.real
    pytree_data_fields = ("median", "sd", "weibull_share", "logistic_share")

    def __init__(
        self, median: Scalar, sd: Scalar, weibull_share: Scalar, logistic_share: Scalar
    ) -> None:
        self.median, self.sd = median, sd
        self.weibull_share, self.logistic_share = weibull_share, logistic_share
        shape = jnp.broadcast_shapes(*map(jnp.shape, (median, sd, weibull_share, logistic_share)))
        super().__init__(shape, validate_args=False)

    @property
    def _shares(self) -> tuple[Scalar, Scalar, Scalar]:
        rest = 1 - self.weibull_share
        return rest * (1 - self.logistic_share), self.weibull_share, rest * self.logistic_share

    def _standardised(self, value: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        z = (value - self.median) / self.sd
        return z, jnp.minimum(_GUMBEL_SD * z + _GUMBEL_MEDIAN, _MOST_LOG_HAZARD), _LOGISTIC_SD * z

    def _log_mixed(self, *logs: jax.Array) -> jax.Array:
        pairs = zip(self._shares, logs, strict=True)
        return logsumexp(jnp.stack([jnp.log(share + 1e-30) + own for share, own in pairs]), 0)

    def log_prob(self, value: jax.Array) -> jax.Array:
        normal, gumbel, logistic = self._standardised(value)
        return self._log_mixed(
            -(normal**2) / 2 - math.log(2 * math.pi) / 2,
            gumbel - jnp.exp(gumbel) + math.log(_GUMBEL_SD),
            logistic + 2 * jax.nn.log_sigmoid(-logistic) + math.log(_LOGISTIC_SD),
        ) - jnp.log(self.sd)

    def log_survival(self, value: jax.Array) -> jax.Array:
        normal, gumbel, logistic = self._standardised(value)
        return self._log_mixed(log_ndtr(-normal), -jnp.exp(gumbel), jax.nn.log_sigmoid(-logistic))

    def cdf(self, value: jax.Array) -> jax.Array:
        return -jnp.expm1(self.log_survival(value))

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        shape = (2, *sample_shape, *self.batch_shape)
        for_law, level = jax.random.uniform(key, shape, minval=1e-7, maxval=1 - 1e-7)
        gumbel = (jnp.log(-jnp.log1p(-level)) - _GUMBEL_MEDIAN) / _GUMBEL_SD
        symmetric = jnp.where(for_law < self._shares[0], ndtri(level), logit(level) / _LOGISTIC_SD)
        z = jnp.where(for_law < 1 - self.weibull_share, symmetric, gumbel)
        return self.median + self.sd * z

    @property
    def mean(self) -> jax.Array:
        shift = self.sd * self.weibull_share * _GUMBEL_MEAN
        return jnp.broadcast_to(self.median + shift, self.batch_shape)

    @property
    def variance(self) -> jax.Array:
        between = self.weibull_share * (1 - self.weibull_share) * _GUMBEL_MEAN**2
        return jnp.broadcast_to(self.sd**2 * (1 + between), self.batch_shape)

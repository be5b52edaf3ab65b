"""Targets whose zero means something, such as prices and claims."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl.distributions.skewed import Skewed
from ssdl_ppl.distributions.zero_or import ZeroOr
from ssdl_ppl.errors import InputError
from ssdl_ppl.likelihoods.base import Likelihood, check_likelihood
from ssdl_ppl.likelihoods.heteroscedastic import FlooredScale, noise_share

_KNEE = 3.0
"""The mean is about linear in the output above this level, and exponential below it."""
_AT_ONE = float(np.log(np.expm1(1 / _KNEE)))
"""The shift that gives an output of 0 the mean 1."""
_MOST_LOG_SD, _MOST_OUTLIER_SHARE = 3.0, 0.1


@traced("least_scale")
@dataclass(frozen=True)
class Positive(FlooredScale):
    """A positive, skewed y of about unit size, with the mean 3 softplus(f₁ / 3 - 0.93).

    The noise multiplies that mean. It is log-normal, or Weibull with probability `weibull_share`,
    and its log has an sd that follows f₂ as in `HeteroscedasticStudentT`, up to 3. A `wild_share`
    of at most a tenth of the rows have log-Laplace noise instead. Both shares have uniform priors.

    Parameters
    ----------
    least_scale : float
        About the least sd of y, in its own units: least_scale / (mean + least_scale) is added to
        the sd of log y.

    Examples
    --------
    >>> f = np.array([[-5.0, 0.0], [0.0, 0.0], [10.0, 0.0]])
    >>> Positive().point_prediction(f, np).round(2).tolist()
    [0.22, 1.0, 7.48]
    """

    least_scale: float = 0.0
    target = "amount"

    def priors(self) -> dict[str, dist.Distribution]:
        return super().priors() | {
            "weibull_share": dist.Uniform(0.0, 1.0, validate_args=False),
            "wild_share": dist.Uniform(0.0, _MOST_OUTLIER_SHARE, validate_args=False),
        }

    def check_targets(self, y: np.ndarray) -> None:
        self._refuse(y, y > 0, "positive numbers")

    def point_prediction[A: (np.ndarray, jax.Array)](self, f: A, xp: ModuleType) -> A:
        return _KNEE * xp.logaddexp(xp.maximum(f[..., 0] / _KNEE + _AT_ONE, -30), 0)

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        mean = self.point_prediction(f, jnp)
        log_sd = latents["noise_scale"] * noise_share(f)
        log_sd += self.least_scale / (mean + self.least_scale)
        log_sd = _MOST_LOG_SD * jnp.tanh(log_sd / _MOST_LOG_SD)
        return Skewed(mean, log_sd, latents["weibull_share"], latents["wild_share"])


@traced("nonzero")
@dataclass(frozen=True)
class Hurdle(Likelihood):
    """y is exactly 0, or with probability sigmoid(the last output) follows `nonzero`.

    Parameters
    ----------
    nonzero : Likelihood
        A continuous law, `Positive()` by default. It takes all the outputs but the last.

    Examples
    --------
    >>> Hurdle(Positive()).n_outputs
    3
    >>> Hurdle().point_prediction(np.zeros((1, 3)), np).round(2).tolist()
    [0.5]
    """

    nonzero: Likelihood = field(default_factory=Positive)
    target = "amount"

    def __post_init__(self) -> None:
        law = check_likelihood(self.nonzero)
        if law.target not in ("real", "amount") or not law.has_density or isinstance(law, Hurdle):
            raise InputError(f"A hurdle needs a continuous law, such as Positive(), not {law!r}.")

    @property
    def n_outputs(self) -> int:
        return self.nonzero.n_outputs + 1

    def priors(self) -> dict[str, dist.Distribution]:
        return self.nonzero.priors()

    def rescaled(self, scale: float) -> Self:
        return replace(self, nonzero=self.nonzero.rescaled(scale))

    def check_targets(self, y: np.ndarray) -> None:
        self.nonzero.check_targets(np.where(y == 0, 1, y))

    def point_prediction[A: (np.ndarray, jax.Array)](self, f: A, xp: ModuleType) -> A:
        chance = (1 + xp.tanh(f[..., -1] / 2)) / 2
        return chance * self.nonzero.point_prediction(self._for_size(f), xp)

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        return ZeroOr(f[..., -1], self.nonzero.distribution(self._for_size(f), latents))

    def _for_size[A: (np.ndarray, jax.Array)](self, f: A) -> A:
        return f[..., 0] if self.nonzero.n_outputs == 1 else f[..., :-1]

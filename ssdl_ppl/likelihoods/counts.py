"""Counts, whose mean is the exponential of the network's output."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.distributions.negative_binomial import StableNegativeBinomial
from ssdl_ppl.likelihoods.base import Likelihood

_MOST_LOG_RATE = 30.0
"""Beyond it a draw of the prior would overflow the optimiser's float32 moments."""
_LEAST_DISPERSION = 1e-7
"""At 0 the concentration would be infinite. This adds 1% to the variance of a count of 100,000."""


@dataclass(frozen=True, kw_only=True)
class LogLinearCount(Likelihood):
    """A count with the mean `base_rate` × exposure × exp(f)."""

    base_rate: float = 1.0
    target = "count"

    def __post_init__(self) -> None:
        vars(self)["base_rate"] = checks.positive_number("base_rate", self.base_rate)

    def check_targets(self, y: np.ndarray) -> None:
        self._refuse(y, (y >= 0) & (y % 1 == 0), "whole numbers of at least 0")

    def exposed(self, f: Array, exposure: Array, xp: ModuleType) -> Array:
        return f + xp.log(exposure)

    def point_prediction[A: (np.ndarray, jax.Array)](self, f: A, xp: ModuleType) -> A:
        return xp.exp(xp.clip(f + xp.log(self.base_rate), -_MOST_LOG_RATE, _MOST_LOG_RATE))


@traced("base_rate")
@dataclass(frozen=True, repr=False)
class Poisson(LogLinearCount):
    """y is Poisson, with the mean `base_rate` × exposure × exp(f), kept within exp(±30).

    Parameters
    ----------
    base_rate : float
        The mean where f is 0, which is where the prior centres it.

    Examples
    --------
    >>> Poisson().point_prediction(np.array([0.0, 1.0]), np).round(3).tolist()
    [1.0, 2.718]
    """

    def __repr__(self) -> str:
        """Checkpoints know their model by this text, so the default has no argument."""
        return "Poisson()" if self.base_rate == 1 else f"Poisson(base_rate={self.base_rate!r})"

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        return dist.Poisson(self.point_prediction(f, jnp), validate_args=False)


@traced("base_rate")
@dataclass(frozen=True)
class NegativeBinomial(LogLinearCount):
    """A count with the mean μ of `Poisson`, and the variance μ + `dispersion` × μ².

    The latent `dispersion` has a HalfCauchy(1) prior. Near 0 the law is Poisson's.

    Parameters
    ----------
    base_rate : float
        The mean where f is 0, which is where the prior centres it.

    Examples
    --------
    >>> law = NegativeBinomial(base_rate=2).distribution(np.zeros(1), {"dispersion": 0.5})
    >>> law.mean.round(3).tolist(), law.variance.round(3).tolist()
    ([2.0], [4.0])
    """

    def priors(self) -> dict[str, dist.Distribution]:
        return {"dispersion": dist.HalfCauchy(1.0, validate_args=False)}

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        size = 1 / (latents["dispersion"] + _LEAST_DISPERSION)
        return StableNegativeBinomial(self.point_prediction(f, jnp), size, validate_args=False)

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
from ssdl_ppl.distributions.counts import Count
from ssdl_ppl.likelihoods.base import Likelihood

_MOST_LOG_RATE = 30.0
"""Beyond it a draw of the prior would overflow the optimiser's float32 moments."""
_LARGEST_SIZE = 1e7
"""It keeps 1 / dispersion finite. Above a mean of 10⁵ it grows, to add at most 1% to a variance."""


@dataclass(frozen=True, kw_only=True)
class LogLinearCount(Likelihood):
    """A count with the mean `base_rate` × exposure × exp(f)."""

    base_rate: float = 1.0
    target = "count"

    def __post_init__(self) -> None:
        vars(self)["base_rate"] = checks.positive_number("base_rate", self.base_rate)

    def check_targets(self, y: np.ndarray) -> None:
        self._refuse(y, (y >= 0) & (y % 1 == 0), "whole numbers of at least 0")
        self._refuse(y, y <= 1e13, "counts of at most 10¹³")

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
        return Count(self.point_prediction(f, jnp))


@traced("base_rate", "typical_count")
@dataclass(frozen=True, kw_only=True, repr=False)
class NegativeBinomial(LogLinearCount):
    """A count with the mean μ of `Poisson`, and the variance μ + `dispersion` × μ².

    The latent `dispersion` has a HalfCauchy(1) prior. Near 0 the law is Poisson's.

    Parameters
    ----------
    base_rate : float
        The mean where f is 0, which is where the prior centres it.
    typical_count : float, optional
        If given, `dispersion` is that of a count with this mean, and is multiplied by
        (typical_count / μ) to the latent `dispersion_power`. At 1 the variance is in proportion to
        the mean, as for a sum over independent units of exposure, and at 0 each row has one random
        factor. The power has a Beta(2, 1) prior, and the HalfCauchy(1) is that of √`dispersion`.

    Examples
    --------
    >>> law = NegativeBinomial(base_rate=2).distribution(np.zeros(1), {"dispersion": 0.5})
    >>> law.mean.round(3).tolist(), law.variance.round(3).tolist()
    ([2.0], [4.0])
    """

    typical_count: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.typical_count is not None:
            vars(self)["typical_count"] = checks.positive_number(
                "typical_count", self.typical_count
            )

    def __repr__(self) -> str:
        """Checkpoints know their model by this text, so it leaves out what is not given."""
        given = (f"{name}={x!r}" for name, x in vars(self).items() if x is not None)
        return f"NegativeBinomial({', '.join(given)})"

    def priors(self) -> dict[str, dist.Distribution]:
        prior = dist.HalfCauchy(1.0, validate_args=False)
        if self.typical_count is None:
            return {"dispersion": prior}
        squared = dist.transforms.PowerTransform(2.0)
        return {
            "dispersion": dist.TransformedDistribution(prior, squared, validate_args=False),
            "dispersion_power": dist.Beta(2.0, 1.0, validate_args=False),
        }

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        mean, dispersion = self.point_prediction(f, jnp), latents["dispersion"]
        if self.typical_count is not None:
            logs = jnp.log(self.typical_count) - jnp.log(mean)
            dispersion = dispersion * jnp.exp(latents["dispersion_power"] * logs)
        least = 1 / jnp.maximum(_LARGEST_SIZE, 100 * mean)
        return Count(mean, 1 / (dispersion + least))

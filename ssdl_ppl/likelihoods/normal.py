"""Gaussian noise."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import jax
import numpyro.distributions as dist

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl.likelihoods.base import Likelihood


@traced("sd")
@dataclass(frozen=True)
class Normal(Likelihood):
    """y ~ N(f, sd²). Without `sd`, it is the latent site `noise_sd`, with a HalfCauchy(1) prior.

    Parameters
    ----------
    sd : float, optional
        The noise's sd, in the units of y.

    Examples
    --------
    >>> list(Normal().priors()), list(Normal(sd=0.5).priors())
    (['noise_sd'], [])
    >>> Normal(sd=0.5).rescaled(2.0)
    Normal(sd=0.25)
    """

    sd: float | None = None

    def __post_init__(self) -> None:
        if self.sd is not None:
            object.__setattr__(self, "sd", checks.positive_number("sd", self.sd))

    def priors(self) -> dict[str, dist.Distribution]:
        return {"noise_sd": dist.HalfCauchy(1.0, validate_args=False)} if self.sd is None else {}

    def rescaled(self, scale: float) -> Self:
        return self if self.sd is None else replace(self, sd=self.sd / scale)

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        sd = latents["noise_sd"] if self.sd is None else self.sd
        return dist.Normal(f, sd, validate_args=False)

"""Heavy-tailed noise."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import jax
import numpyro.distributions as dist

from ssdl_ppl import checks
from ssdl_ppl.likelihoods.base import Likelihood
from ssdl_ppl.pytrees import traced


@traced("df", "scale")
@dataclass(frozen=True)
class StudentT(Likelihood):
    """y = f + scale × Student's t with `df` degrees of freedom.

    What is not given is latent: `noise_df` is 2 + Gamma(2, 0.1), which keeps the variance finite,
    and `noise_scale` is HalfCauchy(1).
    """

    df: float | None = None
    scale: float | None = None

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            vars(self)[name] = None if value is None else checks.positive_number(name, value)

    def priors(self) -> dict[str, dist.Distribution]:
        priors = {}
        if self.df is None:
            above_two = dist.transforms.AffineTransform(2.0, 1.0, dist.constraints.positive)
            excess = dist.Gamma(2.0, 0.1, validate_args=False)
            priors["noise_df"] = dist.TransformedDistribution(
                excess, above_two, validate_args=False
            )
        if self.scale is None:
            priors["noise_scale"] = dist.HalfCauchy(1.0, validate_args=False)
        return priors

    def rescaled(self, scale: float) -> Self:
        return self if self.scale is None else replace(self, scale=self.scale / scale)

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        df = latents["noise_df"] if self.df is None else self.df
        scale = latents["noise_scale"] if self.scale is None else self.scale
        return dist.StudentT(df, f, scale, validate_args=False)

"""Gaussian noise whose size depends on the inputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import jax
import numpyro.distributions as dist

from ssdl_ppl.likelihoods.base import Likelihood
from ssdl_ppl.pytrees import traced

_LEAST_SHARE = 0.01
"""Without a floor, repeated targets could earn an unbounded density."""


@traced()
@dataclass(frozen=True)
class HeteroscedasticNormal(Likelihood):
    """y ~ N(f₁, sd²), where sd = `noise_sd` × (0.01 + 0.99 softplus(f₂) / log 2).

    The latent `noise_sd` has a HalfCauchy(1) prior. It is the sd where the second output is 0, so
    constant noise takes no coefficients.
    """

    n_outputs = 2

    def priors(self) -> dict[str, dist.Distribution]:
        return {"noise_sd": dist.HalfCauchy(1.0, validate_args=False)}

    def point_prediction(self, f: Any, xp: ModuleType) -> Any:
        return f[..., 0]

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        share = _LEAST_SHARE + (1 - _LEAST_SHARE) / math.log(2) * jax.nn.softplus(f[..., 1])
        return dist.Normal(f[..., 0], latents["noise_sd"] * share, validate_args=False)

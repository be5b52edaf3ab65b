"""Noise whose size depends on the inputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl.distributions.normal_or_student import NormalOrStudent
from ssdl_ppl.likelihoods.base import Likelihood
from ssdl_ppl.likelihoods.student_t import Student

_LEAST_SHARE = 0.01
"""Without a floor, repeated targets could earn an unbounded density."""


@traced()
@dataclass(frozen=True)
class HeteroscedasticNormal(Likelihood):
    """y ~ N(f₁, sd²), where sd = `noise_sd` × (0.01 + 0.99 softplus(f₂) / log 2).

    The latent `noise_sd` has a HalfCauchy(1) prior. It is the sd where the second output is 0, so
    constant noise takes no coefficients.

    Examples
    --------
    >>> f = jnp.array([[1.0, 0.0], [1.0, 2.0]])
    >>> law = HeteroscedasticNormal().distribution(f, {"noise_sd": 0.5})
    >>> [round(sd, 2) for sd in law.scale.tolist()]
    [0.5, 1.52]
    """

    n_outputs = 2

    def priors(self) -> dict[str, dist.Distribution]:
        return {"noise_sd": dist.HalfCauchy(1.0, validate_args=False)}

    def point_prediction[A: (np.ndarray, jax.Array)](self, f: A, xp: ModuleType) -> A:
        return f[..., 0]

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        return dist.Normal(f[..., 0], latents["noise_sd"] * noise_share(f), validate_args=False)


class FlooredScale(Likelihood):
    """Noise about the first output, whose scale follows the second and exceeds `least_scale`."""

    least_scale: float
    n_outputs = 2

    def __post_init__(self) -> None:
        least = self.least_scale and checks.positive_number("least_scale", self.least_scale)
        vars(self)["least_scale"] = float(least)

    def priors(self) -> dict[str, dist.Distribution]:
        return {"noise_scale": dist.HalfCauchy(1.0, validate_args=False)}

    def rescaled(self, scale: float) -> Self:
        return replace(self, least_scale=self.least_scale / scale)  # type: ignore[type-var]

    def point_prediction[A: (np.ndarray, jax.Array)](self, f: A, xp: ModuleType) -> A:
        return f[..., 0]

    def _scale(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> jax.Array:
        return latents["noise_scale"] * noise_share(f) + self.least_scale


@traced("least_scale")
@dataclass(frozen=True)
class HeteroscedasticStudentT(FlooredScale):
    """As `HeteroscedasticNormal`, with Student's t and the latent `noise_scale`.

    Heavy tails limit the cost of underestimating a row's noise. `least_scale` is added to the
    scale, so that a rounded target cannot be predicted more finely than it was recorded.

    Parameters
    ----------
    df : float
        The degrees of freedom.
    least_scale : float
        The floor of the noise's scale, in the units of y.

    Examples
    --------
    >>> f = jnp.array([[1.0, 0.0], [1.0, 2.0]])
    >>> law = HeteroscedasticStudentT(least_scale=0.1).distribution(f, {"noise_scale": 0.5})
    >>> [round(scale, 2) for scale in law.scale.tolist()]
    [0.6, 1.62]
    """

    df: float = 4.0
    least_scale: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["df"] = checks.positive_number("df", self.df)

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        return Student(self.df, f[..., 0], self._scale(f, latents))


@traced("least_scale")
@dataclass(frozen=True)
class HeteroscedasticMixture(FlooredScale):
    """As `HeteroscedasticStudentT`, with tails that are learned.

    A row's noise is Student's t with 4 degrees of freedom with probability `tail_share`, a latent
    with a uniform prior, and is otherwise Gaussian with the same scale.

    Parameters
    ----------
    least_scale : float
        The floor of the noise's scale, in the units of y.

    Examples
    --------
    >>> list(HeteroscedasticMixture().priors())
    ['noise_scale', 'tail_share']
    """

    least_scale: float = 0.0

    def priors(self) -> dict[str, dist.Distribution]:
        return super().priors() | {"tail_share": dist.Uniform(0.0, 1.0, validate_args=False)}

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        return NormalOrStudent(f[..., 0], self._scale(f, latents), latents["tail_share"])


def noise_share(f: jax.Array) -> jax.Array:
    """The factor by which the second output multiplies the noise's scale."""
    return scale_factor(f[..., 1])


def scale_factor(output: jax.Array) -> jax.Array:
    """A positive factor that is 1 where the output is 0, and grows about linearly above it."""
    # JAX's softplus takes log1p, which a CPU does not vectorise.
    size = jnp.abs(output)
    softplus = (output + size) / 2 + jnp.log(1 + jnp.exp(-size))
    return _LEAST_SHARE + (1 - _LEAST_SHARE) / math.log(2) * softplus

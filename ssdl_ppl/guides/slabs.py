"""Variational laws of the active coefficients, one family per slab prior.

They compute with NumPy when their parameters are NumPy arrays, and otherwise with JAX.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.models.slabs import GaussianSlab, Slab

SPREAD_GAIN = 3.0
"""Log scales move this much faster than means, so that one learning rate suits both."""


def _log(scale: Any) -> Any:
    """A slab's scale is traced in compiled code, so that another one compiles nothing."""
    return jnp.log(scale) if isinstance(scale, jax.Array) else math.log(scale)


@dataclass(frozen=True)
class GaussianFactors:
    """Independent N(mean, sd²) against the prior N(0, prior_sd²)."""

    mean: Any
    sd: Any
    log_sd: Any
    prior_sd: float

    def kl(self) -> Any:
        second_moment = (self.sd**2 + self.mean**2) / self.prior_sd**2
        return _log(self.prior_sd) - self.log_sd + (second_moment - 1) / 2

    def noisy(self, noise: Noise) -> jax.Array:
        return self.mean + self.sd * noise.normal(self.mean.shape)

    def draw(self, rng: np.random.Generator, index: Any) -> tuple[np.ndarray, np.ndarray]:
        """Exact draws of the entries at `index`, and log q - log prior of each."""
        mean = self.mean[index]
        normal = rng.standard_normal(mean.shape)
        values = mean + self.sd[index] * normal
        return values, self.log_ratio(values, normal, self.log_sd[index])

    def log_ratio(self, values: Any, normal: Any, log_sd: Any) -> Any:
        return _log(self.prior_sd) - log_sd + ((values / self.prior_sd) ** 2 - normal**2) / 2

    def given(self, mask: jax.Array) -> dist.Distribution:
        """These factors where `mask` is on, and the prior elsewhere so that it cancels."""
        mean, sd = jnp.where(mask, self.mean, 0), jnp.where(mask, self.sd, self.prior_sd)
        return dist.Normal(mean, sd, validate_args=False).to_event(1)


@dataclass(frozen=True)
class UniformFactors:
    """Independent uniform laws on intervals inside the prior's [-bound, bound]."""

    mean: Any
    half_width: Any
    log_share: Any
    """The log of each interval's length over the prior's."""
    bound: float

    @property
    def sd(self) -> Any:
        return self.half_width / math.sqrt(3)

    def kl(self) -> Any:
        return -self.log_share

    def noisy(self, noise: Noise) -> jax.Array:
        return self.mean + self.half_width * (2 * noise.uniform(self.mean.shape) - 1)

    def draw(self, rng: np.random.Generator, index: Any) -> tuple[np.ndarray, np.ndarray]:
        """Exact draws of the entries at `index`, and log q - log prior of each."""
        mean, half = self.mean[index], self.half_width[index]
        return mean + half * rng.uniform(-1, 1, mean.shape), -self.log_share[index]

    def given(self, mask: jax.Array) -> dist.Distribution:
        """These factors where `mask` is on, and the prior elsewhere so that it cancels."""
        mean, half = jnp.where(mask, self.mean, 0), jnp.where(mask, self.half_width, self.bound)
        # Rounding must not carry an end past the prior's.
        low, high = jnp.maximum(mean - half, -self.bound), jnp.minimum(mean + half, self.bound)
        return dist.Uniform(low, high, validate_args=False).to_event(1)


type SlabFactors = GaussianFactors | UniformFactors


def slab_factors(prior: Slab, loc: Any, spread: Any) -> SlabFactors:
    """The factors that unconstrained parameters stand for."""
    xp = np if isinstance(loc, np.ndarray) and isinstance(spread, np.ndarray) else jnp
    if isinstance(prior, GaussianSlab):
        log_sd = SPREAD_GAIN * spread + _log(prior.sd)
        return GaussianFactors(loc, xp.exp(log_sd), log_sd, prior.sd)
    log_share = -xp.logaddexp(0, -SPREAD_GAIN * spread)
    half_width = prior.bound * xp.exp(log_share)
    mean = (prior.bound - half_width) * xp.tanh(loc / prior.bound)
    return UniformFactors(mean, half_width, log_share, prior.bound)


def spread_for(prior: Slab, log_sd: float) -> float:
    """The parameter that gives a factor roughly this small sd."""
    return (log_sd - _log(prior.sd)) / SPREAD_GAIN


def params_for(prior: Slab, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `slab_factors`. A uniform factor is narrowed if it would leave the prior."""
    if isinstance(prior, GaussianSlab):
        return mean, np.log(sd / prior.sd) / SPREAD_GAIN
    share = np.minimum(sd / prior.sd, 0.9 * (1 - np.abs(mean) / prior.bound))
    loc = prior.bound * np.arctanh(mean / (prior.bound * (1 - share)))
    return loc, np.log(share / (1 - share)) / SPREAD_GAIN

"""The uniform slab."""

import math
from dataclasses import dataclass
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.models.slabs.base import SPREAD_GAIN, Scale, Slab, checked_scale, site_scale


@traced()
@dataclass(frozen=True)
class UniformSlab(Slab):
    """The uniform prior on [-bound, bound] for an active coefficient.

    Parameters
    ----------
    bound : float or tuple of float
        Positive. The theory asks for at least 2. A tuple has one for each layer, as the scale of a
        `GaussianSlab` does.

    Examples
    --------
    >>> round(UniformSlab(3).sd, 3)
    1.732
    """

    bound: Scale = 2.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "bound", checked_scale("bound", self.bound))

    @property
    def layer_scales(self) -> tuple[float, ...] | None:
        return self.bound if isinstance(self.bound, tuple) else None

    @property
    def sd(self) -> float:
        return site_scale(self.bound) / 3**0.5

    def distribution(self) -> dist.Distribution:
        bound = site_scale(self.bound)
        # Without validation NumPyro's Uniform gives a finite density outside its bounds.
        return dist.Uniform(-bound, bound, validate_args=True)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        bound = site_scale(self.bound)
        return rng.uniform(-bound, bound, shape)

    def factors(self, loc: Array, spread: Array, xp: ModuleType) -> "UniformFactors":
        bound, log_share = site_scale(self.bound), -xp.logaddexp(0, -SPREAD_GAIN * spread)
        half_width = bound * xp.exp(log_share)
        mean = (bound - half_width) * xp.tanh(loc / bound)
        return UniformFactors(mean, half_width, log_share, bound)

    def params_for(self, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bound = site_scale(self.bound)
        share = np.minimum(sd / self.sd, 0.9 * (1 - np.abs(mean) / bound))
        loc = bound * np.arctanh(mean / (bound * (1 - share)))
        return loc, np.log(share / (1 - share)) / SPREAD_GAIN


@dataclass(frozen=True)
class UniformFactors:
    """Independent uniform laws on intervals inside the prior's [-bound, bound]."""

    mean: Array
    half_width: Array
    log_share: Array
    """The log of each interval's length over the prior's."""
    bound: float

    @property
    def sd(self) -> Array:
        return self.half_width / math.sqrt(3)

    def kl(self) -> Array:
        return -self.log_share

    def noisy(self, noise: Noise) -> Array:
        return self.mean + self.half_width * (2 * noise.uniform(self.mean.shape) - 1)

    def draw(self, rng: np.random.Generator, index: np.ndarray) -> tuple[Array, Array]:
        mean, half = self.mean[index], self.half_width[index]
        return mean + half * rng.uniform(-1, 1, mean.shape), -self.log_share[index]

    def given(self, mask: jax.Array) -> dist.Distribution:
        mean, half = jnp.where(mask, self.mean, 0), jnp.where(mask, self.half_width, self.bound)
        # Rounding must not carry an end past the prior's.
        low, high = jnp.maximum(mean - half, -self.bound), jnp.minimum(mean + half, self.bound)
        return dist.Uniform(low, high, validate_args=False).to_event(1)

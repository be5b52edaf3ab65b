"""What the Laplace and Student's t slabs share: a guide with Gaussian factors.

The posterior of a coefficient that the data determine is nearly Gaussian whatever its prior, and
training draws nearly Gaussian noise. Factors of the slab's own kind would fit both worse.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime.types import Array
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.models.slabs.base import SPREAD_GAIN, Slab

_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


class HeavyTailedSlab(Slab):
    """A slab on the whole line, whose log density a subclass can average over a Gaussian."""

    @abstractmethod
    def log_density(self, values: np.ndarray) -> np.ndarray:
        """That of `distribution`, in float64."""

    @abstractmethod
    def expected_log_density(self, mean: Array, sd: Array, xp: ModuleType) -> Array:
        """Its mean under N(mean, sd²)."""

    def factors(self, loc: Array, spread: Array, xp: ModuleType) -> "HeavyTailedFactors":
        log_sd = SPREAD_GAIN * spread + math.log(self.width)
        return HeavyTailedFactors(loc, xp.exp(log_sd), log_sd, self, xp)

    def params_for(self, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mean, np.log(sd / self.width) / SPREAD_GAIN


@dataclass(frozen=True)
class HeavyTailedFactors:
    """Independent N(mean, sd²) against a heavy-tailed prior."""

    mean: Array
    sd: Array
    log_sd: Array
    prior: HeavyTailedSlab
    xp: ModuleType

    def kl(self) -> Array:
        entropy = self.log_sd + _LOG_ROOT_2PI + 0.5
        return -entropy - self.prior.expected_log_density(self.mean, self.sd, self.xp)

    def noisy(self, noise: Noise) -> Array:
        return self.mean + self.sd * noise.normal(self.mean.shape)

    def draw(self, rng: np.random.Generator, index: np.ndarray) -> tuple[Array, Array]:
        mean = self.mean[index]
        normal = rng.standard_normal(mean.shape)
        values = np.asarray(mean + self.sd[index] * normal)
        log_q = -self.log_sd[index] - _LOG_ROOT_2PI - normal**2 / 2
        return values, log_q - self.prior.log_density(values)

    def given(self, mask: jax.Array) -> dist.Distribution:
        # A mixture whose weights are 0 and 1 picks one law for each entry.
        logits = jnp.where(jnp.stack([mask != 0, mask == 0], -1), 0.0, -jnp.inf)
        laws = [
            dist.Normal(self.mean, self.sd, validate_args=False),
            self.prior.distribution().expand(mask.shape),
        ]
        choice = dist.Categorical(logits=logits, validate_args=False)
        return dist.MixtureGeneral(choice, laws, validate_args=False).to_event(1)

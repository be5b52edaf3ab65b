"""The Laplace slab."""

import math
from dataclasses import dataclass
from types import ModuleType

import jax.scipy.special
import numpy as np
import numpyro.distributions as dist
import scipy.special

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.models.slabs.base import Scale, checked_scale, site_scale
from ssdl_ppl.models.slabs.heavy_tailed import HeavyTailedSlab


@traced()
@dataclass(frozen=True)
class LaplaceSlab(HeavyTailedSlab):
    """The prior with density exp(-abs(θ) / scale) / (2 scale) for an active coefficient.

    Parameters
    ----------
    scale : float or tuple of float
        A tuple has one for each layer, as in `GaussianSlab`.

    Examples
    --------
    >>> round(LaplaceSlab(0.5).sd, 3)
    0.707
    """

    scale: Scale = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", checked_scale("scale", self.scale))

    @property
    def sd(self) -> float:
        return math.sqrt(2) * site_scale(self.scale)

    def distribution(self) -> dist.Distribution:
        return dist.Laplace(0.0, site_scale(self.scale), validate_args=False)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.laplace(0.0, site_scale(self.scale), shape)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        scale = site_scale(self.scale)
        return -np.abs(values) / scale - math.log(2 * scale)

    def expected_log_density(self, mean: Array, sd: Array, xp: ModuleType) -> Array:
        erf = scipy.special.erf if xp is np else jax.scipy.special.erf
        scale, z = site_scale(self.scale), mean / (math.sqrt(2) * sd)
        mean_size = mean * erf(z) + sd * math.sqrt(2 / math.pi) * xp.exp(-(z**2))
        return -mean_size / scale - math.log(2 * scale)

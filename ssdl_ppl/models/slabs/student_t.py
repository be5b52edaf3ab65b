"""Student's t slab."""

import math
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import numpyro.distributions as dist
from scipy.special import betaln

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.slabs.base import Scale, checked_scale, site_scale
from ssdl_ppl.models.slabs.heavy_tailed import HeavyTailedSlab

_N_NODES = 96
"""For a reported KL. The error is below 1e-6 for factors up to a million scales wide."""
_N_TRAINING_NODES = 16
"""Each costs an exponential for every coefficient, and a step needs only about three digits."""
_ENDS = (-12.0, 3.2)
"""Of log t, in `_mean_log1p_square`. Less than 1e-10 lies beyond them."""
_TRAINING_ENDS = (-6.0, 2.5)
"""Fewer nodes are better spent on a shorter range."""
_DF_RANGE = (0.5, 1000.0)
"""Below it the prior's draws overflow float32, and above it the density loses its digits."""


@traced()
@dataclass(frozen=True)
class StudentTSlab(HeavyTailedSlab):
    """The prior `scale` × Student's t for an active coefficient.

    Parameters
    ----------
    df : float
        The degrees of freedom, from 0.5 to 1,000. At 1 the slab is Cauchy's.
    scale : float or tuple of float
        A tuple has one for each layer, as in `GaussianSlab`.

    Examples
    --------
    >>> round(StudentTSlab(4, 0.5).sd, 3), StudentTSlab(2).sd
    (0.707, inf)
    """

    df: float = 4.0
    scale: Scale = 1.0

    def __post_init__(self) -> None:
        df, (least, most) = checks.positive_number("df", self.df), _DF_RANGE
        if not least <= df <= most:
            raise InputError(
                f"df must lie in [{least:g}, {most:g}], not {self.df!r}: heavier tails overflow "
                "single precision, and lighter ones are a GaussianSlab's."
            )
        vars(self).update(df=df, scale=checked_scale("scale", self.scale))

    @property
    def sd(self) -> float:
        if self.df <= 2:
            return math.inf
        return site_scale(self.scale) * math.sqrt(self.df / (self.df - 2))

    @property
    def width(self) -> float:
        """The sd of the Gaussian whose log density has the same mean curvature."""
        return site_scale(self.scale) * math.sqrt((self.df + 3) / (self.df + 1))

    def distribution(self) -> dist.Distribution:
        return dist.StudentT(self.df, 0.0, site_scale(self.scale), validate_args=False)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return site_scale(self.scale) * rng.standard_t(self.df, shape)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return self._log_peak - (self.df + 1) / 2 * np.log1p((values / self._unit) ** 2)

    def expected_log_density(self, mean: Array, sd: Array, xp: ModuleType) -> Array:
        mean_log = _mean_log1p_square(mean / self._unit, sd / self._unit, xp)
        return self._log_peak - (self.df + 1) / 2 * mean_log

    @property
    def _unit(self) -> float:
        return site_scale(self.scale) * math.sqrt(self.df)

    @property
    def _log_peak(self) -> float:
        return -math.log(self._unit) - float(betaln(self.df / 2, 0.5))


def _mean_log1p_square(mean: Array, sd: Array, xp: ModuleType) -> Array:
    """E log(1 + x²) for x ~ N(mean, sd²).

    With M = E x², Frullani's integral makes it log(1 + M) + ∫ e^-t (e^-tM - E e^-tx²) d log t.
    That integrand is smooth in log t however wide the Gaussian is, so the trapezoid rule converges
    geometrically. Gauss-Hermite nodes would step over the prior's peak.
    """
    n_nodes = _N_NODES if xp is np else _N_TRAINING_NODES
    low, high = _ENDS if xp is np else _TRAINING_ENDS
    square, variance = mean**2, sd**2
    at_mean = xp.log1p(square + variance)
    first = low - at_mean
    step = (high - first) / (n_nodes - 1)

    def integrand(node: int | np.ndarray) -> Array:
        t = xp.exp(first + step * node)
        widening = 1 + 2 * t * variance
        averaged = xp.exp(-t - t * square / widening) / xp.sqrt(widening)
        return xp.exp(-t * (1 + square + variance)) - averaged

    if xp is np:  # Node by node, which bounds a large network's memory.
        return at_mean + step * sum(map(integrand, range(n_nodes)))
    return at_mean + step * integrand(np.arange(n_nodes).reshape(-1, *[1] * mean.ndim)).sum(0)

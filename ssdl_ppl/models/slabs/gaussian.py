"""The Gaussian slab."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.distributions.normal_divergence import log_scale, normal_kl, normal_log_ratio
from ssdl_ppl.models.slabs.base import SPREAD_GAIN, Scale, Slab, checked_scale, site_scale

_LOG_SCALE_MEAN, _LOG_SCALE_SD = -1.0, 1.0
"""Of a learned scale's log-normal prior, which suits inputs and outputs of about unit size."""


@dataclass(frozen=True)
class GaussianSlab(Slab):
    """The prior N(0, scale²) for an active coefficient.

    Parameters
    ----------
    scale : float, tuple of float or "learned"
        A tuple has one for each hidden layer and one for the outputs. Each serves the weights into
        that layer and its biases, and the last also the additive path. The site `slab` is then
        standard normal, and the scales multiply it.

        With "learned" the site `slab` is standard normal, and the site `slab_scale` multiplies the
        weights. It has a LogNormal(-1, 1) entry for each hidden layer, for each output's weights,
        and for each output and band of frequencies of the additive path. Biases stay N(0, 1).
    depth : float
        For learned scales, which may then be far smaller, as faint effects in a long table need.
        Their prior is LogNormal(-1 - depth, 1 + depth / 3).

    Examples
    --------
    >>> GaussianSlab(0.5).sd
    0.5
    >>> GaussianSlab("learned").is_learned
    True
    """

    scale: Scale | Literal["learned"] = 1.0
    depth: float = 0.0

    def __repr__(self) -> str:
        """Checkpoints know their model by this text, so a depth of 0 is left out."""
        return f"GaussianSlab(scale={self.scale!r}{f', depth={self.depth}' * bool(self.depth)})"

    def __post_init__(self) -> None:
        if self.depth:
            checks.one_of("With a depth, scale", self.scale, ("learned",))
            object.__setattr__(self, "depth", checks.positive_number("depth", self.depth))
        if isinstance(self.scale, str):
            checks.one_of("A scale that is no number", self.scale, ("learned",))
        else:
            object.__setattr__(self, "scale", checked_scale("scale", self.scale))

    @property
    def is_learned(self) -> bool:
        return isinstance(self.scale, str)

    @property
    def log_scale_law(self) -> tuple[float, float]:
        return _LOG_SCALE_MEAN - self.depth, _LOG_SCALE_SD + self.depth / 3

    @property
    def sd(self) -> float:
        return site_scale(self.scale)

    def distribution(self) -> dist.Distribution:
        return dist.Normal(0.0, self.sd, validate_args=False)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.normal(0.0, self.sd, shape)

    def factors(self, loc: Array, spread: Array, xp: ModuleType) -> "GaussianFactors":
        log_sd = SPREAD_GAIN * spread + log_scale(self.sd)
        return GaussianFactors(loc, xp.exp(log_sd), log_sd, self.sd)

    def params_for(self, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mean, np.log(sd / self.sd) / SPREAD_GAIN


def _flattened(slab: GaussianSlab) -> tuple[list[object], tuple[object, float] | None]:
    """A number is traced, so that another one compiles nothing."""
    return (
        ([], (slab.scale, slab.depth))
        if isinstance(slab.scale, str | tuple)
        else ([slab.scale], None)
    )


def _unflattened(static: tuple[object, float] | None, children: Sequence[object]) -> GaussianSlab:
    slab = object.__new__(GaussianSlab)
    vars(slab)["scale"], vars(slab)["depth"] = static or (children[0], 0.0)
    return slab


jax.tree_util.register_pytree_node(GaussianSlab, _flattened, _unflattened)

STANDARD_SLAB = GaussianSlab(1.0)


@dataclass(frozen=True)
class GaussianFactors:
    """Independent N(mean, sd²) against the prior N(0, prior_sd²)."""

    mean: Array
    sd: Array
    log_sd: Array
    prior_sd: float

    def kl(self) -> Array:
        return normal_kl(self.mean, self.sd**2, self.log_sd, self.prior_sd)

    def correlated_kl(self, mixing: Array, xp: ModuleType) -> Array:
        """As `kl`, if the lower-triangular `mixing` multiplies the noise along the last axis."""
        log_sd = self.log_sd + xp.log(xp.diagonal(mixing, axis1=-2, axis2=-1))
        return normal_kl(self.mean, self.sd**2 * (mixing**2).sum(-1), log_sd, self.prior_sd)

    def at(self, index: np.ndarray) -> "GaussianFactors":
        return GaussianFactors(self.mean[index], self.sd[index], self.log_sd[index], self.prior_sd)

    def noisy(self, noise: Noise) -> Array:
        return self.mean + self.sd * noise.normal(self.mean.shape)

    def draw(self, rng: np.random.Generator, index: np.ndarray) -> tuple[Array, Array]:
        mean = self.mean[index]
        normal = rng.standard_normal(mean.shape)
        values = mean + self.sd[index] * normal
        return values, self.log_ratio(values, normal, index)

    def log_ratio(self, values: Array, normal: Array, index: np.ndarray) -> Array:
        return normal_log_ratio(values, normal, self.log_sd[index], self.prior_sd)

    def given(self, mask: jax.Array) -> dist.Distribution:
        mean, sd = jnp.where(mask, self.mean, 0), jnp.where(mask, self.sd, self.prior_sd)
        return dist.Normal(mean, sd, validate_args=False).to_event(1)

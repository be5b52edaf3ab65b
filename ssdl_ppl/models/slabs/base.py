"""What a slab provides."""

from abc import ABC, abstractmethod
from types import ModuleType
from typing import Protocol

import jax
import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Array, Scalar
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.distributions.normal_divergence import log_scale
from ssdl_ppl.errors import InputError

SPREAD_GAIN = 3.0
"""Log scales move this much faster than means, so that one learning rate suits both."""

type Scale = float | tuple[float, ...]
"""One for the whole network, or one for each layer."""


class SlabFactors(Protocol):
    """A guide's independent law for each coefficient, in NumPy or JAX as its parameters are."""

    @property
    def mean(self) -> Array: ...

    @property
    def sd(self) -> Array: ...

    def kl(self) -> Array:
        """From each factor to the prior."""

    def noisy(self, noise: Noise) -> Array:
        """A reparametrised draw, for a training step."""

    def draw(self, rng: np.random.Generator, index: np.ndarray) -> tuple[Array, Array]:
        """Exact draws of the entries at `index`, and log q - log prior of each."""

    def given(self, mask: jax.Array) -> dist.Distribution:
        """These factors where `mask` is on, and the prior elsewhere so that it cancels."""


class Slab(ABC):
    """A prior that is symmetric about 0, as the sampler's sign flips assume.

    Subclasses are frozen, `@traced` dataclasses, so that models stay hashable. Their methods
    describe the site `slab`, which has the scale 1 if the scale is learned or differs by layer:
    `Network.multipliers` then holds the scales.
    """

    @property
    def log_scale_law(self) -> tuple[float, float]:
        """The mean and sd of the logarithm of a learned scale."""
        raise NotImplementedError

    @property
    def is_learned(self) -> bool:
        """Whether the site `slab_scale` multiplies it."""
        return False

    @property
    def layer_scales(self) -> tuple[float, ...] | None:
        """The scale of each layer, or None if one serves them all."""
        scale = getattr(self, "scale", None)
        return scale if isinstance(scale, tuple) else None

    @property
    @abstractmethod
    def sd(self) -> float:
        """It may be infinite, so algorithms use `width`."""

    @property
    def width(self) -> float:
        """The sd of a Gaussian that stands in for the slab in starts and proposals."""
        return self.sd

    @abstractmethod
    def distribution(self) -> dist.Distribution: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray: ...

    @abstractmethod
    def factors(self, loc: Array, spread: Array, xp: ModuleType) -> SlabFactors:
        """The factors that a guide's unconstrained parameters stand for."""

    @abstractmethod
    def params_for(self, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `factors`, as nearly as the support allows."""

    def spread_for(self, log_sd: float) -> Scalar:
        """The parameter that gives a factor roughly this small sd."""
        return (log_sd - log_scale(self.width)) / SPREAD_GAIN


def checked_scale(name: str, scale: object) -> Scale:
    if isinstance(scale, np.ndarray):
        scale = scale.tolist()
    if isinstance(scale, tuple | list) and scale:
        return tuple(checks.positive_number(f"Each layer's {name}", entry) for entry in scale)
    return checks.positive_number(name, scale)


def site_scale(scale: Scale | str) -> float:
    """The scale of the site `slab`."""
    return 1.0 if isinstance(scale, tuple | str) else scale


def check_slab(slab: object, hidden: tuple[int, ...]) -> None:
    if not isinstance(slab, Slab):
        raise InputError(
            "slab must be GaussianSlab(scale), LaplaceSlab(scale), StudentTSlab(df, scale) or "
            f"UniformSlab(bound), not {slab!r}."
        )
    if slab.layer_scales and len(slab.layer_scales) != len(hidden) + 1:
        raise InputError(
            f"{slab!r} has {len(slab.layer_scales)} scale(s), but a network with hidden={hidden} "
            f"needs {len(hidden) + 1}: one for each hidden layer, and one for the outputs."
        )

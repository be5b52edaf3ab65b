"""Priors of an active coefficient."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpyro.distributions as dist

from ssdl_ppl import checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.pytrees import traced


@traced("scale")
@dataclass(frozen=True)
class GaussianSlab:
    """N(0, scale²)."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", checks.positive_number("scale", self.scale))

    @property
    def sd(self) -> float:
        return self.scale

    def distribution(self) -> dist.Distribution:
        return dist.Normal(0.0, self.scale, validate_args=False)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.normal(0.0, self.scale, shape)


@traced()
@dataclass(frozen=True)
class UniformSlab:
    """The uniform law on [-bound, bound]. The theory asks for a bound of at least 2."""

    bound: float = 2.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "bound", checks.positive_number("bound", self.bound))

    @property
    def sd(self) -> float:
        return self.bound / 3**0.5

    def distribution(self) -> dist.Distribution:
        # Without validation NumPyro's Uniform gives a finite density outside its bounds.
        return dist.Uniform(-self.bound, self.bound, validate_args=True)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(-self.bound, self.bound, shape)


type Slab = GaussianSlab | UniformSlab

STANDARD_SLAB = GaussianSlab(1.0)


def check_slab(slab: Any) -> None:
    if not isinstance(slab, GaussianSlab | UniformSlab):
        raise InputError(f"slab must be GaussianSlab(scale) or UniformSlab(bound), not {slab!r}.")

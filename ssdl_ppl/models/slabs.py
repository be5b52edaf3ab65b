"""Priors of an active coefficient."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl.errors import InputError

LOG_SCALE_MEAN, LOG_SCALE_SD = -1.0, 1.0
"""Of a learned scale's log-normal prior, which suits inputs and outputs of about unit size."""


@dataclass(frozen=True)
class GaussianSlab:
    """N(0, scale²).

    With `scale="learned"` the site `slab` is standard normal, and the site `slab_scale` multiplies
    the weights. It has a LogNormal(-1, 1) entry for each hidden layer, for each output's weights,
    and for each output and band of frequencies of the additive path. Biases stay N(0, 1).
    """

    scale: Any = 1.0

    def __post_init__(self) -> None:
        if isinstance(self.scale, str):
            checks.one_of("A scale that is no number", self.scale, ("learned",))
        else:
            object.__setattr__(self, "scale", checks.positive_number("scale", self.scale))

    @property
    def is_learned(self) -> bool:
        return isinstance(self.scale, str)

    @property
    def sd(self) -> float:
        return 1.0 if self.is_learned else self.scale

    def distribution(self) -> dist.Distribution:
        return dist.Normal(0.0, self.sd, validate_args=False)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.normal(0.0, self.sd, shape)


def _flattened(slab: GaussianSlab) -> tuple[list[Any], bool]:
    """A number is traced, so that another one compiles nothing."""
    return [] if slab.is_learned else [slab.scale], slab.is_learned


def _unflattened(is_learned: bool, children: Any) -> GaussianSlab:
    slab = object.__new__(GaussianSlab)
    vars(slab)["scale"] = "learned" if is_learned else children[0]
    return slab


jax.tree_util.register_pytree_node(GaussianSlab, _flattened, _unflattened)


@traced()
@dataclass(frozen=True)
class UniformSlab:
    """The uniform law on [-bound, bound]. The theory asks for a bound of at least 2."""

    bound: float = 2.0
    is_learned = False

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

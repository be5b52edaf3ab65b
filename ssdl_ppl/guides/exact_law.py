"""The exact law of a fitted guide, on the host.

It repeats the guide's NumPyro distributions in float64 NumPy, because every reported figure is
computed from it, and JAX works in float32 by default.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ssdl_ppl._runtime.types import Array
from ssdl_ppl.distributions.fitted_mask import FittedMask
from ssdl_ppl.models.slabs.base import SlabFactors


class ActiveDraws(NamedTuple):
    positions: np.ndarray
    """The active positions, (draws, S)."""
    values: Array
    log_ratio: np.ndarray
    """log q - log prior of each draw. Its mean is the KL."""

    def over(self, inactive: np.ndarray, values: ArrayLike | None = None) -> np.ndarray:
        """Write `values`, by default the drawn ones, into `inactive` of shape (draws, T)."""
        np.put_along_axis(
            inactive, self.positions, self.values if values is None else values, axis=1
        )
        return inactive


class Marginals(NamedTuple):
    """Each coefficient's probability of being active, and its mean and sd given that it is."""

    inclusion: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


class FittedLaw(Protocol):
    inclusion: np.ndarray
    """Each coefficient's probability of being active."""
    kl: float
    """KL(q ‖ prior), in closed form."""

    def draw(self, rng: np.random.Generator, n_draws: int) -> ActiveDraws: ...

    def marginals(self) -> Marginals: ...


class IndependentLaw:
    """A conditional Bernoulli mask, and an independent factor for each active coefficient."""

    def __init__(self, mask: FittedMask, slab: SlabFactors) -> None:
        self.mask, self.slab = mask, slab
        self.inclusion = mask.mean
        self.kl = mask.kl + float(mask.mean @ slab.kl())

    def draw(self, rng: np.random.Generator, n_draws: int) -> ActiveDraws:
        index, mask_ratio = self.mask.draw(rng, n_draws)
        values, slab_ratio = self.slab.draw(rng, index)
        return ActiveDraws(index, values, mask_ratio + slab_ratio.sum(-1))

    def marginals(self) -> Marginals:
        return Marginals(self.inclusion, np.array(self.slab.mean), np.array(self.slab.sd))

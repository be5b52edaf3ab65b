"""The objects of the proofs: how far a network's layers can move, and the witness guide."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.theory.rates import SLABS, NetworkClass


def _constants(networks: NetworkClass) -> tuple[float, float]:
    """P = BD and K = d + 1 + 1/(P - 1)."""
    product = networks.bound * networks.width
    return product, networks.n_features + 1 + 1 / (product - 1)


def activation_bound(networks: NetworkClass, layer: int) -> float:
    """The largest |h| in `layer` (from 1 to L), over the class and inputs in [-1, 1]^d."""
    P, K = _constants(networks)
    return networks.bound * P ** (checks.whole_number("layer", layer) - 1) * K


def perturbation_bound(
    networks: NetworkClass,
    weight_changes: Sequence[float],
    bias_changes: Sequence[float],
    *,
    stays_in_class: bool = True,
) -> float:
    """The largest change in the last of some first layers, when a network of the class is moved.

    The arguments give, for each of those layers, the largest change in a weight and in a bias. If
    the moved coefficients may exceed the bound, pass `stays_in_class=False`.
    """
    P, K = _constants(networks)
    change = 0.0
    for depth, (weight, bias) in enumerate(zip(weight_changes, bias_changes, strict=True)):
        stretch = P if stays_in_class else P + networks.width * weight
        change = change * stretch + K * P**depth * weight + bias
    return change


@dataclass(frozen=True)
class Witness:
    """A guide with one mask and very narrow slabs, whose ELBO the best guide must beat."""

    centre: np.ndarray
    mask: np.ndarray
    log_scale: float
    """The log of a uniform slab's half-width, or of a Gaussian one's sd."""
    slab: str
    bound: float

    @property
    def scale(self) -> float:
        return math.exp(self.log_scale)

    @property
    def kl(self) -> float:
        """KL(witness ‖ prior). For two or more affine maps it is at most n r_n."""
        centre, size = self.centre[self.mask], len(self.mask)
        mask_kl = (
            math.lgamma(size + 1)
            - math.lgamma(len(centre) + 1)
            - math.lgamma(size - len(centre) + 1)
        )
        if self.slab == "gaussian":
            return mask_kl + float(np.sum((self.scale**2 + centre**2 - 1) / 2 - self.log_scale))
        return mask_kl + float(np.sum(np.log(2 * self.bound / sum(self._reach())) - self.log_scale))

    def sample(self, n_draws: int, seed: int = 0) -> np.ndarray:
        """Coefficients of shape (n_draws, T)."""
        rng, shape = np.random.default_rng(seed), (n_draws, self.mask.sum())
        below, above = self._reach()
        steps = (
            rng.normal(size=shape) if self.slab == "gaussian" else rng.uniform(-below, above, shape)
        )
        draws = np.tile(self.centre, (n_draws, 1))
        draws[:, self.mask] += self.scale * steps
        return draws

    def _reach(self) -> tuple[np.ndarray, np.ndarray]:
        """How far a uniform slab reaches down and up before the bound cuts it, in scales."""
        centre, scale = self.centre[self.mask], max(self.scale, 1e-300)
        return np.minimum((self.bound + centre) / scale, 1), np.minimum(
            (self.bound - centre) / scale, 1
        )


def witness(theta: Any, n_rows: int, networks: NetworkClass, slab: str = "uniform") -> Witness:
    """The witness around the coefficients `theta`, a network of the class.

    Its draws keep E sup (f - f_theta)² below S/(2n). The mask is the support of `theta`, padded to
    S, and a uniform slab is cut to [-B, B], which the published one can leave.
    """
    theta, n = (
        checks.finite_array("theta", theta).astype(float),
        checks.whole_number("n_rows", n_rows),
    )
    _, L, D, S, B = vars(networks).values()
    if theta.ndim != 1 or not np.count_nonzero(theta) <= S <= len(theta) or np.abs(theta).max() > B:
        raise InputError(
            f"theta must be a vector of at least {S} entries, at most {S} nonzero, within ±{B}."
        )
    P, K = _constants(networks)
    if checks.one_of("slab", slab, SLABS) == "uniform":
        spread = 4 * n * ((K * L / P) ** 2 + 1 / (P**2 - 1) + 2 / (P - 1) ** 2)
    else:
        P *= 2
        spread = 16 * n * math.log(3 * D) * (K**2 + 1 / (P**2 - 1) + 2 / (P - 1) ** 2)
    mask = np.zeros(len(theta), bool)
    mask[np.argsort(theta == 0, kind="stable")[:S]] = True
    return Witness(theta, mask, math.log(S / spread) / 2 - L * math.log(P), slab, B)

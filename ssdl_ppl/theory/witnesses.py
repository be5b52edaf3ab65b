"""The objects of the proofs: how far a network's layers can move, and the witness guide."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.theory.rates import SLABS, NetworkClass


def _constants(networks: NetworkClass) -> tuple[float, float]:
    """P = BD and K = d + 1 + 1/(P - 1)."""
    product = networks.bound * networks.width
    return product, networks.n_features + 1 + 1 / (product - 1)


def activation_bound(networks: NetworkClass, layer: int) -> float:
    """The largest abs(h) in `layer` (from 1 to L), over the class and inputs in [-1, 1]^d.

    Parameters
    ----------
    networks : NetworkClass
        The class, which gives d, L, D, S and B.
    layer : int
        Counted from 1, so that L is the output.

    Returns
    -------
    float
        B (BD)^(layer-1) (d + 1 + 1/(BD - 1)).

    Examples
    --------
    >>> round(activation_bound(NetworkClass.of(2, (4, 4), n_active=10), layer=2), 2)
    50.29
    """
    P, K = _constants(networks)
    return networks.bound * P ** (checks.whole_number("layer", layer) - 1) * K


def perturbation_bound(
    networks: NetworkClass,
    weight_changes: Sequence[float],
    bias_changes: Sequence[float],
    *,
    stays_in_class: bool = True,
) -> float:
    """How far the units of a layer can move, when the coefficients up to that layer are moved.

    Parameters
    ----------
    networks : NetworkClass
        The class, which gives d, L, D, S and B.
    weight_changes, bias_changes : sequences of float, of one length
        The largest change in a weight, and in a bias, for each layer from the first.
    stays_in_class : bool
        False if the moved coefficients may exceed the bound.

    Returns
    -------
    float
        The largest change in a unit of the last layer given, over inputs in [-1, 1]^d.

    Examples
    --------
    >>> networks = NetworkClass.of(2, (4, 4), n_active=10)
    >>> round(perturbation_bound(networks, [0.01, 0.01], [0.0, 0.0]), 3)
    0.503
    """
    P, K = _constants(networks)
    change = 0.0
    for depth, (weight, bias) in enumerate(zip(weight_changes, bias_changes, strict=True)):
        stretch = P if stays_in_class else P + networks.width * weight
        change = change * stretch + K * P**depth * weight + bias
    return change


@dataclass(frozen=True)
class Witness:
    """A guide with one mask and very narrow slabs, whose ELBO the best guide must beat.

    Attributes
    ----------
    centre : array of shape (T,)
        The coefficients that the slabs surround.
    mask : boolean array of shape (T,)
        The S active coefficients.
    log_scale : float
        The log of a uniform slab's half-width, or of a Gaussian one's sd.
    slab : {"uniform", "gaussian"}
        The family of the prior's slabs, and of the guide's.
    bound : float
        The bound on their sizes, B.

    Examples
    --------
    >>> guide = witness([1.0, 0.0, -0.5, 0.0], 1000, NetworkClass.of(1, (1,), n_active=3))
    >>> round(guide.scale, 4), round(guide.kl, 1)
    (0.002, 22.1)
    """

    centre: np.ndarray
    mask: np.ndarray
    log_scale: float
    slab: str
    bound: float

    @property
    def scale(self) -> float:
        """A uniform slab's half-width, or a Gaussian one's sd."""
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
        """Draw coefficients.

        Parameters
        ----------
        n_draws : int
            How many.
        seed : int
            For NumPy's generator.

        Returns
        -------
        array of shape (n_draws, T)
            Zero outside the mask.

        Examples
        --------
        >>> guide = witness([1.0, 0.0, -0.5, 0.0], 1000, NetworkClass.of(1, (1,), n_active=3))
        >>> guide.sample(5).shape
        (5, 4)
        """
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


def witness(
    theta: ArrayLike, n_rows: int, networks: NetworkClass, slab: str = "uniform"
) -> Witness:
    """The witness around the coefficients `theta`, a network of the class.

    Its draws keep E sup (f - f_theta)² below S/(2n). The mask is the support of `theta`, padded to
    S, and a uniform slab is cut to [-B, B], which the published one can leave.

    Parameters
    ----------
    theta : array of shape (T,)
        At most S nonzero entries, all within ±B.
    n_rows : int
        The rows, n.
    networks : NetworkClass
        The class, which gives d, L, D, S and B.
    slab : {"uniform", "gaussian"}
        U[-B, B] or N(0, 1).

    Returns
    -------
    Witness
        The guide, with its KL to the prior.

    Examples
    --------
    >>> guide = witness([1.0, 0.0, -0.5, 0.0], 1000, NetworkClass.of(1, (1,), n_active=3))
    >>> guide.mask.tolist()
    [True, True, True, False]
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

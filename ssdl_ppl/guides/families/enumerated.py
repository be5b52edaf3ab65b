"""Free probabilities over every mask, each mask with a slab of its own."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.distributions import Distribution
from scipy.special import log_softmax

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.distributions.correlated_normal import CorrelatedSlab
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.distributions.listed_subsets import ListedSubsets
from ssdl_ppl.errors import InputError
from ssdl_ppl.guides.exact_law import ActiveDraws, Marginals
from ssdl_ppl.guides.families.base import (
    Family,
    Fit,
    Normals,
    Params,
    Phase,
    array_module,
    require_gaussian_slab,
)
from ssdl_ppl.models.network import Network
from ssdl_ppl.models.slabs.gaussian import GaussianFactors

LOGIT_GAIN = 5.0
"""Logits move this much faster than means. It is part of the saved format."""
_MOST_MASKS = 2000
"""Every step runs the model for each mask, so its cost grows with their number."""
_INITIAL_LOG_SD = -2.0
"""Of the slabs. A wider start has noisier gradients, and a narrower one is slow to widen."""
_N_NOISE_DRAWS = 4
"""Of each mask's slab in a step, in antithetic pairs. More are less noisy, and slower."""
_LARGEST_LOGIT_ERROR = 3
"""A logit's distance from its optimum is clipped to this, so that no mask dominates a step."""


@lru_cache(maxsize=16)
def all_masks(size: int, n_active: int) -> np.ndarray:
    """The active positions of each mask, (masks, S), in lexicographic order."""
    return np.array(list(itertools.combinations(range(size), n_active)))


@traced()
@dataclass(frozen=True)
class EnumeratedFamily(Family):
    """The sum over masks is exact, so there is nothing to relax and no budget to schedule."""

    network: Network
    mask: ClassVar = "enumerated"
    is_scheduled: ClassVar = False

    def __post_init__(self) -> None:
        size, n_active = self.network.n_coefficients, self.network.n_active
        if math.comb(size, n_active) > _MOST_MASKS:
            raise InputError(
                f"mask='enumerated' takes up to {_MOST_MASKS} masks, and there are more "
                f"with {n_active} of {size} coefficients active. Use mask='moments'."
            )

    @property
    def masks(self) -> np.ndarray:
        return all_masks(self.network.n_coefficients, self.network.n_active)

    def initial_params(self, normal: Normals) -> Params:
        return {
            "mask_score": np.zeros(len(self.masks)),
            "slab_loc": self.network.slab.width * normal(self.masks.shape),
            "slab_spread": np.zeros(self.masks.shape)
            + self.network.slab.spread_for(_INITIAL_LOG_SD),
        }

    def mask_law(self, params: Params) -> ListedSubsets:
        logits = jnp.asarray(LOGIT_GAIN * params["mask_score"])
        return ListedSubsets(logits, jnp.asarray(self.masks), self.network.n_coefficients)

    def slab_law(self, params: Params, mask: jax.Array) -> Distribution:
        row = self.mask_law(params).row_of(mask)
        own = {role: self._dense(params[role][row], row) for role in ("slab_loc", "slab_spread")}
        return self.factors(own).given(mask)

    def fitted(self, params: Params) -> "EnumeratedLaw":
        return EnumeratedLaw(self, params)

    def slab_kls(self, params: Params) -> Array:
        """Each mask's KL(slab ‖ prior)."""
        return self.factors(params).kl().sum(-1)

    def draw_slabs(
        self, params: Params, rng: np.random.Generator, rows: np.ndarray
    ) -> tuple[Array, Array]:
        """Exact draws of the slabs of the masks in `rows`, and log q - log prior of each."""
        values, log_ratio = self.factors(params).draw(rng, rows)
        return values, log_ratio.sum(-1)

    def _noisy_offsets(self, params: Params, noise: Noise) -> Array:
        factors = self.factors(params)
        return factors.noisy(noise) - factors.mean

    def objective(self, params: Params, phase: Phase, noise: Noise, fit: Fit) -> jax.Array:
        offsets = jnp.stack(
            [self._noisy_offsets(params, noise) for _ in range(_N_NOISE_DRAWS // 2)]
        )
        values = self.factors(params).mean + jnp.concatenate([offsets, -offsets])
        fit_masks = jax.vmap(lambda own, row: fit(self._dense(own, row), None))
        fits = jax.vmap(fit_masks, (0, None))(values, jnp.arange(len(self.masks))).mean(0)
        elbos = fits - self.slab_kls(params)
        log_q = jax.nn.log_softmax(LOGIT_GAIN * params["mask_score"])
        # Equal weights at first: a mask that looked poor early would never train its slab.
        weights = lax.stop_gradient(jnp.where(phase.hard, jnp.exp(log_q), 1 / len(log_q)))
        fixed = lax.stop_gradient(elbos)
        bound = jnp.exp(log_q) @ (fixed - log_q) - math.log(len(log_q))
        # Likewise the logits move toward their optimum, the masks' ELBOs, however small q is.
        most = _LARGEST_LOGIT_ERROR
        errors = lax.stop_gradient(jnp.clip(jax.nn.log_softmax(fixed) - log_q, -most, most))
        toward_optimum = errors @ params["mask_score"]
        surrogate = weights @ elbos + jnp.where(phase.hard, bound, toward_optimum)
        # The value is the bound's, and the gradient the surrogate's.
        return lax.stop_gradient(bound - surrogate) + surrogate

    def warm_start(self, params: Params, earlier: Family, fitted: Params) -> Params:
        return params | {role: fitted[role] for role in self.roles if role in fitted}

    def can_start_from(self, earlier: Family) -> bool:
        return isinstance(earlier, EnumeratedFamily) and earlier.masks.shape == self.masks.shape

    def _dense(self, values: Array, row: jax.Array) -> jax.Array:
        return jnp.zeros(self.network.n_coefficients).at[jnp.asarray(self.masks)[row]].set(values)


@traced()
@dataclass(frozen=True)
class EnumeratedFullFamily(EnumeratedFamily):
    """Each mask's slab also has a lower-triangular factor, with ones on its diagonal."""

    covariance: ClassVar = "full"
    roles: ClassVar = (*EnumeratedFamily.roles, "slab_factor")

    def __post_init__(self) -> None:
        require_gaussian_slab(self.network)
        super().__post_init__()

    def initial_params(self, normal: Normals) -> Params:
        shape = (*self.masks.shape, self.network.n_active)
        return super().initial_params(normal) | {"slab_factor": np.zeros(shape)}

    def factors(self, params: Mapping[str, Array]) -> GaussianFactors:
        return cast(GaussianFactors, super().factors(params))

    def _mixing(self, params: Params) -> Array:
        size = self.network.n_active
        return params["slab_factor"] * np.tri(size, k=-1) + np.eye(size)

    def slab_law(self, params: Params, mask: jax.Array) -> Distribution:
        row = self.mask_law(params).row_of(mask)
        index, mixing = jnp.asarray(self.masks)[row], self._mixing(params)[row]
        return CorrelatedSlab(super().slab_law(params, mask), index, mixing)

    def slab_kls(self, params: Params) -> Array:
        mixing = self._mixing(params)
        return self.factors(params).correlated_kl(mixing, array_module(mixing)).sum(-1)

    def draw_slabs(
        self, params: Params, rng: np.random.Generator, rows: np.ndarray
    ) -> tuple[Array, Array]:
        factors, normal = self.factors(params), rng.standard_normal(self.masks[rows].shape)
        noise = np.einsum("mij,mj->mi", self._mixing(params)[rows], normal)
        values = factors.mean[rows] + factors.sd[rows] * noise
        return values, factors.log_ratio(values, normal, rows).sum(-1)

    def _noisy_offsets(self, params: Params, noise: Noise) -> Array:
        mixed = (self._mixing(params) * noise.normal(self.masks.shape)[:, None, :]).sum(-1)
        return self.factors(params).sd * mixed


class EnumeratedLaw:
    """The `FittedLaw` of an enumerated guide."""

    def __init__(self, family: EnumeratedFamily, params: Params) -> None:
        self.family, self.params = family, params
        log_q = log_softmax(LOGIT_GAIN * params["mask_score"])
        self.probabilities, self._mask_ratios = np.exp(log_q), log_q + math.log(len(log_q))
        shares = np.repeat(self.probabilities, family.network.n_active)
        self.inclusion = np.bincount(family.masks.ravel(), shares, family.network.n_coefficients)
        self.kl = float(self.probabilities @ (self._mask_ratios + family.slab_kls(params)))

    def draw(self, rng: np.random.Generator, n_draws: int) -> ActiveDraws:
        return self.draw_given(
            rng, rng.choice(len(self.probabilities), n_draws, p=self.probabilities)
        )

    def draw_given(self, rng: np.random.Generator, rows: np.ndarray) -> ActiveDraws:
        values, slab_ratio = self.family.draw_slabs(self.params, rng, rows)
        return ActiveDraws(self.family.masks[rows], values, self._mask_ratios[rows] + slab_ratio)

    def marginals(self) -> Marginals:
        """The sds leave out any correlations within a mask's slab."""
        factors, masks = self.family.factors(self.params), self.family.masks
        weights = self.probabilities[:, None] + np.full(masks.shape, 1e-12)
        total, first, second = (
            np.bincount(masks.ravel(), (weights * x).ravel())
            for x in (1, factors.mean, factors.mean**2 + factors.sd**2)
        )
        variance = np.maximum(second / total - (first / total) ** 2, 1e-12)
        return Marginals(self.inclusion, first / total, np.sqrt(variance))

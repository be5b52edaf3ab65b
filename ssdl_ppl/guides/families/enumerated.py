"""Free probabilities over every mask, each mask with a slab of its own."""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, cast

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
from ssdl_ppl.guides.exact_law import ActiveDraws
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

MOST_MASKS = 2000
LOGIT_GAIN = 5.0
_INITIAL_LOG_SD = -2.0
_N_NOISE_DRAWS = 4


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
        if math.comb(size, n_active) > MOST_MASKS:
            raise InputError(
                f"mask='enumerated' takes up to {MOST_MASKS} masks, and there are more with "
                f"{n_active} of {size} coefficients active. Use mask='moments'."
            )

    @property
    def masks(self) -> np.ndarray:
        return all_masks(self.network.n_coefficients, self.network.n_active)

    def initial_params(self, normal: Normals) -> Params:
        return {
            "mask_score": np.zeros(len(self.masks)),
            "slab_loc": self.network.slab.sd * normal(self.masks.shape),
            "slab_spread": np.zeros(self.masks.shape)
            + self.network.slab.spread_for(_INITIAL_LOG_SD),
        }

    def mask_law(self, params: Params) -> ListedSubsets:
        logits = LOGIT_GAIN * params["mask_score"]
        return ListedSubsets(logits, jnp.asarray(self.masks), self.network.n_coefficients)

    def slab_law(self, params: Params, mask: jax.Array) -> Distribution:
        row = self.mask_law(params).row_of(mask)
        own = {role: self._dense(params[role][row], row) for role in ("slab_loc", "slab_spread")}
        return self.factors(own).given(mask)

    def fitted(self, params: Params) -> "EnumeratedLaw":
        return EnumeratedLaw(self, params)

    def slab_kls(self, params: Params) -> Any:
        """Each mask's KL(slab ‖ prior)."""
        return self.factors(params).kl().sum(-1)

    def draw_slabs(
        self, params: Params, rng: np.random.Generator, rows: np.ndarray
    ) -> tuple[Any, Any]:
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
        # Likewise the logits chase their optimum, the masks' ELBOs, at a pace that q cannot stall.
        chase = (
            lax.stop_gradient(jnp.clip(jax.nn.log_softmax(fixed) - log_q, -3, 3))
            @ params["mask_score"]
        )
        pull = weights @ elbos + jnp.where(phase.hard, bound, chase)
        return lax.stop_gradient(bound - pull) + pull

    def warm_start(self, params: Params, earlier: Family, fitted: Params) -> Params:
        return params | {role: fitted[role] for role in self.roles if role in fitted}

    def can_start_from(self, earlier: Family) -> bool:
        return isinstance(earlier, EnumeratedFamily) and earlier.masks.shape == self.masks.shape

    def _dense(self, values: jax.Array, row: jax.Array) -> jax.Array:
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

    def factors(self, params: Params) -> GaussianFactors:
        return cast(GaussianFactors, super().factors(params))

    def _mixing(self, params: Params) -> Any:
        size = self.network.n_active
        return params["slab_factor"] * np.tri(size, k=-1) + np.eye(size)

    def slab_law(self, params: Params, mask: jax.Array) -> Distribution:
        row = self.mask_law(params).row_of(mask)
        index, mixing = jnp.asarray(self.masks)[row], self._mixing(params)[row]
        return CorrelatedSlab(super().slab_law(params, mask), index, mixing)

    def slab_kls(self, params: Params) -> Any:
        mixing = self._mixing(params)
        return self.factors(params).correlated_kl(mixing, array_module(mixing)).sum(-1)

    def draw_slabs(
        self, params: Params, rng: np.random.Generator, rows: np.ndarray
    ) -> tuple[Any, Any]:
        factors, normal = self.factors(params), rng.standard_normal(self.masks[rows].shape)
        noise = np.einsum("mij,mj->mi", self._mixing(params)[rows], normal)
        values = factors.mean[rows] + factors.sd[rows] * noise
        return values, factors.log_ratio(values, normal, rows).sum(-1)

    def _noisy_offsets(self, params: Params, noise: Noise) -> jax.Array:
        mixed = (self._mixing(params) * noise.normal(self.masks.shape)[:, None, :]).sum(-1)
        return self.factors(params).sd * mixed


class EnumeratedLaw:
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

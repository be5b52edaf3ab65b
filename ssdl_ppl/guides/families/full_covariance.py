"""Full covariance on the coefficients that are surely active."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.distributions import Distribution

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.distributions import ConditionalBernoulli
from ssdl_ppl.distributions.correlated_normal import CorrelatedSlab
from ssdl_ppl.distributions.fitted_mask import FittedMask
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.errors import InputError
from ssdl_ppl.guides.exact_law import ActiveDraws, IndependentLaw, Marginals
from ssdl_ppl.guides.families.base import (
    Fit,
    Normals,
    Params,
    Phase,
    array_module,
    require_gaussian_slab,
)
from ssdl_ppl.guides.families.moments import MomentsFamily
from ssdl_ppl.guides.families.relaxed import RelaxedFamily
from ssdl_ppl.models.slabs.gaussian import GaussianFactors

MOST_ACTIVE = 1000
"""The factor has S² entries, and every step updates them all."""

_SURE_LEAD = 4.0
"""A coefficient is surely active if its logit leads the best inactive one's by this much.

A saved guide's law depends on it, so it is part of the format.
"""
_CERTAIN_LEAD = 1000.0
"""Added to such a logit, it makes p exactly 1 in floating point."""


@traced()
@dataclass(frozen=True)
class FullCovarianceFamily(MomentsFamily):
    """Until the mask law is frozen, this trains as the diagonal family does.

    The surely active block is then fixed at p = 1, and its slab becomes m + s × W(shift + A·noise)
    with A and W lower triangular. Steps change A and the shift, and `recentred` folds them into W
    and m, so that the steps are always taken in the guide's own whitened coordinates. W, A and the
    shift are saved as `core_whitener`, `core_factor` and `core_shift`.
    """

    covariance: ClassVar = "full"
    roles: ClassVar = (*MomentsFamily.roles, "core_whitener", "core_factor", "core_shift")
    step_multiple: ClassVar = 2
    harden_at: ClassVar = 0.4

    def __post_init__(self) -> None:
        require_gaussian_slab(self.network)
        if self.network.n_active > MOST_ACTIVE:
            raise InputError(
                f"covariance='full' takes n_active up to {MOST_ACTIVE}, not "
                f"{self.network.n_active}. Use covariance='diagonal'."
            )

    def initial_params(self, normal: Normals) -> Params:
        size = self.network.n_active
        return super().initial_params(normal) | {
            "core_whitener": np.eye(size),
            "core_factor": np.zeros((size, size)),
            "core_shift": np.zeros(size),
        }

    def factors(self, params: Mapping[str, Array]) -> GaussianFactors:
        return cast(GaussianFactors, super().factors(params))

    def _block(self, params: Params) -> tuple[Array, Array]:
        """The S likeliest positions in order, and which of them are surely active."""
        size = self.network.n_active
        xp = array_module(params["mask_score"])
        # The appended logit is the best inactive one when S = T.
        logits = xp.append(self.logits(params), -np.inf)
        if xp is np:
            ranked: Array = np.argsort(-logits, kind="stable")[: size + 1]
        else:
            ranked = lax.top_k(lax.stop_gradient(logits), size + 1)[1]
        index = xp.sort(ranked[:size])
        return index, logits[index] > logits[ranked[size]] + _SURE_LEAD

    def _whitened(
        self, params: Params, in_block: Array, xp: ModuleType
    ) -> tuple[Array, Array, Array]:
        """W, A and the shift, which leave the slots outside the block alone."""
        identity, pairs = xp.eye(len(in_block)), in_block[:, None] & in_block
        raw = xp.where(pairs, params["core_factor"], 0)
        # Smaller steps off the diagonal keep the jitter of S² entries from adding up.
        factor = xp.tril(raw, -1) / len(in_block) ** 0.5 + xp.diag(xp.exp(xp.diag(raw)))
        whitener = xp.where(pairs, params["core_whitener"], identity)
        return whitener, factor, xp.where(in_block, params["core_shift"], 0)

    def _exact(self, params: Params, xp: ModuleType) -> tuple[Array, GaussianFactors, Array, Array]:
        """The logits, the slab's factors, the positions whose noise is mixed, and the matrix."""
        params = {role: xp.asarray(value) for role, value in params.items()}
        index, in_block = self._block(params)
        whitener, factor, shift = self._whitened(params, in_block, xp)
        loc = params["slab_loc"] + _spread_out(
            self.factors(params).sd[index] * (whitener @ shift), index, params, xp
        )
        logits = self.logits(params) + _spread_out(_CERTAIN_LEAD * in_block, index, params, xp)
        return logits, self.factors(params | {"slab_loc": loc}), index, whitener @ factor

    def mask_law(self, params: Params) -> ConditionalBernoulli:
        logits = self._exact(params, jnp)[0]
        return ConditionalBernoulli(logits, self.network.n_active, validate_args=False)

    def slab_law(self, params: Params, mask: jax.Array) -> Distribution:
        _, factors, index, mixing = self._exact(params, jnp)
        return CorrelatedSlab(factors.given(mask), index, mixing)

    def fitted(self, params: Params) -> "FullCovarianceLaw":
        logits, factors, *correlation = self._exact(params, np)
        index, mixing = map(np.asarray, correlation)
        in_block = np.asarray(self._block(params)[1])
        mask = FittedMask(logits, self.network.n_active)
        return FullCovarianceLaw(mask, factors, index[in_block], mixing[np.ix_(in_block, in_block)])

    def objective(self, params: Params, phase: Phase, noise: Noise, fit: Fit) -> jax.Array:
        index, in_block = self._block(params)
        in_block &= phase.hard
        is_sure = _spread_out(in_block, index, params, jnp) > 0
        tilted = self.tilted_logits(params, phase)
        mask = self.mask_value(jnp.where(is_sure, _CERTAIN_LEAD, tilted), phase, noise)
        frozen = jax.tree.map(
            lambda x: jnp.where(is_sure, lax.stop_gradient(x), x),
            {role: params[role] for role in ("slab_loc", "slab_spread")},
        )
        slab = self.factors(frozen)
        mean, variance = self.masked_moments(mask, slab.mean, slab.sd)
        whitener, factor, shift = self._whitened(params, in_block, jnp)
        whitener = lax.stop_gradient(whitener)

        def fit_at(normal: jax.Array) -> jax.Array:
            offset = slab.sd[index] * (whitener @ (shift + factor @ (in_block * normal)))
            values = mean + _spread_out(offset, index, params, jnp)
            log_prior = -(is_sure * values**2).sum() / (2 * self.network.slab.sd**2)
            return fit(values, jnp.where(is_sure, 0, variance)) + log_prior

        # An antithetic pair cancels the noise that the gradient at the mean would add.
        normal = noise.normal(index.shape)
        mean_fit = jax.vmap(fit_at)(jnp.stack([normal, -normal])).mean()
        log_scales = slab.log_sd[index] + jnp.log(
            jnp.diag(whitener) * jnp.diag(factor) / self.network.slab.sd
        )
        kl = self.mask_cost(tilted, phase) + jnp.where(is_sure, 0, mask * slab.kl()).sum()
        return mean_fit + (in_block * (log_scales + 0.5)).sum() - phase.kl_weight * kl

    def recentred(self, params: Params) -> Params:
        _, factors, _, mixing = self._exact(params, jnp)
        zeros = {role: jnp.zeros_like(params[role]) for role in ("core_factor", "core_shift")}
        return params | zeros | {"slab_loc": factors.mean, "core_whitener": mixing}


@traced()
@dataclass(frozen=True)
class RelaxedFullCovarianceFamily(FullCovarianceFamily, RelaxedFamily):
    mask: ClassVar = "relaxed"


def _spread_out(values: Array, index: Array, params: Params, xp: ModuleType) -> Array:
    """A vector of length T with `values` at `index`."""
    if xp is np:
        return np.bincount(index, values, len(params["slab_loc"]))
    return jnp.zeros_like(params["slab_loc"]).at[index].set(values.astype(params["slab_loc"].dtype))


class FullCovarianceLaw(IndependentLaw):
    """An independent law, except that the noise of the surely active `block` is mixed."""

    slab: GaussianFactors

    def __init__(
        self, mask: FittedMask, slab: GaussianFactors, block: np.ndarray, mixing: np.ndarray
    ) -> None:
        super().__init__(mask, slab)
        self.block, self.mixing = block, mixing
        factors = slab.at(block)
        self.kl += float((factors.correlated_kl(mixing, np) - factors.kl()).sum())

    def draw(self, rng: np.random.Generator, n_draws: int) -> ActiveDraws:
        index, mask_ratio = self.mask.draw(rng, n_draws)
        normal = rng.standard_normal(index.shape)
        noise, is_sure = normal.copy(), np.isin(index, self.block)
        noise[is_sure] = (normal[is_sure].reshape(n_draws, -1) @ self.mixing.T).ravel()
        values = self.slab.mean[index] + self.slab.sd[index] * noise
        slab_ratio = self.slab.log_ratio(values, normal, index).sum(-1)
        return ActiveDraws(
            index, values, mask_ratio + slab_ratio - np.log(np.diag(self.mixing)).sum()
        )

    def marginals(self) -> Marginals:
        marginals = super().marginals()
        marginals.sd[self.block] *= np.linalg.norm(self.mixing, axis=1)
        return marginals

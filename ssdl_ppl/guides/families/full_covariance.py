"""Full covariance on the coefficients that are surely active."""

from dataclasses import dataclass
from typing import Any, ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.distributions import Distribution

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl.distributions import ConditionalBernoulli
from ssdl_ppl.distributions.correlated_normal import CorrelatedSlab
from ssdl_ppl.distributions.fitted_mask import FittedMask
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.errors import InputError
from ssdl_ppl.guides.exact_law import ActiveDraws, IndependentLaw
from ssdl_ppl.guides.families.base import Fit, Normals, Params, Phase, require_gaussian_slab
from ssdl_ppl.guides.families.moments import MomentsFamily
from ssdl_ppl.guides.families.relaxed import RelaxedFamily
from ssdl_ppl.models.slabs.gaussian import GaussianFactors

MOST_ACTIVE = 1000
"""The factor has S² entries, and every step updates them all."""

_CORE_LEAD = 4.0
"""A coefficient joins the core if its logit leads the best inactive one's by this much."""
_CERTAIN_LEAD = 1000.0
"""Added to a core logit, it makes p exactly 1 in floating point."""


@traced()
@dataclass(frozen=True)
class FullCovarianceFamily(MomentsFamily):
    """Until the mask law is frozen, this trains as the diagonal family does.

    The core is then fixed at p = 1, and its slab becomes m + s × W(shift + A·noise) with A and W
    lower triangular. Steps change A and the shift, and `recentred` folds them into W and m, so
    that the steps are always taken in the guide's own whitened coordinates.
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

    def factors(self, params: Params) -> GaussianFactors:
        return cast(GaussianFactors, super().factors(params))

    def _core(self, params: Params) -> tuple[Any, Any]:
        """The S likeliest positions in order, and which of them are in the core."""
        size = self.network.n_active
        xp: Any = np if isinstance(params["mask_score"], np.ndarray) else jnp
        # The appended logit is the best inactive one when S = T.
        logits = xp.append(self.logits(params), -np.inf)
        if xp is np:
            ranked: Any = np.argsort(-logits, kind="stable")[: size + 1]
        else:
            ranked = lax.top_k(lax.stop_gradient(logits), size + 1)[1]
        index = xp.sort(ranked[:size])
        return index, logits[index] > logits[ranked[size]] + _CORE_LEAD

    def _whitened(self, params: Params, in_core: Any, xp: Any) -> tuple[Any, Any, Any]:
        """W, A and the shift, which leave the slots outside the core alone."""
        identity, pairs = xp.eye(len(in_core)), in_core[:, None] & in_core
        raw = xp.where(pairs, params["core_factor"], 0)
        # Smaller steps off the diagonal keep the jitter of S² entries from adding up.
        factor = xp.tril(raw, -1) / len(in_core) ** 0.5 + xp.diag(xp.exp(xp.diag(raw)))
        whitener = xp.where(pairs, params["core_whitener"], identity)
        return whitener, factor, xp.where(in_core, params["core_shift"], 0)

    def _exact(self, params: Params, xp: Any) -> tuple[Any, GaussianFactors, Any, Any]:
        """The logits, the slab's factors, the positions whose noise is mixed, and the matrix."""
        params = {role: xp.asarray(value) for role, value in params.items()}
        index, in_core = self._core(params)
        whitener, factor, shift = self._whitened(params, in_core, xp)
        loc = params["slab_loc"] + _spread_out(
            self.factors(params).sd[index] * (whitener @ shift), index, params, xp
        )
        logits = self.logits(params) + _spread_out(_CERTAIN_LEAD * in_core, index, params, xp)
        return logits, self.factors(params | {"slab_loc": loc}), index, whitener @ factor

    def mask_law(self, params: Params) -> ConditionalBernoulli:
        logits = self._exact(params, jnp)[0]
        return ConditionalBernoulli(logits, self.network.n_active, validate_args=False)

    def slab_law(self, params: Params, mask: jax.Array) -> Distribution:
        _, factors, index, mixing = self._exact(params, jnp)
        return CorrelatedSlab(factors.given(mask), index, mixing)

    def fitted(self, params: Params) -> "FullCovarianceLaw":
        logits, factors, index, mixing = self._exact(params, np)
        in_core = self._core(params)[1]
        mask = FittedMask(logits, self.network.n_active)
        return FullCovarianceLaw(mask, factors, index[in_core], mixing[np.ix_(in_core, in_core)])

    def objective(self, params: Params, phase: Phase, noise: Noise, fit: Fit) -> jax.Array:
        index, in_core = self._core(params)
        in_core &= phase.hard
        is_core = _spread_out(in_core, index, params, jnp) > 0
        coins = self.tilted_logits(params, phase)
        gate = self.gate(jnp.where(is_core, _CERTAIN_LEAD, coins), phase, noise)
        frozen = jax.tree.map(
            lambda x: jnp.where(is_core, lax.stop_gradient(x), x),
            {role: params[role] for role in ("slab_loc", "slab_spread")},
        )
        slab = self.factors(frozen)
        mean, variance = self.gated_moments(gate, slab.mean, slab.sd)
        whitener, factor, shift = self._whitened(params, in_core, jnp)
        whitener = lax.stop_gradient(whitener)

        def fit_at(normal: jax.Array) -> jax.Array:
            offset = slab.sd[index] * (whitener @ (shift + factor @ (in_core * normal)))
            values = mean + _spread_out(offset, index, params, jnp)
            log_prior = -(is_core * values**2).sum() / (2 * self.network.slab.sd**2)
            return fit(values, jnp.where(is_core, 0, variance)) + log_prior

        # A mirrored pair of draws cancels the noise that the slope at the mean would add.
        normal = noise.normal(index.shape)
        core_fit = jax.vmap(fit_at)(jnp.stack([normal, -normal])).mean()
        log_scales = slab.log_sd[index] + jnp.log(
            jnp.diag(whitener) * jnp.diag(factor) / self.network.slab.sd
        )
        kl = self.mask_cost(coins, phase) + jnp.where(is_core, 0, gate * slab.kl()).sum()
        return core_fit + (in_core * (log_scales + 0.5)).sum() - phase.kl_weight * kl

    def recentred(self, params: Params) -> Params:
        _, factors, _, mixing = self._exact(params, jnp)
        zeros = {role: jnp.zeros_like(params[role]) for role in ("core_factor", "core_shift")}
        return params | zeros | {"slab_loc": factors.mean, "core_whitener": mixing}


@traced()
@dataclass(frozen=True)
class RelaxedFullCovarianceFamily(FullCovarianceFamily, RelaxedFamily):
    mask: ClassVar = "relaxed"


def _spread_out(values: Any, index: Any, params: Params, xp: Any) -> Any:
    """A vector of length T with `values` at `index`."""
    if xp is np:
        return np.bincount(index, values, len(params["slab_loc"]))
    return jnp.zeros_like(params["slab_loc"]).at[index].set(values.astype(params["slab_loc"].dtype))


class FullCovarianceLaw(IndependentLaw):
    """An independent law, except that the noise of the always active `core` is mixed."""

    slab: GaussianFactors

    def __init__(
        self, mask: FittedMask, slab: GaussianFactors, core: np.ndarray, mixing: np.ndarray
    ) -> None:
        super().__init__(mask, slab)
        self.core, self.mixing = core, mixing
        block = slab.at(core)
        self.kl += float((block.correlated_kl(mixing, np) - block.kl()).sum())

    def draw(self, rng: np.random.Generator, n_draws: int) -> ActiveDraws:
        index, mask_ratio = self.mask.draw(rng, n_draws)
        normal = rng.standard_normal(index.shape)
        noise, is_core = normal.copy(), np.isin(index, self.core)
        noise[is_core] = (normal[is_core].reshape(n_draws, -1) @ self.mixing.T).ravel()
        values = self.slab.mean[index] + self.slab.sd[index] * noise
        slab_ratio = self.slab.log_ratio(values, normal, index).sum(-1)
        return ActiveDraws(
            index, values, mask_ratio + slab_ratio - np.log(np.diag(self.mixing)).sum()
        )

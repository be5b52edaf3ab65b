"""A conditional Bernoulli mask, trained through the moments of mask × slab."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import entr
from numpyro.distributions import Distribution

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.distributions import ConditionalBernoulli, tilting
from ssdl_ppl.distributions.fitted_mask import FittedMask
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.guides.exact_law import FittedLaw, IndependentLaw
from ssdl_ppl.guides.families.base import Family, Fit, Normals, Params, Phase
from ssdl_ppl.models.network import Network

LOGIT_GAIN = 2.0
"""Logits move this much faster than means, so that one learning rate suits both."""

_CERTAIN_LOGIT = 100.0
"""With logits of plus and minus this, no other mask is ever drawn."""
_INITIAL_LOG_SD = -5.0
"""Of the slab. In a wider start the noise hides the signal; a narrower is slow to widen."""
_INITIAL_BIAS_SD = 1.0
"""Biases near zero would put every unit's kink at the origin, where it stays after pruning."""
_WARM_LOGITS = (-8.0, 4.0)
"""A warm start clips the logits to this range, because p near 0 or 1 gets no gradient."""


@traced("network")
@dataclass(frozen=True)
class MomentsFamily(Family):
    """Each coefficient is a Bernoulli(p) variable times its slab, with Σp held at the budget.

    It then has mean p·m and variance p·s² + p(1-p)·m², and training draws each pre-activation
    from a nearly normal law with the moments that these imply.
    """

    network: Network

    mask: ClassVar = "moments"

    def initial_params(self, normal: Normals) -> Params:
        architecture = self.network.architecture
        layer, source, _ = architecture.positions()
        fan_in = architecture.fan_ins[layer]
        sd = np.where(source < fan_in, fan_in**-0.5, _INITIAL_BIAS_SD)
        # A layer's wide prior must not make its first weights large.
        sd = sd / np.maximum(self.network.fixed_multipliers(), 1)
        return {
            "mask_score": np.zeros(sd.shape),
            "slab_loc": sd * normal(sd.shape),
            "slab_spread": np.zeros(sd.shape) + self.network.slab.spread_for(_INITIAL_LOG_SD),
        }

    def logits(self, params: Params) -> Array:
        return LOGIT_GAIN * params["mask_score"]

    def mask_law(self, params: Params) -> ConditionalBernoulli:
        return ConditionalBernoulli(self.logits(params), self.network.n_active, validate_args=False)

    def slab_law(self, params: Params, mask: jax.Array) -> Distribution:
        return self.factors(params).given(mask)

    def fitted(self, params: Params) -> FittedLaw:
        mask = FittedMask(self.logits(params), self.network.n_active)
        return IndependentLaw(mask, self.factors(params))

    def tilt(self, params: Params, budget: jax.Array, previous: jax.Array) -> jax.Array:
        return tilting.solve_tilt(jnp.asarray(self.logits(params)), budget, previous)

    def objective(self, params: Params, phase: Phase, noise: Noise, fit: Fit) -> jax.Array:
        tilted = self.tilted_logits(params, phase)
        mask = self.mask_value(tilted, phase, noise)
        slab = self.factors(params)
        kl = self.mask_cost(tilted, phase) + (mask * slab.kl()).sum()
        return fit(*self.masked_moments(mask, slab.mean, slab.sd)) - phase.kl_weight * kl

    def tilted_logits(self, params: Params, phase: Phase) -> jax.Array:
        """The tilted logits, with the gradient of a tilt that keeps Σ sigmoid at the budget."""
        logits = self.logits(params)
        tilted = lax.stop_gradient(logits + phase.tilt)
        p = jax.nn.sigmoid(tilted)
        share = p * (1 - p) / ((p * (1 - p)).sum() + 1e-12)
        change = jnp.where(phase.hard, 0, logits - lax.stop_gradient(logits))
        return tilted + change - (share * change).sum()

    def mask_value(self, tilted: jax.Array, phase: Phase, noise: Noise) -> jax.Array:
        """The mask's relaxed value in this step: p, or an exact draw in the hard phase."""
        drawn = lax.cond(
            phase.hard,
            lambda: self.draw_mask(tilted, self.network.n_active, noise),
            lambda: jnp.zeros(tilted.shape, bool),
        )
        return jnp.where(phase.hard, drawn, jax.nn.sigmoid(tilted))

    def masked_moments(
        self, mask: jax.Array, mean: Array, sd: Array
    ) -> tuple[jax.Array, jax.Array]:
        """The mean and variance of mask × slab, from the mask's value and the slab's moments."""
        return mask * mean, mask * (sd**2 + (1 - mask) * mean**2)

    @staticmethod
    def draw_mask(tilted: jax.Array, n_active: int | jax.Array, noise: Noise) -> jax.Array:
        return tilting.draw_mask(
            tilted, n_active, lambda attempt: noise.bits(tilted.shape, attempt)
        )

    @staticmethod
    def mask_cost(tilted: jax.Array, phase: Phase) -> jax.Array:
        """The mask's KL as if its entries were independent, under the prior as well."""
        share = jnp.minimum(phase.budget / tilted.size, 1)
        return tilted.size * (entr(share) + entr(1 - share)) - _entropy(tilted)

    def on_likeliest_mask(self, params: Mapping[str, Array]) -> dict[str, np.ndarray]:
        """The same slab, with all the probability on the likeliest mask."""
        score = np.full_like(params["mask_score"], -_CERTAIN_LOGIT / LOGIT_GAIN)
        score[np.argsort(-params["mask_score"], kind="stable")[: self.network.n_active]] *= -1
        return {role: np.asarray(value) for role, value in params.items()} | {"mask_score": score}

    def can_start_from(self, earlier: Family) -> bool:
        return isinstance(earlier, MomentsFamily)

    def warm_start(self, params: Params, earlier: Family, fitted: Params) -> Params:
        taken = {role: fitted[role] for role in ("slab_loc", "slab_spread")}
        # Entries with p near 1 get no gradient, so a smaller budget could not choose among them.
        tilted = FittedMask(self.logits(fitted), earlier.network.n_active).tilted_logits
        return params | taken | {"mask_score": np.clip(tilted, *_WARM_LOGITS) / LOGIT_GAIN}


def _entropy(tilted: jax.Array) -> jax.Array:
    """Of independent Bernoulli variables. Its gradient is written out, which is cheaper."""
    fixed = lax.stop_gradient(tilted)
    p_flip = jax.nn.sigmoid(-jnp.abs(fixed))
    value = p_flip * jnp.abs(fixed) - jnp.log1p(-p_flip)
    return (value - fixed * p_flip * (1 - p_flip) * (tilted - fixed)).sum()

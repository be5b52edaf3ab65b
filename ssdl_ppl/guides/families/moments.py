"""A conditional Bernoulli mask, trained through the moments of the gated coefficients."""

from dataclasses import dataclass
from typing import Any, ClassVar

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

_INITIAL_LOG_SD = -5.0
_INITIAL_BIAS_SD = 1.0
"""Biases near zero would put every unit's bend at the origin, where pruning then strands it."""
SURE_LOGIT = 100.0
_WARM_LOGITS = (-8.0, 4.0)
"""A warm start clips the logits to this range, because a sure coin gets no gradient."""


@traced("network")
@dataclass(frozen=True)
class MomentsFamily(Family):
    """Each coefficient is a coin with chance p times its slab, with Σp held at the budget.

    It then has mean p·m and variance p·s² + p(1-p)·m², and training draws each pre-activation
    from a nearly_normal curve with the moments that these imply.
    """

    network: Network

    mask: ClassVar = "moments"

    def initial_params(self, normal: Normals) -> Params:
        architecture = self.network.architecture
        layer, source, _ = architecture.positions()
        fan_in = architecture.fan_ins[layer]
        sd = np.where(source < fan_in, fan_in**-0.5, _INITIAL_BIAS_SD)
        return {
            "mask_score": np.zeros(sd.shape),
            "slab_loc": sd * normal(sd.shape),
            "slab_spread": np.zeros(sd.shape) + self.network.slab.spread_for(_INITIAL_LOG_SD),
        }

    def logits(self, params: Params) -> jax.Array:
        return LOGIT_GAIN * params["mask_score"]

    def mask_law(self, params: Params) -> ConditionalBernoulli:
        return ConditionalBernoulli(self.logits(params), self.network.n_active, validate_args=False)

    def slab_law(self, params: Params, mask: jax.Array) -> Distribution:
        return self.factors(params).given(mask)

    def fitted(self, params: Params) -> FittedLaw:
        mask = FittedMask(self.logits(params), self.network.n_active)
        return IndependentLaw(mask, self.factors(params))

    def tilt(self, params: Params, budget: jax.Array, previous: jax.Array) -> jax.Array:
        return tilting.solve_tilt(self.logits(params), budget, previous)

    def objective(self, params: Params, phase: Phase, noise: Noise, fit: Fit) -> jax.Array:
        coins = self.tilted_logits(params, phase)
        gate = self.gate(coins, phase, noise)
        slab = self.factors(params)
        kl = self.mask_cost(coins, phase) + (gate * slab.kl()).sum()
        return fit(*self.gated_moments(gate, slab.mean, slab.sd)) - phase.kl_weight * kl

    def tilted_logits(self, params: Params, phase: Phase) -> jax.Array:
        """The tilted logits, with the gradient of a tilt that keeps Σ sigmoid at the budget."""
        logits = self.logits(params)
        coins = lax.stop_gradient(logits + phase.tilt)
        p = jax.nn.sigmoid(coins)
        share = p * (1 - p) / ((p * (1 - p)).sum() + 1e-12)
        change = jnp.where(phase.hard, 0, logits - lax.stop_gradient(logits))
        return coins + change - (share * change).sum()

    def gate(self, coins: jax.Array, phase: Phase, noise: Noise) -> jax.Array:
        """Each coefficient's chance of being active in this step: 0 or 1 in the hard phase."""
        mask = lax.cond(
            phase.hard,
            lambda: self.draw_mask(coins, self.network.n_active, noise),
            lambda: jnp.zeros(coins.shape, bool),
        )
        return jnp.where(phase.hard, mask, jax.nn.sigmoid(coins))

    def gated_moments(self, gate: jax.Array, mean: Array, sd: Array) -> tuple[jax.Array, jax.Array]:
        return gate * mean, gate * (sd**2 + (1 - gate) * mean**2)

    @staticmethod
    def draw_mask(coins: jax.Array, n_active: Any, noise: Noise) -> jax.Array:
        return tilting.draw_mask(coins, n_active, lambda attempt: noise.bits(coins.shape, attempt))

    @staticmethod
    def mask_cost(coins: jax.Array, phase: Phase) -> jax.Array:
        """The mask's KL as if the coins were independent, under the prior as well."""
        share = jnp.minimum(phase.budget / coins.size, 1)
        return coins.size * (entr(share) + entr(1 - share)) - _entropy(coins)

    def on_likeliest_mask(self, params: Params) -> Params:
        """The same slab, with all the probability on the likeliest mask."""
        score = np.full_like(params["mask_score"], -SURE_LOGIT / LOGIT_GAIN)
        score[np.argsort(-params["mask_score"], kind="stable")[: self.network.n_active]] *= -1
        return params | {"mask_score": score}

    def can_start_from(self, earlier: Family) -> bool:
        return isinstance(earlier, MomentsFamily)

    def warm_start(self, params: Params, earlier: Family, fitted: Params) -> Params:
        taken = {role: fitted[role] for role in ("slab_loc", "slab_spread")}
        # Sure coins get no gradient, so a smaller budget could not choose among them.
        coins = FittedMask(self.logits(fitted), earlier.network.n_active).tilted_logits
        return params | taken | {"mask_score": np.clip(coins, *_WARM_LOGITS) / LOGIT_GAIN}


def _entropy(coins: jax.Array) -> jax.Array:
    """Of independent coins. Its gradient is written out, to spare a step the logarithms'."""
    fixed = lax.stop_gradient(coins)
    upset = jax.nn.sigmoid(-jnp.abs(fixed))
    value = upset * jnp.abs(fixed) - jnp.log1p(-upset)
    return (value - fixed * upset * (1 - upset) * (coins - fixed)).sum()

"""A conditional Bernoulli mask, trained by passing gradients straight through exact draws."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.guides.families.base import Phase
from ssdl_ppl.guides.families.moments import MomentsFamily

_DECIDED = 0.1
"""An entry of the mask is decided if its less likely value has a smaller chance than this."""


@traced("network")
@dataclass(frozen=True)
class RelaxedFamily(MomentsFamily):
    """Every step draws one exact mask, and treats it as a smooth function of the logits.

    It departs from the textbook estimator twice, since that leaves essential weights at p ≈ 0.95,
    hundreds of nats short. A logit's slope is |γ - p| / 2, not p(1-p), which in expectation is the
    trapezoid rule between γ = 0 and γ = 1. And decided entries enter through their moments,
    because they flip too rarely for Adam to learn what a flip costs.
    """

    mask: ClassVar = "relaxed"

    def mask_value(self, tilted: jax.Array, phase: Phase, noise: Noise) -> jax.Array:
        mask = self.draw_mask(tilted, jnp.round(phase.budget), noise)
        fixed, chance = lax.stop_gradient(tilted), jax.nn.sigmoid(tilted)
        drawn = mask + lax.stop_gradient(jnp.abs(mask - chance)) / 2 * (tilted - fixed)
        return jnp.where(phase.hard | (jax.nn.sigmoid(-jnp.abs(fixed)) > _DECIDED), drawn, chance)

    def masked_moments(
        self, mask: jax.Array, mean: Array, sd: Array
    ) -> tuple[jax.Array, jax.Array]:
        # A drawn entry has no variance, and must not get a gradient through one.
        mask_variance = jnp.where((mask == 0) | (mask == 1), 0, mask * (1 - mask))
        return mask * mean, mask * sd**2 + mask_variance * mean**2

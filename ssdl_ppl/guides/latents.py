"""Gaussian factors for the latent sites outside the networks."""

from contextlib import ExitStack
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions.transforms import biject_to

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.guides.families.base import Params
from ssdl_ppl.models.slabs.base import SPREAD_GAIN
from ssdl_ppl.models.structure import Latent

_INITIAL_LOG_SD = -3.0
"""A narrow start keeps the first gradients from being noisy; a narrower one is slow to widen."""


@traced("latent")
@dataclass(frozen=True)
class LatentFactor:
    """Independent Gaussians on the unconstrained scale, as in NumPyro's `AutoNormal`."""

    latent: Latent

    def initial_params(self) -> Params:
        loc = biject_to(self.latent.support).inv(jnp.asarray(self.latent.typical))
        return {"loc": loc, "spread": np.full(loc.shape, _INITIAL_LOG_SD / SPREAD_GAIN)}

    def sample(self, params: Params) -> None:
        """The guide's site, in the same plates as the model's."""
        latent, sd = self.latent, jnp.exp(SPREAD_GAIN * params["spread"])
        base = dist.Normal(params["loc"], sd, validate_args=False).to_event(
            sd.ndim - latent.batch_ndim
        )
        law = dist.TransformedDistribution(base, biject_to(latent.support), validate_args=False)
        with ExitStack() as stack:
            for name, dim, size in latent.plates:
                stack.enter_context(numpyro.plate(name, size, dim=dim))
            numpyro.sample(latent.name, law)

    def draw(self, params: Params, normal: Array) -> tuple[jax.Array, jax.Array]:
        """The value at a standard `normal` draw, and an unbiased estimate of the entropy."""
        log_sd = SPREAD_GAIN * params["spread"]
        free, value = self._free(params, normal), self.value(params, normal)
        log_jacobian = biject_to(self.latent.support).log_abs_det_jacobian(free, value)
        return value, (log_sd + jnp.log(2 * jnp.pi * jnp.e) / 2).sum() + log_jacobian.sum()

    @jax.jit
    def value(self, params: Params, normal: Array) -> jax.Array:
        return biject_to(self.latent.support)(self._free(params, normal))

    @staticmethod
    def _free(params: Params, normal: Array) -> Array:
        return params["loc"] + jnp.exp(SPREAD_GAIN * params["spread"]) * normal

"""The guide for a known model structure: a product over its networks and its other latents."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from ssdl_ppl._runtime import private_apis
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.errors import InputError
from ssdl_ppl.guides.exact_law import FittedLaw
from ssdl_ppl.guides.families.base import Family, Normals, Params
from ssdl_ppl.guides.latents import LatentFactor
from ssdl_ppl.models.architecture import Architecture

TRAINING_SITE = "sparse_training_state"
"""The `mutable` site in which `SparseELBO` counts its steps."""

DENSE_SHARE = 0.99
"""The share of the coefficients that is active at first. At 1 their logits would be infinite."""


@traced("families", "latents")
@dataclass(frozen=True)
class FactorisedGuide:
    """A NumPyro guide that is also a pytree, so compiled code is shared between fits."""

    families: tuple[Family, ...]
    latents: tuple[LatentFactor, ...]

    def __call__(self, *args: object, **kwargs: object) -> None:
        private_apis.mutable_site(TRAINING_SITE, self.training_state())
        # Without a `seed` handler there is no key, but then every site is substituted.
        key = numpyro.prng_key()
        initial = self.initial_params(Noise(jax.random.key(0) if key is None else key).normal)
        params = {name: jnp.asarray(numpyro.param(name, value)) for name, value in initial.items()}
        for family, own in self.by_family(params):
            mask = numpyro.sample(family.network.site("mask"), family.mask_law(own))
            numpyro.sample(family.network.site("slab"), family.slab_law(own, mask))
        for factor, own in self.by_latent(params):
            factor.sample(own)

    def training_state(self) -> dict[str, jax.Array]:
        budgets = jnp.array(self.dense_budgets())
        return {
            "step": jnp.zeros((), int),
            "tilts": jnp.zeros_like(budgets),
            "first_budgets": budgets,
        }

    def dense_budgets(self) -> list[float]:
        return [DENSE_SHARE * f.network.n_coefficients * f.is_scheduled for f in self.families]

    @property
    def architectures(self) -> list[Architecture]:
        return [family.network.architecture for family in self.families]

    @property
    def harden_at(self) -> float:
        return min(family.harden_at for family in self.families)

    def recentred(self, params: Params) -> Params:
        for family, own in self.by_family(params):
            params = params | self.named(family, family.recentred(own))
        return params

    def initial_params(self, normal: Normals) -> Params:
        params: Params = {}
        for family in self.families:
            params |= self.named(family, family.initial_params(normal))
        for factor in self.latents:
            own = factor.initial_params()
            params |= {f"{factor.latent.name}_{role}": value for role, value in own.items()}
        return params

    def warm_start(self, fresh: Params, earlier: "FactorisedGuide", fitted: Params) -> Params:
        """`fresh` parameters, with what carries over from an earlier fit."""
        params = dict(fitted) | fresh
        for (family, own), before in zip(
            self.by_family(fresh), earlier.by_family(fitted), strict=True
        ):
            params |= self.named(family, family.warm_start(own, *before))
        for factor, own in self.by_latent(fresh | fitted):
            params |= {f"{factor.latent.name}_{role}": value for role, value in own.items()}
        return params

    def check_params(self, params: Mapping[str, Array]) -> None:
        for name, expected in self.initial_params(np.zeros).items():
            if name not in params or np.shape(params[name]) != expected.shape:
                raise InputError(
                    f"The parameters do not belong to this model and guide, which need {name!r} "
                    f"of shape {expected.shape}."
                )

    @staticmethod
    def named(family: Family, own: Params) -> Params:
        """A family's parameters under their site names."""
        return {family.network.site(role): value for role, value in own.items()}

    def by_family(self, params: Mapping[str, Array]) -> list[tuple[Family, Params]]:
        """Each family with its own parameters, named by role."""
        return [(family, family.own_params(params)) for family in self.families]

    def by_latent(self, params: Mapping[str, Array]) -> list[tuple[LatentFactor, Params]]:
        return [
            (factor, {role: params[f"{factor.latent.name}_{role}"] for role in ("loc", "spread")})
            for factor in self.latents
        ]

    def fitted_laws(self, params: Mapping[str, Array]) -> list[FittedLaw]:
        """Each network's exact law, in float64 on the host."""
        return [
            family.fitted({role: np.asarray(value, np.float64) for role, value in own.items()})
            for family, own in self.by_family(params)
        ]

    def latent_normals(
        self, params: Mapping[str, Array], rng: np.random.Generator, n_draws: int
    ) -> list[np.ndarray]:
        """The standard normals behind `n_draws` exact draws of each other latent."""
        return [
            rng.standard_normal((n_draws, *own["loc"].shape)) for _, own in self.by_latent(params)
        ]

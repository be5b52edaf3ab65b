"""One compiled program for both of the default regressor's kinds of noise.

Compiling is much of a small fit. So all its members train with two outputs and a traced switch,
and get their own likelihood back when they are widened to the whole table.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from ssdl_ppl.estimators.recipes import Recipe
from ssdl_ppl.likelihoods import HeteroscedasticStudentT, Likelihood, Normal
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.pytrees import traced


class _Chosen(dist.Distribution):
    support = dist.constraints.real

    def __init__(self, is_first: Any, first: dist.Distribution, second: dist.Distribution) -> None:
        self.is_first, self.first, self.second = is_first, first, second
        super().__init__(first.batch_shape, validate_args=False)

    def log_prob(self, value: Any) -> jax.Array:
        return jnp.where(self.is_first, self.first.log_prob(value), self.second.log_prob(value))


@traced("varying", "is_varying")
@dataclass(frozen=True)
class EitherNoise(Likelihood):
    """`varying`, or else `Normal()` about the first output."""

    varying: HeteroscedasticStudentT
    is_varying: bool
    n_outputs = 2

    def priors(self) -> dict[str, dist.Distribution]:
        return self.varying.priors()

    def point_prediction(self, f: Any, xp: ModuleType) -> Any:
        return f[..., 0]

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        constant = Normal().distribution(f[..., 0], {"noise_sd": latents["noise_scale"]})
        return _Chosen(self.is_varying, self.varying.distribution(f, latents), constant)


def meant(likelihood: Likelihood) -> Likelihood:
    if isinstance(likelihood, EitherNoise):
        return likelihood.varying if likelihood.is_varying else Normal()
    return likelihood


def sharing_one_program(recipes: list[Recipe]) -> list[Recipe]:
    """With `EitherNoise` throughout, if the recipes have just its two kinds."""
    kinds = {model.likelihood for recipe in recipes for model in recipe[:2] if model}
    others = kinds - {Normal()}
    if len(kinds) != 2 or len(others) != 1:
        return recipes
    (varying,) = others
    if not isinstance(varying, HeteroscedasticStudentT):
        return recipes

    def switched(model: SparseBNN) -> SparseBNN:
        return replace(model, likelihood=EitherNoise(varying, model.likelihood == varying))

    return [
        recipe._replace(sparse=switched(sparse), filled=filled and switched(filled))
        for recipe in recipes
        for sparse, filled in [recipe[:2]]
    ]

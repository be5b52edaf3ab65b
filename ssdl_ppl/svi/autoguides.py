"""Guides that run as a point mass, as two of NumPyro's automatic ones do."""

from collections.abc import Mapping

import jax
import numpy as np
from numpyro import handlers
from numpyro.distributions import Distribution
from numpyro.infer.autoguide import AutoLaplaceApproximation

from ssdl_ppl._runtime.compiling import handler_lock
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Array, Message, Model
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.all_rows import all_rows
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior.source import DrawSource

_N_PROBES = 16
"""Draws that tell a point from a density. Many coincide only if the sd is lost in rounding."""


class _with_law(handlers.Messenger):
    """An automatic guide, with another law for the vector of its unconstrained latents."""

    def __init__(self, guide: Model, law: Distribution) -> None:
        super().__init__(guide)
        self.law, self.__name__ = law, type(guide).__name__

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "sample" and msg["infer"].get("is_auxiliary"):
            msg["fn"] = self.law


def laplace_gaussian(
    guide: AutoLaplaceApproximation, params: Mapping[str, Array], problem: Problem
) -> Model:
    """The guide that draws from the approximation's Gaussian. NumPyro's own draws its mode."""
    with handler_lock, full_precision(), all_rows():
        # A guide that has never run does not know the model's sites.
        handlers.seed(guide, 0)(*problem.args, **problem.kwargs)
        gaussian = jax.jit(guide.get_posterior)(dict(params))
    if not (np.diag(gaussian.scale_tril) > 0).all():
        raise InputError(
            "The Laplace approximation has no Gaussian, because the Hessian at its point is not "
            "positive definite. Train it for longer, give it a hessian_fn, or use AutoNormal."
        )
    return _with_law(guide, gaussian)


def refuse_point_mass(source: DrawSource) -> None:
    """A guide needs a density at each continuous site, or its ELBO is minus infinity."""
    sites, structure = source.draw(np.random.default_rng(0), _N_PROBES), source.structure

    def is_fixed(name: str) -> np.ndarray:
        """For each entry. A point that the mask switches on and off takes two values."""
        return (np.diff(np.sort(sites[name], axis=0), axis=0) != 0).sum(0) < 2

    slabs = [network.site("slab") for network in structure.networks]
    # Some entries of a constrained latent, such as a triangular matrix, are always constant.
    points = [name for name in slabs if is_fixed(name).any()]
    points += [latent.name for latent in structure.latents if is_fixed(latent.name).all()]
    if points:
        raise InputError(
            f"The guide is a point mass at {points}, as AutoDelta is. A point has no spread and "
            "an infinite KL from the prior, so it has no ELBO. Use AutoLaplaceApproximation or "
            "AutoNormal, or predict from the point with numpyro.infer.Predictive."
        )

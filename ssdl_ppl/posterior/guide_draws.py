"""Fresh draws from a fitted guide: a `SpikeSlabGuide`, or one that the user wrote."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from ssdl_ppl._runtime.compiling import handler_lock
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Array, Model, Sites
from ssdl_ppl.errors import InputError
from ssdl_ppl.guides.exact_law import FittedLaw, IndependentLaw
from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
from ssdl_ppl.io.storage import Record
from ssdl_ppl.models.all_rows import all_rows
from ssdl_ppl.models.problem import Problem, log_terms
from ssdl_ppl.models.slabs.base import SlabFactors
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.source import DrawSource
from ssdl_ppl.posterior.stored_draws import StoredDraws
from ssdl_ppl.posterior.thinning import evenly_spread

_SAVED_DRAWS = 4000
"""Of a user's guide. They give a probability a standard error below 0.01."""


class GuideDraws(DrawSource):
    """From the exact law of a `SpikeSlabGuide`, which also gives its inclusion and KL."""

    def __init__(
        self, structure: Structure, guide: SpikeSlabGuide, params: Mapping[str, Array]
    ) -> None:
        super().__init__(structure, jax.tree.map(np.asarray, dict(params)))
        self.guide, self.factorised = guide, guide.build(structure)

    @cached_property
    def laws(self) -> list[FittedLaw]:
        return self.factorised.fitted_laws(self.params)

    @cached_property
    def inclusion_probability(self) -> np.ndarray:
        return np.concatenate([law.inclusion for law in self.laws])

    @property
    def kl(self) -> float:
        return sum(law.kl for law in self.laws)

    def slab_factors(self) -> SlabFactors:
        """Of a guide with one network and a conditional Bernoulli mask."""
        (law,) = self.laws
        assert isinstance(law, IndependentLaw)
        return law.slab

    def draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        sites = {}
        for network, law in zip(self.structure.networks, self.laws, strict=True):
            active, shape = law.draw(rng, n_draws), (n_draws, network.n_coefficients)
            sites[network.site("mask")] = active.over(np.zeros(shape, np.int32), 1)
            inactive = network.slab.draw(rng, shape) if whole_slab else np.zeros(shape)
            sites[network.site("slab")] = active.over(inactive)
        return sites | self._draw_latents(rng, n_draws)

    def _draw_latents(self, rng: np.random.Generator, n_draws: int) -> Sites:
        sites, normals = {}, self.factorised.latent_normals(self.params, rng, n_draws)
        for (factor, own), normal in zip(
            self.factorised.by_latent(self.params), normals, strict=True
        ):
            sites[factor.latent.name] = np.asarray(factor.value(own, normal), float)
        return sites

    def _draw_masks(self, rng: np.random.Generator, n_draws: int) -> Sites:
        masks = {
            network.site("mask"): law.draw(rng, n_draws).over(
                np.zeros((n_draws, network.n_coefficients), bool), True
            )
            for network, law in zip(self.structure.networks, self.laws, strict=True)
        }
        has_gates = any(network.gates for network in self.structure.networks)
        return masks | self._draw_latents(rng, n_draws) if has_gates else masks

    def to_record(self) -> Record:
        family = {"mask": self.guide.mask, "covariance": self.guide.covariance}
        return {"guide": family, "params": self.params}


class RefinedGuideDraws(GuideDraws):
    """Only in files of format 2: a guide's single mask, with values that a chain drew given it.

    `draws` has the active `values`, of shape (draws, S), and the likelihood's latents.
    """

    def __init__(self, start: GuideDraws, draws: Sites) -> None:
        super().__init__(start.structure, start.guide, start.params)
        self.draws = draws

    def convergence_problem(self) -> str | None:
        """The guide only started the chain, so what matters is that the chain has moved."""
        if (n_moves := np.diff(self.draws["values"], axis=0).any(1).sum()) >= 8:
            return None
        return f"The chain that refines the guide moved only {n_moves} time(s). Raise n_steps."

    def draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        sites = super().draw(rng, n_draws, whole_slab=whole_slab)
        chosen = evenly_spread(rng, len(self.draws["values"]), n_draws)
        drawn = {name: values[chosen].astype(float) for name, values in self.draws.items()}
        sites["slab"][:, self.inclusion_probability > 0.5] = drawn.pop("values")
        return sites | drawn

    def to_record(self) -> Record:
        return super().to_record() | {"draws": self.draws}


class CustomGuideDraws(DrawSource):
    """From running a user's guide. A guide is code, so a file holds draws in its place."""

    def __init__(
        self, structure: Structure, problem: Problem, guide: Model, params: Mapping[str, Array]
    ) -> None:
        super().__init__(structure, params)
        self.guide, self._problem = guide, problem

    def log_weights(self, rng: np.random.Generator, n_draws: int) -> np.ndarray:
        """log p - log q of fresh draws, whose mean is the ELBO."""
        return self._map(self._log_weight, rng, n_draws)

    def _run_guide(self, key: jax.Array) -> tuple[dict[str, jax.Array], jax.Array]:
        guide = handlers.substitute(handlers.seed(all_rows(self.guide), key), self.params)
        trace = handlers.trace(guide).get_trace(*self._problem.args, **self._problem.kwargs)
        sites = {name: trace[name]["value"] for name in self.structure.site_names if name in trace}
        for network in self.structure.networks:
            if network.n_active == network.n_coefficients:
                sites.setdefault(network.site("mask"), jnp.ones(network.n_coefficients, int))
        if missing := [name for name in self.structure.site_names if name not in sites]:
            raise InputError(f"The guide does not sample the model's site(s) {missing}.")
        return sites, jnp.add(*log_terms(trace))

    def _log_weight(self, key: jax.Array) -> jax.Array:
        sites, log_q = self._run_guide(key)
        log_p = jnp.add(*log_terms(self._problem.trace(self.params | sites)[0]))
        for network in self.structure.networks:
            log_p += network.mask_prior().log_prob(sites[network.site("mask")])
            log_p += network.slab_prior().log_prob(sites[network.site("slab")])
        return log_p - log_q

    def _map(
        self, function: Callable[[jax.Array], object], rng: np.random.Generator, n: int
    ) -> Any:
        """`function` of `n` fresh keys, stacked, as NumPy arrays in the same tree."""
        keys = jax.random.split(jax.random.key(rng.integers(2**31)), n)
        with handler_lock, full_precision():
            return jax.device_get(jax.lax.map(function, keys))

    def draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        return self._map(lambda key: self._run_guide(key)[0], rng, n_draws)

    def to_record(self) -> Record:
        return StoredDraws(self.structure, *self.chains(_SAVED_DRAWS, 0), self.params).to_record()

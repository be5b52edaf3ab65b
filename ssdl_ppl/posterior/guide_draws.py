"""Fresh draws from a fitted guide: a `SpikeSlabGuide`, a mixture, or one that the user wrote."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers

from ssdl_ppl._runtime.compiling import handler_lock
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Array, Model, Record, Sites
from ssdl_ppl.errors import InputError
from ssdl_ppl.guides.exact_law import FittedLaw, IndependentLaw
from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
from ssdl_ppl.models.all_rows import all_rows
from ssdl_ppl.models.problem import Problem, log_terms
from ssdl_ppl.models.slabs.base import SlabFactors
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.source import DrawSource
from ssdl_ppl.posterior.stored_draws import StoredDraws

_SAVED_DRAWS = 4000
"""Of a user's guide. They give a probability a standard error below 0.01."""


class GuideDraws(DrawSource):
    """From the exact law of a `SpikeSlabGuide`, which also gives its inclusion and KL."""

    def __init__(
        self, structure: Structure, guide: SpikeSlabGuide, params: Mapping[str, Array]
    ) -> None:
        super().__init__(structure, jax.tree.map(np.asarray, dict(params)))
        self.guide, self.factorised = guide, guide.build(structure)

    @property
    def label(self) -> str:
        return f"{self.guide.mask}/{self.guide.covariance}"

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
        return self.latents_at(self.factorised.latent_normals(self.params, rng, n_draws))

    def latents_at(self, normals: Sequence[np.ndarray]) -> Sites:
        pairs = zip(self.factorised.by_latent(self.params), normals, strict=True)
        return {x.latent.name: np.asarray(x.value(own, z), float) for (x, own), z in pairs}

    @property
    def components(self) -> list["GuideDraws"]:
        return [self]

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


class StandIn(SpikeSlabGuide):
    """A fitted guide's family, whose call draws from the whole fit instead, for `Predictive`."""

    def __init__(self, family: SpikeSlabGuide, draw: Model) -> None:
        vars(self).update(vars(family), _draw=draw)

    def __call__(self, *args: object, **kwargs: object) -> None:
        vars(self)["_draw"](*args, **kwargs)


class MixtureDraws(DrawSource):
    """The components are of one family, and the heaviest is first."""

    def __init__(self, components: Sequence[GuideDraws], weights: np.ndarray) -> None:
        super().__init__(components[0].structure, components[0].params)
        self.components, self.weights = list(components), weights

    @property
    def label(self) -> str:
        return f"mixture of {self.components[0].label}"

    @property
    def kl(self) -> float:
        return float(self.weights @ [component.kl for component in self.components])

    @cached_property
    def inclusion_probability(self) -> np.ndarray:
        return self.weights @ [component.inclusion_probability for component in self.components]

    def draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        counts = zip(self.components, rng.multinomial(n_draws, self.weights), strict=True)
        parts = [own.draw(rng, count, whole_slab=whole_slab) for own, count in counts if count]
        order = rng.permutation(n_draws)
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}

    @property
    def guide(self) -> SpikeSlabGuide:
        return StandIn(self.components[0].guide, self._draw_component)

    def _draw_component(self, *args: object, **kwargs: object) -> None:
        chosen = jax.random.choice(numpyro.prng_key(), len(self.weights), p=self.weights)
        stacked = jax.tree.map(lambda *x: jnp.stack(x), *(own.params for own in self.components))
        # Hidden, so that `Predictive` does not put the first component's parameters in their place.
        with (
            handlers.block(hide=list(stacked)),
            handlers.substitute(data={name: x[chosen] for name, x in stacked.items()}),
        ):
            self.components[0].guide(*args, **kwargs)

    def to_record(self) -> Record:
        others = [component.params for component in self.components[1:]]
        return self.components[0].to_record() | {"other_params": others, "weights": self.weights}

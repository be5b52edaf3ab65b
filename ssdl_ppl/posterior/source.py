"""Where a posterior's draws come from: a guide (`guide_draws`) or a store (`stored_draws`)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property

import jax
import numpy as np

from ssdl_ppl._runtime.types import Array, Record, Sites
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.network import Network
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.quantities import Quantity, at_each_draw, deterministic_of

_BLOCK_ENTRIES = 2**22
"""Draws are made in blocks of about this many numbers, which bounds the memory."""


class DrawSource(ABC):
    """Subclasses say how to draw, and replace a Monte Carlo average where they know better."""

    n_chains = 1

    def __init__(self, structure: Structure, params: Mapping[str, Array] | None = None) -> None:
        """`params` holds the values of any `numpyro.param` sites, the guide's or the model's."""
        self.structure, self.params = structure, dict(params or {})

    @abstractmethod
    def draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        """Joint draws. Without `whole_slab`, the inactive slab entries may hold anything."""

    @abstractmethod
    def to_record(self) -> Record: ...

    def chains(self, n_draws: int | None, seed: int) -> tuple[Sites, Sites]:
        """Draws and sampler statistics with leading axes (chain, draw)."""
        sites = self.draw(np.random.default_rng(seed), n_draws or 1000)
        return {name: values[None] for name, values in sites.items()}, {}

    @cached_property
    def inclusion_probability(self) -> np.ndarray:
        names = [network.site("mask") for network in self.structure.networks]
        return self._mask_average(lambda sites: np.hstack([sites[name] for name in names]))

    @property
    def _alike_networks(self) -> tuple[Network, ...]:
        networks = self.structure.networks
        if len({network.architecture.n_features for network in networks}) > 1:
            raise InputError("feature_inclusion needs all the networks to take the same inputs.")
        return networks

    @cached_property
    def feature_inclusion(self) -> np.ndarray:
        networks = self._alike_networks
        shape = networks[0].architecture
        if len(networks) == 1 and not (shape.hidden or shape.n_terms or networks[0].gates):
            ((weights, _),) = shape.layers(self.inclusion_probability)
            if weights.shape[1] == 1:
                return weights[:, 0]
        return self._mask_average(self._is_connected)

    def evaluate(self, quantity: Quantity, problem: Problem, sites: Sites) -> np.ndarray:
        """`quantity(problem, draw)` for each draw in `sites`."""
        values = np.asarray(at_each_draw(quantity, problem, self.params, sites))
        return values.astype(float) if values.dtype.kind == "f" else values

    def deterministic(self, problem: Problem, sites: Sites) -> Sites:
        """A `SparseBNN` has none but f."""
        if type(problem.model) is SparseBNN:
            return {}
        return jax.device_get(at_each_draw(deterministic_of, problem, self.params, sites))

    def connection_draws(self) -> np.ndarray:
        """Whether each input is used, as (chains, draws, inputs)."""
        rng = np.random.default_rng(0)
        blocks = (self._draw_masks(rng, size) for size in self.block_sizes(self._n_mask_draws))
        return np.concatenate([self._is_connected(sites) for sites in blocks])[None]

    def block_sizes(self, n_draws: int, n_rows: int = 0) -> list[int]:
        size = max(_BLOCK_ENTRIES // (self.structure.n_coefficients + n_rows), 1)
        return [min(size, n_draws - start) for start in range(0, n_draws, size)]

    def _is_connected(self, sites: Sites) -> np.ndarray:
        return np.any([network.connections(sites) for network in self.structure.networks], axis=0)

    @property
    def _n_mask_draws(self) -> int:
        return int(np.clip(1e5 / sum(net.n_active for net in self.structure.networks), 400, 8000))

    def _mask_average(self, statistic: Callable[[Sites], np.ndarray]) -> np.ndarray:
        n_draws, rng = self._n_mask_draws, np.random.default_rng(0)
        blocks = (self._draw_masks(rng, size) for size in self.block_sizes(n_draws))
        return np.asarray(sum(statistic(sites).sum(0) for sites in blocks)) / n_draws

    def _draw_masks(self, rng: np.random.Generator, n_draws: int) -> Sites:
        return self.draw(rng, n_draws, whole_slab=False)

"""Draws that a sampler has left: whole, or without what lies behind closed gates."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Array, Record, Sites
from ssdl_ppl.distributions.flat_top import unthresholded
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.network import Network
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.source import DrawSource

LIVE_ROLES = ("slab", "strengths", "connections")
"""The sites of a network that `LiveDraws` holds as sparse arrays."""


class StoredDraws(DrawSource):
    """Every latent site and the sampler's statistics, with leading axes (chain, draw)."""

    def __init__(
        self,
        structure: Structure,
        draws: Sites,
        sample_stats: Sites | None = None,
        params: Mapping[str, Array] | None = None,
    ) -> None:
        super().__init__(structure, params)
        self._held, self.sample_stats = draws, sample_stats or {}
        self.n_chains, self._length = next(iter((sample_stats or draws).values())).shape[:2]

    @property
    def draws(self) -> Sites:
        return self._held

    @cached_property
    def _by_mask(self) -> np.ndarray:
        sites = pooled(self.draws)
        masks = np.hstack([sites[network.site("mask")] for network in self.structure.networks])
        return np.lexsort(np.packbits(masks != 0, axis=1).T)

    def draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        # Even steps through the draws, sorted by mask, give each mask very nearly its true share.
        chosen = self._by_mask[evenly_spread(rng, len(self._by_mask), n_draws)]
        return self._sites(chosen, rng)

    def chains(self, n_draws: int | None, seed: int) -> tuple[Sites, Sites]:
        kept = thinned(self._length, n_draws)
        numbers = self._numbers[:, kept]
        sites = self._sites(numbers.ravel(), np.random.default_rng(seed))
        draws = {name: x.reshape(*numbers.shape, *x.shape[1:]) for name, x in sites.items()}
        return draws, {name: x[:, kept] for name, x in self.sample_stats.items()}

    def connection_draws(self) -> np.ndarray:
        return self._is_connected(self.draws)

    @property
    def _numbers(self) -> np.ndarray:
        """Each draw's place among the pooled draws, by (chain, draw)."""
        return np.arange(self.n_chains * self._length).reshape(self.n_chains, self._length)

    def _sites(self, numbers: np.ndarray, rng: np.random.Generator) -> Sites:
        return {name: values[numbers] for name, values in pooled(self._held).items()}

    def _mask_average(self, statistic: Callable[[Sites], np.ndarray]) -> np.ndarray:
        return statistic(pooled(self.draws)).mean(0)

    def to_record(self) -> Record:
        return {"draws": self.draws, "params": self.params, "sample_stats": self.sample_stats}

    @classmethod
    def from_record(cls, structure: Structure, record: Record) -> Self:
        if set(structure.site_names) != set(record["draws"]):
            raise InputError(
                f"The file holds the sites {sorted(record['draws'])}, "
                f"but the model has {sorted(structure.site_names)}."
            )
        return cls(structure, record["draws"], record["sample_stats"], record["params"])


class LiveDraws(StoredDraws):
    """What lies behind a closed gate follows its prior, and is drawn when it is asked for.

    On a wide table that is nearly every coefficient, and storing them would take gigabytes.
    """

    def __init__(
        self,
        structure: Structure,
        live: dict[str, sparse.csr_array],
        latents: Sites,
        sample_stats: Sites,
    ) -> None:
        """`live` has each network's `LIVE_ROLES`, a draw to a row."""
        super().__init__(structure, latents, sample_stats)
        self._live = live

    def of_chain(self, number: int) -> Self:
        live = {name: rows[self._numbers[number]] for name, rows in self._live.items()}
        latents, stats = (
            {name: values[[number]] for name, values in group.items()}
            for group in (self._held, self.sample_stats)
        )
        return type(self)(self.structure, live, latents, stats)

    @cached_property
    def draws(self) -> Sites:
        return self.chains(None, 0)[0]

    def draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        return self._sites(evenly_spread(rng, self._numbers.size, n_draws), rng)

    def _sites(self, numbers: np.ndarray, rng: np.random.Generator) -> Sites:
        sites = super()._sites(numbers, rng)
        for network in self.structure.networks:
            slab = self._live[network.site("slab")][numbers].toarray().astype(float)
            is_hidden = np.zeros(slab.shape, bool)
            if network.gates is not None:
                strengths = self._live[network.site("strengths")][numbers].toarray()
                sites[network.site("gate")] = network.gate_site(
                    strengths.astype(float), sites, rng.random(strengths.shape)
                )
                is_hidden = network.spread_gates(None, strengths, np) == 0
            sites |= _with_hidden(network, slab, is_hidden, rng)
        return sites

    def _mask_average(self, statistic: Callable[[Sites], np.ndarray]) -> np.ndarray:
        rng, numbers = np.random.default_rng(0), self._numbers.ravel()
        blocks = np.array_split(numbers, len(self.block_sizes(len(numbers))))
        counts = [statistic(self._sites(block, rng)).sum(0) for block in blocks]
        return np.sum(counts, axis=0) / len(numbers)

    def connection_draws(self) -> np.ndarray:
        used = [self._live[own.site("connections")].toarray() for own in self._alike_networks]
        return np.any(used, axis=0).reshape(*self._numbers.shape, -1)

    @cached_property
    def feature_inclusion(self) -> np.ndarray:
        return self.connection_draws().mean((0, 1))

    def to_record(self) -> Record:
        live = {
            name: [rows.data, rows.indices, rows.indptr, rows.shape[1]]
            for name, rows in self._live.items()
        }
        return {"held": live, "latents": self._held, "sample_stats": self.sample_stats}

    @classmethod
    def from_record(cls, structure: Structure, record: Record) -> Self:
        live = {
            name: sparse.csr_array((data, indices, ends), (len(ends) - 1, width))
            for name, (data, indices, ends, width) in record["held"].items()
        }
        return cls(structure, live, record["latents"], record["sample_stats"])


def _with_hidden(
    network: Network, slab: np.ndarray, is_hidden: np.ndarray, rng: np.random.Generator
) -> Sites:
    """The sites of the coefficients, with those that are hidden behind closed gates drawn."""
    mask, fresh, site = slab != 0, network.slab.draw(rng, slab.shape), network.site
    if network.active_share is None:
        for own, places in zip(mask, map(np.flatnonzero, is_hidden), strict=True):
            count = min(network.n_active - own.sum(), len(places))
            own[rng.choice(places, count, replace=False, shuffle=False)] = True
        return {site("mask"): mask.astype(np.int32), site("slab"): np.where(slab != 0, slab, fresh)}
    slab = np.where(is_hidden & (rng.random(slab.shape) < network.active_share), fresh, slab)
    whole = unthresholded(slab, np.asarray(network.half_width, float), rng.random(slab.shape), np)
    return {
        site("mask"): (slab != 0).astype(np.int32),
        site("slab"): slab,
        site("unthresholded"): whole,
    }


def pooled(chains: Sites) -> Sites:
    """Draws with leading axes (chain, draw), on one axis."""
    return {name: values.reshape(-1, *values.shape[2:]) for name, values in chains.items()}


def evenly_spread(rng: np.random.Generator, n_held: int, n_draws: int) -> np.ndarray:
    """Positions at even steps through the held draws, from a random start, shuffled."""
    steps = (rng.random() + np.arange(n_draws)) * n_held / n_draws
    return rng.permutation(steps.astype(int))


def thinned(n_held: int, n_draws: int | None) -> np.ndarray:
    """At most `n_draws` positions, at even steps through a chain."""
    n_kept = n_held if n_draws is None else min(checks.whole_number("n_draws", n_draws), n_held)
    return np.arange(n_kept) * n_held // n_kept

"""Draws that a sampler has left: whole, or without what lies behind closed gates."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ssdl_ppl._runtime.types import Array, Sites
from ssdl_ppl.errors import InputError
from ssdl_ppl.io.storage import Record
from ssdl_ppl.models.gates import draw_gate_site
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.source import DrawSource
from ssdl_ppl.posterior.thinning import evenly_spread, pooled, thinned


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


class GatedDraws(StoredDraws):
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
        """`live` has the `slab`, the gates' `strengths` and the `connections`, a draw to a row."""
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
        (network,) = self.structure.networks
        assert network.gates is not None
        sites = super()._sites(numbers, rng)
        slab, strengths = (self._live[name][numbers].toarray() for name in ("slab", "strengths"))
        gate_of = network.gates.gate_of(network.architecture.n_features)
        gate_of = np.append(gate_of, -1)[network.architecture.input_of()]
        mask = (slab != 0).astype(np.int32)
        for own, is_closed in zip(mask, strengths == 0, strict=True):
            places = np.flatnonzero(np.append(is_closed, False)[gate_of])
            count = min(network.n_active - own.sum(), len(places))
            own[rng.choice(places, count, replace=False, shuffle=False)] = 1
        share = network.gates.share or sites["gate_share"][:, None]
        return sites | {
            "mask": mask,
            "slab": np.where(slab != 0, slab, network.slab.draw(rng, slab.shape)),
            "gate": draw_gate_site(strengths, share, rng),
        }

    def _mask_average(self, statistic: Callable[[Sites], np.ndarray]) -> np.ndarray:
        rng, numbers = np.random.default_rng(0), self._numbers.ravel()
        blocks = np.array_split(numbers, len(self.block_sizes(len(numbers))))
        counts = [statistic(self._sites(block, rng)).sum(0) for block in blocks]
        return np.sum(counts, axis=0) / len(numbers)

    def connection_draws(self) -> np.ndarray:
        return self._live["connections"].toarray().reshape(*self._numbers.shape, -1)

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

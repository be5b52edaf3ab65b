"""A posterior that is a fixed set of draws."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Model, Sites
from ssdl_ppl.errors import InputError
from ssdl_ppl.io.storage import Record
from ssdl_ppl.models.records import FitContext
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.quantities import pooled


def evenly_spread(rng: np.random.Generator, n_held: int, n_draws: int) -> np.ndarray:
    """Positions at even steps through the held draws, from a random start, shuffled."""
    steps = (rng.random() + np.arange(n_draws)) * n_held / n_draws
    return rng.permutation(steps.astype(int))


def thinned(n_held: int, n_draws: int | None) -> np.ndarray:
    """At most `n_draws` positions, at even steps through a chain."""
    n_kept = n_held if n_draws is None else min(checks.whole_number("n_draws", n_draws), n_held)
    return np.arange(n_kept) * n_held // n_kept


class SampledPosterior(Posterior):
    """Holds `draws`: every latent site, with leading axes (chain, draw)."""

    kind = "sampled"

    def __init__(
        self,
        setting: FitContext,
        structure: Structure,
        draws: Sites,
        *,
        seed: int | None,
        seconds: float,
        params: dict[str, Any] | None = None,
        elbo: tuple[float, float] | None = None,
        sample_stats: Sites | None = None,
    ) -> None:
        super().__init__(setting, structure, seed, seconds)
        self.draws, self.params, self.sample_stats = draws, params or {}, sample_stats or {}
        if elbo is not None:
            self.elbo, self.elbo_se = elbo

    @cached_property
    def pooled(self) -> Sites:
        """The draws of all chains on one axis."""
        return pooled(self.draws)

    @cached_property
    def _by_mask(self) -> np.ndarray:
        masks = np.hstack([self.pooled[net.site("mask")] for net in self.structure.networks])
        return np.lexsort(np.packbits(masks != 0, axis=1).T)

    def _draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        # Even steps through the draws, sorted by mask, give each mask very nearly its true share.
        chosen = self._by_mask[evenly_spread(rng, len(self._by_mask), n_draws)]
        return {name: values[chosen] for name, values in self.pooled.items()}

    def chains(self, n_draws: int | None = None, seed: int = 0) -> tuple[Sites, Sites]:
        kept = thinned(next(iter(self.draws.values())).shape[1], n_draws)
        draws, stats = (
            {name: x[:, kept] for name, x in group.items()}
            for group in (self.draws, self.sample_stats)
        )
        return draws, stats

    def connection_draws(self) -> np.ndarray:
        return np.any(self.connections(self.draws), axis=0)

    def _mask_average(self, statistic: Callable[[Sites], np.ndarray]) -> np.ndarray:
        return statistic(self.pooled).mean(0)

    def _point_estimates(self) -> dict[str, Any]:
        return self.params

    def to_record(self) -> Record:
        elbo = [self.elbo, self.elbo_se] if hasattr(self, "elbo") else None
        return self._shared_record() | {
            "draws": self.draws,
            "params": self.params,
            "elbo": elbo,
            "sample_stats": self.sample_stats,
        }

    @classmethod
    def from_record(cls, record: Record, model: Model | None) -> Self:
        setting = FitContext.from_record(record["setting"], model)
        structure = setting.blank_problem().structure()
        if set(structure.site_names) != set(record["draws"]):
            raise InputError(
                f"The file holds the sites {sorted(record['draws'])}, "
                f"but the model has {sorted(structure.site_names)}."
            )
        names = ("draws", "seed", "seconds", "params", "elbo", "sample_stats")
        return cls(setting, structure, **{name: record.get(name) for name in names})  # type: ignore[arg-type]

"""Draws of a gated network, held without the coefficients that are behind closed gates."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from ssdl_ppl._runtime.types import Model, Sites
from ssdl_ppl.io.storage import Record
from ssdl_ppl.models.gates import draw_gate_site
from ssdl_ppl.models.records import FitContext
from ssdl_ppl.posterior.chains import MCMCPosterior
from ssdl_ppl.posterior.diagnostics import Diagnostics
from ssdl_ppl.posterior.guide_draws import VariationalPosterior
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.quantities import pooled
from ssdl_ppl.posterior.stored_draws import evenly_spread, thinned

_OF_THE_GUIDE = ("elbo", "elbo_se", "kl", "history", "guide", "params", "training")


class GatedPosterior(MCMCPosterior):
    """What lies behind a closed gate follows its prior, and is drawn when it is asked for.

    Attributes
    ----------
    variational : VariationalPosterior
        Only in an estimator's member: the guide that its chain started from. The member has that
        guide's `elbo`, `kl`, `history` and `params` too.
    """

    kind = "gated"
    variational: VariationalPosterior

    def __init__(
        self,
        setting: FitContext,
        held: dict[str, sparse.csr_array],
        latents: Sites,
        sample_stats: Sites,
        diagnostics: Diagnostics,
        seed: int | None,
        seconds: float,
    ) -> None:
        """`held` has the live `slab`, the `strengths` and the `connections`, a draw to a row."""
        Posterior.__init__(self, setting, setting.blank_problem().structure(), seed, seconds)
        self.held, self.latents = held, latents
        self.sample_stats, self.diagnostics = sample_stats, diagnostics

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_GUIDE and "variational" in vars(self):
            return getattr(self.variational, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def label(self) -> str:
        return MCMCPosterior.kind

    @property
    def _numbers(self) -> np.ndarray:
        """Of the held rows, by (chain, draw)."""
        shape = self.sample_stats["energy"].shape
        return np.arange(np.prod(shape)).reshape(shape)

    def of_chain(self, number: int, start: VariationalPosterior) -> Self:
        """One chain alone. It keeps the diagnostics of them all."""
        held = {name: rows[self._numbers[number]] for name, rows in self.held.items()}
        latents, stats = (
            {name: values[[number]] for name, values in group.items()}
            for group in (self.latents, self.sample_stats)
        )
        own = type(self)(
            self.setting, held, latents, stats, self.diagnostics, self.seed, self.seconds
        )
        own.variational = start
        return own

    @cached_property
    def draws(self) -> Sites:  # type: ignore[override]
        return self.chains()[0]

    def chains(self, n_draws: int | None = None, seed: int = 0) -> tuple[Sites, Sites]:
        kept = thinned(self._numbers.shape[1], n_draws)
        numbers = self._numbers[:, kept]
        sites = self._sites(numbers.ravel(), np.random.default_rng(seed))
        draws = {name: x.reshape(*numbers.shape, *x.shape[1:]) for name, x in sites.items()}
        return draws, {name: x[:, kept] for name, x in self.sample_stats.items()}

    def _draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        return self._sites(evenly_spread(rng, self._numbers.size, n_draws), rng)

    def _sites(self, numbers: np.ndarray, rng: np.random.Generator) -> Sites:
        (network,) = self.structure.networks
        assert network.gates is not None
        sites = {name: values[numbers] for name, values in pooled(self.latents).items()}
        slab, strengths = (self.held[name][numbers].toarray() for name in ("slab", "strengths"))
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
        blocks = np.array_split(numbers, len(self._blocks(len(numbers))))
        counts = [statistic(self._sites(block, rng)).sum(0) for block in blocks]
        return np.sum(counts, axis=0) / len(numbers)

    def connection_draws(self) -> np.ndarray:
        return self.held["connections"].toarray().reshape(*self._numbers.shape, -1)

    @cached_property
    def feature_inclusion(self) -> np.ndarray:
        return self.connection_draws().mean((0, 1))

    def _point_estimates(self) -> dict[str, Any]:
        return {}

    def to_record(self) -> Record:
        return self._shared_record() | {
            "held": {
                name: [rows.data, rows.indices, rows.indptr, rows.shape[1]]
                for name, rows in self.held.items()
            },
            "latents": self.latents,
            "sample_stats": self.sample_stats,
            "diagnostics": asdict(self.diagnostics),
            "variational": self.variational.to_record() if "variational" in vars(self) else None,
        }

    @classmethod
    def from_record(cls, record: Record, model: Model | None) -> Self:
        held = {
            name: sparse.csr_array((data, indices, ends), (len(ends) - 1, width))
            for name, (data, indices, ends, width) in record["held"].items()
        }
        self = cls(
            FitContext.from_record(record["setting"], model),
            held,
            record["latents"],
            record["sample_stats"],
            Diagnostics(**record["diagnostics"]),
            record["seed"],
            record["seconds"],
        )
        if record["variational"] is not None:
            self.variational = VariationalPosterior.from_record(record["variational"], None)
        return self

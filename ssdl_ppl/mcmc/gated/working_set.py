"""The columns that a block of transitions works on, so that its cost follows the open gates.

A layout's permanent gates are in every working set. The other slots rotate: they go to the
remaining open gates, and to closed ones drawn uniformly. The chance of that draw is part of the
density, so the posterior stays exact whichever gates are permanent.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import betaln, gammaln

from ssdl_ppl.mcmc.gated.density import HostPoint, Slots
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.gates import InputGates


@dataclass(frozen=True)
class WorkingSetSettings:
    """How large a working set is, and which of its gates are exchanged."""

    least_width: int = 24
    """Slots at first. More slow every gradient; fewer are sooner outgrown, which recompiles."""
    n_rotating: int = 8
    """More rotating gates search the table faster, and leave fewer permanent slots."""
    most_whole_cells: int = 30_000
    """A table this small is taken whole, up to four times `least_width` columns."""
    largest_rotating: int = 4
    """A gate with more columns is permanent, since every rotating place must fit it."""
    least_correlation: float = 0.4
    """An exchange between less correlated columns would seldom be accepted."""
    most_exchanges: int = 8
    """In each transition. Each evaluates the likelihood once."""


SETTINGS = WorkingSetSettings()


def first_width(n_rows: int, n_features: int) -> int:
    """A small table is taken whole, since outgrowing a working set costs a compilation."""
    least = SETTINGS.least_width
    is_whole = n_features <= 1.5 * least or n_rows * n_features <= SETTINGS.most_whole_cells
    return n_features if is_whole and n_features <= 4 * least else least


@dataclass(frozen=True)
class Layout:
    """Which gates are permanent, how many rotate, and how many slots hold their columns."""

    model: SparseBNN
    members: list[np.ndarray]
    """The columns of each gate."""
    permanent: np.ndarray
    width: int
    n_rotating: int

    @classmethod
    def of(cls, model: SparseBNN, needed: np.ndarray, score: np.ndarray, least: int) -> Self:
        """The `needed` gates are permanent, in at least `least` slots. Spare ones go by `score`."""
        assert model.gates is not None
        gate_of = model.gates.gate_of(model.n_features)
        sizes = np.bincount(gate_of)
        members = np.split(np.argsort(gate_of, kind="stable"), np.cumsum(sizes)[:-1])
        needed = needed | (sizes > SETTINGS.largest_rotating)
        if model.levels is not None:
            needed[gate_of[list(model.levels.inputs)]] = True
        reserved = SETTINGS.n_rotating * sizes[~needed].max(initial=0)
        width = least
        while width < sizes @ needed + reserved:
            width *= 2
        if model.n_features <= 1.5 * width:
            # Each width is a compilation, so similar tables share one.
            width = model.n_features if model.n_features < 3 else -(-model.n_features // 4) * 4
            return cls(model, members, np.arange(len(sizes)), width, 0)
        order = np.lexsort((-score, ~needed))
        permanent = np.sort(order[np.cumsum(sizes[order]) <= width - reserved])
        n_rotating = min(SETTINGS.n_rotating, len(sizes) - len(permanent))
        return cls(model, members, permanent, width, n_rotating)

    @cached_property
    def pool(self) -> np.ndarray:
        """The gates that the rotating ones are drawn from."""
        return np.setdiff1d(np.arange(len(self.members)), self.permanent)

    @cached_property
    def narrow(self) -> SparseBNN:
        """The model with an input for each slot."""
        return replace(
            self.model, n_features=self.width, n_active=1, gates=InputGates(), levels=None
        )

    def log_prior(self) -> np.ndarray:
        gates, n_gates = self.model.gates, len(self.members)
        assert gates is not None
        n_open = np.arange(self.width + 1).clip(max=n_gates)
        if gates.share is not None:
            return n_open * np.log(gates.share / (1 - gates.share))
        a, b = gates.share_counts(self.model.n_features)
        return betaln(a + n_open, b + n_gates - n_open)

    def log_draw_chance(self) -> np.ndarray:
        """log 1 / C(pool - k, rotating - k) for k open rotating gates, up to a constant."""
        n_open = np.arange(self.width + 1).clip(max=self.n_rotating)
        values = gammaln(self.n_rotating - n_open + 1) - gammaln(len(self.pool) - n_open + 1)
        return values - values[0]

    def draw_working_set(
        self, is_open: np.ndarray, sample: np.ndarray, rng: np.random.Generator
    ) -> "WorkingSet":
        """The permanent gates, the open ones of the pool, and closed ones at random."""
        sort_keys = rng.random(len(self.pool)) - is_open[self.pool]
        rotating = self.pool[np.argsort(sort_keys)[: self.n_rotating]]
        # Shuffled, because the slots must not tell which of them are open.
        return WorkingSet(self, np.append(self.permanent, rng.permutation(rotating)), sample)


class WorkingSet:
    """Some gates, laid out in slots. `sample` holds rows from which to take correlations."""

    def __init__(self, layout: Layout, gates: np.ndarray, sample: np.ndarray) -> None:
        self.gates, self.narrow = gates, layout.narrow
        self._sizes = np.array([len(layout.members[gate]) for gate in gates])
        self.columns = np.concatenate([layout.members[gate] for gate in gates])
        self.first_slots = np.cumsum(self._sizes) - self._sizes
        gate_slot, slots = np.arange(layout.width), np.arange(layout.width)
        gate_slot[: len(self.columns)] = np.repeat(self.first_slots, self._sizes)
        n_permanent = self._sizes[: len(layout.permanent)].sum()
        slot_of = self.narrow.architecture.input_of()
        is_real = (slot_of < len(self.columns)) | (slot_of == layout.width)
        self.is_permanent = (slot_of < n_permanent) | (slot_of == layout.width)
        self.slots = Slots(
            gate_slot, is_real, slots >= n_permanent, layout.log_prior(), layout.log_draw_chance()
        )
        if (levels := layout.model.levels) is not None:
            of_levels = (self.columns == np.array(levels.inputs)[:, None]).argmax(1)
            self.slots = self.slots._replace(of_levels=of_levels)
        whole = layout.model.architecture
        self.padded_columns = np.resize(self.columns, layout.width)
        units = [self.padded_columns, *map(np.arange, whole.widths[1:])]
        self.positions = whole.restricted(units)[1]
        self._pairs, self._chances = self._correlated(sample[:, self.columns[self.first_slots]])

    def _correlated(self, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows (first slot, second slot, sign), and how often each pair deserves an exchange."""
        correlation = sample.T @ sample
        is_alike = np.abs(correlation) > SETTINGS.least_correlation
        is_alike &= self._sizes == self._sizes[:, None]
        first, second = np.nonzero(np.triu(is_alike, 1))
        own = correlation[first, second]
        pairs = np.column_stack([self.first_slots[first], self.first_slots[second], np.sign(own)])
        return pairs.astype(int), own**4 / (own**4).sum()

    def draw_pairs(self, rng: np.random.Generator) -> list[list[int]]:
        if not len(self._pairs):
            return []
        count = min(len(self._pairs), SETTINGS.most_exchanges)
        pairs = self._pairs[rng.choice(len(self._pairs), count, p=self._chances)]
        # Some pair a gate with itself, or identical columns would make the chain periodic.
        is_alone = rng.random(count) < 0.2
        pairs[is_alone, 1] = pairs[is_alone, 0]
        pairs[pairs[:, 0] == pairs[:, 1], 2] = 1
        return pairs.tolist()

    def narrowed(self, whole: HostPoint) -> HostPoint:
        strengths = np.zeros(self.narrow.n_features)
        strengths[self.first_slots] = whole.strengths[self.gates]
        mask = whole.mask[self.positions] & self.slots.is_real
        return whole._replace(mask=mask, slab=whole.slab[self.positions], strengths=strengths)

    def widened(self, narrow: HostPoint, whole: HostPoint) -> HostPoint:
        mask, slab, strengths = whole.mask.copy(), whole.slab.copy(), whole.strengths.copy()
        is_real = self.slots.is_real
        mask[self.positions[is_real]] = narrow.mask[is_real]
        slab[self.positions[is_real]] = narrow.slab[is_real]
        strengths[self.gates] = narrow.strengths[self.first_slots]
        return narrow._replace(mask=mask, slab=slab, strengths=strengths)

"""Which inputs of a wide table a start's guide sees, and which of them it looks at first."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.tables.ranges import Ranges

_MOST_UNSCREENED = 24
"""Among this many inputs, a guide finds those that act by itself."""
_MOST_SEARCHED = 128
"""Up to this many inputs go to the guide uncut."""
_SHORTLIST_SIZE = 64
"""A longer list misses fewer inputs, and lets a guide memorise more."""
_N_LEADING = 6
"""The first inputs found, whose interactions with all others are tried. More are slower."""
_PAIRS_PER_ROUND = 3
"""The best products, each of which takes two places on the list."""
_MOST_CELLS = 4e7
"""The rows of a larger table are thinned to about this, to bound time and memory."""
_MOST_PAIR_ROWS = 2000
"""Rows for the search of all products, which costs rows × columns²."""
_BLOCK = 1024
"""Columns whose products with all others are held in memory at once."""


def shortlist(X: np.ndarray, y: np.ndarray, *, is_label: bool) -> tuple[np.ndarray, list[int]]:
    """Standardised inputs that explain y, found greedily, and those that do so beyond chance.

    An input enters by a quadratic effect of its own, by modifying that of a leading input, or by
    its product with any other. So one that acts only in threes or more can be missed.
    """
    if X.shape[1] <= _MOST_UNSCREENED:
        return np.arange(X.shape[1]), list(range(X.shape[1]))
    rows = np.arange(0, len(X), int(np.ceil(X.size / _MOST_CELLS)))
    targets = y[rows, None] == np.unique(y[rows]) if is_label else y[rows, None]
    # Clipped, so that a few far rows cannot decide.
    linear = _unit(X[rows].astype(np.float32).clip(-4, 4))
    quadratic = _unit(linear**2)
    quadratic = _unit(quadratic - linear * (linear * quadratic).sum(0))
    pursuit = _Pursuit(targets)
    ranked: list[int] = []
    clear: list[int] = []

    def add(inputs: list[int], *terms: np.ndarray) -> None:
        before = (pursuit.residual**2).sum()
        pursuit.remove(*terms)
        ranked.extend(inputs)
        # The best of all pairs reaches about this chi-square by chance.
        if len(rows) * (before - (pursuit.residual**2).sum()) > 4 * np.log(X.shape[1]) * before:
            clear.extend(inputs)

    def add_inputs(count: int, modifiers: list[np.ndarray]) -> None:
        """Each input is tried by both of its terms, times the best of the `modifiers`."""
        for _ in range(count):
            weighted = np.column_stack(modifiers) * pursuit.strongest[:, None]
            gains = sum((terms.T @ weighted) ** 2 for terms in (linear, quadratic))
            best, modifier = np.unravel_index(np.argmax(gains), np.shape(gains))
            add(
                [int(best)],
                *(terms[:, best] * modifiers[modifier] for terms in (linear, quadratic)),
            )

    alone = [np.ones_like(linear[:, 0])]
    some = slice(None, None, -(-len(rows) // _MOST_PAIR_ROWS))
    add_inputs(16, alone)
    leading = ranked[:_N_LEADING]
    for _ in range(2):
        add_inputs(
            6, [terms[:, j] * len(rows) ** 0.5 for j in leading for terms in (linear, quadratic)]
        )
        pairs = _best_pairs(linear[some], pursuit.strongest[some])
        for first, second in pairs:
            add([first, second], linear[:, first] * linear[:, second])
        leading += pairs[0]
        add_inputs(12, alone)
    if X.shape[1] <= _MOST_SEARCHED:
        return np.arange(X.shape[1]), clear
    # An input may have entered twice. Its spare place goes to the best of the rest.
    gains = sum(((terms.T @ pursuit.residual) ** 2).sum(1) for terms in (linear, quadratic))
    ranked += np.argsort(np.negative(gains)).tolist()
    return np.sort(list(dict.fromkeys(ranked))[:_SHORTLIST_SIZE]), clear


@dataclass(frozen=True)
class Shortlist:
    """A gated model on some of its inputs. They include the special ones, and those with levels."""

    model: SparseBNN
    columns: np.ndarray
    clear: list[int]

    @classmethod
    def of(
        cls, model: SparseBNN, X: np.ndarray, y: np.ndarray, given: RowArguments, without: list[int]
    ) -> Self:
        is_label = model.likelihood.target == "label"
        plain = given.plain_target(y.astype(float))[:, None]
        columns, clear = shortlist(
            X, y if is_label else Ranges.of(plain).clipped(plain)[:, 0], is_label=is_label
        )
        kept = [*(model.levels.inputs if model.levels else ()), *model.special_inputs]
        return cls(
            model, np.setdiff1d(np.union1d(columns, kept), without).astype(int), clear + kept
        )

    @property
    def is_clear(self) -> np.ndarray:
        """For each gate of the `narrow` model."""
        assert self.narrow.gates is not None
        gate_of = self.narrow.gates.gate_of(len(self.columns))
        return np.bincount(gate_of, np.isin(self.columns, self.clear)) > 0

    def inputs(self, X: np.ndarray) -> np.ndarray:
        return X[:, self.columns]

    @cached_property
    def narrow(self) -> SparseBNN:
        model, columns = self.model, self.columns
        assert model.gates is not None
        always, likely = (
            np.searchsorted(columns, own).tolist()
            for own in (model.gates.always, model.gates.likely)
        )
        groups = model.gates.gate_of(model.n_features)[columns]
        gates = replace(model.gates, groups=groups, always=always, likely=likely)
        if (monotonic := model.monotonic) is not None:
            monotonic = replace(monotonic, signs=np.take(monotonic.signs, columns))
        if (levels := model.levels) is not None:
            levels = replace(levels, inputs=np.searchsorted(columns, levels.inputs).tolist())
        return model.varied(
            n_features=len(columns), gates=gates, levels=levels, monotonic=monotonic
        )

    def widened(self, values: Sites, rng: np.random.Generator) -> Sites:
        """Values of the whole model, with the function that these of the `narrow` one give."""
        model, shape = self.model, self.model.architecture
        assert model.gates is not None
        assert self.narrow.gates is not None
        gate_of = model.gates.gate_of(model.n_features)
        gates = np.zeros(gate_of.max() + 1)
        gates[gate_of[self.columns]] = values["gate"][self.narrow.gates.gate_of(len(self.columns))]
        slab = behind_closed_gates(model, gates, rng)
        slab[shape.restricted([self.columns, *map(np.arange, shape.widths[1:])])[1]] = values[
            "unthresholded"
        ]
        return values | {"unthresholded": slab, "gate": gates}


def behind_closed_gates(
    model: SparseBNN, gates: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Slab values: a draw of their prior behind the closed gates, and 0 elsewhere."""
    assert model.active_share is not None
    is_hidden = model.network.spread_gates(None, gates, np) == 0
    is_active = rng.random(len(is_hidden)) < model.active_share
    return model.slab.draw(rng, is_hidden.shape) * (is_hidden & is_active)


def _unit(columns: np.ndarray) -> np.ndarray:
    """Centred and of length 1, or 0 where nothing but rounding is left."""
    centred = columns - columns.mean(0)
    length = np.linalg.norm(centred, axis=0)
    return centred / np.where(length > 1e-5, length, np.float32(np.inf))


class _Pursuit:
    """Orthogonal matching pursuit: the targets' least-squares residual on the terms so far."""

    def __init__(self, targets: np.ndarray) -> None:
        self.residual = (targets - targets.mean(0)).astype(np.float32)
        self._basis = np.zeros((len(targets), 0), np.float32)

    @property
    def strongest(self) -> np.ndarray:
        """Of several classes' residuals, the combination that is least explained."""
        return self.residual @ np.linalg.eigh(self.residual.T @ self.residual)[1][:, -1]

    def remove(self, *terms: np.ndarray) -> None:
        for term in terms:
            column = _unit(term[:, None])
            new = _unit(column - self._basis @ (self._basis.T @ column))
            self._basis = np.hstack([self._basis, new])
            self.residual -= new @ (new.T @ self.residual)


def _best_pairs(linear: np.ndarray, residual: np.ndarray) -> list[tuple[int, int]]:
    """The products that correlate most with `residual`, each input with its best later partner."""
    gains, partners = [], []
    for start in range(0, linear.shape[1], _BLOCK):
        weighted = linear[:, start : start + _BLOCK] * residual[:, None]
        sizes = np.triu(np.abs(weighted.T @ linear[:, start:]), 1)
        gains.append(sizes.max(1))
        partners.append(start + sizes.argmax(1))
    best = np.argsort(-np.concatenate(gains))[:_PAIRS_PER_ROUND]
    return list(zip(best, np.concatenate(partners)[best], strict=True))

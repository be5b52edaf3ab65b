"""The starts of the default fit's chains."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from ssdl_ppl._runtime.types import Sites
from ssdl_ppl._runtime.vectorising import at_once
from ssdl_ppl.mcmc.langevin.density import Density
from ssdl_ppl.mcmc.langevin.sites import free_of
from ssdl_ppl.mcmc.langevin.table import Table
from ssdl_ppl.mcmc.starts import mean_field
from ssdl_ppl.mcmc.starts.principal_components import Components
from ssdl_ppl.mcmc.starts.rare_groups import RareGroups
from ssdl_ppl.mcmc.starts.screening import Shortlist
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.structure import Structure, structure_of

_LONG_TABLE = 2000
"""With fewer rows, a signal that can be found at all is not faint, and chains are longer."""
_PILOT_DIVISOR = 3
"""The pilot guide takes this many times fewer steps than a start."""


@dataclass(frozen=True)
class Starts:
    """The guide may see other inputs than the chain does, and not the rows of rare groups."""

    view: Components | Shortlist
    groups: RareGroups
    structure: Structure
    density: Density
    n_free: int
    """The steps of a guide's free phase. A long table has more, since each reads only a batch."""
    sample: np.ndarray | None
    """Of a long table, some rows as the guide sees them."""
    faintness: float = 0.0

    @classmethod
    def of(cls, problem: Problem, n_steps: int) -> Self:
        model, X, y, given = problem.model, problem.X, problem.targets, problem.row_arguments
        assert isinstance(model, SparseBNN)
        groups = RareGroups.of(model, X, y)
        is_plain = not (groups.rows or model.special_inputs)
        components = Components.if_collinear(model, X) if is_plain else None
        if groups.rows:
            rows = np.flatnonzero(groups.is_ordinary)
            X, y, given = X[rows], y[rows], given.of_rows(rows)
        view = components or Shortlist.of(model, X, y, given, without=list(groups.rows))
        inputs, is_long = view.inputs(X), len(X) > _LONG_TABLE and model.slab.is_learned
        sample = inputs[:: -(-len(X) // _LONG_TABLE)].copy() if is_long else None
        table = Table.of(view.narrow, inputs, y, given, mean_field.BATCH_ROWS)
        structure, n_free = structure_of(view.narrow), 0.45 * n_steps * max(len(X) / 1000, 1) ** 0.5
        return cls(view, groups, structure, Density.of(structure, table), math.ceil(n_free), sample)

    def piloted(self) -> Self:
        """It compiles the guide. On a long table a short run also tells how faint the signal is."""
        n_free = 0 if self.sample is None else self.n_free // _PILOT_DIVISOR
        means = jax.device_get(
            replace(self, n_free=n_free)._fitted(self._first(np.random.default_rng(0)))[0]
        )
        if self.sample is None:
            return self
        return replace(
            self, faintness=mean_field.faintness_of(self.view.narrow, means, self.sample)
        )

    def _first(self, rng: np.random.Generator) -> tuple[Sites, np.ndarray]:
        means = mean_field.first_means(self.view.narrow, self.view.is_clear, rng, self.faintness)
        return means, rng.integers(2**32, size=2, dtype="uint32")

    def _fitted(self, first: tuple[Sites, np.ndarray]) -> Any:
        return mean_field.fitted_factors(self.density, self.structure, *first, self.n_free)

    def blank(self) -> Sites:
        """Values of the right shapes, for compiling."""
        rng = np.random.default_rng(0)
        free = jax.eval_shape(free_of, self.structure, {})
        free = {name: np.zeros(own.shape) for name, own in free.items()}
        means = mean_field.first_means(self.view.narrow, self.view.is_clear, rng)
        return free | self.view.widened(means, rng)

    def values(self, seeds: Sequence[int]) -> list[Sites]:
        """Several guides train as one vectorised program."""
        rngs, narrow = [np.random.default_rng([seed, 1]) for seed in seeds], self.view.narrow
        firsts = list(map(self._first, rngs))
        factors = (
            at_once(self._fitted, firsts) if seeds[1:] else [jax.device_get(self._fitted(*firsts))]
        )
        return [
            self.groups.put_in(self.view.widened(mean_field.drawn(narrow, means, sds, rng), rng))
            for (means, sds), rng in zip(factors, rngs, strict=True)
        ]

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


@dataclass(frozen=True)
class Starts:
    """The guide may see other inputs than the chain does, and not the rows of rare groups."""

    view: Components | Shortlist
    groups: RareGroups
    structure: Structure
    density: Density
    n_free: int
    """The steps of a guide's free phase. A long table has more, since each reads only a batch."""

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
        table = Table.of(view.narrow, view.inputs(X), y, given, mean_field.BATCH_ROWS)
        structure, n_free = structure_of(view.narrow), 0.45 * n_steps * max(len(X) / 1000, 1) ** 0.5
        return cls(view, groups, structure, Density.of(structure, table), math.ceil(n_free))

    def compile(self) -> None:
        replace(self, n_free=0).values([0])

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
        firsts = [
            (
                mean_field.first_means(narrow, self.view.is_clear, rng),
                rng.integers(2**32, size=2, dtype="uint32"),
            )
            for rng in rngs
        ]

        def fitted(first: tuple[Sites, np.ndarray]) -> Any:
            return mean_field.fitted_factors(self.density, self.structure, *first, self.n_free)

        factors = at_once(fitted, firsts) if seeds[1:] else [jax.device_get(fitted(firsts[0]))]
        return [
            self.groups.put_in(self.view.widened(mean_field.drawn(narrow, *own, rng), rng))
            for own, rng in zip(factors, rngs, strict=True)
        ]

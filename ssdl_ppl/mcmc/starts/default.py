"""The starts of the default fit's chains."""

from dataclasses import dataclass
from typing import Self

import jax
import numpy as np

from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.mcmc.langevin.density import Density
from ssdl_ppl.mcmc.langevin.sites import free_of
from ssdl_ppl.mcmc.langevin.table import Table
from ssdl_ppl.mcmc.starts import mean_field
from ssdl_ppl.mcmc.starts.principal_components import Components
from ssdl_ppl.mcmc.starts.screening import Shortlist
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.models.structure import Structure, structure_of


@dataclass(frozen=True)
class Starts:
    """On a table that is very wide or collinear, the guide sees other inputs than the chain."""

    view: Components | Shortlist
    structure: Structure
    density: Density

    @classmethod
    def of(cls, model: SparseBNN, X: np.ndarray, y: np.ndarray, given: RowArguments) -> Self:
        view = Components.if_collinear(model, X) or Shortlist.of(model, X, y, given)
        table = Table.of(view.narrow, view.inputs(X), y, given, mean_field.BATCH_ROWS)
        structure = structure_of(view.narrow)
        return cls(view, structure, Density.of(structure, table))

    def blank(self) -> Sites:
        """Values of the right shapes, for compiling."""
        rng = np.random.default_rng(0)
        free = jax.eval_shape(free_of, self.structure, {})
        free = {name: np.zeros(own.shape) for name, own in free.items()}
        return free | mean_field.first_means(self.view.model, rng)

    def values(self, seed: int, n_steps: int) -> Sites:
        rng, narrow = np.random.default_rng([seed, 1]), self.view.narrow
        means, key = (
            mean_field.first_means(narrow, rng),
            rng.integers(2**32, size=2, dtype="uint32"),
        )
        factors = mean_field.fitted_factors(self.density, self.structure, means, key, n_steps)
        return self.view.widened(mean_field.drawn(narrow, *jax.device_get(factors), rng), rng)

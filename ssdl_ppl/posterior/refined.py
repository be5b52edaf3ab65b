"""A member of an estimator in file format 2: a guide with one mask, and draws from a chain."""

import numpy as np

from ssdl_ppl._runtime.types import Model, Sites
from ssdl_ppl.io.storage import Record
from ssdl_ppl.posterior.guide_draws import VariationalPosterior
from ssdl_ppl.posterior.stored_draws import evenly_spread

_FEWEST_MOVES = 8


class RefinedPosterior(VariationalPosterior):
    """Its draws come from a chain on the tempered posterior, given the guide's single mask.

    `elbo`, `kl`, `params` and `history` are those of the exact guide, which is `variational`.

    Attributes
    ----------
    draws : dict
        `values`, of shape (draws, S), for the active coefficients in order; and the likelihood's
        latents.
    """

    kind = "refined"
    draws: Sites
    variational: VariationalPosterior

    @classmethod
    def of(cls, variational: VariationalPosterior, draws: Sites) -> "RefinedPosterior":
        self = cls.__new__(cls)
        vars(self).update(vars(variational), variational=variational, draws=draws)
        return self

    def __repr__(self) -> str:
        return f"RefinedPosterior({len(self.draws['values'])} draws from {self.variational!r})"

    @property
    def label(self) -> str:
        return self.kind

    def convergence_problem(self) -> str | None:
        """The guide only starts the chain, so what matters is that the chain has moved."""
        n_moves = np.diff(self.draws["values"], axis=0).any(1).sum()
        if n_moves >= _FEWEST_MOVES:
            return None
        return f"The chain that refines the guide moved only {n_moves} time(s). Raise n_steps."

    def _draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        sites = super()._draw(rng, n_draws, whole_slab=whole_slab)
        chosen = evenly_spread(rng, len(self.draws["values"]), n_draws)
        drawn = {name: values[chosen].astype(float) for name, values in self.draws.items()}
        sites["slab"][:, self.inclusion_probability > 0.5] = drawn.pop("values")
        return sites | drawn

    def to_record(self) -> Record:
        return self.variational.to_record() | {"draws": self.draws}

    @classmethod
    def from_record(cls, record: Record, model: Model | None) -> "RefinedPosterior":
        return cls.of(VariationalPosterior.from_record(record, model), record["draws"])

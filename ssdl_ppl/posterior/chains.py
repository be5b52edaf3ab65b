"""The result of `fit_mcmc`."""

from dataclasses import asdict
from typing import Self

from ssdl_ppl._runtime.types import Model
from ssdl_ppl.io.storage import Record
from ssdl_ppl.posterior.diagnostics import Diagnostics
from ssdl_ppl.posterior.stored_draws import SampledPosterior


class MCMCPosterior(SampledPosterior):
    """Draws from the exact posterior.

    Attributes
    ----------
    draws, sample_stats : dict of arrays with leading axes (chain, draw)
    diagnostics : Diagnostics
    """

    kind = "mcmc"
    diagnostics: Diagnostics

    def __repr__(self) -> str:
        return f"MCMCPosterior({self.diagnostics})"

    def convergence_problem(self) -> str | None:
        if self.diagnostics.converged:
            return None
        return (
            f"The chains have not converged: {'; '.join(self.diagnostics.problems)}. Raise n_draws "
            "or, for divergences, target_accept; or use a smaller network."
        )

    def to_record(self) -> Record:
        return super().to_record() | {"diagnostics": asdict(self.diagnostics)}

    @classmethod
    def from_record(cls, record: Record, model: Model | None) -> Self:
        self = super().from_record(record, model)
        self.diagnostics = Diagnostics(**record["diagnostics"])
        return self

"""What the tempered and the Langevin sampler have in common."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ssdl_ppl._runtime.types import Advance, Array, Sites
from ssdl_ppl.errors import DivergenceError
from ssdl_ppl.posterior.posterior import Posterior


class Sampler[Run](Protocol):
    """What `fit_mcmc` calls. A `Run` is one chain so far, and each may go to another worker."""

    def warmed_up(self, advance: Advance, start: tuple[int, Sites | None], /) -> Run:
        """From a seed and one draw of the sites, or of the prior if that is None."""

    def extended(self, advance: Advance, length: int, stride: int, run: Run, /) -> Run:
        """Go on to `length` transitions after the warm-up, keeping every `stride`-th."""

    def posterior(self, runs: Sequence[Run], length: int, stride: int, /) -> Posterior:
        """The chains' draws, pooled and diagnosed."""


def refuse_if_not_finite(energy: Array) -> None:
    if not np.isfinite(np.asarray(energy)).all():
        raise DivergenceError(
            "The posterior density is not finite where the chains are. Standardise X and y, and "
            "check that y lies in the likelihood's support."
        )

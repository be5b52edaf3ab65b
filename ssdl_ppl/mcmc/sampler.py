"""Running a kernel's chains in compiled blocks, and thinning and pooling what they leave."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from scipy import sparse

from ssdl_ppl._runtime.types import Advance, Array, Sites
from ssdl_ppl.errors import DivergenceError
from ssdl_ppl.posterior.results import MCMCPosterior


class Run(NamedTuple):
    """One chain so far. Each may go to another worker."""

    state: Any
    n_done: int
    """Transitions since the warm-up."""
    iterations: np.ndarray
    """Those that are kept."""
    kept: Any
    """A tree of arrays, with a row for each of them."""

    def thinned(self, stride: int) -> "Run":
        at = np.flatnonzero(self.iterations % stride == 0)
        kept = jax.tree.map(lambda x: x[at], self.kept)
        return self._replace(iterations=self.iterations[at], kept=kept)


class Sampler(ABC):
    """A subclass starts and advances one kernel's chain."""

    block: ClassVar[int]
    """Transitions per compiled call. Progress is shown, and a run can stop, only between calls."""
    chain: Any

    @abstractmethod
    def first_state(self, seed: int, given: Sites | None) -> Any:
        """At one draw of the sites, or of the prior if none is given."""

    @abstractmethod
    def advanced(self, state: Any, length: int) -> tuple[Any, Any]:
        """The state after at least `length` transitions, and a block's draws."""

    @abstractmethod
    def posterior(self, runs: Sequence[Run], stride: int) -> MCMCPosterior:
        """The chains' draws, pooled and diagnosed."""

    def reduced(self, draws: Any) -> Any:
        """What is kept of some draws."""
        return draws

    def warmed_up(self, advance: Advance, state: Any) -> Run:
        for done in range(0, n_warmup := int(self.chain.n_warmup), self.block):
            length = min(self.block, n_warmup - done)
            state = jax.block_until_ready(self.advanced(state, length)[0])
            advance(length)
        return Run(state, 0, np.zeros(0, int), None)

    def extended(self, advance: Advance, length: int, stride: int, run: Run) -> Run:
        """Go on to `length` transitions after the warm-up, keeping every `stride`-th."""
        state, blocks = run.state, []
        for done in range(run.n_done, length, self.block):
            made = np.arange(done, min(done + self.block, length))
            state, draws = self.advanced(state, len(made))
            at = np.flatnonzero(made % stride == 0)
            blocks.append((made[at], jax.tree.map(lambda x, at=at: np.asarray(x)[at], draws)))
            advance(len(made))
        iterations, draws = jax.tree.map(_stacked, *blocks)
        new = iterations, self.reduced(draws)
        if run.n_done:
            old = run.thinned(stride)
            new = jax.tree.map(_stacked, (old.iterations, old.kept), new)
        return Run(state, length, *new)


def by_chain(runs: Sequence[Run], stride: int) -> Any:
    """With leading axes (chain, draw), but for sparse arrays, in which chain follows chain.

    `stride` may be a multiple of the one that the runs were kept at.
    """
    return jax.tree.map(
        lambda *chains: _stacked(*chains) if sparse.issparse(chains[0]) else np.stack(chains),
        *(run.thinned(stride).kept for run in runs),
    )


def _stacked(*parts: Any) -> Any:
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def refuse_if_not_finite(energy: Array) -> None:
    if not np.isfinite(np.asarray(energy)).all():
        raise DivergenceError(
            "The posterior density is not finite where the chains are. Standardise X and y, and "
            "check that y lies in the likelihood's support."
        )

"""Running a kernel's chains in compiled blocks, and thinning and pooling what they leave."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from scipy import sparse

from ssdl_ppl._runtime import devices, vectorising
from ssdl_ppl._runtime.jobs import run_all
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

    def warmed_up(self, advance: Advance, states: Sequence[Any]) -> list[Run]:
        """Several chains are one vectorised program: see `in_batches`."""
        state = _joined(states)
        for done in range(0, n_warmup := int(self.chain.n_warmup), self.block):
            length = min(self.block, n_warmup - done)
            state = jax.block_until_ready(self._all_advanced(state, length, len(states))[0])
            advance(length * len(states))
        return [Run(own, 0, np.zeros(0, int), None) for own in _parted(state, len(states))]

    def extended(
        self, advance: Advance, length: int, stride: int, runs: Sequence[Run]
    ) -> list[Run]:
        """Go on to `length` transitions after the warm-up, keeping every `stride`-th."""
        state, blocks, count = _joined([run.state for run in runs]), [], len(runs)
        for done in range(runs[0].n_done, length, self.block):
            made = np.arange(done, min(done + self.block, length))
            state, draws = self._all_advanced(state, len(made), count)
            at = np.flatnonzero(made % stride == 0)
            kept = jax.tree.map(lambda x, at=at: np.asarray(x)[at], _parted(draws, count))
            blocks.append((made[at], kept))
            advance(len(made) * count)
        (iterations, by_run), longer = jax.tree.map(_stacked, *blocks), []
        for run, last, draws in zip(runs, _parted(state, count), by_run, strict=True):
            new = iterations, self.reduced(draws)
            if run.n_done:
                old = run.thinned(stride)
                new = jax.tree.map(_stacked, (old.iterations, old.kept), new)
            longer.append(Run(last, length, *new))
        return longer

    def _all_advanced(self, state: Any, length: int, count: int) -> tuple[Any, Any]:
        step = partial(self.advanced, length=length)
        return step(state) if count == 1 else jax.vmap(step)(state)


def in_batches[Item](
    job: Callable[[list[Item]], list[Run]], items: Iterable[Item], n_jobs: int | None
) -> list[Run]:
    """On a CPU each chain is a job for one core. An accelerator takes them all at once."""
    if devices.accelerators():
        return job(list(items))
    return [run for (run,) in run_all(job, ([item] for item in items), n_jobs)]


def _joined(states: Sequence[Any]) -> Any:
    return states[0] if len(states) == 1 else vectorising.stacked(states)


def _parted(tree: Any, count: int) -> list[Any]:
    return [tree] if count == 1 else vectorising.unstacked(tree, count)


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

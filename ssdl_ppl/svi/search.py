"""How many starts `fit_svi` makes, and which of them it rewires."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl.posterior.reports import has_recurred
from ssdl_ppl.svi import starts
from ssdl_ppl.svi.best_start import Scored, scored
from ssdl_ppl.svi.schedule import Schedule
from ssdl_ppl.svi.starts import Run, Runner, Training

# The default search. More work makes a poor optimum rarer.
_WORK_OF_FIRST_ROUND = 3e5
"""Starts × rows per step × T stays within this, so that only a small problem gets several."""
_MOST_FIRST_STARTS, _MOST_STARTS = 8, 32
"""However cheap a start is, since further ones seldom find a better optimum."""
_WORK_MULTIPLE = 3
"""All rounds together may take this many times the first round's work."""
_LATER_ROUND = 4
"""The starts of each later round."""
N_REWIRED = 2
"""A round's best starts that are rewired. A single one could not show that its gain recurs."""
_MOST_REWIRING_WORK = 5e7
"""Rows × S × (S + 100), up to which a rewiring costs about as much as a start."""


def default_n_starts(work: int) -> tuple[int, int]:
    """In the first round and at the most, if a step's rows × T is `work`."""
    affordable = _WORK_OF_FIRST_ROUND / work
    first = int(np.clip(affordable, 1, _MOST_FIRST_STARTS))
    return first, int(np.clip(_WORK_MULTIPLE * affordable, first, _MOST_STARTS))


def is_rewiring_cheap(n_rows: int, n_active: int) -> bool:
    return n_rows * n_active * (n_active + 100) <= _MOST_REWIRING_WORK


@dataclass(frozen=True)
class Search:
    runner: Runner
    later_schedules: tuple[Schedule, ...]
    """For the starts after the first round, in turn."""
    n_first: int
    n_most: int
    n_rewired: int
    """Of each round's best starts."""
    n_jobs: int | None

    @property
    def most_steps(self) -> float:
        n_rounds = 1 + math.ceil((self.n_most - self.n_first) / _LATER_ROUND)
        n_rewired = min(n_rounds * self.n_rewired, self.n_most)
        return (self.n_most + n_rewired * starts.REWIRED_SHARE) * self.runner.trainer.n_steps

    def until_recurrence(self) -> list[Scored]:
        """A run for each start, the best first. Rounds go on until two starts reach the best."""
        found = self._round(self.runner, range(self.n_first))
        later, families = (
            replace(self.runner, schedules=self.later_schedules),
            self.runner.trainer.guide.families,
        )
        size = self.runner.problem.n_rows, sum(family.network.n_active for family in families)
        # Starts of one kind can all end in the same poor optimum, so another kind has its turn.
        is_untried = self.later_schedules != self.runner.schedules and (
            self.n_first == _MOST_FIRST_STARTS
        )
        while len(found) < self.n_most and (
            is_untried or not has_recurred([own.elbo for own in found], *size)
        ):
            end = min(len(found) + _LATER_ROUND, self.n_most)
            found, is_untried = found + self._round(later, range(len(found), end)), False
        return sorted(found, key=lambda own: -own.elbo)

    def _round(self, runner: Runner, numbers: Sequence[int]) -> list[Scored]:
        found = sorted(self._trained(runner.begun, numbers), key=lambda own: -own.elbo)
        best = {
            self.n_most + 1 + number: own
            for number, own in zip(numbers, found[: self.n_rewired], strict=False)
            if not own.run.diverged
        }
        again = self._trained(lambda number: runner.rewired(number, best[number].run), list(best))
        pairs = zip(best.values(), again, strict=True)
        return [max(pair, key=lambda own: own.elbo) for pair in pairs] + found[len(best) :]

    def _trained(self, begin: Callable[[int], Training], numbers: Sequence[int]) -> list[Scored]:
        runs = zip(starts.trained(self.runner, begin, numbers, self.n_jobs), numbers, strict=True)
        return run_all(lambda pair: self._scored(*pair), runs, self.n_jobs, local=True)

    def _scored(self, run: Run, number: int) -> Scored:
        if self.n_most == 1 and not self.n_rewired:
            return Scored(run, 0.0)  # There is nothing to rank.
        rng = np.random.default_rng([self.runner.seed, number, 0])
        return scored(run, self.runner.uploaded, self.runner.trainer.guide, rng)

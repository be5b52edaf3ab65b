"""One start of `fit_svi`, from its first step to its last, in chunks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from ssdl_ppl._runtime.types import Advance
from ssdl_ppl.guides.factorised import FactorisedGuide
from ssdl_ppl.guides.families.base import Params
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.svi.checkpoint import Checkpoint
from ssdl_ppl.svi.elbo import Estimate
from ssdl_ppl.svi.rewiring.warm_start import likeliest_coefficients, rewired_params
from ssdl_ppl.svi.schedule import Schedule
from ssdl_ppl.svi.trainer import Trainer

type Measure = Callable[[Params, np.random.Generator], Estimate]

_N_CHUNKS = 10
"""Between chunks the host reports progress, measures the ELBO and writes the checkpoint."""
_MOST_STEPS_AT_ONCE = 2000
"""Compiled code cannot be interrupted."""
REWIRED_SHARE = 0.3
"""The run that follows rewiring takes this share of a start's steps. It starts near a mode."""
_REWIRED_RATE_DIVISOR = 10
"""Its learning rate is this much smaller, so as not to undo what the search found."""


class Start(NamedTuple):
    """An earlier fit to start from."""

    guide: FactorisedGuide
    params: Params


class Run(NamedTuple):
    params: Params
    history: np.ndarray

    @property
    def diverged(self) -> bool:
        return not math.isfinite(self.history[-1, 2])


@dataclass(frozen=True)
class Runner:
    """What the starts of one fit share."""

    trainer: Trainer
    problem: Problem
    """With all its rows, unlike the trainer's."""
    uploaded: Problem
    """The same on the device, for every ELBO of the fit."""
    seed: int
    start: Start | None
    checkpoint: Checkpoint
    advance: Advance
    schedules: tuple[Schedule, ...]
    """The starts take these in turn."""
    measure: Measure
    """Gives the history's ELBOs."""

    def run(self, number: int) -> Run:
        schedule = self.schedules[number % len(self.schedules)]
        guide, rng = self.trainer.guide, np.random.default_rng([self.seed, number])
        params = guide.initial_params(rng.standard_normal)
        if self.start is not None:
            params = guide.warm_start(params, *self.start)
        runner = replace(self, trainer=replace(self.trainer, schedule=schedule))
        return runner._train(number, params, rng)

    def rewire(self, number: int, best: Run) -> Run:
        """Search on from the earlier fit, or else from `best`, then train at a low rate."""
        guide, rng = self.trainer.guide, np.random.default_rng([self.seed, number])
        theta = likeliest_coefficients(*self.start or (guide, best.params))
        params = rewired_params(self.problem, theta, best.params, rng)
        trainer = replace(
            self.trainer,
            schedule=Schedule.default(guide.harden_at, warm=True),
            n_steps=math.ceil(REWIRED_SHARE * self.trainer.n_steps),
            peak_rate=self.trainer.peak_rate / _REWIRED_RATE_DIVISOR,
        )
        runner = replace(self, trainer=trainer, start=Start(guide, params))
        return runner._train(number, params, rng)

    def _train(self, number: int, params: Params, rng: np.random.Generator) -> Run:
        trainer = self.trainer
        state = trainer.start(int(rng.integers(2**31)), params, self._first_budgets())
        state, history = self.checkpoint.restore(number, state)
        step = int(history[-1][0]) if history else 0
        self.advance(step)
        edges = np.linspace(0, trainer.n_steps, _N_CHUNKS + 1)
        ends = np.unique(np.ceil(edges).astype(int))
        for end in ends[ends > step].tolist():
            if history and not math.isfinite(history[-1][2]):
                break
            objective = 0.0
            for first in range(step, end, _MOST_STEPS_AT_ONCE):
                count = min(end - first, _MOST_STEPS_AT_ONCE)
                state, params, mean = trainer.advance(state, count)
                objective += float(mean) * (count / (end - step))
                self.advance(count)
            history.append(self._report(number, end, params, objective))
            self.checkpoint.store(number, state, history)
            step = end
        return Run(jax.device_get(trainer.advance(state, 0)[1]), np.array(history))

    def _first_budgets(self) -> np.ndarray:
        if self.start is None:
            return np.array(self.trainer.guide.dense_budgets())
        return np.array([family.network.n_active for family in self.start.guide.families], float)

    def _budget(self, step: int) -> float:
        finals = np.array([family.network.n_active for family in self.trainer.guide.families])
        progress = step / self.trainer.n_steps
        return float(self.trainer.schedule.budget(progress, self._first_budgets(), finals).sum())

    def _has_shrunk(self, step: int) -> bool:
        return step > 0 and self._budget(step) <= self._budget(self.trainer.n_steps) + 1e-6

    def _report(self, number: int, step: int, params: Params, objective: float) -> list[float]:
        """A row of the history."""
        elbo = (math.nan, math.nan)
        if self._has_shrunk(step) and math.isfinite(objective):
            rng = np.random.default_rng([self.seed, number, step])
            elbo = self.measure(jax.device_get(params), rng)
        return [step, self._budget(step), objective, *elbo]

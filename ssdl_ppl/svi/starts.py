"""The starts of `fit_svi`, from their first step to their last, in chunks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np
from numpyro.infer.svi import SVIState

from ssdl_ppl._runtime import devices
from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.types import Advance
from ssdl_ppl._runtime.vectorising import at_once
from ssdl_ppl.guides.factorised import FactorisedGuide
from ssdl_ppl.guides.families.base import Params
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.svi.batches import is_sharded
from ssdl_ppl.svi.checkpoint import Checkpoint, History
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

    def begun(self, number: int) -> "Training":
        schedule = self.schedules[number % len(self.schedules)]
        guide, rng = self.trainer.guide, np.random.default_rng([self.seed, number])
        params = guide.initial_params(rng.standard_normal)
        if self.start is not None:
            params = guide.warm_start(params, *self.start)
        runner = replace(self, trainer=replace(self.trainer, schedule=schedule))
        return runner._begun_at(number, params, rng)

    def rewired(self, number: int, best: Run) -> "Training":
        """Search on from the earlier fit, or else from `best`, to train at a low rate."""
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
        return runner._begun_at(number, params, rng)

    def _begun_at(self, number: int, params: Params, rng: np.random.Generator) -> "Training":
        fresh = self.trainer.start(int(rng.integers(2**31)), params, self._first_budgets())
        training = Training(self, number, *self.checkpoint.restore(number, fresh))
        self.advance(training.step)
        return training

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

    def report(self, number: int, step: int, params: Params, objective: float) -> list[float]:
        """A row of the history."""
        elbo = (math.nan, math.nan)
        if self._has_shrunk(step) and math.isfinite(objective):
            rng = np.random.default_rng([self.seed, number, step])
            elbo = self.measure(jax.device_get(params), rng)
        return [step, self._budget(step), objective, *elbo]


@dataclass
class Training:
    """A start that is under way."""

    runner: Runner
    number: int
    state: SVIState
    history: History

    @property
    def step(self) -> int:
        return int(self.history[-1][0]) if self.history else 0

    @property
    def diverged(self) -> bool:
        return bool(self.history) and not math.isfinite(self.history[-1][2])


def trained[Item](
    runner: Runner, begin: Callable[[Item], Training], items: Sequence[Item], n_jobs: int | None
) -> list[Run]:
    """On a CPU each start is a job for one core. An accelerator takes them all at once."""
    if items and devices.accelerators() and not is_sharded(runner.trainer.problem):
        return _finished(run_all(begin, items, n_jobs, local=True))
    return run_all(lambda item: _finished([begin(item)])[0], items, n_jobs, local=True)


def _finished(trainings: list[Training]) -> list[Run]:
    edges = np.linspace(0, trainings[0].runner.trainer.n_steps, _N_CHUNKS + 1)
    for step, end in pairwise(np.unique(np.ceil(edges).astype(int)).tolist()):
        # A checkpoint may have left some starts further on than others.
        if due := [own for own in trainings if own.step == step and not own.diverged]:
            _train_chunk(due, step, end)
    last = jax.device_get([params for _, params, _ in _advanced(trainings, 0)])
    return [Run(params, np.array(own.history)) for params, own in zip(last, trainings, strict=True)]


def _train_chunk(trainings: list[Training], step: int, end: int) -> None:
    objectives = np.zeros(len(trainings))
    for first in range(step, end, _MOST_STEPS_AT_ONCE):
        count = min(end - first, _MOST_STEPS_AT_ONCE)
        states, params, means = zip(*_advanced(trainings, count), strict=True)
        objectives += np.array(means, float) * (count / (end - step))
        for own, state in zip(trainings, states, strict=True):
            own.state = state
            own.runner.advance(count)
    for own, found, objective in zip(trainings, params, objectives.tolist(), strict=True):
        own.history.append(own.runner.report(own.number, end, found, objective))
        own.runner.checkpoint.store(own.number, own.state, own.history)


def _advanced(trainings: list[Training], count: int) -> list[tuple[SVIState, Params, jax.Array]]:
    """Their trainers differ only in the schedule."""

    def advanced(item: tuple[Schedule, SVIState]) -> tuple[SVIState, Params, jax.Array]:
        return replace(trainings[0].runner.trainer, schedule=item[0]).advance(item[1], count)

    items = [(own.runner.trainer.schedule, own.state) for own in trainings]
    return at_once(advanced, items) if items[1:] else [advanced(*items)]

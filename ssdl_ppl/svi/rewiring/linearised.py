"""A network with Gaussian noise, linearised about its coefficients, in float64 on the host.

It has its own NumPy backward pass, because the set of live coefficients changes at every step, and
JAX would compile each shape. `benchmarks/twins.py` measures it.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg

from ssdl_ppl.models import levenberg
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.layers import propagate, rows_last

FIRST_DAMPING = 30.0
"""A precision added to the hidden layers, whose linearisation holds for small steps only."""
_LEAST_GAIN = 0.05
"""In nats. The descent stops after a step that gains less."""
_DIFFERENCE_STEP = 1e-6
"""For an activation's derivative. A larger one crosses more kinks; a smaller loses digits."""


@dataclass(frozen=True)
class LeastSquares:
    """The problem that the search solves."""

    architecture: Architecture
    columns: np.ndarray
    """X transposed. Here every array has its rows last, so that picking units copies little."""
    y: np.ndarray
    power: float
    noise_sd: float | None
    prior_sd: float
    bound: float

    def at(self, theta: np.ndarray) -> "Linearised":
        return Linearised(self, theta.clip(-self.bound, self.bound))


class Linearised:
    """The live coefficients: those that are nonzero and feed a unit that reaches the output."""

    def __init__(self, problem: LeastSquares, theta: np.ndarray) -> None:
        architecture = problem.architecture
        reach = architecture.reaches_output(theta)
        self.problem = problem
        self.units = [np.flatnonzero(reached) for reached in reach]
        self.theta = theta * architecture.feeds(reach)
        self.live = np.flatnonzero(self.theta)
        self.values = self.theta[self.live]
        self.layer, self.source, self.destination = (x[self.live] for x in architecture.positions())

        layers = [
            (weights[np.ix_(sources, units)], bias[units])
            for (weights, bias), (sources, units) in zip(
                architecture.layers(self.theta), pairwise(self.units), strict=True
            )
        ]
        self._weights = [weights for weights, _ in layers]
        self._before: list[np.ndarray] = []
        self.inputs: list[np.ndarray] = []
        """What enters each layer, from its live sources."""
        f = propagate(
            layers, problem.columns[self.units[0]], self._kept, architecture.activation, np
        )
        self.residual = problem.y - f[0]
        self.squared_error = float(self.residual @ self.residual)
        spare_rows = max(len(problem.y) - len(self.live), len(problem.y) / 10)
        self.noise_sd = problem.noise_sd or math.sqrt(self.squared_error / spare_rows + 1e-10)
        self.row_precision = problem.power / self.noise_sd**2

    def _kept(self, layer: tuple[np.ndarray, np.ndarray], h: np.ndarray) -> np.ndarray:
        self.inputs.append(h)
        self._before.append(rows_last(layer, h))
        return self._before[-1]

    @cached_property
    def effects(self) -> list[np.ndarray]:
        """The output's derivative in the pre-activation of each layer's live destinations."""
        effects, step = [np.ones((1, len(self.residual)))], _DIFFERENCE_STEP
        for depth in range(len(self._weights) - 1, 0, -1):
            shifted = self.problem.architecture.activate(self._before[depth - 1] + step, np)
            gain = (shifted - self.inputs[depth]) / step
            effects.insert(0, (self._weights[depth] @ effects[0]) * gain)
        return effects

    @cached_property
    def jacobian(self) -> np.ndarray:
        """Of shape (live coefficients, rows)."""
        jacobian = np.empty((len(self.live), len(self.residual)))
        slots = [dict(zip(units, range(len(units)), strict=True)) for units in self.units]
        for row, depth, source, destination in zip(
            jacobian, self.layer, self.source, self.destination, strict=True
        ):
            entering = self.inputs[depth][slots[depth][source]] if source in slots[depth] else 1.0
            np.multiply(entering, self.effects[depth][slots[depth + 1][destination]], out=row)
        return jacobian

    @cached_property
    def precision(self) -> np.ndarray:
        """The Gauss-Newton curvature of minus the log posterior."""
        prior = np.eye(len(self.live)) / self.problem.prior_sd**2
        return self.row_precision * (self.jacobian @ self.jacobian.T) + prior

    @cached_property
    def slope(self) -> np.ndarray:
        """The gradient of the log posterior."""
        of_likelihood = self.row_precision * (self.jacobian @ self.residual)
        return of_likelihood - self.values / self.problem.prior_sd**2

    @cached_property
    def costs(self) -> np.ndarray:
        """What each live coefficient takes from the ELBO of independent Gaussian factors."""
        variance = self.problem.prior_sd**2
        return (self.values**2 / variance + np.log(variance * self.precision.diagonal())) / 2

    @cached_property
    def score(self) -> float:
        """That ELBO under the linearisation, up to a constant. It only steers the search."""
        normaliser = self.problem.power * len(self.residual) * math.log(self.noise_sd)
        return -self.row_precision * self.squared_error / 2 - normaliser - self.costs.sum()

    def with_values(self, values: np.ndarray) -> "Linearised":
        theta = np.zeros_like(self.theta)
        theta[self.live] = values
        return self.problem.at(theta)

    def descended(self, n_steps: int) -> "Linearised":
        """Levenberg steps towards the posterior's mode on these live coefficients."""
        start = self._with_best_output()
        return levenberg.descended(start, Linearised._steps, n_steps, FIRST_DAMPING, _LEAST_GAIN)

    def _steps(self) -> levenberg.Steps["Linearised"]:
        return self._stepped, self.precision.diagonal().max(initial=0)

    def _stepped(self, damping: float) -> tuple["Linearised", float]:
        free = (np.abs(self.values) < self.problem.bound) | (self.slope * self.values < 0)
        curvature = (self.precision + np.diag(damping * ~self.is_output))[np.ix_(free, free)]
        step = np.zeros(len(free))
        step[free] = linalg.cho_solve(linalg.cho_factor(curvature), self.slope[free])
        new = self.with_values(self.values + step)._with_best_output()
        fit = self.row_precision * (self.squared_error - new.squared_error)
        size = self.values @ self.values - new.values @ new.values
        return new, (fit + size / self.problem.prior_sd**2) / 2

    @property
    def is_output(self) -> np.ndarray:
        return self.layer == len(self.problem.architecture.hidden)

    def _with_best_output(self) -> "Linearised":
        """The network is linear in its last layer, which can thus be solved for exactly."""
        entering = np.vstack([self.inputs[-1], np.ones(len(self.residual))])[: self.is_output.sum()]
        ridge = np.eye(len(entering)) / (self.row_precision * self.problem.prior_sd**2)
        values = self.values.copy()
        values[self.is_output] = np.linalg.solve(
            entering @ entering.T + ridge, entering @ self.problem.y
        )
        return (
            self.with_values(values)
            if np.abs(values).max(initial=0) <= self.problem.bound
            else self
        )

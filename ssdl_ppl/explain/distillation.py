"""A small network that is fitted, by least squares, to what a posterior predicts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import jax
import numpy as np
from scipy import linalg

from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl.models import levenberg
from ssdl_ppl.models.architecture import Architecture

_N_ANCHORS = 2048
"""Points at which predictions are matched. More cover X better, and enlarge the saved file."""
_MOST_FITTED = 1200
"""Weights, the largest first. Each step solves a linear system of this size."""
_MOST_JACOBIAN_ENTRIES = 2e7
"""A larger network is fitted at fewer points, which bounds the memory."""
_FIRST_DAMPING, _MOST_DAMPING = 1e-4, 1e3
"""Far below and far above the curvature of a mean squared error of about unit size."""
_LEAST_GAIN = 1e-4
"""A share of the loss. The descent stops after a step that gains less."""
_RIDGE = 3e-9
"""On the squared weights, beside the mean squared error. It keeps flat directions still."""
_TOLERANCE = 1e-6
"""A mean squared error that is not worth a weight, for outputs of about unit size."""
_PRUNED_SHARE = 0.2
"""Of the weights, between refits. More takes fewer rounds, but strains the quadratic."""
_PRUNING_RIDGES = (1e-6, 1e-4, 1e-2)
"""Each is tried. A larger one lets the other weights make up less for a pruned one."""


def anchors_near(X: np.ndarray, is_fixed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Points at which to match the predictions: rows, each moved a little toward another.

    The columns that are fixed, such as level numbers, have no values in between.
    """
    n_anchors = _N_ANCHORS
    rows = X[np.resize(rng.permutation(len(X)), n_anchors)]
    shares = 0.3 * rng.random((n_anchors, 1)) ** 6 * ~is_fixed
    return (rows + shares * (X[rng.integers(len(X), size=n_anchors)] - rows)).astype(np.float32)


@partial(jax.jit, static_argnums=0)
@full_precision()
def _jacobian(architecture: Architecture, theta: jax.Array, X: jax.Array) -> jax.Array:
    def of_row(theta: jax.Array, row: jax.Array) -> jax.Array:
        return architecture.forward(theta, row[None]).ravel()

    return jax.vmap(jax.jacrev(of_row), (None, 0))(theta, X).reshape(-1, len(theta))


@dataclass(frozen=True)
class Distillation:
    """The `outputs` to match at X, and their errors' `weights`, have the shape (rows, outputs)."""

    architecture: Architecture
    X: np.ndarray
    outputs: np.ndarray
    weights: np.ndarray

    @property
    def _rows(self) -> slice:
        per_row = self.architecture.n_outputs * self.architecture.n_coefficients
        return slice(max(int(_MOST_JACOBIAN_ENTRIES / per_row), 256))

    @property
    def _last_biases(self) -> np.ndarray:
        """They are always kept, since a change of the outputs' units gives them a value anyway."""
        return self.architecture.layers(np.arange(self.architecture.n_coefficients))[-1][1]

    @cached_property
    def _terms(self) -> np.ndarray | None:
        return self.architecture.terms(self.X[self._rows], np)

    def _errors(self, theta: np.ndarray) -> np.ndarray:
        f = self.architecture.forward(theta, self.X[self._rows], np, self._terms)
        errors = self.weights[self._rows] * (f.reshape(len(f), -1) - self.outputs[self._rows])
        return errors.ravel() / len(f) ** 0.5

    def loss(self, theta: np.ndarray) -> float:
        return float(np.sum(self._errors(theta) ** 2) + _RIDGE * theta @ theta)

    def _quadratic(self, theta: np.ndarray, support: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Half the loss's gradient, and half its Gauss-Newton curvature."""
        X, weights = self.X[self._rows], self.weights[self._rows]
        slopes = np.asarray(_jacobian(self.architecture, theta, X))[:, support]
        slopes = slopes * (weights.reshape(-1, 1) / len(X) ** 0.5)
        gradient = self._errors(theta) @ slopes + _RIDGE * theta[support]
        return gradient, slopes.T @ slopes + _RIDGE * np.eye(len(support))

    def _fitted(self, theta: np.ndarray, support: np.ndarray, n_steps: int) -> np.ndarray:
        def steps_from(theta: np.ndarray) -> levenberg.Steps[np.ndarray]:
            (gradient, curvature), loss = self._quadratic(theta, support), self.loss(theta)

            def stepped(damping: float) -> tuple[np.ndarray, float]:
                moved, damped = theta.copy(), curvature + damping * np.eye(len(support))
                moved[support] -= linalg.cho_solve(linalg.cho_factor(damped), gradient)
                return moved, 1 - self.loss(moved) / loss

            return stepped, _MOST_DAMPING

        return levenberg.descended(theta, steps_from, n_steps, _FIRST_DAMPING, _LEAST_GAIN)

    def _prunings(
        self, theta: np.ndarray, support: np.ndarray, count: int, most_rise: float = np.inf
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Ways to drop up to `count` weights, each with its support, by rising ridge.

        Each weight dropped is the one that the others best make up for, as in the optimal brain
        surgeon of Hassibi and Stork. That trusts a quadratic, which is wrong about a product of
        weights unless the ridge keeps the others from moving far.
        """
        curvature = self._quadratic(theta, support)[1]
        is_optional = ~np.isin(support, self._last_biases)
        for ridge in _PRUNING_RIDGES:
            inverse = linalg.inv(curvature + ridge * np.eye(len(support)))
            values, is_kept, allowed_rise = theta[support], np.ones(len(support), bool), most_rise
            for _ in range(count):
                rises = values**2 / inverse.diagonal().clip(1e-300)
                least = np.where(is_kept & is_optional, rises, np.inf).argmin()
                if (allowed_rise := allowed_rise - rises[least]) < 0:
                    break
                column = inverse[:, least] / inverse[least, least]
                values, is_kept[least] = values - values[least] * column, False
                # In place, since a large network makes this update thousands of times.
                inverse = linalg.blas.dger(
                    -1, column, inverse[least].copy(), a=inverse, overwrite_a=1
                )
            pruned = np.bincount(support[is_kept], values[is_kept], len(theta))
            yield self._fitted(pruned, support[is_kept], 3), support[is_kept]

    def network(self, theta: np.ndarray, mask: np.ndarray, n_weights: int | None) -> np.ndarray:
        """Coefficients that start from `theta`, and are 0 outside `mask` and the last biases."""
        shape, mask = self.architecture, mask.copy()
        mask[self._last_biases] = True
        support = np.flatnonzero(mask & shape.feeds(shape.reaches_output(mask)))
        sizes = np.where(np.isin(support, self._last_biases), np.inf, np.abs(theta[support]))
        support = support[np.argsort(-sizes, kind="stable")[:_MOST_FITTED]]
        theta = self._fitted(np.bincount(support, theta[support], len(theta)), support, 50)
        loss = self.loss(theta)
        allowed_rise = max(loss / 2, _TOLERANCE)
        prunings = self._prunings(theta, support, len(support) - shape.n_outputs, allowed_rise)
        harmless = (own for own in prunings if self.loss(own[0]) <= loss + allowed_rise)
        theta, support = next(harmless, (theta, support))
        while n_weights is not None and len(support) > n_weights:
            count = min(len(support) - n_weights, int(_PRUNED_SHARE * len(support)) + 1)
            prunings = self._prunings(theta, support, count)
            theta, support = min(prunings, key=lambda own: self.loss(own[0]))
            theta = self._fitted(theta, support, 3)
        return self._fitted(theta, support, 40)

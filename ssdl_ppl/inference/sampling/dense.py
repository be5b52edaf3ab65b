"""A short Hamiltonian run on the coefficients of a network whose mask is all ones.

Independent factors switch most of such a network off, and understate the doubt about the rest. A
few thousand gradients, under the Gauss-Newton metric, recover much of both. The run explores the
mode that it starts in, and is no substitute for `fit_mcmc`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from numpyro.primitives import Messenger
from scipy import linalg

from ssdl_ppl.compiling import jit_loop
from ssdl_ppl.devices import full_precision
from ssdl_ppl.inference.sampling.masks import is_accepted
from ssdl_ppl.inference.sampling.target import Target, choose
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.slabs import GaussianSlab
from ssdl_ppl.pytrees import traced

_GOAL_ACCEPTANCE = 0.7
_DAMPING = 50.0
"""Added to the metric, because a direction that is flat here curves a short way off."""
_METRIC_ROWS, _NUDGE = 2048, 0.01
_TRAJECTORIES_PER_METRIC = 10
_FULL_WORK, _MOST_WORK, _MOST_COEFFICIENTS = 1.5e5, 3e7, 1500


def effort_share(model: SparseBNN, n_rows: int) -> float:
    """The share of the usual run that a problem affords. It is 0 if there can be no run."""
    work = n_rows * model.n_coefficients
    is_smooth = model.likelihood.has_density and isinstance(model.slab, GaussianSlab)
    if not is_smooth or work > _MOST_WORK or model.n_coefficients > _MOST_COEFFICIENTS:
        return 0.0
    # A label says little, so its posterior is broad and soon crossed.
    return min(0.3 if model.likelihood.target == "label" else 1.0, (_FULL_WORK / work) ** 0.6)


class _weigh_rows(Messenger):
    def __init__(self, weights: jax.Array) -> None:
        self.weights = weights
        super().__init__()

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["name"] == "y":
            msg["scale"] = msg["scale"] * self.weights


class State(NamedTuple):
    theta: Any
    free: dict[str, Any]
    """The likelihood's latents, unconstrained."""


@traced("model", "X", "y", "weights")
@dataclass(frozen=True)
class _Density:
    """The tempered posterior of the rows whose weight is 1."""

    model: SparseBNN
    X: Any
    y: Any
    weights: Any

    def __call__(self, state: State) -> jax.Array:
        f = self.model.architecture.forward(state.theta, self.X)
        slab = self.model.slab.distribution().log_prob(state.theta).sum()
        return self.given_outputs(state.free, f) + slab

    def given_outputs(self, free: dict[str, Any], f: jax.Array) -> jax.Array:
        target = Target(Problem(self.model, self.X, self.y, {}, ()), (), ())
        with _weigh_rows(self.weights):
            log_prior, log_likelihood = target.terms_given(free, lambda network, X: f)
        return log_prior + log_likelihood


class DenseChain:
    """One chain. Its rows can change between runs, which compiles nothing."""

    def __init__(
        self, model: SparseBNN, X: np.ndarray, y: np.ndarray, start: State, seed: int
    ) -> None:
        # Tables of like lengths are padded to one shape.
        unit = max(1 << max(len(y).bit_length() - 4, 0), 64)
        padding = (0, -len(y) % unit)
        X, y = np.pad(X, [padding, (0, 0)], "edge"), np.pad(y, padding, "edge")
        self._density = _Density(model, jax.device_put(X), jax.device_put(y), None)
        self._state = jax.device_put(jax.tree.map(lambda x: np.asarray(x, float), start))
        self._rng, self._step_size = np.random.default_rng(seed), 0.05
        self._curvature: Any = None

    def run(self, rows: np.ndarray, n_gradients: float, adapt_share: float) -> State:
        """Draws given these rows, stacked. The first `adapt_share` of the run only tunes it."""
        n_leaps = int(np.clip(n_gradients / 30, 4, 30))
        n_trajectories = max(round(n_gradients / n_leaps), 8)
        weights = np.isin(np.arange(len(self._density.y)), rows).astype(np.float32)
        density, draws = replace(self._density, weights=jax.device_put(weights)), []
        n_adapted = math.ceil(adapt_share * n_trajectories)
        for number in range(n_trajectories):
            if number < n_adapted and number % _TRAJECTORIES_PER_METRIC == 0:
                factor = self._factor(density, rows)
            # Varying the step lets the chain out of places that are sharper than most.
            step = self._step_size * self._rng.uniform(0.3, 1.3)
            normal = self._rng.standard_normal(len(factor))
            self._state, chance = _trajectory(
                density, self._state, factor, step, n_leaps, normal, self._rng.random()
            )
            if number < n_adapted:
                gain = max(0.6 / math.sqrt(1 + number / 4), 0.15)
                self._step_size *= math.exp(gain * (float(chance) - _GOAL_ACCEPTANCE))
            else:
                draws.append(jax.device_get(self._state))
        return jax.tree.map(lambda *parts: np.stack(parts), *draws)

    def _factor(self, density: _Density, rows: np.ndarray) -> jax.Array:
        """C, with CCᵀ the inverse of the metric."""
        chosen = self._rng.permutation(rows)[:_METRIC_ROWS]
        information = np.asarray(_information(density, self._state))[chosen]
        architecture, theta = density.model.architecture, np.asarray(self._state.theta)
        X = np.asarray(density.X)[chosen]
        # In units of the largest, so that a target without noise cannot overflow float32.
        information = np.nan_to_num(information)
        unit = max(float(information.max()), 1.0)
        fresh = _gauss_newton(architecture, theta, X, information / unit).astype(float)
        fresh *= unit * len(rows) / len(chosen)
        self._curvature = fresh if self._curvature is None else (self._curvature + fresh) / 2
        n_latents = len(self._state.free)
        metric = linalg.block_diag(self._curvature, 2 * len(rows) * np.eye(n_latents))
        damping = _DAMPING / min(density.model.slab.sd, 1) ** 2
        return jax.device_put(_inverse_root(metric + damping * np.eye(len(metric))))


def _inverse_root(metric: np.ndarray) -> np.ndarray:
    """The metric is summed in float32, and is singular but for rounding if the rows look alike."""
    for jitter in (1e-5, 1e-3, 1e-1):
        root, failed = linalg.lapack.dpotrf(metric + np.diag(jitter * metric.diagonal()))
        if not failed:
            return linalg.lapack.dtrtri(root)[0]
    return np.diag(metric.diagonal() ** -0.5)


@jit_loop
def _information(density: _Density, state: State) -> jax.Array:
    """What each row says of each output, (rows, outputs)."""
    architecture = density.model.architecture
    f = architecture.forward(state.theta, density.X)
    slope, bend = jax.linearize(jax.grad(lambda f: density.given_outputs(state.free, f)), f)
    units = jnp.eye(architecture.n_outputs).reshape(-1, *f.shape[1:])
    bends = jax.vmap(lambda unit: bend(jnp.broadcast_to(unit, f.shape)))(units)
    bends = bends[0] if f.ndim == 1 else jnp.einsum("kik->ik", bends)
    # Either alone can vanish on a row whose information does not.
    return jnp.maximum(jnp.abs(bends), slope**2).reshape(len(f), -1)


def _gauss_newton(
    architecture: Architecture, theta: np.ndarray, X: np.ndarray, information: np.ndarray
) -> np.ndarray:
    """Jᵀ diag(information) J. In NumPy it compiles nothing, and BLAS uses the symmetry."""
    layers, entering, gains, h = architecture.layers(theta), [], [], X
    for weights, bias in layers:
        entering.append(np.column_stack([h, np.ones_like(h[:, 0])]))
        before = h @ weights + bias
        low, h, high = (architecture.activate(before + step, np) for step in (-_NUDGE, 0, _NUDGE))
        gains.append((high - low) / (2 * _NUDGE))
    total = np.zeros((len(theta), len(theta)), theta.dtype)
    for output in np.eye(architecture.n_outputs, dtype=theta.dtype):
        effect = np.sqrt(information) * output
        blocks: list[np.ndarray] = []
        for depth in reversed(range(len(layers))):
            blocks.insert(0, (entering[depth][:, :, None] * effect[:, None]).reshape(len(X), -1))
            effect = effect @ layers[depth][0].T * gains[depth - 1] if depth else effect
        jacobian = np.hstack(blocks)
        total += jacobian.T @ jacobian
    return total


@jit_loop
@full_precision()
def _trajectory(
    density: _Density,
    state: State,
    factor: jax.Array,
    step: Any,
    n_leaps: Any,
    momentum: jax.Array,
    uniform: Any,
) -> tuple[State, jax.Array]:
    """Leapfrog steps and a Metropolis test. Also returns the chance of acceptance."""
    first, unravel = ravel_pytree(state)
    log_density = jax.value_and_grad(lambda position: density(unravel(position)))

    def leap(number: jax.Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        # Pass 0 only measures the start, so that the density is compiled once.
        position, momentum, _, first_value = carry
        position = position + step * (number > 0) * (factor @ momentum)
        value, slope = log_density(position)
        share = jnp.where((number == 0) | (number == n_leaps), 0.5, 1.0)
        first_value = jnp.where(number == 0, value, first_value)
        return position, momentum + share * step * (slope @ factor), value, first_value

    zero = jnp.zeros((), first.dtype)
    last, final, value, first_value = lax.fori_loop(
        0, n_leaps + 1, leap, (first, momentum, zero, zero)
    )
    log_ratio = value - first_value + (momentum @ momentum - final @ final) / 2
    chance = jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0)))
    return choose(is_accepted(uniform, log_ratio), unravel(last), state), chance

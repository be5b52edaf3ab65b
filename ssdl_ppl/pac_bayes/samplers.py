"""Exact references for a linear Gibbs posterior: tempering SMC, and adjusted Langevin."""

import math
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.infer.hmc import hmc
from sklearn.covariance import ledoit_wolf

from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.types import Advance
from ssdl_ppl.errors import ConvergenceWarning
from ssdl_ppl.mcmc.adaptive_tempering import temper
from ssdl_ppl.mcmc.metropolis import choose, is_accepted
from ssdl_ppl.pac_bayes.gaussian_guide import Gaussian, Rows
from ssdl_ppl.pac_bayes.linear_model import LinearGibbs
from ssdl_ppl.posterior.diagnostics import worst_case

_MOVES_PER_STAGE = 20
_N_CHAINS, _THINNING, _N_ROUNDS = 8, 10, 20
_MOST_RHAT = 1.05


class Particles(NamedTuple):
    theta: Any
    log_prior: Any
    log_likelihood: Any


def smc(
    model: LinearGibbs,
    rows: Rows,
    n_particles: int,
    rng: np.random.Generator,
    advance: Advance,
) -> tuple[np.ndarray, float]:
    """Draws of θ, and the log normaliser of the Gibbs posterior."""
    X, y, stride = jnp.asarray(rows.X), jnp.asarray(rows.y), 0.5

    def grow(parents: Particles, beta: float) -> Particles:
        nonlocal stride
        spread = ledoit_wolf(parents.theta.astype(float))[0]
        factor = np.linalg.cholesky(spread + 1e-9 * model.prior_variance * np.eye(len(spread)))
        seed = rng.integers(2**31)
        moved, stride = _moved(model, X, y, parents, factor, beta, stride, seed)
        return jax.device_get(moved)

    theta = rng.normal(0, math.sqrt(model.prior_variance), (n_particles, X.shape[1]))
    first = jax.device_get(_first(model, X, y, theta))
    found = temper(first, lambda p: p.log_likelihood, grow, n_particles, rng, advance)
    return found.particles.theta.astype(float), found.log_evidence


def _scored(model: LinearGibbs, X: jax.Array, y: jax.Array, theta: jax.Array) -> Particles:
    return Particles(theta, *lax.map(lambda one: model.terms(one, X, y), theta, batch_size=250))


_first = jit_loop(_scored)


@jit_loop
def _moved(
    model: LinearGibbs,
    X: jax.Array,
    y: jax.Array,
    particles: Particles,
    factor: jax.Array,
    beta: Any,
    stride: Any,
    seed: Any,
) -> tuple[Particles, Any]:
    """Metropolis steps whose proposal leaves a Gaussian fitted to the particles invariant.

    Unlike a random walk's, its stride need not shrink as the inputs grow in number.
    """
    centre = particles.theta.mean(0)

    def log_weight(found: Particles, white: jax.Array) -> jax.Array:
        return found.log_prior + beta * found.log_likelihood + (white**2).sum(1) / 2

    def move(state: tuple[Any, ...], key: jax.Array) -> tuple[tuple[Any, ...], None]:
        current, white, stride = state
        step_key, test_key = jax.random.split(key)
        new = jnp.sqrt(1 - stride**2) * white + stride * jax.random.normal(step_key, white.shape)
        proposed = _scored(model, X, y, centre + new @ factor.T)
        log_ratio = log_weight(proposed, new) - log_weight(current, white)
        accept = is_accepted(jax.random.uniform(test_key, log_ratio.shape), log_ratio)
        current, white = jax.vmap(choose)(accept, (proposed, new), (current, white))
        return (current, white, jnp.minimum(stride * jnp.exp(accept.mean() - 0.3), 1)), None

    white = jax.scipy.linalg.solve_triangular(factor, (particles.theta - centre).T, lower=True).T
    keys = jax.random.split(jax.random.key(seed), _MOVES_PER_STAGE)
    particles, _, stride = lax.scan(move, (particles, white, jnp.asarray(stride)), keys)[0]
    return particles, stride


def langevin(
    model: LinearGibbs,
    rows: Rows,
    guide: Gaussian,
    n_draws: int,
    rng: np.random.Generator,
    advance: Advance,
) -> np.ndarray:
    """MALA in the coordinates that whiten `guide`, whose accuracy affects only the speed."""
    white: np.ndarray | jax.Array
    fixed = (model, jnp.asarray(rows.X), jnp.asarray(rows.y), guide.mean, guide.factor)
    white = rng.standard_normal((_N_CHAINS, len(guide.mean)))
    step, draws = 0.5 * len(guide.mean) ** (-1 / 3), []
    n_kept = max(-(-n_draws // _N_CHAINS), 8)
    total = _N_ROUNDS + n_kept
    for number in range(total):
        white, acceptance = _langevin_steps(*fixed, white, step, rng.integers(2**31))
        if number < _N_ROUNDS:
            step *= math.exp(2 * (float(acceptance) - 0.574) / math.sqrt(1 + number / 2))
        else:
            draws.append(guide.mean + np.asarray(white, float) @ guide.factor.T)
        advance(1 / total)
    if (rhat := worst_case(np.stack(draws, axis=1))[0]) > _MOST_RHAT:
        message = f"The Langevin chains disagree: R-hat is {rhat:.2f}. Raise n_draws."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return np.concatenate(draws)[-n_draws:]


@jit_loop
def _langevin_steps(
    model: LinearGibbs, X: Any, y: Any, mean: Any, factor: Any, white: Any, step: Any, seed: Any
) -> tuple[jax.Array, jax.Array]:
    def potential(point: jax.Array) -> jax.Array:
        return -jnp.add(*model.terms(mean + factor @ point, X, y))

    def chain(point: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        # A Langevin step of size h is one leapfrog step of size √(2h).
        begin, sample = hmc(potential, algo="HMC")
        one_step = {"num_steps": 1, "trajectory_length": None}
        fixed = {"adapt_step_size": False, "adapt_mass_matrix": False}
        state = begin(point, 0, jnp.sqrt(2 * step), rng_key=key, **one_step, **fixed)
        state = lax.fori_loop(0, _THINNING, lambda _, state: sample(state), state)
        return state.z, state.mean_accept_prob

    white, acceptance = jax.vmap(chain)(white, jax.random.split(jax.random.key(seed), len(white)))
    return white, acceptance.mean()

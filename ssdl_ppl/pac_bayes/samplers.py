"""Exact references for a linear Gibbs posterior: tempering SMC, and adjusted Langevin.

SMC moves its particles by a Crank-Nicolson kernel of its own, and not by that of `fit_smc`, because
the 0-1 loss has no gradient.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.infer.hmc import hmc
from sklearn.covariance import ledoit_wolf

from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.own_warnings import warn
from ssdl_ppl._runtime.types import Advance, Array, Scalar
from ssdl_ppl.errors import ConvergenceWarning
from ssdl_ppl.mcmc.adaptive_tempering import temper
from ssdl_ppl.mcmc.metropolis import choose, is_accepted
from ssdl_ppl.pac_bayes.gaussian_guide import Gaussian, Rows
from ssdl_ppl.pac_bayes.linear_model import LinearGibbs
from ssdl_ppl.posterior.diagnostics import worst_case

# How long the two samplers run. Longer runs are slower, and their draws less correlated.
_MOVES_PER_STAGE = 20
"""SMC's steps after each resampling, which separate the copies of a particle."""
_N_CHAINS = 8
"""Langevin chains. They share the draws, so more of them are each shorter."""
_THINNING = 10
"""Langevin steps for each kept draw."""
_N_WARMUP = 20
"""Draws that are discarded while the step size adapts."""
_MOST_RHAT = 1.05
"""A larger R-hat warns. A stricter limit would warn of short runs that are sound."""


class Particles(NamedTuple):
    theta: Array
    log_prior: Array
    log_likelihood: Array


type _State = tuple[Particles, jax.Array, jax.Array]
"""With their whitened positions, and the step size."""


def smc(
    model: LinearGibbs,
    rows: Rows,
    n_particles: int,
    rng: np.random.Generator,
    advance: Advance,
) -> tuple[np.ndarray, float]:
    """Draws of θ, and the log normaliser of the Gibbs posterior."""
    X, y = jnp.asarray(rows.X), jnp.asarray(rows.y)
    step: Scalar = 0.5

    def grow(parents: Particles, beta: float) -> Particles:
        nonlocal step
        spread = ledoit_wolf(parents.theta.astype(float))[0]
        factor = np.linalg.cholesky(spread + 1e-9 * model.prior_variance * np.eye(len(spread)))
        seed = rng.integers(2**31)
        moved, step = _moved(model, X, y, parents, factor, beta, step, seed)
        return jax.device_get(moved)

    theta = rng.normal(0, math.sqrt(model.prior_variance), (n_particles, X.shape[1]))
    first = jax.device_get(_first(model, X, y, theta))
    found = temper(first, lambda p: p.log_likelihood, grow, n_particles, rng, advance)
    return found.particles.theta.astype(float), found.log_evidence


@full_precision()
def _scored(model: LinearGibbs, X: jax.Array, y: jax.Array, theta: Array) -> Particles:
    return Particles(theta, *lax.map(lambda one: model.terms(one, X, y), theta, batch_size=250))


_first = jit_loop(_scored)


@jit_loop
@full_precision()
def _moved(
    model: LinearGibbs,
    X: jax.Array,
    y: jax.Array,
    particles: Particles,
    factor: jax.Array,
    beta: Scalar,
    step: Scalar,
    seed: int,
) -> tuple[Particles, jax.Array]:
    """Crank-Nicolson steps, whose proposal leaves a Gaussian fitted to the particles invariant.

    Unlike a random walk's, its step need not shrink as the inputs grow in number.
    """
    centre = particles.theta.mean(0)

    def log_weight(found: Particles, white: jax.Array) -> jax.Array:
        return found.log_prior + beta * found.log_likelihood + (white**2).sum(1) / 2

    def move(state: _State, key: jax.Array) -> tuple[_State, None]:
        current, white, step = state
        step_key, test_key = jax.random.split(key)
        new = jnp.sqrt(1 - step**2) * white + step * jax.random.normal(step_key, white.shape)
        proposed = _scored(model, X, y, centre + new @ factor.T)
        log_ratio = log_weight(proposed, new) - log_weight(current, white)
        accept = is_accepted(jax.random.uniform(test_key, log_ratio.shape), log_ratio)
        current, white = jax.vmap(choose)(accept, (proposed, new), (current, white))
        return (current, white, jnp.minimum(step * jnp.exp(accept.mean() - 0.3), 1)), None

    white = jax.scipy.linalg.solve_triangular(factor, (particles.theta - centre).T, lower=True).T
    keys = jax.random.split(jax.random.key(seed), _MOVES_PER_STAGE)
    particles, _, step = lax.scan(move, (particles, white, jnp.asarray(step)), keys)[0]
    return particles, step


def langevin(
    model: LinearGibbs,
    rows: Rows,
    guide: Gaussian,
    n_draws: int,
    rng: np.random.Generator,
    advance: Advance,
) -> np.ndarray:
    """MALA in the coordinates that whiten `guide`, whose accuracy affects only the speed."""
    fixed = (model, jnp.asarray(rows.X), jnp.asarray(rows.y), guide.mean, guide.factor)
    white: Array = rng.standard_normal((_N_CHAINS, len(guide.mean)))
    step, draws = 0.5 * len(guide.mean) ** (-1 / 3), []
    n_kept = max(-(-n_draws // _N_CHAINS), 8)
    total = _N_WARMUP + n_kept
    for number in range(total):
        white, acceptance = _langevin_steps(*fixed, white, step, rng.integers(2**31))
        if number < _N_WARMUP:
            step *= math.exp(2 * (float(acceptance) - 0.574) / math.sqrt(1 + number / 2))
        else:
            draws.append(guide.mean + np.asarray(white, float) @ guide.factor.T)
        advance(1 / total)
    if not (rhat := worst_case(np.stack(draws, axis=1))[0]) <= _MOST_RHAT:
        message = f"The Langevin chains disagree: R-hat is {rhat:.2f}. Raise n_draws."
        warn(message, ConvergenceWarning)
    return np.concatenate(draws)[-n_draws:]


@jit_loop
@full_precision()
def _langevin_steps(
    model: LinearGibbs,
    X: jax.Array,
    y: jax.Array,
    mean: jax.Array,
    factor: jax.Array,
    white: jax.Array,
    step: Scalar,
    seed: int,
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

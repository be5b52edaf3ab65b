"""The conditional Bernoulli law through independent Bernoulli variables.

Adding a constant, the tilt, to every logit leaves the law unchanged. With the tilt chosen so that
independent variables have k ones on average, they have exactly k with a probability of about
1/√(2π Var), which is never small. Rejection then gives exact draws, and a short Fourier sum gives
that probability, and with it the normaliser and the marginals, all in O(T) memory.

A variable flips when it takes the less likely of its two values.
"""

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from ssdl_ppl._runtime.types import Array, Scalar

_MAX_TILT_STEPS = 100
"""A cap, for a search that rounding keeps from reaching its tolerance."""

type _Search = tuple[int | jax.Array, jax.Array, jax.Array, jax.Array, jax.Array, jax.Array]
"""The step, the bracket's two ends, the tilt, and the excess and its slope there."""

type _Sums = tuple[jax.Array, jax.Array]
"""Of the two `fourier_terms`, over the frequencies so far."""


def solve_tilt(logits: jax.Array, total: Scalar, start: Scalar = 0.0) -> jax.Array:
    """The c with Σ sigmoid(logits + c) = total, by Newton steps kept inside a bracket.

    No gradient flows through c. From the previous training step's `start`, one or two steps do.
    """
    logits = lax.stop_gradient(logits)
    tolerance = 1e-3 + 1e-5 * total

    def excess_and_slope(tilt: jax.Array) -> tuple[jax.Array, jax.Array]:
        p = jax.nn.sigmoid(logits + tilt)
        return p.sum() - total, (p * (1 - p)).sum()

    def unsolved(state: _Search) -> jax.Array:
        step, _, _, _, excess, _ = state
        return (jnp.abs(excess) > tolerance) & (step < _MAX_TILT_STEPS)

    def improve(state: _Search) -> _Search:
        step, low, high, tilt, excess, slope = state
        low, high = jnp.where(excess < 0, tilt, low), jnp.where(excess > 0, tilt, high)
        newton = tilt - excess / slope
        tilt = jnp.where((low < newton) & (newton < high), newton, (low + high) / 2)
        return step + 1, low, high, tilt, *excess_and_slope(tilt)

    reach = jnp.abs(logits).max() + math.log(logits.size) + 20
    tilt = jnp.clip(jnp.asarray(start, logits.dtype), -reach, reach)
    first: _Search = (0, -reach, reach, tilt, *excess_and_slope(tilt))
    return lax.while_loop(unsolved, improve, first)[3]


@jax.jit
def tilted(logits: jax.Array, k: int | jax.Array) -> jax.Array:
    """Logits of the same law, shifted so that independent variables have k ones on average."""
    # Centring on the k-th largest keeps the tilt small, so that float32 can resolve it.
    ranked = jnp.sort(lax.stop_gradient(logits))
    centred = logits - ranked[jnp.clip(logits.size - k, 0, logits.size - 1)]
    return centred + solve_tilt(centred, k)


def draw_mask(
    logits: jax.Array, k: int | jax.Array, bits: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """Draw from the tilted `logits` until there are k ones. `bits(i)` is try i's uint32 noise."""
    logits = lax.stop_gradient(logits)
    likelier = logits > 0
    # Comparing integers resolves 2^-32; a float32 uniform would flip sure variables at 2^-23.
    threshold = (jax.nn.sigmoid(-jnp.abs(logits)) * 2.0**32).astype(jnp.uint32)
    # A diverged fit must end its step, to be reported. A sound one fails this with odds e^-70.
    max_tries = jnp.where(jnp.isnan(logits).any(), 0, 100 * (math.isqrt(logits.size) + 2))

    def draw(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return state[0] + 1, likelier ^ (bits(state[0]) < threshold)

    def rejected(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        return (state[0] == 0) | ((state[1].sum() != k) & (state[0] < max_tries))

    return lax.while_loop(rejected, draw, (jnp.int32(0), likelier))[1]


class Conditioned(NamedTuple):
    log_chance: jax.Array
    """log P(the independent variables have exactly k ones)."""
    flip_chance: jax.Array
    """Given that they do, each variable's probability of taking its less likely value."""


def count_frequencies(n: int, variance: float) -> int:
    """An odd number of frequencies that aliases less than 10^-17, by Bernstein's inequality."""
    return min(n + 1, math.ceil(9 * math.sqrt(variance)) + 30) | 1


def fourier_terms[A: (np.ndarray, jax.Array)](
    q: A, sign: Array, shortfall: ArrayLike, angle: Scalar, xp: ModuleType
) -> tuple[A, A]:
    """One frequency's share of P(k ones), and of P(k ones | variable i flips) for every i.

    A variable flips with probability `q`, which adds `sign` to the number of ones; the flips must
    add `shortfall` in all. Counting flips, not ones, keeps every phase small.
    """
    versine = 2 * xp.sin(angle / 2) ** 2
    log_size = 0.5 * xp.log1p(-2 * q * (1 - q) * versine)
    phase = sign * xp.arctan2(q * xp.sin(angle), 1 - q * versine)
    total_size, total_phase = log_size.sum(), phase.sum() - angle * shortfall
    given_flip = xp.exp(total_size - log_size) * xp.cos(total_phase - phase + sign * angle)
    return xp.exp(total_size) * xp.cos(total_phase), given_flip


@partial(jax.jit, static_argnames="n_frequencies")
def condition(logits: jax.Array, k: int | jax.Array, n_frequencies: int) -> Conditioned:
    """Invert the characteristic function of the number of ones, at k, for tilted `logits`."""
    sign = jnp.where(logits > 0, -1.0, 1.0).astype(logits.dtype)
    q = jax.nn.sigmoid(sign * logits)

    def add_frequency(sums: _Sums, j: jax.Array) -> tuple[_Sums, None]:
        angle = (2 * jnp.pi / n_frequencies * j).astype(logits.dtype)
        chance, given_flip = fourier_terms(q, sign, k - (logits > 0).sum(), angle, jnp)
        return (sums[0] + 2 * chance.astype(logits.dtype), sums[1] + 2 * given_flip), None

    # Frequency 0 adds 1, and the others come in conjugate pairs.
    start = (jnp.ones((), logits.dtype), jnp.ones_like(logits))
    (chance, given_flip), _ = lax.scan(add_frequency, start, jnp.arange(1, n_frequencies // 2 + 1))
    return Conditioned(jnp.log(chance / n_frequencies), jnp.clip(q * given_flip / chance, 0, 1))

"""The conditional Bernoulli law through independent coins.

Adding a constant, the tilt, to every logit leaves the law unchanged. With the tilt chosen so that
independent coins show k heads on average, they show exactly k with a probability of about
1/√(2π Var), which is never small. Rejection then gives exact draws, and a short Fourier sum gives
that probability, and with it the normaliser and the marginals, all in O(T) memory.
"""

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

_MAX_TILT_STEPS = 100


def solve_tilt(logits: jax.Array, total: Any, start: Any = 0.0) -> jax.Array:
    """The c with Σ sigmoid(logits + c) = total, by Newton steps kept inside a bracket.

    No gradient flows through c. From the previous training step's `start`, one or two steps do.
    """
    logits = lax.stop_gradient(logits)
    tolerance = 1e-3 + 1e-5 * total

    def excess_and_slope(tilt: jax.Array) -> tuple[jax.Array, jax.Array]:
        p = jax.nn.sigmoid(logits + tilt)
        return p.sum() - total, (p * (1 - p)).sum()

    def unsolved(state: tuple[Any, ...]) -> jax.Array:
        step, _, _, _, excess, _ = state
        return (jnp.abs(excess) > tolerance) & (step < _MAX_TILT_STEPS)

    def improve(state: tuple[Any, ...]) -> tuple[Any, ...]:
        step, low, high, tilt, excess, slope = state
        low, high = jnp.where(excess < 0, tilt, low), jnp.where(excess > 0, tilt, high)
        newton = tilt - excess / slope
        tilt = jnp.where((low < newton) & (newton < high), newton, (low + high) / 2)
        return step + 1, low, high, tilt, *excess_and_slope(tilt)

    reach = jnp.abs(logits).max() + math.log(logits.size) + 20
    tilt = jnp.clip(jnp.asarray(start, logits.dtype), -reach, reach)
    return lax.while_loop(unsolved, improve, (0, -reach, reach, tilt, *excess_and_slope(tilt)))[3]


@jax.jit
def tilted(logits: jax.Array, k: Any) -> jax.Array:
    """Logits of the same law, whose independent coins show k heads on average."""
    # Centring on the k-th largest keeps the tilt small, so that float32 can resolve it.
    ranked = jnp.sort(lax.stop_gradient(logits))
    centred = logits - ranked[jnp.clip(logits.size - k, 0, logits.size - 1)]
    return centred + solve_tilt(centred, k)


def draw_mask(coins: jax.Array, k: Any, bits: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """Toss the tilted `coins` until exactly k show heads. `bits(i)` is try i's uint32 noise."""
    coins = lax.stop_gradient(coins)
    likelier = coins > 0
    # Comparing integers resolves 2^-32; a float32 uniform would flip sure coins at 2^-23.
    threshold = (jax.nn.sigmoid(-jnp.abs(coins)) * 2.0**32).astype(jnp.uint32)
    # A diverged fit must end its step, to be reported. A sound one fails this with odds e^-70.
    max_tries = jnp.where(jnp.isnan(coins).any(), 0, 100 * (math.isqrt(coins.size) + 2))

    def toss(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return state[0] + 1, likelier ^ (bits(state[0]) < threshold)

    def rejected(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        return (state[0] == 0) | ((state[1].sum() != k) & (state[0] < max_tries))

    return lax.while_loop(rejected, toss, (jnp.int32(0), likelier))[1]


class Conditioned(NamedTuple):
    log_chance: jax.Array
    """log P(the coins show exactly k heads)."""
    upset: jax.Array
    """Given that they do, each coin's probability of showing its less likely side."""


def count_frequencies(n: int, variance: float) -> int:
    """An odd number of frequencies that aliases less than 10^-17, by Bernstein's inequality."""
    return min(n + 1, math.ceil(9 * math.sqrt(variance)) + 30) | 1


def fourier_terms(q: Any, sign: Any, shortfall: Any, angle: Any, xp: ModuleType) -> tuple[Any, Any]:
    """One frequency's share of P(k heads), and of P(k heads | this coin upsets) for every coin.

    A coin upsets, or shows its less likely side, with chance `q`, which adds `sign` heads; the
    upsets must add `shortfall` in all. Counting upsets, not heads, keeps every phase small.
    """
    versine = 2 * xp.sin(angle / 2) ** 2
    log_size = 0.5 * xp.log1p(-2 * q * (1 - q) * versine)
    phase = sign * xp.arctan2(q * xp.sin(angle), 1 - q * versine)
    total_size, total_phase = log_size.sum(), phase.sum() - angle * shortfall
    given_upset = xp.exp(total_size - log_size) * xp.cos(total_phase - phase + sign * angle)
    return xp.exp(total_size) * xp.cos(total_phase), given_upset


@partial(jax.jit, static_argnames="n_frequencies")
def condition(coins: jax.Array, k: Any, n_frequencies: int) -> Conditioned:
    """Invert the characteristic function of the number of heads, at k."""
    sign = jnp.where(coins > 0, -1.0, 1.0).astype(coins.dtype)
    q = jax.nn.sigmoid(sign * coins)

    def add_frequency(sums: Any, j: jax.Array) -> tuple[Any, None]:
        angle = (2 * jnp.pi / n_frequencies * j).astype(coins.dtype)
        chance, given_upset = fourier_terms(q, sign, k - (coins > 0).sum(), angle, jnp)
        return (sums[0] + 2 * chance.astype(coins.dtype), sums[1] + 2 * given_upset), None

    # Frequency 0 adds 1, and the others come in conjugate pairs.
    start = (jnp.ones((), coins.dtype), jnp.ones_like(coins))
    (chance, given_upset), _ = lax.scan(add_frequency, start, jnp.arange(1, n_frequencies // 2 + 1))
    return Conditioned(jnp.log(chance / n_frequencies), jnp.clip(q * given_upset / chance, 0, 1))

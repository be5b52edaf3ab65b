"""Quantiles of many laws at once, from their moments and a few values of their cdfs.

Each row takes secant steps inside a bracket of its own, and stops by itself, so that no other row
can move it. The steps are on the normal scores of the cdf, which are nearly linear in y.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import expit, logit, ndtri

type Function = Callable[[jax.Array], jax.Array]
"""From a number for each row to another."""
_TOLERANCE = 0.5
"""Of the normal score, in square roots of the float's spacing: 2e-4 in float32 and 1e-8 in
float64. One more step follows, which needs no cdf and leaves far less."""
_FIRST_TOLERANCE = 0.1
"""That of the first trial, whose step has only a guess for its slope."""
_FREE_STEPS = 8
"""After these, every second step halves the bracket, which ends the search under any law."""
_MOST_STEPS = 200
"""By then the bracket has shrunk by more than a float's digits."""
_FARTHEST_LOGIT = 36.0
"""Beyond it, float64 cannot tell a share from 1."""


class _Search(NamedTuple):
    step: int
    low: jax.Array
    high: jax.Array
    y: jax.Array
    """The next trial, or the result once the row has stopped."""
    last_y: jax.Array
    last_miss: jax.Array
    is_open: jax.Array


def quantile(
    cdf: Function, level: jax.Array, mean: jax.Array, sd: jax.Array, target: str
) -> jax.Array:
    """The least y at which each row's `cdf` reaches `level`. `target` is the likelihood's."""
    # By Cantelli's inequality the quantile lies in this bracket.
    low, high = mean - sd / jnp.sqrt(level), mean + sd / jnp.sqrt(1 - level)
    if target == "amount":
        return _of_amount(cdf, level, mean, sd, low, high)
    if target == "count":
        low, high = jnp.maximum(jnp.floor(low) - 1, -1), jnp.ceil(high)
    return _root(cdf, level, mean, sd, low, high, is_whole=target == "count")


def between(
    cdf: Function, levels: jax.Array, mean: jax.Array, sd: jax.Array, low: float, high: float
) -> jax.Array:
    """Quantiles, (levels, rows), where a cdf may jump at either limit. The logit is searched."""
    ends = jnp.stack([low, jnp.nextafter(high, low)])
    at_low, below_high = lax.map(lambda end: cdf(jnp.full_like(mean, end)), ends)
    inner, width = below_high - at_low, high - low
    share = (((mean - low) / width - (1 - below_high)) / inner).clip(1e-9, 1 - 1e-9)
    start = jnp.nan_to_num(logit(share)), jnp.fmin(sd / width / (share * (1 - share)), 2)

    def cdf_of_rest(u: jax.Array) -> jax.Array:
        return (cdf((low + width * expit(u)).clip(*ends)) - at_low) / inner

    def at(level: jax.Array) -> jax.Array:
        reach = _FARTHEST_LOGIT * ((at_low < level) & (level < below_high))
        u = _root(cdf_of_rest, (level - at_low) / inner, *start, -reach, reach)
        return jnp.where(reach > 0, low + width * expit(u), jnp.where(level <= at_low, low, high))

    return lax.map(at, levels)


def _of_amount(
    cdf: Function, level: jax.Array, mean: jax.Array, sd: jax.Array, low: jax.Array, high: jax.Array
) -> jax.Array:
    """The cdf may jump at 0. A law with nothing below 0 is searched by the logarithm of y."""
    tiny = jnp.full_like(mean, 1e-30)
    below, at = lax.map(cdf, jnp.stack([-tiny, 0 * tiny]))
    low = jnp.where(below < level, jnp.maximum(low, 0), low)
    high = jnp.where(at >= level, jnp.minimum(high, 0), high)
    is_log = (below == 0) & (at < level)
    # The search starts from the log-normal law with the moments of the part above 0.
    size, log_variance = mean / (1 - at), jnp.log1p(((sd / mean) ** 2 * (1 - at) - at).clip(0))
    logs = jnp.log(size) - log_variance / 2, jnp.sqrt(log_variance), jnp.log(tiny), jnp.log(high)
    start = (jnp.where(is_log, *pair) for pair in zip(logs, (mean, sd, low, high), strict=True))
    zeros = jnp.where(is_log, at, 0)

    def undone(u: jax.Array) -> jax.Array:
        return jnp.where(is_log, jnp.exp(u), u)

    def cdf_of_rest(u: jax.Array) -> jax.Array:
        return (cdf(undone(u)) - zeros) / (1 - zeros)

    return undone(_root(cdf_of_rest, (level - zeros) / (1 - zeros), *start))


def _root(
    cdf: Function,
    level: jax.Array,
    mean: jax.Array,
    sd: jax.Array,
    low: jax.Array,
    high: jax.Array,
    *,
    is_whole: bool = False,
) -> jax.Array:
    score, spacing = ndtri(level), jnp.finfo(mean.dtype).eps

    def improved(old: _Search) -> _Search:
        reached = cdf(old.y)
        is_enough, miss = reached >= level, ndtri(reached) - score
        low, high = jnp.where(is_enough, old.low, old.y), jnp.where(is_enough, old.y, old.high)
        slope = jnp.where(old.step > 0, (old.y - old.last_y) / (miss - old.last_miss), sd)
        secant, middle = old.y - slope * miss, (low + high) / 2
        is_inside = (low < secant) & (secant < high)
        if is_whole:
            secant, middle = jnp.minimum(jnp.ceil(secant), high - 1), jnp.ceil(middle)
            is_close, result = jnp.zeros_like(is_inside), high
        else:
            tolerance = jnp.where(old.step > 0, _TOLERANCE, _FIRST_TOLERANCE)
            # Where the cdf is flat, a small miss is still a long step.
            is_close = jnp.abs(miss) * jnp.fmax(jnp.abs(slope) / sd, 1) < tolerance * spacing**0.5
            is_close |= jnp.abs(reached - level) < spacing
            result = jnp.where(is_inside, secant, old.y)
        # Between neighbouring floats, or counts, there is no middle.
        is_open = old.is_open & ~is_close & (low < middle) & (middle < high)
        is_free = (old.step < _FREE_STEPS) | (old.step % 2 == 1)
        y = jnp.where(is_open, jnp.where(is_inside & is_free, secant, middle), result)
        y = jnp.where(old.is_open, y, old.y)
        return _Search(old.step + 1, low, high, y, old.y, miss, is_open)

    def is_unfinished(search: _Search) -> jax.Array:
        return search.is_open.any() & (search.step < _MOST_STEPS)

    y = mean + sd * score
    y = jnp.round(y).clip(low + 1, high) if is_whole else y.clip(low, high)
    start = _Search(0, low, high, y, y, y, jnp.ones(len(y), bool))
    return lax.while_loop(is_unfinished, improved, start).y

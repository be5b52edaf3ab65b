"""Summaries of a predictive mixture, one row of the result per row of the table."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logsumexp, ndtri

from ssdl_ppl.estimators.mixture import RowLaws


def _average(laws: list[RowLaws], statistic: Callable[[Any], jax.Array]) -> Any:
    return sum(law.weight * statistic(law.distribution).sum(0) for law in laws)


def _weights(laws: list[RowLaws]) -> jax.Array:
    return jnp.concatenate([jnp.full(len(law.f), law.weight) for law in laws])


def _predictions(laws: list[RowLaws]) -> tuple[Any, Any]:
    """What each draw predicts, (draws, rows), and the draws' weights."""
    predicted = [law.likelihood.point_prediction(law.f, jnp) for law in laws]
    return jnp.concatenate(predicted), _weights(laws)


@jax.jit
def clipped_mean(laws: list[RowLaws], limits: jax.Array) -> jax.Array:
    predicted, weights = _predictions(laws)
    return weights @ predicted.clip(*limits)


@partial(jax.jit, static_argnames="n_classes")
def vote_shares(laws: list[RowLaws], n_classes: int) -> jax.Array:
    predicted, weights = _predictions(laws)
    return jnp.einsum("j,jik->ik", weights, jax.nn.one_hot(predicted, n_classes))


@partial(jax.jit, static_argnames="n_classes")
def probabilities(laws: list[RowLaws], n_classes: int) -> jax.Array:
    def of_class(label: jax.Array) -> jax.Array:
        return _average(laws, lambda law: jnp.exp(law.log_prob(label)))

    chances = jax.vmap(of_class, out_axes=1)(jnp.arange(n_classes))
    return chances / chances.sum(1, keepdims=True)


@jax.jit
def mean_and_sd(laws: list[RowLaws]) -> jax.Array:
    mean = _average(laws, lambda law: law.mean)
    variance = _average(laws, lambda law: law.variance + (law.mean - mean) ** 2)
    return jnp.stack([mean, jnp.sqrt(variance)], axis=1)


@jax.jit
def log_density(laws: list[RowLaws], y: jax.Array) -> jax.Array:
    values = jnp.concatenate([law.distribution.log_prob(y) for law in laws])
    return logsumexp(values, axis=0, b=_weights(laws)[:, None])


@jax.jit
def quantiles(laws: list[RowLaws], levels: jax.Array) -> jax.Array:
    """Quantiles of y, by Newton steps on the cdf inside a bracket; for counts, by bisection."""
    mean, sd = mean_and_sd(laws).T
    is_count = laws[0].likelihood.target == "count"

    def halve(level: jax.Array, low: jax.Array, high: jax.Array) -> tuple[jax.Array, jax.Array]:
        middle = jnp.ceil((low + high) / 2)
        is_enough = _average(laws, lambda law: law.cdf(middle)) >= level
        return jnp.where(is_enough, low, middle), jnp.where(is_enough, middle, high)

    def quantile(level: jax.Array) -> jax.Array:
        def improve(state: tuple[Any, ...]) -> tuple[Any, ...]:
            step, low, high, y, _ = state
            excess = _average(laws, lambda law: law.cdf(y)) - level
            low, high = jnp.where(excess <= 0, y, low), jnp.where(excess > 0, y, high)
            newton = y - excess / _average(laws, lambda law: jnp.exp(law.log_prob(y)))
            moved = jnp.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
            return step + 1, low, high, moved, (jnp.abs(moved - y) / sd).max()

        # By Cantelli's inequality the quantile lies in this bracket.
        low, high = mean - sd / jnp.sqrt(level), mean + sd / jnp.sqrt(1 - level)
        if is_count:
            ends = jnp.maximum(jnp.floor(low) - 1, -1), jnp.ceil(high)
            return lax.while_loop(
                lambda x: (x[1] - x[0] > 1).any(), lambda x: halve(level, *x), ends
            )[1]
        start = (0, low, high, mean + sd * ndtri(level), jnp.inf)
        return lax.while_loop(lambda state: (state[4] > 1e-7) & (state[0] < 100), improve, start)[3]

    return lax.map(quantile, levels).T


@jax.jit
def mean_quantiles(laws: list[RowLaws], levels: jax.Array) -> jax.Array:
    """Quantiles of E[y | x, θ] over the draws of θ."""
    means, weights = _predictions(laws)

    def of_row(values: jax.Array) -> jax.Array:
        order = jnp.argsort(values)
        return jnp.interp(levels, jnp.cumsum(weights[order]) - weights[order] / 2, values[order])

    return jax.vmap(of_row, in_axes=1)(means)


@partial(jax.jit, static_argnames=("n_draws", "noise"))
def draws(laws: list[RowLaws], rows: jax.Array, seed: int, n_draws: int, noise: bool) -> jax.Array:
    """(rows, n_draws). Every chunk picks the same θs, so a draw is one function over all rows."""
    pick_key, noise_key = jax.random.split(jax.random.key(seed))
    means, weights = _predictions(laws)
    picks = jax.random.choice(pick_key, len(weights), (n_draws,), p=weights)
    if not noise:
        return means[picks].T
    result, start = jnp.zeros_like(means[picks]), 0
    for law in laws:
        picked = jax.tree.map(lambda x, at=picks - start: x[at] if jnp.ndim(x) else x, law)
        drawn = picked.distribution.sample(jax.random.fold_in(noise_key, rows[0]))
        result = jnp.where((picks >= start)[:, None], drawn, result)
        start += len(law.f)
    return result.T

"""Summaries of a predictive mixture, one row of the result per row of the table."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp
from numpyro.distributions import Distribution

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Scalar
from ssdl_ppl.likelihoods import Bounded, StudentT
from ssdl_ppl.posterior import inversion
from ssdl_ppl.posterior.predictive import RowLaws

type LogUnits = tuple[Scalar, Scalar] | None
"""The centre and scale of log y, if that is what the model describes."""

_LEAST_SINGLE_TAIL = 1e-3
"""In float32 a cdf errs by about 1e-7, which must be small beside the tail that is asked for."""


def _average(laws: list[RowLaws], statistic: Callable[[Distribution], jax.Array]) -> jax.Array:
    return jnp.asarray(sum(law.weights @ statistic(law.distribution) for law in laws))


def draw_weights(laws: list[RowLaws]) -> jax.Array:
    return jnp.concatenate([law.weights for law in laws])


def _moments(law: Distribution, log_units: LogUnits) -> tuple[jax.Array, jax.Array]:
    """Of y, or of exp(centre + scale × y) for Gaussian y, given `log_units` = (centre, scale)."""
    if log_units is None:
        return law.mean, law.variance
    variance = log_units[1] ** 2 * law.variance
    mean = jnp.exp(log_units[0] + log_units[1] * law.mean + variance / 2)
    return mean, mean**2 * jnp.expm1(variance)


def _predictions(laws: list[RowLaws], log_units: LogUnits = None) -> tuple[jax.Array, jax.Array]:
    """What each draw predicts, (draws, rows), and the draws' weights."""
    if log_units is None:
        predicted = [law.point_prediction for law in laws]
    else:
        predicted = [_moments(law.distribution, log_units)[0] for law in laws]
    return jnp.concatenate(predicted), draw_weights(laws)


@jax.jit
def means(laws: list[RowLaws], log_units: LogUnits = None) -> jax.Array:
    """Each draw's prediction, of shape (rows, draws)."""
    return _predictions(laws, log_units)[0].T


@partial(jax.jit, static_argnames="n_classes")
def probabilities_by_draw(laws: list[RowLaws], n_classes: int) -> jax.Array:
    """Of the classes, (rows, draws, classes). Under a Gibbs likelihood they are 0 and 1."""

    def of_class(label: jax.Array) -> jax.Array:
        return jnp.exp(jnp.concatenate([law.distribution.log_prob(label) for law in laws])).T

    return jax.vmap(of_class, out_axes=2)(jnp.arange(n_classes))


@jax.jit
def per_draw(laws: list[RowLaws], rows_and_y: jax.Array, seed: int) -> jax.Array:
    """(rows, 2, draws): the log density of y, and a replicate of it."""
    first_row, y = rows_and_y[0, 0].astype(int), rows_and_y[:, 1]
    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), first_row), len(laws))
    parts = [
        jnp.stack([law.distribution.log_prob(y), law.distribution.sample(key)])
        for law, key in zip(laws, keys, strict=True)
    ]
    return jnp.moveaxis(jnp.concatenate(parts, axis=1), 2, 0)


@jax.jit
def clipped_mean(laws: list[RowLaws], limits: jax.Array) -> jax.Array:
    """Of the very predictions whose loss a certificate bounds."""
    predicted = [law.likelihood.point_prediction(law.outputs, jnp) for law in laws]
    return draw_weights(laws) @ jnp.concatenate(predicted).clip(*limits)


@partial(jax.jit, static_argnames="n_classes")
def vote_shares(laws: list[RowLaws], n_classes: int) -> jax.Array:
    predicted, weights = _predictions(laws)
    return jnp.einsum("j,jik->ik", weights, jax.nn.one_hot(predicted, n_classes))


@partial(jax.jit, static_argnames="n_classes")
def probabilities(laws: list[RowLaws], n_classes: int) -> jax.Array:
    by_draw = probabilities_by_draw(laws, n_classes)
    # Rounding can take a sum of weights past 1, which scikit-learn's scores refuse.
    return jnp.einsum("ijk,j->ik", by_draw, draw_weights(laws)).clip(max=1)


@jax.jit
def mean_and_sd(laws: list[RowLaws], log_units: LogUnits = None) -> jax.Array:
    mean = _average(laws, lambda law: _moments(law, log_units)[0])
    if isinstance(likelihood := laws[0].likelihood, Bounded):
        mean = mean.clip(likelihood.low, likelihood.high)  # Rounding can take weights past 1.

    def spread(law: Distribution) -> jax.Array:
        own_mean, variance = _moments(law, log_units)
        return variance + (own_mean - mean) ** 2

    return jnp.stack([mean, jnp.sqrt(_average(laws, spread))], axis=1)


@jax.jit
def log_density(laws: list[RowLaws], y: jax.Array) -> jax.Array:
    values = jnp.concatenate([law.distribution.log_prob(y) for law in laws])
    return logsumexp(values, axis=0, b=draw_weights(laws)[:, None])


def quantiles(laws: list[RowLaws], levels: np.ndarray) -> jax.Array:
    """Quantiles of y. They keep the outputs' precision, unless float32 would be too coarse."""
    is_far = np.minimum(levels, 1 - levels).min() < _LEAST_SINGLE_TAIL
    # These cdfs are incomplete beta and gamma functions, which lose digits.
    likelihood = laws[0].likelihood
    is_special = likelihood.target == "count" or isinstance(likelihood, StudentT | Bounded)
    with jax.enable_x64(bool(is_far or is_special or laws[0].f.dtype == np.float64)):
        return _quantiles(laws, levels)


@jit_loop
@full_precision()
def _quantiles(laws: list[RowLaws], levels: jax.Array) -> jax.Array:
    # Made once, so that no step works out the laws' parameters again.
    parts = [(law.weights, law.distribution) for law in laws]
    (mean, sd), likelihood = mean_and_sd(laws).T, laws[0].likelihood

    def cdf(y: jax.Array) -> jax.Array:
        return jnp.asarray(sum(weights @ law.cdf(y) for weights, law in parts))

    if isinstance(likelihood, Bounded):
        return inversion.between(cdf, levels, mean, sd, likelihood.low, likelihood.high).T
    return lax.map(lambda at: inversion.quantile(cdf, at, mean, sd, likelihood.target), levels).T


@jax.jit
def mean_quantiles(laws: list[RowLaws], levels: jax.Array, log_units: LogUnits = None) -> jax.Array:
    """Quantiles of E[y | x, θ] over the draws of θ."""
    return over_draws(*_predictions(laws, log_units), levels)


@partial(jax.jit, static_argnames="n_classes")
def probability_quantiles(laws: list[RowLaws], levels: jax.Array, n_classes: int) -> jax.Array:
    """Of each class's probability over the draws of θ, of shape (rows, classes, levels)."""
    by_draw, weights = probabilities_by_draw(laws, n_classes), draw_weights(laws)
    return jax.vmap(lambda own: over_draws(own.T, weights, levels), 2, 1)(by_draw)


def over_draws(by_draw: jax.Array, weights: jax.Array, levels: jax.Array) -> jax.Array:
    """From (draws, rows) values to their quantiles, of shape (rows, levels)."""

    def of_row(values: jax.Array) -> jax.Array:
        order = jnp.argsort(values)
        return jnp.interp(levels, jnp.cumsum(weights[order]) - weights[order] / 2, values[order])

    return jax.vmap(of_row, in_axes=1)(by_draw)


def central_levels(level: object) -> np.ndarray:
    """Those of the two quantiles that hold the probability `level` between them."""
    tail = (1 - checks.fraction("level", level)) / 2
    return np.array([tail, 1 - tail])


@partial(jax.jit, static_argnames=("n_draws", "noise"))
def draws(
    laws: list[RowLaws],
    rows: jax.Array,
    seed: int,
    n_draws: int,
    noise: bool,
    log_units: LogUnits = None,
) -> jax.Array:
    """(rows, n_draws). Every chunk picks the same θs, so a draw is one function over all rows."""
    pick_key, noise_key = jax.random.split(jax.random.key(seed))
    predicted, weights = _predictions(laws, log_units)
    picks = jax.random.choice(pick_key, len(weights), (n_draws,), p=weights)
    if not noise:
        return predicted[picks].T
    result, start = jnp.zeros_like(predicted[picks]), 0
    for law in laws:
        picked = jax.tree.map(lambda x, at=picks - start: x[at] if jnp.ndim(x) else x, law)
        drawn = picked.distribution.sample(jax.random.fold_in(noise_key, rows[0]))
        result = jnp.where((picks >= start)[:, None], drawn, result)
        start += len(law.f)
    return result.T

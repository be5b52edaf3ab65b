"""Summaries of a predictive mixture for a target that may be censored."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logsumexp

from ssdl_ppl.distributions.censored import RightCensored, log_survival
from ssdl_ppl.posterior.predictive import RowLaws
from ssdl_ppl.posterior.summaries import draw_weights, over_draws


def _survival_by_draw(laws: list[RowLaws], time: jax.Array) -> jax.Array:
    logs = jnp.concatenate([log_survival(law.distribution, time) for law in laws])
    return jnp.where(jnp.isneginf(time), 1, jnp.exp(logs))


@jax.jit
def curves(laws: list[RowLaws], times: jax.Array) -> jax.Array:
    """P(y > time), of shape (rows, times)."""
    weights = draw_weights(laws)
    return lax.map(lambda time: weights @ _survival_by_draw(laws, time), times).T.clip(max=1)


@jax.jit
def curves_by_draw(laws: list[RowLaws], times: jax.Array) -> jax.Array:
    """P(y > time | θ), of shape (rows, times, draws)."""
    return jnp.moveaxis(lax.map(lambda time: _survival_by_draw(laws, time), times), 2, 0)


@jax.jit
def bands(laws: list[RowLaws], times: jax.Array, levels: jax.Array) -> jax.Array:
    """Quantiles of P(y > time | θ) over the draws of θ, of shape (rows, times, levels)."""
    weights = draw_weights(laws)
    by_time = lax.map(lambda at: over_draws(_survival_by_draw(laws, at), weights, levels), times)
    return by_time.swapaxes(0, 1).clip(max=1)


@jax.jit
def log_density_by_draw(laws: list[RowLaws], targets: jax.Array) -> jax.Array:
    """Of shape (rows, draws). The columns of `targets` are y, the event and the entry."""
    y, event, entry = targets.T
    censored = [RightCensored(law.distribution, event == 1, entry) for law in laws]
    return jnp.concatenate([law.log_prob(y) for law in censored]).T


@jax.jit
def log_density(laws: list[RowLaws], targets: jax.Array) -> jax.Array:
    return logsumexp(log_density_by_draw(laws, targets), axis=1, b=draw_weights(laws))

"""The accept-or-reject step that every kernel shares."""

import jax
import jax.numpy as jnp

from ssdl_ppl._runtime.types import Array


def is_accepted(uniform: Array, log_ratio: jax.Array) -> jax.Array:
    """The Metropolis test. An undefined ratio fails it."""
    return jnp.log1p(-uniform) < log_ratio


def choose[T](accept: jax.Array, proposed: T, current: T) -> T:
    return jax.tree.map(lambda new, old: jnp.where(accept, new, old), proposed, current)

"""A product with the table that skips the inputs behind closed gates.

Their weights are 0, so the result is exact. On a wide table it saves nearly all of a gradient.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_WIDTHS = (8, 16, 64, 256)
"""The numbers of inputs that can be picked out. Each is one more branch to compile."""
_LEAST_SAVING = 3
"""Picking inputs out copies them, which pays only if it leaves out this many times as many."""


def _widths(n_inputs: int) -> list[int]:
    return [width for width in _WIDTHS if _LEAST_SAVING * width <= n_inputs]


class Reading(NamedTuple):
    """Which inputs to read: the first of `places`, as many as the width number `branch` says."""

    places: jax.Array
    branch: jax.Array

    @classmethod
    def of(cls, is_open: jax.Array) -> "Reading | None":
        """None for a table that is always read whole."""
        if not (widths := _widths(len(is_open))):
            return None
        (places,) = jnp.nonzero(is_open, size=widths[-1], fill_value=len(is_open))
        return cls(places, (is_open.sum() > np.array(widths)).sum())


def _forward(weights: jax.Array, terms: jax.Array) -> jax.Array:
    weights, terms = weights.reshape(-1, weights.shape[-1]).T, terms.reshape(-1, terms.shape[-1])
    # XLA takes longer over a product with two outputs than over one for each.
    return jnp.stack([own @ terms for own in weights]) if len(weights) == 2 else weights @ terms


def product(
    weights: jax.Array, terms: jax.Array, chunk: jax.Array | int, reading: Reading | None
) -> jax.Array:
    """(inputs, terms, units) and a chunk of (chunks, inputs, terms, rows) give (units, rows)."""
    if reading is None:
        return _forward(weights, terms[chunk])
    return _skipping(weights, terms, chunk, reading)


def _switched(
    function: Callable[[jax.Array | None], jax.Array], reading: Reading, n_inputs: int
) -> jax.Array:
    choices = [*(reading.places[:width] for width in _widths(n_inputs)), None]
    return lax.switch(reading.branch, [partial(function, places) for places in choices])


def _picked(terms: jax.Array, chunk: jax.Array | int, places: jax.Array | None) -> jax.Array:
    return terms[chunk] if places is None else terms.at[chunk, places].get(mode="clip")


@jax.custom_vjp
def _skipping(
    weights: jax.Array, terms: jax.Array, chunk: jax.Array | int, reading: Reading
) -> jax.Array:
    def of(places: jax.Array | None) -> jax.Array:
        own = weights if places is None else weights.at[places].get(mode="fill", fill_value=0)
        return _forward(own, _picked(terms, chunk, places))

    return _switched(of, reading, len(weights))


def _backward(
    kept: tuple[jax.Array, jax.Array, Reading], slopes: jax.Array
) -> tuple[jax.Array, None, None, None]:
    """JAX's own rule would keep every branch's copy of the table."""
    terms, chunk, reading = kept
    shape = (*terms.shape[1:3], len(slopes))

    def of(places: jax.Array | None) -> jax.Array:
        own = _picked(terms, chunk, places)
        blank = jnp.zeros((len(own), *shape[1:]), slopes.dtype)
        (found,) = jax.linear_transpose(lambda weights: _forward(weights, own), blank)(slopes)
        if places is None:
            return found
        return jnp.zeros(shape, found.dtype).at[places].set(found, mode="drop")

    return _switched(of, reading, shape[0]), None, None, None


_skipping.defvjp(lambda *given: (_skipping(*given), given[1:]), _backward)

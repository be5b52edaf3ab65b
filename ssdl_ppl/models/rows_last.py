"""The additive path and the outputs with the rows last, in the forms that XLA runs fastest.

The loops are then long, however few the units. `layers.rows_last` is a layer in the same form.
"""

import jax
import jax.numpy as jnp

from ssdl_ppl.models.additive import additive_terms


def terms_rows_last(inputs: jax.Array, n_terms: int) -> jax.Array:
    """(..., inputs, rows) gives (..., terms, inputs, rows)."""
    *lead, n_inputs, n_rows = inputs.shape
    terms = additive_terms(inputs.reshape(*lead, -1), n_terms, jnp)
    return terms.reshape(*lead, n_terms, n_inputs, n_rows)


def path_rows_last(weights: jax.Array, terms: jax.Array) -> jax.Array:
    """(terms, outputs) and (terms, rows) give (outputs, rows)."""
    # A product with two outputs takes longer than one for each.
    is_pair = weights.shape[1] == 2
    return jnp.stack([own @ terms for own in weights.T]) if is_pair else weights.T @ terms


def by_row(outputs: jax.Array) -> jax.Array:
    """(outputs, rows) as a likelihood takes them: (rows,) or (rows, outputs)."""
    if len(outputs) == 2:
        # Behind a transpose, the likelihood's gradient is not vectorised, and takes most of a step.
        return jnp.stack(list(outputs), -1)
    return outputs[0] if len(outputs) == 1 else outputs.T

"""The fixed terms of the additive path: for each input, a line and waves of rising frequency."""

from functools import cache
from types import ModuleType

import numpy as np

from ssdl_ppl._runtime.types import Array

_DECAY = 1.25
"""The amplitudes fall as this power of the frequency, which makes a curve continuous but rough."""


def additive_terms[A: Array](X: A, n_terms: int, xp: ModuleType) -> A:
    """Term by term, for all the inputs: (..., inputs) gives (..., n_terms × inputs).

    Term 0 is x. Term m makes m half-waves as sigmoid(x) runs from 0 to 1, so it is flat far from
    the data. It is centred for a standard normal x, and odd or even as m is.
    """
    order, line = np.arange(n_terms)[:, None], X[..., None, :]
    amplitude = np.maximum(order / 2, 1) ** -_DECAY
    waves = amplitude * (_waves(line, order, xp) - _normal_means(n_terms)[:, None])
    return xp.where(order == 0, line, waves).reshape(*X.shape[:-1], -1)


def is_odd(n_terms: int) -> np.ndarray:
    """Whether each term changes sign with its input."""
    order = np.arange(n_terms)
    return (order == 0) | (order % 2 == 1)


def bands(n_terms: int) -> np.ndarray:
    """Each term's band of frequencies: the line, then orders 1-3, 4-15, 16-63 and so on."""
    return np.array([(order.bit_length() + 1) // 2 for order in range(n_terms)], int)


def _waves(X: Array, order: np.ndarray, xp: ModuleType) -> Array:
    """Cubic arcs within 0.02 of cos(π m sigmoid(x)). A true cosine takes far longer on a CPU."""
    turns = (1 + xp.tanh(X / 2)) * (order / 4)
    triangle = 4 * xp.abs(turns - xp.floor(turns) - 0.5) - 1
    return triangle * (1.5 - 0.5 * triangle * triangle)


@cache
def _normal_means(n_terms: int) -> np.ndarray:
    grid = np.linspace(-6, 6, 4001)
    return np.average(_waves(grid[:, None], np.arange(n_terms), np), 0, np.exp(-(grid**2) / 2))

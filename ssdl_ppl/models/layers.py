"""The forward pass through the layers. It needs no JAX, so that a `SparseModel` can use it."""

from collections.abc import Callable, Iterable
from types import ModuleType
from typing import cast

from ssdl_ppl._runtime.types import Array
from ssdl_ppl.models.activations import Activation, activate

type Layer = tuple[Array, Array]
"""Weights (..., fan_in, fan_out) and biases (..., fan_out)."""


def propagate[L, A: Array](
    layers: Iterable[L], h: A, affine: Callable[[L, A], A], activation: Activation, xp: ModuleType
) -> A:
    """The last layer's pre-activations. `affine(layer, h)` gives those of one layer.

    Callers differ only in `affine`: it may add noise, keep its input, or have the rows last.
    """
    for depth, layer in enumerate(layers):
        h = affine(layer, activate(activation, h, xp) if depth else h)
    return h


def rows_first(layer: Layer, h: Array) -> Array:
    """For h of shape (..., rows, fan_in)."""
    weights, bias = layer
    return h @ weights + bias[..., None, :]


def rows_last[A: Array](layer: tuple[A, A], h: A) -> A:
    """For h of shape (fan_in, rows), with which the loops are long however few the units."""
    weights, bias = layer
    z = weights.T @ h
    z += bias[:, None]
    return cast(A, z)

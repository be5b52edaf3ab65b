"""Activation functions, each written once for NumPy and for JAX."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, cast

import numpy as np

from ssdl_ppl._runtime.types import Array

type Activation = str | Callable[..., Array]
"""A key of `NAMED`, or an elementwise JAX function."""


def _sigmoid(u: Array, xp: ModuleType) -> Array:
    return 0.5 + 0.5 * xp.tanh(u / 2)


def _silu(u: Array, xp: ModuleType) -> Array:
    if xp is not np:
        return u * _sigmoid(u, xp)
    # NumPy's tanh takes four times as long as its exp, which overflows to the right limit.
    with np.errstate(over="ignore"):
        return u / (1 + np.exp(-u))


def _relu(u: Array, xp: ModuleType) -> Array:
    # JAX's maximum has the slope ½ at 0, which would revive dead units. NumPy's is the faster.
    return np.maximum(u, 0) if xp is np else xp.where(u > 0, u, 0)


# With `Array` for the argument, mypy takes minutes over these lambdas.
NAMED: dict[str, Callable[[Any, ModuleType], Array]] = {
    # The theory covers these four: they are 1-Lipschitz, with |ρ(u)| ≤ |u|.
    "relu": _relu,
    "leaky_relu": lambda u, xp: xp.where(u > 0, u, 0.01 * u),
    "tanh": lambda u, xp: xp.tanh(u),
    "identity": lambda u, xp: u,
    # These work as well, outside it.
    "sigmoid": _sigmoid,
    "softplus": lambda u, xp: xp.logaddexp(u, 0),
    "silu": _silu,
    "gelu": lambda u, xp: u * _sigmoid(math.sqrt(8 / math.pi) * (u + 0.044715 * u**3), xp),
}

KINKED = ("relu", "leaky_relu")
RISING = ("relu", "leaky_relu", "tanh", "identity", "sigmoid", "softplus")
ODD = ("tanh", "identity")


def activate[A: Array](activation: Activation, u: A, xp: ModuleType) -> A:
    if isinstance(activation, str):
        return cast(A, NAMED[activation](u, xp))
    return xp.asarray(activation(u))

"""Activation functions, each written once for NumPy and for JAX."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

type Activation = str | Callable[[Any], Any]


def _sigmoid(u: Any, xp: ModuleType) -> Any:
    return 0.5 + 0.5 * xp.tanh(u / 2)


NAMED: dict[str, Callable[[Any, ModuleType], Any]] = {
    # The theory covers these four: they are 1-Lipschitz, with |ρ(u)| ≤ |u|.
    "relu": lambda u, xp: xp.where(u > 0, u, 0),
    "leaky_relu": lambda u, xp: xp.where(u > 0, u, 0.01 * u),
    "tanh": lambda u, xp: xp.tanh(u),
    "identity": lambda u, xp: u,
    # These work as well, outside it.
    "sigmoid": _sigmoid,
    "softplus": lambda u, xp: xp.logaddexp(u, 0),
    "silu": lambda u, xp: u * _sigmoid(u, xp),
    "gelu": lambda u, xp: u * _sigmoid(math.sqrt(8 / math.pi) * (u + 0.044715 * u**3), xp),
}

KINKED = ("relu", "leaky_relu")


def activate(activation: Activation, u: Any, xp: ModuleType) -> Any:
    return NAMED[activation](u, xp) if isinstance(activation, str) else xp.asarray(activation(u))

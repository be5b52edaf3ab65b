"""A user's plain class, made to behave as a frozen dataclass does under `jax.jit`."""

import copy
import dataclasses
from functools import cached_property

import jax
import numpy as np


def state_of(instance: object) -> dict[str, object]:
    """Its attributes, in slots or not, without those that only cache a result."""
    state = object.__getstate__(instance)
    parts = state if isinstance(state, tuple) else (state,)
    return {
        name: value
        for part in parts
        for name, value in (part or {}).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


class ByValue:
    """Instances with equal attributes are equal, so that they share compiled code."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _key(state_of(other)) == _key(state_of(self))

    def __hash__(self) -> int:
        return hash((type(self), _key(state_of(self))))

    def __repr__(self) -> str:
        parts = ", ".join(f"{name}={value!r}" for name, value in state_of(self).items())
        return f"{type(self).__name__}({parts})"


def make_static(instance: ByValue) -> None:
    """Let its class pass through `jax.jit` as a constant, unless it is a pytree already."""
    if not jax.tree_util.all_leaves([instance]):
        return
    if dataclasses.is_dataclass(cls := type(instance)):
        # Its own comparison fails on arrays and misses a subclass's attributes, and only a frozen
        # one has a hash.
        cls.__eq__, cls.__hash__ = ByValue.__eq__, ByValue.__hash__
    # Compiled code is kept under a copy, so that changing an attribute compiles it again.
    # The copy shares its arrays, so their present values go beside it.
    jax.tree_util.register_pytree_node(
        cls, lambda own: ((), (_key(state_of(own)), copy.copy(own))), lambda kept, _: kept[1]
    )


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _key(value: object) -> object:
    if isinstance(value, np.ndarray | jax.Array):
        return value.shape, value.dtype, np.asarray(value).tobytes()
    if isinstance(value, dict):
        return frozenset((name, _key(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    return value if _is_hashable(value) else id(value)

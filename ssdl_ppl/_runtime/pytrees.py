"""Frozen dataclasses that pass through `jax.jit` with some fields traced."""

import dataclasses
from collections.abc import Callable, Iterable

import jax


def traced[C: type](*names: str) -> Callable[[C], C]:
    """Register a frozen dataclass as a pytree whose other fields are static.

    Changing a traced field, such as the budget S, compiles nothing. `register_dataclass` does
    not serve, because it would run the constructor's checks on tracers.
    """

    def register(cls: C) -> C:
        static = tuple(field.name for field in dataclasses.fields(cls) if field.name not in names)

        def flatten(instance: object) -> tuple[list[object], tuple[object, ...]]:
            return [getattr(instance, n) for n in names], tuple(
                getattr(instance, n) for n in static
            )

        def unflatten(constants: tuple[object, ...], children: Iterable[object]) -> object:
            instance: object = object.__new__(cls)
            vars(instance).update(zip(names + static, (*children, *constants), strict=True))
            return instance

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)
        return cls

    return register

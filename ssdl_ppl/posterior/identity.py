"""Which posterior some draws are meant to be of: its α, its model and its training data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np

from ssdl_ppl._runtime.fingerprints import Fingerprint
from ssdl_ppl._runtime.types import Model
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.posterior.context import FitContext


@dataclass(frozen=True)
class Identity:
    """Plain values, which a file can hold. One at its default is unknown, and differs from none."""

    likelihood_power: float = math.nan
    model: dict[str, str] = field(default_factory=dict)
    """A text for each setting but α."""
    n_rows: int | None = None
    data_hash: str | None = None
    hash_basis: str | None = None
    """What else decides the hash. Unequal hashes mean other data only where this is equal."""

    @classmethod
    def of(cls, context: FitContext, likelihood_power: float, *, is_rounded: bool = False) -> Self:
        """`is_rounded` says that X is in single precision, as after `jax.numpy.asarray`."""
        given = context.model_kwargs
        constants = {
            name: _text(x) for name, x in sorted(given.items()) if not isinstance(x, np.ndarray)
        }
        is_rounded = is_rounded or np.dtype(context.y_dtype) == np.float32
        return cls(
            round(likelihood_power, 6),
            settings_of(context.model) | constants,
            context.x_shape[0],
            context.data_hash,
            repr((sorted(given), constants, is_rounded)),
        )

    def differences(self, other: Self) -> list[str]:
        """A phrase for each part that is known to differ."""
        found = []
        if abs(self.likelihood_power - other.likelihood_power) > 0:
            found.append(f"α ({self.likelihood_power:g} against {other.likelihood_power:g})")
        if self.model and other.model and self.model != other.model:
            found.append(f"the model ({_changes(self.model, other.model)})")
        if self.n_rows and other.n_rows and self.n_rows != other.n_rows:
            found.append(f"the training data ({self.n_rows} rows against {other.n_rows})")
        elif self.hash_basis == other.hash_basis and self.data_hash != other.data_hash:
            found.append("the training data")
        return found


def settings_of(model: Model) -> dict[str, str]:
    if not isinstance(model, SparseBNN):
        return {"model": _text(model)}
    names = [part.name for part in fields(model) if part.name != "likelihood_power"]
    return {"model": type(model).__name__} | {name: _text(getattr(model, name)) for name in names}


def _text(value: object) -> str:
    """The same in every process. Two functions of one name are told apart by what they do."""
    if not callable(value) and " at 0x" not in repr(value):
        return repr(value)
    return f"{getattr(value, '__name__', type(value).__name__)}#{Fingerprint(value).digest[:6]}"


def _changes(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    if ours["model"] != theirs["model"]:
        return f"{ours['model']} against {theirs['model']}"
    return ", ".join(
        f"{name} {ours.get(name, 'unset')} against {theirs.get(name, 'unset')}"
        for name in {**ours, **theirs}
        if ours.get(name) != theirs.get(name)
    )

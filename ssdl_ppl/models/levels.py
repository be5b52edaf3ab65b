"""Categories with too many levels for an indicator each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Self

import jax
import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.additive import additive_terms
from ssdl_ppl.models.architecture import Architecture

SITE = "level_effect"


@dataclass(frozen=True)
class LevelEffects:
    """Inputs that hold level numbers, in whose place the network reads each level's effect.

    The effects are the site `level_effect`, input after input, and are N(0, 1) a priori. The
    weights that read an input set their scale, so a level with few rows shrinks toward the others.

    Parameters
    ----------
    inputs : sequence of int
        The inputs' positions.
    n_levels : sequence of int
        For each of them; its levels are numbered from 0. A level without rows keeps its prior.

    Examples
    --------
    >>> shops = LevelEffects(inputs=[1], n_levels=[3])
    >>> shops.substituted(np.array([[7.0, 2], [8.0, 0]]), np.array([-1.0, 0.0, 0.5]), np)
    array([[ 7. ,  0.5],
           [ 8. , -1. ]])
    """

    inputs: Sequence[int]
    n_levels: Sequence[int]

    def __post_init__(self) -> None:
        inputs = tuple(checks.whole_number("Each of inputs", j, minimum=0) for j in self.inputs)
        n_levels = tuple(checks.whole_number("Each of n_levels", n) for n in self.n_levels)
        if not 0 < len(inputs) == len(set(inputs)) == len(n_levels):
            raise InputError(f"Give different inputs and n_levels for each, not {self!r}.")
        vars(self).update(inputs=inputs, n_levels=n_levels)

    @classmethod
    def if_any(cls, n_levels: Mapping[int, int]) -> Self | None:
        return cls(tuple(n_levels), tuple(n_levels.values())) if n_levels else None

    @property
    def size(self) -> int:
        return sum(self.n_levels)

    @property
    def starts(self) -> np.ndarray:
        """Where each input's effects start in the site."""
        return np.cumsum([0, *self.n_levels[:-1]])

    def prior(self) -> dist.Distribution:
        return dist.Normal(0.0, 1.0, validate_args=False).expand([self.size]).to_event(1)

    def places[A: (np.ndarray, jax.Array)](self, X: A) -> A:
        """For each row and each of these inputs, where its level stands in the site."""
        return X[:, np.array(self.inputs)].astype(int) + self.starts

    def blanked[A: (np.ndarray, jax.Array)](self, X: A) -> A:
        """X with zeros for the level numbers."""
        return X * ~np.isin(range(X.shape[1]), self.inputs)

    def substituted[A: (np.ndarray, jax.Array)](self, X: A, effects: A, xp: ModuleType) -> A:
        """X with each level number replaced by that level's entry in `effects`."""
        return filled(self.blanked(X), np.array(self.inputs), effects[self.places(X)], xp)

    def check_inputs(self, X: np.ndarray) -> None:
        for j, n_levels in zip(self.inputs, self.n_levels, strict=True):
            if (is_stray := ~np.isin(X[:, j], range(n_levels))).any():
                row = is_stray.argmax()
                raise InputError(
                    f"Input {j} must hold level numbers in 0..{n_levels - 1}, but row {row} has "
                    f"{X[row, j]:g}."
                )


def check_level_effects(levels: object, n_features: int) -> None:
    if levels is not None and not isinstance(levels, LevelEffects):
        raise InputError(f"levels must be None or LevelEffects(inputs, n_levels), not {levels!r}.")
    if levels is not None and max(levels.inputs) >= n_features:
        raise InputError(f"levels has input {max(levels.inputs)}, but there are {n_features}.")


def filled[A: Array](blank: Array, inputs: Array, values: A, xp: ModuleType) -> A:
    """`blank`, whose `inputs` are 0, with `values` (..., rows, inputs) there."""
    is_own = xp.arange(blank.shape[-1]) == inputs[:, None]
    return blank + (values[..., None] * is_own).sum(-2)


def forward_filled[A: (np.ndarray, jax.Array)](
    architecture: Architecture,
    theta: A,
    blank: Array,
    inputs: Array,
    values: Array,
    xp: ModuleType,
) -> A:
    """The outputs at `filled`, without new additive terms for the other inputs in every draw."""
    terms = architecture.terms(blank, xp)
    f = architecture.forward(theta, filled(blank, inputs, values, xp), xp, terms)
    if terms is None:
        return f
    sources = (architecture.n_features * xp.arange(architecture.n_terms)[:, None] + inputs).ravel()
    changes = additive_terms(values, architecture.n_terms, xp) - terms[..., sources]
    return f + architecture.squeeze(changes @ architecture.split(theta)[1][..., sources, :])

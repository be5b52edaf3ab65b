"""Signs for a network's weights, under which its first output is monotone in some inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from types import ModuleType

import numpy as np

from ssdl_ppl._runtime.types import Array
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.activations import RISING
from ssdl_ppl.models.architecture import Architecture

_FREE = 2
"""A weight of either sign, or a unit that may depend on the monotone inputs in any way."""
_UNIT_DIRECTIONS = (1, -1, 0, 0)
"""In turn. Rising units give convex shapes, falling ones concave, and the rest serve the others."""


@dataclass(frozen=True)
class Monotonic:
    """Inputs in which the first output rises, or falls, in every draw.

    Each hidden unit either rises with those inputs, falls with them or does not read them. A weight
    is the size of its slab value, with the sign that keeps this so. Of the additive path such an
    input keeps only the line. It needs an `active_share`, and an activation that
    never falls.

    Parameters
    ----------
    signs : sequence of int
        For each input: 1 to rise, -1 to fall, and 0 for no constraint.
    other_outputs : sequence
        For each further output, such as the noise's: 1 to go the way of the first, None to depend
        on these inputs in any way, and 0, which is the default, not to depend on them.

    Examples
    --------
    >>> Monotonic([1, 0]).signed(Architecture(2, ()), np.array([-2.0, -3.0, -1.0]), np).tolist()
    [2.0, -3.0, -1.0]
    """

    signs: Sequence[int]
    other_outputs: Sequence[int | None] = ()

    def __post_init__(self) -> None:
        if np.ndim(self.signs) != 1 or not np.isin(self.signs, (-1, 0, 1)).all():
            raise InputError(f"signs must hold 1, -1 or 0 for each input, not {self.signs!r}.")
        vars(self)["signs"] = tuple(map(int, self.signs))
        vars(self)["other_outputs"] = tuple(self.other_outputs)
        if not set(self.other_outputs) <= {0, 1, None}:
            raise InputError(f"other_outputs must hold 1, 0 or None, not {self.other_outputs!r}.")

    def signed[A: Array](self, shape: Architecture, slab: A, xp: ModuleType) -> A:
        signs = _coefficient_signs(self, shape)
        return xp.where(signs == _FREE, slab, signs * xp.abs(slab))


@lru_cache(16)
def _coefficient_signs(monotonic: Monotonic, shape: Architecture) -> np.ndarray:
    given = [_FREE if way is None else way for way in monotonic.other_outputs]
    outputs = np.array([1, *given, *[0] * shape.n_outputs][: shape.n_outputs])
    inputs = np.array(monotonic.signs)
    units = [inputs, *(np.resize(_UNIT_DIRECTIONS, width) for width in shape.hidden), outputs]

    def between(sources: np.ndarray, destinations: np.ndarray, slope: int = 1) -> np.ndarray:
        is_free = (sources == 0)[:, None] | (destinations == _FREE)
        return np.where(is_free, _FREE, slope * np.outer(sources, destinations)).ravel()

    parts = []
    for sources, destinations in pairwise(units):
        parts += [between(sources, destinations), np.full(len(destinations), _FREE)]
    parts += [between(inputs, outputs, int(m == 0)) for m in range(shape.n_terms)]
    return np.concatenate(parts).astype(np.float32)


def check_monotonic(monotonic: object, shape: Architecture, active_share: float | None) -> None:
    if monotonic is None:
        return
    if not isinstance(monotonic, Monotonic) or len(monotonic.signs) != shape.n_features:
        raise InputError(f"monotonic must be Monotonic(signs) with {shape.n_features} sign(s).")
    if active_share is None:
        raise InputError("A monotonic network needs an active_share in place of n_active.")
    if shape.hidden and shape.activation not in RISING:
        raise InputError(
            f"A monotonic network needs an activation that never falls: {', '.join(RISING)}."
        )

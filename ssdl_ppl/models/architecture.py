"""The shape of a network, and its forward pass on a flat vector of coefficients."""

from dataclasses import dataclass, replace
from itertools import pairwise
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np

from ssdl_ppl import checks, limits
from ssdl_ppl.errors import InputError
from ssdl_ppl.models import activations
from ssdl_ppl.theory.architectures import count_coefficients


def ladder_width(needed: int) -> int:
    """Every width is a compilation, so widths come from 8, 16, 32, 48, 64, 96, 128, 192, ..."""
    power = max(8, 1 << (needed - 1).bit_length())
    return power * 3 // 4 if 32 < needed <= power * 3 // 4 else power


@dataclass(frozen=True)
class Architecture:
    """A fully connected network with a linear output.

    Coefficients run layer by layer: the weights, of shape (fan_in, fan_out) in row-major order,
    then the biases.
    """

    n_features: int
    hidden: tuple[int, ...]
    n_outputs: int = 1
    activation: activations.Activation = "relu"

    def __post_init__(self) -> None:
        if isinstance(self.hidden, str) or not np.iterable(self.hidden):
            raise InputError(
                f"hidden must be a sequence of widths, such as (32, 32), not {self.hidden!r}."
            )
        if not callable(self.activation):
            checks.one_of("activation", self.activation, activations.NAMED)
        vars(self).update(
            n_features=checks.whole_number("n_features", self.n_features),
            hidden=tuple(checks.whole_number("Each width in hidden", w) for w in self.hidden),
            n_outputs=checks.whole_number("n_outputs", self.n_outputs),
        )

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.n_features, *self.hidden, self.n_outputs)

    @property
    def n_coefficients(self) -> int:
        return count_coefficients(self.widths)

    def layers(self, theta: Any) -> list[tuple[Any, Any]]:
        """Split (..., T) into weights (..., fan_in, fan_out) and biases (..., fan_out)."""
        shapes = list(pairwise(self.widths))
        ends = np.cumsum([(fan_in * fan_out, fan_out) for fan_in, fan_out in shapes])
        # One split has a far cheaper gradient than many slices.
        parts = (np if isinstance(theta, np.ndarray) else jnp).split(theta, ends[:-1], axis=-1)
        return [
            (weights.reshape(theta.shape[:-1] + shape), bias)
            for shape, weights, bias in zip(shapes, parts[::2], parts[1::2], strict=True)
        ]

    def positions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each coefficient's layer, source unit and target unit. A bias has source fan_in."""
        blocks = [
            np.indices((1, fan_in + 1, fan_out)).reshape(3, -1) + np.array([[layer], [0], [0]])
            for layer, (fan_in, fan_out) in enumerate(pairwise(self.widths))
        ]
        layer, source, target = np.concatenate(blocks, axis=1)
        return layer, source, target

    def forward(self, theta: Any, X: Any, xp: ModuleType = jnp) -> Any:
        """Outputs of shape (..., rows) for coefficients (..., T); several outputs add an axis."""
        h = X
        for depth, (weights, bias) in enumerate(self.layers(theta)):
            h = (self.activate(h, xp) if depth else h) @ weights + bias[..., None, :]
        return self.squeeze(h)

    def activate(self, u: Any, xp: ModuleType = jnp) -> Any:
        return activations.activate(self.activation, u, xp)

    def squeeze(self, outputs: Any) -> Any:
        return outputs[..., 0] if self.n_outputs == 1 else outputs

    def reaches_output(self, mask: Any, xp: ModuleType = np) -> list[Any]:
        """Per layer of units, inputs first: whether active weights join each to an output."""
        reach = [xp.ones((*mask.shape[:-1], self.n_outputs), bool)]
        for weights, _ in reversed(self.layers(mask != 0)):
            reach.insert(0, (weights & reach[0][..., None, :]).any(-1))
        return reach

    def feeds(self, units: list[Any], xp: ModuleType = np) -> Any:
        """For every coefficient, the entry in `units` (by layer) of the unit that it feeds."""
        pairs = zip(units[1:], self.widths, strict=False)
        return xp.concatenate([xp.tile(entries, fan_in + 1) for entries, fan_in in pairs])

    def pruned(self, used: np.ndarray) -> tuple["Architecture", np.ndarray, np.ndarray]:
        """The part that matters when only the coefficients in `used` can be nonzero.

        Returns it, the positions of its coefficients in this one, and the inputs that it takes.
        """
        # One unit stays in an empty layer, so that the biases after it keep their place.
        units = [
            np.flatnonzero(r) if r.any() else np.zeros(1, int) for r in self.reaches_output(used)
        ]
        return self.restricted(units)

    def restricted(self, units: list[np.ndarray]) -> tuple["Architecture", np.ndarray, np.ndarray]:
        """As `pruned`, keeping the given units of each layer, inputs first."""
        layers = self.layers(np.arange(self.n_coefficients))
        parts = [
            part
            for (weights, bias), (source, target) in zip(layers, pairwise(units), strict=True)
            for part in (weights[np.ix_(source, target)].ravel(), bias[target])
        ]
        smaller = replace(self, n_features=len(units[0]), hidden=tuple(map(len, units[1:-1])))
        return smaller, np.concatenate(parts), units[0]

    def check_inputs(self, X: Any) -> None:
        if np.ndim(X) != 2 or np.shape(X)[1] != self.n_features:
            raise InputError(f"X must have shape (rows, {self.n_features}), not {np.shape(X)}.")

    def check_budget(self, n_active: Any) -> int:
        n_active = checks.whole_number("n_active", n_active)
        subject = f"A network with {self.n_features} input(s) and hidden={self.hidden}"
        limits.check(subject, "make it narrower", coefficients=self.n_coefficients)
        if n_active > self.n_coefficients:
            raise InputError(
                f"n_active must lie in 1..{self.n_coefficients}, the number of coefficients with "
                f"{self.n_features} input(s) and hidden={self.hidden}, not {n_active}."
            )
        return n_active

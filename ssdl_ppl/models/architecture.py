"""The shape of a network, and its forward pass on a flat vector of coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from types import ModuleType
from typing import cast

import jax.numpy as jnp
import numpy as np

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.errors import InputError
from ssdl_ppl.models import activations
from ssdl_ppl.models.additive import additive_terms
from ssdl_ppl.models.layers import propagate, rows_first
from ssdl_ppl.theory.architectures import count_coefficients


def ladder_width(needed: int) -> int:
    """`needed`, rounded up to 8, 16, 32, 48, 64, 96, 128, ..., since each width is compiled."""
    power = max(8, 1 << (needed - 1).bit_length())
    return power * 3 // 4 if 32 < needed <= power * 3 // 4 else power


@dataclass(frozen=True)
class Architecture:
    """A fully connected network with a linear output, and perhaps an additive path beside it.

    Coefficients run layer by layer: the weights, of shape (fan_in, fan_out) in row-major order,
    then the biases. The additive path comes last, with the shape (`n_terms` × inputs, outputs).
    """

    n_features: int
    hidden: tuple[int, ...]
    n_outputs: int = 1
    activation: activations.Activation = "relu"
    n_terms: int = 0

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
            n_terms=checks.whole_number("n_terms", self.n_terms, minimum=0),
        )

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.n_features, *self.hidden, self.n_outputs)

    @property
    def n_coefficients(self) -> int:
        return count_coefficients(self.widths) + self.n_features * self.n_terms * self.n_outputs

    @property
    def fan_ins(self) -> np.ndarray:
        """Of each layer, and last of the additive path."""
        return np.array([*self.widths[:-1], self.n_features * self.n_terms])

    def split[A: Array](self, theta: A) -> tuple[list[tuple[A, A]], A]:
        """The `layers` of (..., T), and the additive path's weights, which may be empty."""
        shapes, lead = list(pairwise(self.widths)), theta.shape[:-1]
        ends = np.cumsum([(fan_in * fan_out, fan_out) for fan_in, fan_out in shapes])
        # One split has a far cheaper gradient than many slices.
        *parts, path = (np if isinstance(theta, np.ndarray) else jnp).split(theta, ends, axis=-1)
        layers = [
            (weights.reshape(lead + shape), bias)
            for shape, weights, bias in zip(shapes, parts[::2], parts[1::2], strict=True)
        ]
        return layers, path.reshape((*lead, self.n_features * self.n_terms, self.n_outputs))

    def layers[A: Array](self, theta: A) -> list[tuple[A, A]]:
        """Split (..., T) into weights (..., fan_in, fan_out) and biases (..., fan_out)."""
        return self.split(theta)[0]

    def positions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each coefficient's layer, source unit and destination unit. A bias has source fan_in.

        The additive path counts as one more layer, whose sources are its terms.
        """
        shapes = [(fan_in + 1, fan_out) for fan_in, fan_out in pairwise(self.widths)]
        blocks = [
            np.indices((1, *shape)).reshape(3, -1) + np.array([[layer], [0], [0]])
            for layer, shape in enumerate([*shapes, (self.fan_ins[-1], self.n_outputs)])
        ]
        layer, source, destination = np.concatenate(blocks, axis=1)
        return layer, source, destination

    def input_of(self) -> np.ndarray:
        """The input that each coefficient reads, or `n_features` if it reads none."""
        layer, source, _ = self.positions()
        on_path = layer == len(self.hidden) + 1
        in_layers = np.where(layer == 0, source, self.n_features)
        return np.where(on_path, source % self.n_features, in_layers)

    def readers(self) -> np.ndarray:
        """The places of the weights on the inputs: a row for each first unit, then each line."""
        layers, path = self.split(np.arange(self.n_coefficients))
        return np.vstack([layers[0][0].T, path[: self.n_features].T.reshape(-1, self.n_features)])

    def terms[A: Array](self, X: A, xp: ModuleType = jnp) -> A | None:
        """The additive path's terms (..., rows, `n_terms` × inputs), or None without one."""
        return additive_terms(X, self.n_terms, xp) if self.n_terms else None

    def forward[A: Array](
        self, theta: A, X: Array, xp: ModuleType = jnp, terms: Array | None = None
    ) -> A:
        """Outputs of shape (..., rows) for coefficients (..., T); several outputs add an axis.

        A caller that uses one X many times can pass its `terms`.
        """
        layers, path = self.split(theta)
        h = propagate(layers, X, rows_first, self.activation, xp)
        if self.n_terms:
            terms = additive_terms(X, self.n_terms, xp) if terms is None else terms
            # XLA takes twice as long over a product with two columns as over each alone.
            is_pair = xp is jnp and path.shape[1:] == (2,)
            h = h + (xp.stack([terms @ own for own in path.T], -1) if is_pair else terms @ path)
        return cast(A, self.squeeze(h))

    def activate[A: Array](self, u: A, xp: ModuleType = jnp) -> A:
        return activations.activate(self.activation, u, xp)

    def squeeze[A: Array](self, outputs: A) -> A:
        """Without the last axis, if there is only one output."""
        return cast(A, outputs[..., 0]) if self.n_outputs == 1 else outputs

    def reaches_output[A: Array](self, mask: A, xp: ModuleType = np) -> list[A]:
        """Per layer of units, inputs first: whether active weights join each to an output."""
        reach = [xp.ones((*mask.shape[:-1], self.n_outputs), bool)]
        layers, path = self.split(mask != 0)
        for weights, _ in reversed(layers):
            reach.insert(0, (weights & reach[0][..., None, :]).any(-1))
        if self.n_terms:
            reach[0] |= path.any(-1).reshape(*mask.shape[:-1], -1, self.n_features).any(-2)
        return reach

    def feeds[A: Array](self, units: Sequence[A], xp: ModuleType = np) -> A:
        """For every coefficient, the entry in `units` (by layer) of the unit that it feeds."""
        pairs = zip(units[1:], self.widths, strict=False)
        in_layers = [xp.tile(entries, fan_in + 1) for entries, fan_in in pairs]
        return xp.concatenate([*in_layers, xp.tile(units[-1], self.n_features * self.n_terms)])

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
        layers, path = self.split(np.arange(self.n_coefficients))
        parts = [
            part
            for (weights, bias), (source, destination) in zip(layers, pairwise(units), strict=True)
            for part in (weights[np.ix_(source, destination)].ravel(), bias[destination])
        ]
        by_term = path.reshape(self.n_terms, self.n_features, self.n_outputs)
        parts.append(by_term[:, units[0]][..., units[-1]].ravel())
        smaller = replace(self, n_features=len(units[0]), hidden=tuple(map(len, units[1:-1])))
        return smaller, np.concatenate(parts), units[0]

    def check_inputs(self, X: Array) -> None:
        if np.ndim(X) != 2 or np.shape(X)[1] != self.n_features:
            raise InputError(f"X must have shape (rows, {self.n_features}), not {np.shape(X)}.")

    def check_budget(self, n_active: object) -> int:
        n_active = checks.whole_number("n_active", n_active)
        subject = f"A network with {self.n_features} input(s) and hidden={self.hidden}"
        limits.check(subject, "make it narrower", coefficients=self.n_coefficients)
        if n_active > self.n_coefficients:
            raise InputError(
                f"n_active must lie in 1..{self.n_coefficients}, the number of coefficients with "
                f"{self.n_features} input(s) and hidden={self.hidden}, not {n_active}."
            )
        return n_active

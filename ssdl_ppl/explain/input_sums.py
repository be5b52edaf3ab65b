"""A member's networks, cut where they stop being a sum over the inputs.

The first layer and the additive path add up a share from each input. So a row that differs from
another in a few columns costs only those columns' shares, and the small layers after the cut.
"""

import jax
import numpy as np

from ssdl_ppl.models.additive import additive_terms
from ssdl_ppl.posterior.predictive import MemberDraws


class InputSums:
    """A sum has a place for each unit of the first layer, and then for each output of the path.

    `inputs` are always places among the member's own, whose columns in the table are `owners`.
    """

    def __init__(self, member: MemberDraws, owners: np.ndarray) -> None:
        self._member, self._shape = member, member.architecture
        self.owners = owners[member.columns]
        ((first, bias), *later), path = self._shape.split(member.coefficients)
        self._first = np.ascontiguousarray(first.swapaxes(0, 1))
        self._later = [(weights.swapaxes(1, 2).copy(), own[..., None]) for weights, own in later]
        n_draws, n_inputs, self._n_units = first.shape
        path = path.reshape(n_draws, self._shape.n_terms, n_inputs, self._shape.n_outputs)
        self._path = path.transpose(2, 1, 0, 3).copy()
        self.bias = np.pad(bias, [(0, 0), (0, self._shape.n_outputs)])
        self.is_used = self._shape.reaches_output(member.coefficients)[0] & (self.owners >= 0)
        """Of shape (draws, inputs)."""
        self._level_starts = np.full(n_inputs, -1)
        if member.levels is not None:
            for j, start in zip(member.levels.inputs, member.levels.starts, strict=True):
                self._level_starts[member.columns == j] = start

    def shares(self, versions: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """(inputs, draws, places), of a row of the design, whose versions draws take in turn."""
        values = versions[:, self._member.columns[inputs]].T
        varies = (values != values[:, :1]).any(1) | (self._level_starts[inputs] >= 0)
        shares = self._shares(values[:, :1], inputs)
        if varies.any():
            by_draw = values[varies][:, np.arange(len(self.bias)) % len(versions)]
            shares[varies] = self._shares(self._read(by_draw, inputs[varies]), inputs[varies])
        return shares

    def differing(self, versions: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The inputs in use whose values are not the same in two rows of the design."""
        return np.flatnonzero(
            (versions != others).any(0)[self._member.columns] & self.is_used.any(0)
        )

    def total(self, X: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The sum of these inputs' shares in rows of the design, as (draws, places, rows)."""
        is_numbered = self._level_starts[inputs] >= 0
        plain, n_draws = inputs[~is_numbered], len(self.bias)
        values = X[:, self._member.columns[plain]]
        terms = self._terms(values.ravel()).reshape(len(X), -1)
        parts = (
            np.tensordot(self._first[plain], values, (0, 1)),
            np.tensordot(
                self._path[plain].reshape(terms.shape[1], *self._path.shape[2:]), terms, (0, 1)
            ),
        )
        total = np.concatenate(parts, axis=1)
        for j in inputs[is_numbered]:
            numbers, rows = np.unique(X[:, self._member.columns[j]], return_inverse=True)
            own = np.full(len(numbers), j)
            effects = self._read(np.repeat(numbers[:, None], n_draws, 1), own)
            total += np.moveaxis(self._shares(effects, own)[rows], 0, 2)
        return total

    def outputs(self, sums: np.ndarray) -> np.ndarray:
        """From sums (draws, places, rows), which include the `bias`, to the networks' outputs."""
        h, path = sums[:, : self._n_units], sums[:, self._n_units :]
        with jax.enable_x64(True):
            for weights, bias in self._later:
                h = weights.astype(h.dtype, copy=False) @ self._shape.activate(h, np)
                h += bias
        return self._shape.squeeze((h + path).swapaxes(1, 2).astype(np.float64, copy=False))

    def _read(self, by_draw: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Values (inputs, draws), with each draw's effect in the place of a level's number."""
        starts, read = self._level_starts[inputs], by_draw.copy()
        if (numbered := starts >= 0).any():
            assert self._member.effects is not None
            places = by_draw[numbered].astype(int) + starts[numbered, None]
            read[numbered] = self._member.effects[np.arange(len(self.bias)), places]
        return read

    def _shares(self, values: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """For values of shape (inputs, 1 or draws)."""
        shares = np.empty((len(inputs), *self.bias.shape))
        np.multiply(self._first[inputs], values[..., None], out=shares[..., : self._n_units])
        terms, path = self._terms(values), self._path[inputs]
        if values.shape[1] == 1:
            shares[..., self._n_units :] = np.einsum("it,itdo->ido", terms[:, 0], path)
        else:
            shares[..., self._n_units :] = np.einsum("idt,itdo->ido", terms, path)
        return shares

    def _terms(self, values: np.ndarray) -> np.ndarray:
        """The additive path's terms of each value, along a new last axis."""
        if not (n_terms := self._shape.n_terms) or not values.size:
            return np.zeros((*values.shape, n_terms))
        return (
            additive_terms(values.reshape(1, -1), n_terms, np)
            .reshape(n_terms, -1)
            .T.reshape(*values.shape, n_terms)
        )

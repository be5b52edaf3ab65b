"""The data that all the chains of one run share."""

from dataclasses import dataclass

import jax
import numpy as np

from ssdl_ppl._runtime import devices
from ssdl_ppl.mcmc.gated.density import Rows
from ssdl_ppl.models.levels import LevelEffects
from ssdl_ppl.models.row_arguments import RowArguments


@dataclass(frozen=True)
class DataSettings:
    """How the rows are chunked and subsampled."""

    n_buckets: int = 64
    """A chunk is padded to a multiple of this many rows, so similar tables share a compilation.

    The Fisher information is estimated from the gradients of this many groups of rows.
    """
    chunk_rows: int = 512
    """Few enough that the hidden units stay in a CPU's cache, which halves a gradient's time."""
    diagnosed_rows: int = 100
    """At most. Every kept draw stores a prediction at each."""
    sample_rows: int = 2000
    """At most. More give less noisy correlations, and slow every block."""


SETTINGS = DataSettings()


class ChainData:
    """X and y, with two sets of evenly spaced row numbers.

    The predictions at `diagnosed` rows give R-hat and the ESS. The `sampled` rows give correlations
    between columns, and `sample` holds them, with each column centred and of length 1.
    """

    def __init__(
        self, X: np.ndarray, y: np.ndarray, levels: LevelEffects | None, given: RowArguments
    ) -> None:
        self.places = None if levels is None else levels.places(X)
        X = X if levels is None else levels.blanked(X)
        self.X, self.y = X.astype(jax.dtypes.canonicalize_dtype(float)), np.ravel(y)
        self.n_rows, self.given = len(X), given
        self.total_weight = given.total_weight(len(X))
        self.diagnosed, self.sampled = (
            np.arange(0, self.n_rows, -(-self.n_rows // most))
            for most in (SETTINGS.diagnosed_rows, SETTINGS.sample_rows)
        )
        self.sample = unit_columns(self.X[self.sampled])

    def level_counts(self, n_effects: int) -> np.ndarray:
        """How many rows each level effect has, counted by their weights."""
        assert self.places is not None
        weights = self.given.sample_weight
        weights = None if weights is None else np.repeat(weights, self.places.shape[1])
        return np.bincount(self.places.ravel(), weights, minlength=n_effects)

    def in_chunks(self, columns: np.ndarray, power: float) -> Rows:
        n_chunks = 1 if devices.accelerators() else -(-self.n_rows // SETTINGS.chunk_rows)
        size = -(-self.n_rows // (n_chunks * SETTINGS.n_buckets)) * SETTINGS.n_buckets
        numbers = np.arange(n_chunks * size).reshape(n_chunks, size)
        rows, weights = numbers % self.n_rows, power * (numbers < self.n_rows)
        places = None if self.places is None else self.places[rows]
        given = self.given.of_rows(rows)
        if given.sample_weight is not None:
            weights, given = weights * given.sample_weight, given._replace(sample_weight=None)
        return Rows(self.X[:, columns][rows], self.y[rows], weights, given, places=places)


def unit_columns(X: np.ndarray) -> np.ndarray:
    centred = X - X.mean(0)
    return centred / (np.linalg.norm(centred, axis=0) + 1e-6)

"""What groups add to a prediction: a known one its effect, and a new one a draw of the prior."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri


def even_normals(shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Along the first axis each has the normal law's quantiles, in an order of its own."""
    scores = ndtri((np.arange(shape[0]) + 0.5) / shape[0])
    normals = np.broadcast_to(scores / (scores.std() or 1), shape[::-1]).T
    return np.random.default_rng(seed).permuted(normals, axis=0)


class GroupDraws(NamedTuple):
    """Each array has the draws on its first axis, and the moved outputs on its last."""

    effects: np.ndarray
    sds: np.ndarray
    new_effects: np.ndarray
    """Of one new group in each grouping. They are evenly spread, which keeps a mean precise."""

    @classmethod
    def of(cls, effects: np.ndarray, sds: np.ndarray) -> Self:
        return cls(effects, sds, sds * even_normals(sds.shape, 0))

    def shifts(
        self,
        places: np.ndarray | None,
        rows: np.ndarray,
        seed: int | None,
        *,
        in_turn: bool = False,
    ) -> np.ndarray:
        """(draws, rows, moved outputs). With a `seed`, different new groups are independent.

        Without one they are alike, which no summary of a single row can show. `in_turn`, they take
        the even effects one after another, so that a mean over the rows is one over the groups.
        """
        n_draws, n_groupings, width = self.sds.shape
        places = np.tile(-1 - rows[:, None], n_groupings) if places is None else places
        new = self.new_effects[:, None]
        if in_turn:
            turns = (np.arange(n_draws)[:, None, None] - places) % n_draws
            new = self.new_effects[turns, np.arange(n_groupings)]
        elif seed is not None:
            normals = np.zeros((n_draws, *places.shape, width))
            for row, grouping in np.argwhere(places < 0):
                rng = np.random.default_rng([seed, int(grouping), -int(places[row, grouping])])
                normals[:, row, grouping] = rng.standard_normal((n_draws, width))
            new = self.sds[:, None] * normals
        return np.where((places < 0)[..., None], new, self.effects[:, places.clip(0)]).sum(2)

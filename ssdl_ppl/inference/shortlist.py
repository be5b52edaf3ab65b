"""A first cut of a very wide table, in which a dense network would only memorise the rows."""

import numpy as np

MOST_SEARCHED = 256
"""Up to this many inputs go to the networks uncut."""
SHORTLIST_SIZE = 64
_N_ROUNDS, _PAIRS_PER_ROUND = 2, 4
_MOST_CELLS, _MOST_PAIR_ROWS, _BLOCK = 4e7, 2000, 1024


def shortlist(X: np.ndarray, y: np.ndarray, rows: np.ndarray, *, is_label: bool) -> np.ndarray:
    """Standardised inputs that explain y on `rows`, found greedily, in order of position.

    An input enters by a quadratic effect of its own or by a product with another, whichever best
    explains what the earlier ones left. So one that acts only in threes or more can be missed.
    """
    if X.shape[1] <= MOST_SEARCHED:
        return np.arange(X.shape[1])
    rows = rows[:: int(np.ceil(len(rows) * X.shape[1] / _MOST_CELLS))]
    targets = y[rows, None] == np.unique(y[rows]) if is_label else y[rows, None]
    # Clipped, so that a few far rows cannot decide.
    lines = _unit(X[rows].astype(np.float32).clip(-4, 4))
    bends = _unit(lines**2)
    bends = _unit(bends - lines * (lines * bends).sum(0))
    pursuit, is_chosen = _Pursuit(targets), np.zeros(X.shape[1], bool)

    def add_single_inputs(until: int) -> None:
        while is_chosen.sum() < until:
            gains = sum(((terms.T @ pursuit.residual) ** 2).sum(1) for terms in (lines, bends))
            best = np.argmax(np.where(is_chosen, -1, gains))
            is_chosen[best] = True
            pursuit.remove(lines[:, best], bends[:, best])

    for number in range(1, _N_ROUNDS + 1):
        add_single_inputs(number * SHORTLIST_SIZE // (_N_ROUNDS + 1) - 2 * _PAIRS_PER_ROUND)
        some = slice(None, None, -(-len(rows) // _MOST_PAIR_ROWS))
        strongest = np.linalg.svd(pursuit.residual[some], full_matrices=False)[0][:, 0]
        for first, second in _best_pairs(lines[some], strongest):
            is_chosen[[first, second]] = True
            pursuit.remove(lines[:, first] * lines[:, second])
    add_single_inputs(SHORTLIST_SIZE)
    return np.flatnonzero(is_chosen)


def _unit(columns: np.ndarray) -> np.ndarray:
    """Centred and of length 1, or 0 where nothing but rounding is left."""
    centred = columns - columns.mean(0)
    length = np.linalg.norm(centred, axis=0)
    return centred / np.where(length > 1e-5, length, np.float32(np.inf))


class _Pursuit:
    """What least squares on the terms so far leaves of the targets."""

    def __init__(self, targets: np.ndarray) -> None:
        self.residual = (targets - targets.mean(0)).astype(np.float32)
        self._basis = np.zeros((len(targets), 0), np.float32)

    def remove(self, *terms: np.ndarray) -> None:
        for term in terms:
            column = _unit(term[:, None])
            new = _unit(column - self._basis @ (self._basis.T @ column))
            self._basis = np.hstack([self._basis, new])
            self.residual -= new @ (new.T @ self.residual)


def _best_pairs(lines: np.ndarray, residual: np.ndarray) -> list[tuple[int, int]]:
    """The products that correlate most with `residual`, each input with its best later partner."""
    gains, partners = [], []
    for start in range(0, lines.shape[1], _BLOCK):
        weighted = lines[:, start : start + _BLOCK] * residual[:, None]
        sizes = np.triu(np.abs(weighted.T @ lines[:, start:]), 1)
        gains.append(sizes.max(1))
        partners.append(start + sizes.argmax(1))
    best = np.argsort(-np.concatenate(gains))[:_PAIRS_PER_ROUND]
    return list(zip(best, np.concatenate(partners)[best], strict=True))

"""Which columns act: credible sets and selection."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.thinning import thinned

_LEAST_CORRELATION = 0.5
"""Every two columns of a credible set correlate at least this strongly."""
_MOST_INPUTS = 2000
"""Only the likeliest are compared, since the correlation matrix grows with their square."""
_MOST_ROWS = 5000
"""Rows that estimate the correlations. More are slower, and less noisy."""


def correlated_pairs(X: np.ndarray, owners: np.ndarray, inclusion: np.ndarray) -> np.ndarray:
    """Rows (a, b) of columns that may share a credible set. `owners` maps X's inputs to columns.

    Two categories count as correlated if some two of their indicators are.
    """
    probabilities = np.where(owners >= 0, inclusion[owners], 0)
    n_inputs = min(np.count_nonzero(probabilities), _MOST_INPUTS)
    inputs = np.argsort(-probabilities, kind="stable")[:n_inputs]
    sample = X[:: -(-len(X) // _MOST_ROWS), inputs]
    sample = sample - sample.mean(0)
    sample /= np.linalg.norm(sample, axis=0) + 1e-12
    pairs = owners[inputs][np.argwhere(np.abs(sample.T @ sample) >= _LEAST_CORRELATION)]
    return np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)


def credible_sets(
    included: np.ndarray, weights: np.ndarray, pairs: np.ndarray, level: float
) -> list[tuple[list[int], float]]:
    """Disjoint sets of correlated columns, each with the probability that one of them acts.

    `included` is (draws, columns), and `weights` are the draws'. From each column in turn,
    likeliest first, a set grows by the column that adds most. The smallest sets are taken first.
    """
    partners: dict[int, set[int]] = {column: set() for column in range(included.shape[1])}
    for first, second in pairs.tolist():
        partners[first].add(second)
        partners[second].add(first)

    def probability(columns: Sequence[int]) -> float:
        return min(float(weights @ included[:, columns].any(1)), 1.0)

    def grown(first: int, free: set[int]) -> list[int] | None:
        columns, eligible = [first], partners[first] & free
        if probability([first, *eligible]) < level:
            return None
        while probability(columns) < level:
            if not eligible:
                return None
            columns.append(max(sorted(eligible), key=lambda other: probability([*columns, other])))
            eligible &= partners[columns[-1]]
        for column in columns[:-1]:
            if probability(rest := [other for other in columns if other != column]) >= level:
                columns = rest
        return sorted(columns)

    found, free = [], set(np.flatnonzero(included.any(0)).tolist())
    while candidates := [own for first in sorted(free) if (own := grown(first, free))]:
        smallest = min(map(len, candidates))
        for columns in sorted(candidates, key=lambda own: -probability(own)):
            if len(columns) == smallest and free.issuperset(columns):
                found.append((columns, probability(columns)))
                free -= set(columns)
    return found


def selected(inclusion: np.ndarray, fdr: float) -> np.ndarray:
    """The most columns, likeliest first, whose mean probability of not acting is at most `fdr`."""
    order = np.argsort(-inclusion, kind="stable")
    false_share = np.cumsum(1 - inclusion[order]) / np.arange(1, len(order) + 1)
    return order[(false_share <= fdr + 1e-12) & (inclusion[order] > 0)]


def column_draws(posteriors: Sequence[Posterior], owners: np.ndarray, n_columns: int) -> np.ndarray:
    """Whether each of the table's columns acts, as (chains, draws, columns).

    `owners` has each input's column, or -1 for an input that counts for none.
    """
    draws = [posterior.source.connection_draws() for posterior in posteriors]
    shortest = min(own.shape[1] for own in draws)
    chains = [chain[thinned(len(chain), shortest)] for own in draws for chain in own]
    (inputs,) = np.nonzero(owners >= 0)
    shape = (len(owners), n_columns)
    owned = sparse.csr_array((np.ones(len(inputs), np.int32), (inputs, owners[inputs])), shape)
    return np.array([chain @ owned > 0 for chain in chains])

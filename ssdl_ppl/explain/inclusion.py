"""Which columns act: the Monte Carlo error of each probability, credible sets and selection."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpyro.diagnostics import effective_sample_size
from scipy import sparse

from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.thinning import thinned


@dataclass(frozen=True)
class CredibleSetSettings:
    """Which columns may share a credible set."""

    least_correlation: float = 0.5
    """Every two columns of a credible set correlate at least this strongly."""
    most_inputs: int = 2000
    """Only the likeliest are compared, since the correlation matrix grows with their square."""
    most_rows: int = 5000
    """Rows that estimate the correlations. More are slower, and less noisy."""


SETTINGS = CredibleSetSettings()


def standard_errors(acts: np.ndarray) -> np.ndarray:
    """Of the mean of `acts`, (chains, draws, columns).

    It is the larger of two estimates: from the effective sample size, and from the chains' means.
    """
    errors, means = np.zeros(acts.shape[2]), acts.mean(1)
    varying = np.flatnonzero(acts.any((0, 1)) & ~acts.all((0, 1)))
    if len(varying):
        values = acts[..., varying].astype(float)
        ess = effective_sample_size(values)
        errors[varying] = values.std((0, 1)) / np.sqrt(np.where(ess > 0, ess, values[..., 0].size))
    return np.maximum(errors, means.std(0) / np.sqrt(max(len(means) - 1, 1)))


def correlated_pairs(X: np.ndarray, owners: np.ndarray, inclusion: np.ndarray) -> np.ndarray:
    """Rows (a, b) of columns that may share a credible set. `owners` maps X's inputs to columns.

    Two categories count as correlated if some two of their indicators are.
    """
    chances = np.where(owners >= 0, inclusion[owners], 0)
    n_inputs = min(np.count_nonzero(chances), SETTINGS.most_inputs)
    inputs = np.argsort(-chances, kind="stable")[:n_inputs]
    sample = X[:: -(-len(X) // SETTINGS.most_rows), inputs]
    sample = sample - sample.mean(0)
    sample /= np.linalg.norm(sample, axis=0) + 1e-12
    pairs = owners[inputs][np.argwhere(np.abs(sample.T @ sample) >= SETTINGS.least_correlation)]
    return np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)


def credible_sets(
    acts: np.ndarray, weights: np.ndarray, pairs: np.ndarray, level: float
) -> list[tuple[list[int], float]]:
    """Disjoint sets of correlated columns, each with the probability that one of them acts.

    `acts` is (draws, columns), and `weights` are the draws'. From each column in turn, likeliest
    first, a set grows by the column that adds most. The smallest sets are taken first.
    """
    partners: dict[int, set[int]] = {column: set() for column in range(acts.shape[1])}
    for first, second in pairs.tolist():
        partners[first].add(second)
        partners[second].add(first)

    def chance(columns: Sequence[int]) -> float:
        return min(float(weights @ acts[:, columns].any(1)), 1.0)

    def grown(seed: int, free: set[int]) -> list[int] | None:
        columns, offered = [seed], partners[seed] & free
        if chance([seed, *offered]) < level:
            return None
        while chance(columns) < level:
            if not offered:
                return None
            columns.append(max(sorted(offered), key=lambda other: chance([*columns, other])))
            offered &= partners[columns[-1]]
        for column in columns[:-1]:
            if chance(rest := [other for other in columns if other != column]) >= level:
                columns = rest
        return sorted(columns)

    found, free = [], set(np.flatnonzero(acts.any(0)).tolist())
    while candidates := [own for seed in sorted(free) if (own := grown(seed, free))]:
        smallest = min(map(len, candidates))
        for columns in sorted(candidates, key=lambda own: -chance(own)):
            if len(columns) == smallest and free.issuperset(columns):
                found.append((columns, chance(columns)))
                free -= set(columns)
    return found


def selected(inclusion: np.ndarray, fdr: float) -> np.ndarray:
    """The most columns, likeliest first, whose mean chance of being idle is at most `fdr`."""
    order = np.argsort(-inclusion, kind="stable")
    false_share = np.cumsum(1 - inclusion[order]) / np.arange(1, len(order) + 1)
    return order[(false_share <= fdr + 1e-12) & (inclusion[order] > 0)]


def column_draws(posteriors: Sequence[Posterior], owners: np.ndarray, n_columns: int) -> np.ndarray:
    """Whether each of the table's columns acts, as (chains, draws, columns). No owner is -1."""
    draws = [posterior.source.connection_draws() for posterior in posteriors]
    shortest = min(own.shape[1] for own in draws)
    chains = [chain[thinned(len(chain), shortest)] for own in draws for chain in own]
    (inputs,) = np.nonzero(owners >= 0)
    shape = (len(owners), n_columns)
    owned = sparse.csr_array((np.ones(len(inputs), np.int32), (inputs, owners[inputs])), shape)
    return np.array([chain @ owned > 0 for chain in chains])

"""Which columns act: credible sets and selection."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ssdl_ppl.explain.fitted import Fitted, column_draws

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


def credible_set_table(fitted: Fitted, level: float) -> pd.DataFrame:
    included, names = column_draws(fitted.posteriors, fitted.inputs), fitted.inputs.names
    included = included.reshape(-1, len(names))
    weights = np.repeat(fitted.mixture.weights, len(included) // len(fitted.posteriors))
    found = credible_sets(included, weights / weights.sum(), fitted.correlated, level)
    rows = [(tuple(names[j] for j in columns), probability) for columns, probability in found]
    return pd.DataFrame(rows, columns=["columns", "probability"]).astype({"probability": float})


class _Summary(pd.DataFrame):
    """Printed with every column, of which pandas would hide some in a narrow terminal."""

    def __repr__(self) -> str:
        table = self.rename_axis(columns=None).to_string(max_rows=pd.get_option("display.max_rows"))
        return f"{self.columns.name}\n{table}"


def summary_table(fitted: Fitted) -> pd.DataFrame:
    sets, names = credible_set_table(fitted, 0.95)["columns"], fitted.inputs.names
    numbers = {name: number for number, own in enumerate(sets) for name in own}
    columns = {
        "inclusion": fitted.inclusion,
        "importance": fitted.importances,
        "inclusion_se": fitted.inclusion_se,
        "credible_set": [numbers.get(name, -1) for name in names],
        "selected": np.isin(range(len(names)), selected(fitted.inclusion, 0.1)),
    }
    table = pd.DataFrame(columns, pd.Index(names, name="input"))
    table = _Summary(table.sort_values(["importance", "inclusion"], ascending=False))
    method, law = fitted.diagnostics.method, type(fitted.law).__name__
    table.attrs = {"method": method, "likelihood": law}
    table.columns.name = law + ", guides alone, no chains" * (method == "svi")
    return table

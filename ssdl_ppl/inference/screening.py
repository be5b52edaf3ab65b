"""Finding the inputs that a sparse fit needs."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import stats

from ssdl_ppl.inference.search.starts import likeliest_coefficients

_HELD_OUT_WEIGHT = 2.0
_MOST_ROWS, _MOST_CELLS = 20_000, 10_000_000
_MOST_WEAK = 64
_WEAK_SIGNAL_LEVEL = 0.02
_MOST_MODIFIERS, _MISSED_LEVEL = 8, 1e-4


class Screened(NamedTuple):
    needed: np.ndarray
    weak: np.ndarray
    """Other inputs that explain some of what is left, if only together."""


def screen(
    posterior: Any,
    inputs: np.ndarray,
    X: np.ndarray,
    y: np.ndarray,
    split: tuple[np.ndarray, np.ndarray],
) -> Screened:
    """Drop inputs from the likeliest network, one by one, while that loses less than it saves.

    The prior does not charge for the choice among inputs, so spare coefficients attach to noise.
    Here each input must also earn the log of the number of places in the first layer. Held-out
    rows count double: they confirm a real effect, and contradict a spurious one. `inputs` are the
    columns of X that the posterior was fitted to.
    """
    model, n_train = posterior.model, len(split[0])
    theta = likeliest_coefficients(posterior.factorised, posterior.params).astype(float)
    costs = posterior.laws[0].slab.kl() * (theta != 0)
    architecture, kept, columns = model.architecture.pruned(theta != 0)
    columns, most_rows = inputs[columns], min(_MOST_ROWS, max(_MOST_CELLS // X.shape[1], 2000))
    train, held_out = split[0][:: -(-n_train // most_rows)], split[1]
    weights = np.repeat([n_train / len(train), _HELD_OUT_WEIGHT], [len(train), len(held_out)])
    X, y = (values[np.append(train, held_out)] for values in (X, y))
    draws, used = posterior.sample(100), X[:, columns]
    latents = {name: draws[name].mean() for name in model.likelihood.priors()}

    def outputs(is_kept: np.ndarray) -> np.ndarray:
        return architecture.forward(theta[kept], used * is_kept, np)

    def fit(is_kept: np.ndarray) -> float:
        scores = model.likelihood.row_scores(outputs(is_kept), latents, y, n_train)
        return model.likelihood_power * weights @ np.asarray(scores, float)

    n_places = X.shape[1] * model.architecture.widths[1]
    prices = architecture.layers(costs[kept])[0][0].sum(1) + math.log(n_places)
    is_kept = np.ones(len(columns), bool)
    without = ~np.eye(len(columns), dtype=bool)
    whole = fit(is_kept)
    # In turn, because inputs that stand in for each other would all seem needless at once.
    for j in np.argsort([whole - fit(others) for others in without] - prices):
        if whole - (less := fit(is_kept & without[j])) <= prices[j]:
            is_kept[j], whole = False, less
    slopes = np.asarray(_slopes(model.likelihood, outputs(is_kept), latents, y, n_train), float)
    slopes = slopes.reshape(len(y), -1)
    # An output that the likelihood ignores would dilute the tests.
    slopes, needed = slopes[:, slopes.any(0) | ~slopes.any()], columns[is_kept]
    rest = np.setdiff1d(np.flatnonzero(np.ptp(X, axis=0)), needed)
    usable, left, slopes = _beyond(X[:, rest], X[:, needed], slopes)
    missed = rest[usable[_missed_inputs(left, X[:, needed], slopes)]]
    weak = rest[usable[_weak_inputs(left, slopes)]]
    return Screened(np.union1d(needed, missed), np.setdiff1d(weak, missed))


@jax.jit
def _slopes(likelihood: Any, f: Any, latents: Any, y: Any, n_rows: Any) -> jax.Array:
    return jax.grad(lambda f: likelihood.row_scores(f, latents, y, n_rows).sum())(f)


def _beyond(X: np.ndarray, needed: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, ...]:
    """The columns that are not linear in the `needed`, and what is left of them and of slopes."""
    basis = np.linalg.qr(np.column_stack([np.ones(len(X)), needed]))[0]
    X, slopes = (values - basis @ (basis.T @ values) for values in (X, slopes))
    (usable,) = np.nonzero(X.std(0) > 1e-6)
    return usable, X[:, usable] / np.linalg.norm(X[:, usable], axis=0), slopes


def _scores(terms: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """For each term and column of slopes, a statistic that is χ² with one degree of freedom."""
    return (terms.T @ slopes) ** 2 / ((terms**2).T @ slopes**2 + 1e-30)


def _missed_inputs(X: np.ndarray, needed: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Columns that plainly act through a square or a product, which pruning can lose early on."""
    modifiers = np.column_stack([np.ones(len(X)), needed[:, :_MOST_MODIFIERS]])
    modified = (modifiers[:, :, None] * slopes[:, None]).reshape(len(X), -1)
    squares = X**2 - (X**2).mean(0)
    # Linear effects are for `_weak_inputs`.
    scores = np.hstack([_scores(X, modified[:, slopes.shape[1] :]), _scores(squares, modified)])
    best = scores.max(1, initial=0)
    n_missed = (stats.chi2.sf(best, 1) * scores.size < _MISSED_LEVEL).sum()
    return np.argsort(-best)[: min(n_missed, _MOST_MODIFIERS)]


def _weak_inputs(X: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Score tests for linear effects: of each column, then of the others together."""
    squares = _scores(X, slopes).mean(1)
    stands_out = stats.chi2.sf(squares, 1) * len(squares) < _WEAK_SIGNAL_LEVEL
    n_weak, others = stands_out.sum(), X[:, ~stands_out]
    if others.size:
        # Correlated columns give their sum fewer degrees of freedom. Some of them tell how many.
        some = others[:, :: -(-others.shape[1] // 200)]
        overlap = ((some.T @ some) ** 2).sum() / some.shape[1] - 1
        inflation = 1 + overlap * others.shape[1] / some.shape[1]
        total, count = squares[~stands_out].sum() / inflation, others.shape[1] / inflation
        n_weak = len(squares) if stats.chi2.sf(total, count) < _WEAK_SIGNAL_LEVEL else n_weak
    return np.argsort(-squares)[: min(n_weak, _MOST_WEAK)]

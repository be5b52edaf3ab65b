"""The first, sparse fits, which settle the inputs of every member."""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from ssdl_ppl.estimators.recipes import Recipe
from ssdl_ppl.estimators.weighting import Split
from ssdl_ppl.inference.narrowing import Narrowing
from ssdl_ppl.inference.screening import Screened, screen
from ssdl_ppl.inference.shortlist import shortlist
from ssdl_ppl.inference.svi import fit_stage
from ssdl_ppl.inference.variational import VariationalPosterior
from ssdl_ppl.jobs import run_all
from ssdl_ppl.models.architecture import ladder_width

SCOUTING_SHARE = 0.25
"""Of a member's progress."""
_FEWEST_SCOUTS = 4


class Plan(NamedTuple):
    scout: VariationalPosterior
    """A sparse member's own fit to the training rows. Filled members share these."""
    narrowing: Narrowing


def scouted(
    recipes: list[Recipe],
    seeds: list[int],
    X: np.ndarray,
    y: np.ndarray,
    split: Split,
    n_steps: int,
    advance: Callable[[float], None],
    n_jobs: int | None,
) -> list[Plan]:
    n_features, first = X.shape[1], recipes[0]
    inputs = np.arange(n_features)
    if first.is_screened:
        inputs = shortlist(X, y, split[0], is_label=first.sparse.likelihood.target == "label")
    training = X[np.ix_(split[0], inputs)], y[split[0]]
    order = sorted(range(len(recipes)), key=lambda i: recipes[i].filled is not None)
    scouts = order[: max(_FEWEST_SCOUTS, sum(recipe.filled is None for recipe in recipes))]

    def scout(i: int) -> tuple[VariationalPosterior, Screened]:
        model = replace(recipes[i].sparse, n_features=len(inputs), n_active=1)
        model = replace(model, n_active=min(recipes[i].sparse.n_active, model.n_coefficients))
        posterior = fit_stage(model, *training, n_steps, seeds[i])
        screened = Screened(inputs, np.zeros(0, int))
        if first.is_screened:
            screened = screen(posterior, inputs, X, y, split)
        advance(SCOUTING_SHARE * len(recipes) / len(scouts))
        return posterior, screened

    n_first = max(2, len(scouts) - sum(recipes[i].filled is not None for i in scouts))
    found = run_all(scout, scouts[:n_first], n_jobs)
    # More votes could add nothing to fits that need every input.
    n_varying = np.count_nonzero(np.ptp(training[0], axis=0))
    if any(len(screened.needed) < n_varying for _, screened in found):
        found += run_all(scout, scouts[n_first:], n_jobs)
    own = dict(zip(order, cycle(found)))
    needed = _agreed([screened.needed for _, screened in found], n_features)
    broad = _agreed([np.append(*screened) for _, screened in found], n_features)
    columns = [
        np.union1d(own[i][1].needed, broad if recipe.is_broad else needed)
        for i, recipe in enumerate(recipes)
    ]

    def narrowing(recipe: Recipe, chosen: np.ndarray) -> Narrowing:
        if recipe.filled is None:
            return Narrowing(np.intersect1d(chosen, inputs), len(inputs), n_features, inputs)
        # Like members share a width, and so a compilation.
        alike = [len(c) for c, other in zip(columns, recipes, strict=True) if other == recipe]
        width = ladder_width(max(alike))
        return Narrowing(chosen, n_features if 1.5 * width > n_features else width, n_features)

    return [Plan(own[i][0], narrowing(recipe, columns[i])) for i, recipe in enumerate(recipes)]


def _agreed(lists: list[np.ndarray], n_features: int) -> np.ndarray:
    """The inputs that half of the lists name, and at least two."""
    votes = np.bincount(np.concatenate(lists), minlength=n_features)
    return np.flatnonzero(votes >= min(max(len(lists) / 2, 2), len(lists)))

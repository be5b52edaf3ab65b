"""The networks that an architecture search tries."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ssdl_ppl.errors import InputError
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.theory.architectures import widest_in_paper

_MOST_ACTIVE = 128
"""The largest default S. Each doubling adds a candidate for every architecture."""


def default_candidates(
    n_rows: int,
    n_features: int,
    prior: str,
    hidden: Sequence[tuple[int, ...]] | None = None,
    n_active: Sequence[int] | None = None,
    **model_settings: Any,
) -> list[SparseBNN]:
    """Every pair of an architecture in `hidden` and an S in `n_active` that it has room for."""
    if hidden is None:
        hidden = [(), (8,), (32,), (8, 8), (16, 16)]
        if prior == "paper":
            widths = [
                [min(max(w, n_features), widest_in_paper(n_features, len(h) + 1)) for w in h]
                for h in hidden
            ]
            hidden = list(dict.fromkeys(map(tuple, widths)))
    most = min(max(n_rows // 4, 8), _MOST_ACTIVE)
    settings: dict[str, Any] = {"likelihood_power": 0.99} | model_settings
    candidates, first = [], SparseBNN(n_features, hidden[0], 1, **settings)
    for model in (first.varied(hidden=widths) for widths in hidden):
        # A path from input to output takes a weight in every layer.
        doublings = [
            2**i
            for i in range(1, most.bit_length())
            if 2**i > len(model.hidden) + 1 or not model.hidden
        ]
        budgets = {
            min(budget, model.n_coefficients)
            for budget in (doublings if n_active is None else n_active)
        }
        candidates += [model.varied(n_active=budget) for budget in sorted(budgets)]
    return candidates


def checked_candidates(candidates: Iterable[SparseBNN], X: np.ndarray) -> list[SparseBNN]:
    """The distinct candidates, if their ELBOs can be compared."""
    models = list(candidates) if isinstance(candidates, Iterable) else []
    if not models or not all(isinstance(model, SparseBNN) for model in models):
        raise InputError("candidates must be a non-empty list of SparseBNN models.")
    for model in models:
        model.architecture.check_inputs(X)
        for name in ("likelihood_power", "likelihood"):
            if getattr(model, name) != getattr(models[0], name):
                raise InputError(
                    f"Scores are comparable only under one {name}, but the candidates have "
                    f"{getattr(models[0], name)} and {getattr(model, name)}."
                )
    return list(dict.fromkeys(models))


def paths_of(models: Iterable[SparseBNN]) -> list[list[SparseBNN]]:
    """Groups that differ only in S, each from its largest S to its smallest."""
    paths: dict[SparseBNN, list[SparseBNN]] = {}
    for model in sorted(models, key=lambda model: -model.network.n_active):
        paths.setdefault(model.varied(n_active=1), []).append(model)
    return list(paths.values())

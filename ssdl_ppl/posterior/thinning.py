"""Choosing among the draws that chains have left."""

import numpy as np

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Sites


def pooled(chains: Sites) -> Sites:
    """Draws with leading axes (chain, draw), on one axis."""
    return {name: values.reshape(-1, *values.shape[2:]) for name, values in chains.items()}


def evenly_spread(rng: np.random.Generator, n_held: int, n_draws: int) -> np.ndarray:
    """Positions at even steps through the held draws, from a random start, shuffled."""
    steps = (rng.random() + np.arange(n_draws)) * n_held / n_draws
    return rng.permutation(steps.astype(int))


def thinned(n_held: int, n_draws: int | None) -> np.ndarray:
    """At most `n_draws` positions, at even steps through a chain."""
    n_kept = n_held if n_draws is None else min(checks.whole_number("n_draws", n_draws), n_held)
    return np.arange(n_kept) * n_held // n_kept

"""Sums over a network's symmetries: relabellings of hidden units, and sign flips if ρ is odd.

They change neither the prior nor the function, so a guide may be averaged over all of them. That
sum has too many terms to list, and is estimated by importance sampling, one layer after another.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logit, logsumexp

from ssdl_ppl.guides.exact_law import ActiveDraws, Marginals
from ssdl_ppl.models.activations import ODD
from ssdl_ppl.models.architecture import Architecture

_LEAST_PROBABILITY = 1e-7
"""A sure coefficient counts as this far from sure, which keeps every score finite."""
_MOST_SQUARED_Z = 60.0
"""A value that is farther from its mean scores no worse, lest one decide a whole matching."""
_N_BALANCINGS = 10
"""Sinkhorn's iterations, which make each unit's and each place's proposals sum to 1."""


def signs_of(architecture: Architecture) -> np.ndarray:
    return np.array([1.0, -1.0] if architecture.activation in ODD else [1.0])


def log_n_symmetries(architecture: Architecture) -> float:
    per_unit = math.log(len(signs_of(architecture)))
    return sum(math.lgamma(width + 1) + width * per_unit for width in architecture.hidden)


class _Labelling(NamedTuple):
    """Where each unit of a layer goes, and with what sign: (draws, particles, units)."""

    places: np.ndarray
    signs: np.ndarray


class LabellingScore:
    """s(θ): the density of a guide's independent marginals, which tells how well θ is labelled."""

    def __init__(self, architecture: Architecture, marginals: Marginals) -> None:
        least = _LEAST_PROBABILITY
        self._architecture, self._signs = architecture, signs_of(architecture)
        self._inclusion = marginals.inclusion.clip(least, 1 - least)
        self._mean, self._sd = marginals.mean, marginals.sd
        self._log_height = logit(self._inclusion) - np.log(self._sd)
        self._log_empty = np.log1p(-self._inclusion).sum()
        self._layer, self._source, self._destination = architecture.positions()

    def log_score(self, draws: ActiveDraws) -> np.ndarray:
        return self._log_empty + self._of_values(draws.positions, np.asarray(draws.values)).sum(-1)

    def log_sum(
        self, draws: ActiveDraws, n_particles: int, rng: np.random.Generator, *, is_own: bool
    ) -> np.ndarray:
        """The logarithm of an unbiased estimate of Σ_g s(gθ), for each draw θ.

        If the draws are this guide's own, the first particle leaves them as they are. Then
        s(θ) over the estimate is, on average, a probability of their true labelling.
        """
        positions, values = draws.positions[:, None], np.asarray(draws.values)[:, None]
        shape = (len(positions), n_particles, positions.shape[-1])
        positions, values = np.broadcast_to(positions, shape), np.broadcast_to(values, shape)
        log_proposal = np.zeros(shape[:2])
        for depth in range(len(self._architecture.hidden)):
            # Nothing has been relabelled before the first layer, so its particles score alike.
            distinct = slice(None if depth else 1)
            scores = self._of_units(depth, positions[:, distinct], values[:, distinct])
            labelling, log_chance = self._matched(depth, scores, n_particles, rng, is_own)
            positions, values = self._relabelled(depth, positions, values, labelling)
            log_proposal += log_chance
        log_weights = self._of_values(positions, values).sum(-1) - log_proposal
        return self._log_empty + logsumexp(log_weights, axis=1) - math.log(n_particles)

    def _of_values(self, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
        squares = ((values - self._mean[positions]) / self._sd[positions]) ** 2
        return self._log_height[positions] - np.minimum(squares, _MOST_SQUARED_Z) / 2

    def _touching(self, depth: int, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each coefficient, the unit of this hidden layer that it joins, or -1; and how far
        its position moves when that unit's number rises by 1."""
        width, fan_out = self._architecture.widths[depth + 1 : depth + 3]
        layer, source = self._layer[positions], self._source[positions]
        is_outgoing = (layer == depth + 1) & (source < width)
        units = np.where(layer == depth, self._destination[positions], -1)
        return np.where(is_outgoing, source, units), np.where(is_outgoing, fan_out, units >= 0)

    def _of_units(self, depth: int, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
        """How well each unit would fit each place with each sign, on three last axes."""
        width = self._architecture.hidden[depth]
        units, strides = self._touching(depth, positions)
        moved = positions[..., None] + strides[..., None] * (np.arange(width) - units[..., None])
        scores = self._of_values(moved[..., None], values[..., None, None] * self._signs)
        if depth + 1 < len(self._architecture.hidden):
            is_outgoing = (self._layer[positions] == depth + 1)[..., None, None]
            scores = np.where(is_outgoing, self._to_unmatched(depth, values)[..., None], scores)
        is_own = (units[..., None, :] == np.arange(width)[:, None]).astype(float)
        totals = is_own @ scores.reshape(*positions.shape, -1)
        return totals.reshape(*totals.shape[:-1], width, len(self._signs))

    def _to_unmatched(self, depth: int, values: np.ndarray) -> np.ndarray:
        """A weight to a layer that is not matched yet, by the number and size of a place's own."""
        counts, squares = (
            self._architecture.layers(self._inclusion * x)[depth + 1][0].sum(1)
            for x in (1, self._mean**2 + self._sd**2)
        )
        z = np.minimum(values[..., None] ** 2 * counts / squares, _MOST_SQUARED_Z)
        return np.log(counts) - (np.log(squares / counts) + z) / 2

    def _matched(
        self,
        depth: int,
        scores: np.ndarray,
        n_particles: int,
        rng: np.random.Generator,
        is_own: bool,
    ) -> tuple[_Labelling, np.ndarray]:
        """Give each place a unit, the surest place first. Also returns that choice's log chance."""
        weights = np.exp(scores - scores.max((2, 4), keepdims=True)) + 1e-100
        totals, n_signs = weights.sum(-1), len(self._signs)
        by_unit = np.ones((*totals.shape[:-1], 1))
        for _ in range(_N_BALANCINGS):
            by_unit = 1 / (totals @ (1 / (totals.swapaxes(-1, -2) @ by_unit)))
        weights *= by_unit[..., None]

        shape = (len(scores), n_particles, totals.shape[-1])
        places, signs, log_chance = np.full(shape, -1), np.ones(shape), np.zeros(shape[:2])
        draw, particle = np.indices(shape[:2])
        for place in self._surest_first(depth):
            options = (weights[:, :, :, place] * (places < 0)[..., None]).reshape(*shape[:2], -1)
            ends = options.cumsum(-1)
            chosen = (ends > rng.random((*shape[:2], 1)) * ends[..., -1:]).argmax(-1)
            if is_own:
                chosen[:, 0] = place * n_signs
            log_chance += np.log(options[draw, particle, chosen] / ends[..., -1])
            places[draw, particle, chosen // n_signs] = place
            signs[draw, particle, chosen // n_signs] = self._signs[chosen % n_signs]
        return _Labelling(places, signs), log_chance

    def _surest_first(self, depth: int) -> np.ndarray:
        layers = self._architecture.layers(self._inclusion**2)
        (incoming, bias), (outgoing, _) = layers[depth : depth + 2]
        return np.argsort(-(incoming.sum(0) + bias + outgoing.sum(1)), kind="stable")

    def _relabelled(
        self, depth: int, positions: np.ndarray, values: np.ndarray, labelling: _Labelling
    ) -> tuple[np.ndarray, np.ndarray]:
        units, strides = self._touching(depth, positions)
        places, signs = (np.take_along_axis(x, units, axis=-1) for x in labelling)
        return positions + strides * (places - units), np.where(units < 0, 1, signs) * values

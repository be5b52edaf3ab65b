"""The ELBO of a mixture of guides, each averaged over the network's symmetries.

Draw a component k, θ from it, and a symmetry g. For any law r of (k, g) given gθ,

    log Z ≥ Σ_k w_k [ELBO_k - log w_k + log |G| + E log r(k, g | gθ)],

and the best r makes this the mixture's ELBO. Ours is in proportion to w_k s_k(θ), where s_k is a
`LabellingScore`. So components that are one mode under different labels count once.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax

from ssdl_ppl.guides.exact_law import ActiveDraws, FittedLaw, Marginals
from ssdl_ppl.guides.symmetry import LabellingScore, log_n_symmetries
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.svi.elbo import Estimate

_N_DRAWS = 256
"""Shared by the components in proportion to their weights."""
_FEWEST_DRAWS = 8
"""Of a component, so that its part has a usable standard error."""
_N_PARTICLES, _FEWEST_PARTICLES = 16, 2
"""Relabellings for each draw, usually and on a large network. More tighten the bound."""
_MOST_WORK = 1e6
"""Draws × particles × S × width, for each component. It bounds the memory as well."""
_N_WEIGHT_STEPS = 200
"""Of the fixed-point iteration for the weights, which costs little."""


class Overlaps:
    """The components' draws, scored under every component and symmetry."""

    def __init__(
        self,
        architectures: Sequence[Architecture],
        components: Sequence[Sequence[FittedLaw]],
        draws: Sequence[Sequence[ActiveDraws]],
        rng: np.random.Generator,
        marginals: Sequence[Sequence[Marginals]] | None = None,
    ) -> None:
        """Each component has a law and some draws for each network."""
        marginals = marginals or [[law.marginals() for law in laws] for laws in components]
        scores = [list(map(LabellingScore, architectures, own)) for own in marginals]
        n_particles = _effort(architectures, components[0])[1]
        self._log_n_symmetries = sum(map(log_n_symmetries, architectures))
        self._log_sums: list[np.ndarray] = []
        """For each component, (its draws, components): log Σ_g s_j(gθ) - log s_k(θ)."""
        for k, by_network in enumerate(draws):
            log_sums = np.zeros((len(by_network[0].positions), len(components)))
            for number, drawn in enumerate(by_network):
                log_sums -= scores[k][number].log_score(drawn)[:, None]
                for j, own in enumerate(scores):
                    log_sums[:, j] += own[number].log_sum(drawn, n_particles, rng, is_own=j == k)
            self._log_sums.append(log_sums)

    @classmethod
    def drawn(
        cls,
        architectures: Sequence[Architecture],
        components: Sequence[Sequence[FittedLaw]],
        shares: np.ndarray,
        rng: np.random.Generator,
        marginals: Sequence[Sequence[Marginals]] | None = None,
    ) -> Self:
        """Each component gets its share of the draws, which come from its own laws."""
        n_draws = _effort(architectures, components[0])[0]
        counts = [max(round(share * n_draws), _FEWEST_DRAWS) for share in shares]
        draws = [[x.draw(rng, n) for x in laws] for laws, n in zip(components, counts, strict=True)]
        return cls(architectures, components, draws, rng, marginals)

    def credits(self, weights: np.ndarray) -> list[Estimate]:
        """What the bound adds to each component's own ELBO."""
        return [
            Estimate.of_mean(self._log_n_symmetries - logsumexp(own, axis=1, b=weights))
            for own in self._log_sums
        ]

    def best_weights(self, elbos: np.ndarray) -> np.ndarray:
        """Those at which every component's ELBO and credit have the same sum, if it has weight."""
        weights = np.full(len(elbos), 1 / len(elbos))
        for _ in range(_N_WEIGHT_STEPS):
            credits = [credit.value for credit in self.credits(weights)]
            weights = softmax(np.log(weights) + elbos + credits).clip(1e-300)
        return weights

    def credit(self, weights: np.ndarray) -> Estimate:
        """Of the whole mixture. The true one is never negative."""
        mean = weighted(self.credits(weights), weights)
        return mean if mean.value > 0 else Estimate(0.0, 0.0)


def weighted(estimates: Sequence[Estimate], weights: np.ndarray) -> Estimate:
    values, errors = np.array(estimates).T
    return Estimate(float(weights @ values), float(np.linalg.norm(weights * errors)))


def credited(elbo: Estimate, credit: Estimate) -> Estimate:
    return Estimate(elbo.value + credit.value, math.hypot(elbo.se, credit.se))


def symmetry_credit(
    architectures: Sequence[Architecture],
    laws: Sequence[FittedLaw],
    rng: np.random.Generator,
    *,
    is_live_only: bool = False,
) -> Estimate:
    """What averaging one guide over the symmetries adds to its ELBO, at least.

    With `is_live_only`, the coefficients that feed dead units earn nothing.
    """
    if not any(architecture.hidden for architecture in architectures):
        return Estimate(0.0, 0.0)
    one = np.ones(1)
    marginals = [law.marginals() for law in laws]
    if is_live_only:
        marginals = list(map(_with_dead_units_alike, architectures, marginals))
    return Overlaps.drawn(architectures, [laws], one, rng, [marginals]).credit(one)


def _with_dead_units_alike(architecture: Architecture, marginals: Marginals) -> Marginals:
    is_live = architecture.feeds(architecture.reaches_output(marginals.inclusion > 0.5))
    pairs = zip(marginals, (0.5, 0.0, 1.0), strict=True)
    return Marginals(*(np.where(is_live, own, alike) for own, alike in pairs))


def _effort(architectures: Sequence[Architecture], laws: Sequence[FittedLaw]) -> tuple[int, int]:
    """The draws and the particles. On a large network, both shrink."""
    work = sum(
        law.inclusion.sum() * max(architecture.hidden, default=0)
        for architecture, law in zip(architectures, laws, strict=True)
    )
    usual = _N_DRAWS * _N_PARTICLES * max(work, 1)
    share = min(_MOST_WORK / usual, 1)
    n_particles = max(math.floor(_N_PARTICLES * share**0.25), _FEWEST_PARTICLES)
    return math.ceil(_N_DRAWS * share * _N_PARTICLES / n_particles), n_particles

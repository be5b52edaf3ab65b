"""All that an explanation needs of a fitted estimator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ssdl_ppl.posterior.predictive import Forward, MemberDraws, Mixture
from ssdl_ppl.tables.design import Design


class Expectations(NamedTuple):
    """E[y | x, θ], or the class probabilities, under some draws of θ.

    Results have the shape (rows, draws, 1 or classes).
    """

    mixture: Mixture
    expected: Callable[[Mixture, Design], np.ndarray]
    predicted: Callable[[Mixture, Design], np.ndarray] | None = None
    """What the estimator predicts, (rows, 1 or classes), unless that is the draws' mean."""

    @property
    def weights(self) -> np.ndarray:
        """Of the draws."""
        return self.mixture.draw_weights

    def thinned(self, n_draws: int) -> "Expectations":
        return self._replace(mixture=self.mixture.thinned(n_draws))

    def at(self, X: Design) -> np.ndarray:
        return self.expected(self.mixture, X)

    def with_predictions(self, X: Design) -> tuple[np.ndarray, np.ndarray]:
        """`at`, and what the estimator predicts there."""
        by_draw = self.at(X)
        return by_draw, self.predicted(self.mixture, X) if self.predicted else self.pooled(by_draw)

    def given(self, outputs: Sequence[np.ndarray]) -> tuple["Expectations", Design]:
        """For rows that are known only by each member's outputs, (draws, rows[, outputs])."""
        pairs = zip(self.mixture.members, outputs, strict=True)
        members = tuple(_Evaluated(**vars(member), f=f) for member, f in pairs)
        rows = Design(np.arange(outputs[0].shape[1])[:, None])
        return self._replace(mixture=Mixture(members)), rows

    def pooled(self, by_draw: np.ndarray) -> np.ndarray:
        """The mean over the draws."""
        return self.weights @ by_draw

    def interval(self, by_draw: np.ndarray, level: float) -> np.ndarray:
        """The central interval over the draws, with its two ends along a new first axis."""
        ends = [(1 - level) / 2, (1 + level) / 2]
        return np.quantile(by_draw, ends, axis=1, weights=self.weights, method="inverted_cdf")


@dataclass(frozen=True)
class _Evaluated(MemberDraws):
    """Draws whose outputs are known, so that a row of X is only a number among them."""

    f: np.ndarray = field(kw_only=True)

    def on_device(self) -> Forward:
        return self.outputs

    def outputs(self, X: np.ndarray) -> np.ndarray:
        return self.f[:, X[:, 0]]

"""The losses in [0, 1] that a network's certificate bounds, each with a smooth surrogate."""

from dataclasses import dataclass
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.likelihoods import Likelihood


@traced()
@dataclass(frozen=True)
class ZeroOneLoss:
    """The error rate, whose bound is for the networks' vote. The label -1 is always an error."""

    def exact(self, likelihood: Likelihood, f: np.ndarray, y: Array) -> Array:
        return likelihood.point_prediction(f, np) != y

    def surrogate(self, likelihood: Likelihood, f: jax.Array, y: Array) -> Array:
        logits = f if f.ndim == 2 else jnp.stack([jnp.zeros_like(f), f], axis=1)
        chances = jax.nn.softmax(3 * logits) * jax.nn.one_hot(y, logits.shape[1])
        return 1 - chances.sum(1).mean()


@traced("low", "high")
@dataclass(frozen=True)
class ClippedSquaredLoss:
    """The squared error of a prediction clipped to [low, high], over that range's square."""

    low: float
    high: float

    def exact(self, likelihood: Likelihood, f: np.ndarray, y: Array) -> Array:
        return self._of_rows(likelihood, f, y, np).clip(max=1)

    def surrogate(self, likelihood: Likelihood, f: jax.Array, y: Array) -> Array:
        return jnp.mean(self._of_rows(likelihood, f, y, jnp))

    def _of_rows[A: (np.ndarray, jax.Array)](
        self, likelihood: Likelihood, f: A, y: Array, xp: ModuleType
    ) -> Array:
        predicted = xp.clip(likelihood.point_prediction(f, xp), self.low, self.high)
        return ((predicted - y) / (self.high - self.low)) ** 2


type CertifiedLoss = ZeroOneLoss | ClippedSquaredLoss

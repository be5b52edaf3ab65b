"""Counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl.likelihoods.base import Likelihood

_MOST_LOG_RATE = 30.0
"""Beyond it a draw of the prior would overflow the optimiser's float32 moments."""


@traced()
@dataclass(frozen=True)
class Poisson(Likelihood):
    """y ~ Poisson(exp(f)), with f kept within ±30.

    Examples
    --------
    >>> Poisson().point_prediction(np.array([0.0, 1.0]), np).round(3).tolist()
    [1.0, 2.718]
    """

    target = "count"

    def check_targets(self, y: np.ndarray) -> None:
        self._refuse(y, (y >= 0) & (y % 1 == 0), "whole numbers of at least 0")

    def point_prediction[A: (np.ndarray, jax.Array)](self, f: A, xp: ModuleType) -> A:
        return xp.exp(xp.clip(f, -_MOST_LOG_RATE, _MOST_LOG_RATE))

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        return dist.Poisson(self.point_prediction(f, jnp), validate_args=False)

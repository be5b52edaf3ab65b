"""What a likelihood provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Self

import jax
from numpyro.distributions import Distribution


class Likelihood(ABC):
    """The law of one row's target. Subclasses are frozen dataclasses, so models stay hashable."""

    @property
    def n_outputs(self) -> int:
        """How many outputs the network needs."""
        return 1

    def priors(self) -> dict[str, Distribution]:
        """The priors of the likelihood's own latent sites, by name."""
        return {}

    def rescaled(self, scale: float) -> Self:
        """The likelihood of y / scale. Only settings in the target's units change."""
        return self

    @abstractmethod
    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> Distribution:
        """The law of y, given the outputs `f` and values for the sites in `priors`."""

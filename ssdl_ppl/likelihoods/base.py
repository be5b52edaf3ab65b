"""What a likelihood provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import ModuleType
from typing import Any, ClassVar, Self

import jax
import numpy as np
import numpyro
from numpyro.distributions import Distribution

from ssdl_ppl.errors import InputError


class Likelihood(ABC):
    """The law of one row's target. Subclasses are frozen dataclasses, so models stay hashable."""

    has_density: ClassVar[bool] = True
    """If not, the model is weighed by a mean over the rows, not by a sum."""

    @property
    def target(self) -> str:
        """What y is: "real" (may be standardised), "amount" (only scaled), "count" or "label"."""
        return "real"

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

    def check_targets(self, y: np.ndarray) -> None:  # noqa: B027
        """Raise `InputError` if y lies outside the support."""

    def point_prediction(self, f: Any, xp: ModuleType) -> Any:
        """What one network predicts: the mean of y, or the likeliest label."""
        return f

    @abstractmethod
    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> Distribution:
        """The law of y, given the outputs `f` and values for the sites in `priors`."""

    def observe(self, f: jax.Array, latents: Mapping[str, jax.Array], y: Any, n_rows: int) -> None:
        """Add the site `y` to a model, for a batch out of `n_rows`."""
        numpyro.sample("y", self.distribution(f, latents), obs=y)

    def row_scores(self, f: Any, latents: Mapping[str, Any], y: Any, n_rows: Any) -> jax.Array:
        """What each row adds to the untempered log-likelihood of a table of `n_rows`."""
        return _log_density(self, f, latents, y)

    def _refuse(self, y: np.ndarray, is_valid: np.ndarray, wanted: str) -> None:
        if not is_valid.all():
            row = int(np.argmin(is_valid.reshape(len(y), -1).all(1)))
            raise InputError(f"{self!r} needs y to hold {wanted}, but row {row} has {y[row]}.")


@jax.jit
def _log_density(likelihood: Likelihood, f: Any, latents: Mapping[str, Any], y: Any) -> jax.Array:
    return likelihood.distribution(f, latents).log_prob(y)


def check_likelihood(likelihood: Any) -> Likelihood:
    if not isinstance(likelihood, Likelihood):
        raise InputError(
            f"likelihood must be an instance such as likelihoods.Normal(), not {likelihood!r}."
        )
    return likelihood

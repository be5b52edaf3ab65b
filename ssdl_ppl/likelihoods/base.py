"""What a likelihood provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import ModuleType
from typing import ClassVar, Self

import jax
import numpy as np
import numpyro
from numpyro.distributions import Distribution

from ssdl_ppl._runtime.plain_objects import ByValue, make_static
from ssdl_ppl._runtime.types import Array, Scalar
from ssdl_ppl.errors import InputError


class Likelihood(ByValue, ABC):
    """The law of one row's target, given the network's outputs for that row.

    A subclass needs only `distribution`. It may be a plain class or a dataclass. Its attributes
    are constants of the compiled code, and are saved with a fit: see `load`.

    Examples
    --------
    >>> class Laplace(Likelihood):
    ...     def distribution(self, f, latents):
    ...         return numpyro.distributions.Laplace(f, 0.5)
    >>> Laplace().row_scores(np.zeros(2), {}, np.array([1.0, 2.0]), n_rows=2).round(3).tolist()
    [-2.0, -4.0]
    """

    has_density: ClassVar[bool] = True
    """Whether y has a predictive density. If not, the rows' scores are averaged, not summed."""

    @property
    def target(self) -> str:
        """What y is: "real" (standardised), "amount" (scaled), "count", "bounded" or "label"."""
        return "real"

    @property
    def n_outputs(self) -> int:
        """How many outputs the network needs."""
        return 1

    def priors(self) -> dict[str, Distribution]:
        """The priors of the likelihood's own latent sites.

        Returns
        -------
        dict of str to Distribution
            A scalar law for each site's name.
        """
        return {}

    def rescaled(self, scale: float) -> Self:
        """The likelihood of y / scale. Only settings in the target's units change.

        Parameters
        ----------
        scale : float
            What y is divided by.

        Returns
        -------
        Likelihood
            Of the same class.
        """
        return self

    def check_targets(self, y: np.ndarray) -> None:
        """Raise `InputError` if y lies outside the support.

        Parameters
        ----------
        y : array of shape (rows,)
        """

    def point_prediction[A: (np.ndarray, jax.Array)](self, f: A, xp: ModuleType) -> A:
        """What one network predicts: the mean of y, or the likeliest label.

        Unless a subclass has its own version, this is the first output, and an estimator reads its
        predictions off `distribution` instead.

        Parameters
        ----------
        f : array of shape (..., rows), or (..., rows, n_outputs) with several outputs
            The network's outputs.
        xp : module
            `numpy` or `jax.numpy`, to compute with.

        Returns
        -------
        array of shape (..., rows)
        """
        return f if self.n_outputs == 1 else f[..., 0]

    def exposed(self, f: Array, exposure: Array, xp: ModuleType) -> Array:
        """The outputs under which the mean is `exposure` times as large.

        A likelihood takes an exposure only if it has its own version of this.

        Parameters
        ----------
        f, xp
            As in `point_prediction`.
        exposure : array of shape (rows,)

        Returns
        -------
        array of the shape of f
        """
        raise NotImplementedError

    @abstractmethod
    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> Distribution:
        """The law of y.

        Parameters
        ----------
        f : array of shape (..., rows), or (..., rows, n_outputs) with several outputs
            The network's outputs.
        latents : mapping of str to array
            A value for each site in `priors`.

        Returns
        -------
        Distribution
            With the batch shape (..., rows).
        """

    def observe(
        self, f: jax.Array, latents: Mapping[str, jax.Array], y: Array | None, n_rows: Scalar
    ) -> None:
        """Add the site `y` to the NumPyro model that is running.

        Parameters
        ----------
        f, latents
            As in `distribution`.
        y : array of shape (rows,), or None
            The observed targets of a batch. With None they are drawn.
        n_rows : int
            The size of the table that the batch comes from, or its total weight.
        """
        numpyro.sample("y", self.distribution(f, latents), obs=y)

    def row_scores(
        self, f: Array, latents: Mapping[str, Array], y: Array, n_rows: Scalar
    ) -> jax.Array:
        """What each row adds to the untempered log-likelihood.

        Parameters
        ----------
        f, latents
            As in `distribution`.
        y : array of shape (rows,)
        n_rows : int
            The size of the table that the rows come from. It may be traced.

        Returns
        -------
        array of shape (..., rows)
            Log densities, if `has_density`.
        """
        return _log_density(check_likelihood(self), f, latents, y)

    def _refuse(self, y: np.ndarray, is_valid: np.ndarray, wanted: str) -> None:
        if not is_valid.all():
            row = int(np.argmin(is_valid.reshape(len(y), -1).all(1)))
            raise InputError(f"{self!r} needs y to hold {wanted}, but row {row} has {y[row]}.")


@jax.jit
def _log_density(
    likelihood: Likelihood, f: jax.Array, latents: Mapping[str, jax.Array], y: jax.Array
) -> jax.Array:
    return likelihood.distribution(f, latents).log_prob(y)


def has_point_prediction(likelihood: Likelihood) -> bool:
    return type(likelihood).point_prediction is not Likelihood.point_prediction


def check_likelihood(likelihood: object) -> Likelihood:
    if not isinstance(likelihood, Likelihood):
        raise InputError(
            f"likelihood must be an instance such as likelihoods.Normal(), not {likelihood!r}."
        )
    make_static(likelihood)
    return likelihood

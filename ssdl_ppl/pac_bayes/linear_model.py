"""The Gibbs posterior of a linear classifier, as a NumPyro model."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.likelihoods import Gibbs
from ssdl_ppl.models.problem import log_terms


@traced("likelihood", "prior_variance")
@dataclass(frozen=True)
class LinearGibbs:
    """θ ~ N(0, ϑI), weighed by exp(-λ × the mean loss of f = Xθ).

    An instance is a NumPyro model, `model(X, y=None)`, with the sites `theta` and `f`, and the
    factor `y`. For an intercept, give X a column of ones.

    Parameters
    ----------
    likelihood : likelihoods.Gibbs
        The loss and λ.
    prior_variance : float
        ϑ.

    Examples
    --------
    >>> model = LinearGibbs(Gibbs("hinge", inverse_temperature=10))
    >>> X, y = jnp.array([[1.0], [-1.0]]), jnp.array([1, -1])
    >>> [round(float(term), 2) for term in model.terms(jnp.array([0.5]), X, y)]
    [-1.04, -5.0]
    """

    likelihood: Gibbs
    prior_variance: float = 1.0

    def __post_init__(self) -> None:
        checks.positive_number("prior_variance", self.prior_variance)

    def __call__(self, X: Array, y: Array | None = None) -> None:
        """Run the model.

        Parameters
        ----------
        X : array of shape (rows, features)
        y : array of shape (rows,), optional
            Without it there is no factor, and θ follows its prior.
        """
        prior = dist.Normal(0.0, self.prior_variance**0.5, validate_args=False)
        theta = numpyro.sample("theta", prior.expand([X.shape[1]]).to_event(1))
        f = numpyro.deterministic("f", jnp.asarray(X) @ theta)
        with numpyro.plate("rows", len(X)):
            self.likelihood.observe(f, {}, y, len(X))

    def terms(self, theta: jax.Array, X: Array, y: Array) -> tuple[jax.Array, jax.Array]:
        """The two terms of the unnormalised log posterior.

        Parameters
        ----------
        theta : array of shape (features,)
        X : array of shape (rows, features)
        y : array of shape (rows,)

        Returns
        -------
        log_prior, log_factor : scalars
            The log prior density of θ, and -λ × the mean loss.
        """
        return log_terms(
            handlers.trace(handlers.substitute(self, {"theta": theta})).get_trace(X, y)
        )

"""A Gaussian against independent N(0, prior_sd²), coordinate by coordinate, in NumPy or JAX."""

import math

import jax
import jax.numpy as jnp

from ssdl_ppl._runtime.types import Array, Scalar


def log_scale(scale: Scalar) -> Scalar:
    """A prior's scale is traced in compiled code, so that another one compiles nothing."""
    return jnp.log(scale) if isinstance(scale, jax.Array) else math.log(scale)


def normal_kl(mean: Array, variance: Array, log_sd: Array, prior_sd: Scalar = 1.0) -> Array:
    """Terms that sum to the KL.

    With correlations, `variance` holds the marginal variances and `log_sd` the logarithm of the
    Cholesky factor's diagonal.
    """
    return log_scale(prior_sd) - log_sd + ((variance + mean**2) / prior_sd**2 - 1) / 2


def normal_log_ratio(values: Array, normal: Array, log_sd: Array, prior_sd: Scalar = 1.0) -> Array:
    """Terms that sum to log q - log prior, at `values` that q made from standard `normal`s."""
    return log_scale(prior_sd) - log_sd + ((values / prior_sd) ** 2 - normal**2) / 2

"""Heavy-tailed noise."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Scalar
from ssdl_ppl.distributions.normal_or_student import student_cdf
from ssdl_ppl.likelihoods.base import Likelihood


class Student(dist.StudentT):
    """Quicker on many rows than NumPyro's law, which repeats its gamma functions for each."""

    pytree_aux_fields = ("_is_four",)
    pytree_data_fields = ("_df",)

    def __init__(self, df: Scalar, loc: Scalar, scale: Scalar) -> None:
        self._df, self._is_four = df, isinstance(df, float) and df == 4
        super().__init__(df, loc, scale, validate_args=False)

    def log_prob(self, value: jax.Array) -> jax.Array:
        df, z = self._df, (value - self.loc) / self.scale
        constant = gammaln((df + 1) / 2) - gammaln(df / 2) - jnp.log(df * jnp.pi) / 2
        return constant - jnp.log(self.scale) - (df + 1) / 2 * jnp.log1p(z**2 / df)

    def cdf(self, value: jax.Array) -> jax.Array:
        if not self._is_four:
            return super().cdf(value)
        return student_cdf((value - self.loc) / self.scale)


@traced("df", "scale")
@dataclass(frozen=True)
class StudentT(Likelihood):
    """y = f + scale × Student's t with `df` degrees of freedom.

    What is not given is latent: `noise_df` is 2 + Gamma(2, 0.1), which keeps the variance finite,
    and `noise_scale` is HalfCauchy(1).

    Parameters
    ----------
    df : float, optional
        The degrees of freedom.
    scale : float, optional
        The noise's scale, in the units of y.

    Examples
    --------
    >>> list(StudentT().priors()), list(StudentT(df=4).priors())
    (['noise_df', 'noise_scale'], ['noise_scale'])
    """

    df: float | None = None
    scale: float | None = None

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            vars(self)[name] = None if value is None else checks.positive_number(name, value)

    def priors(self) -> dict[str, dist.Distribution]:
        priors = {}
        if self.df is None:
            above_two = dist.transforms.AffineTransform(2.0, 1.0, dist.constraints.positive)
            excess = dist.Gamma(2.0, 0.1, validate_args=False)
            priors["noise_df"] = dist.TransformedDistribution(
                excess, above_two, validate_args=False
            )
        if self.scale is None:
            priors["noise_scale"] = dist.HalfCauchy(1.0, validate_args=False)
        return priors

    def rescaled(self, scale: float) -> Self:
        return self if self.scale is None else replace(self, scale=self.scale / scale)

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        df = latents["noise_df"] if self.df is None else self.df
        scale = latents["noise_scale"] if self.scale is None else self.scale
        return Student(df, f, scale)

"""Targets between two limits, such as shares and percentages."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl.distributions.inflated_beta import InflatedBeta
from ssdl_ppl.errors import InputError
from ssdl_ppl.likelihoods.base import Likelihood
from ssdl_ppl.likelihoods.heteroscedastic import noise_share

_MOST_LOGIT = 20.0
"""Of the mean between the limits. Beyond it a draw of the prior would overflow float32."""
_MOST_OUTLIER_SHARE = 0.1
_END_SD = 3.0
"""Of the prior of a limit's log odds, and of their slope. It allows odds of 1 to 400 with ease."""


@traced("centre", "spread", "least_scale")
@dataclass(frozen=True)
class Bounded(Likelihood):
    """A target between two limits, which it may reach.

    Between them y has a beta law, whose mean has the logit `centre` + `spread` × f₁, and whose
    noise follows f₂. A `wild_share` of at most a tenth of the rows have a wide beta law with the
    same mean. Each limit that y reaches has a further output g, and the log odds of that limit
    against the values between are a latent intercept + a latent slope × f₁ + g.

    A regressor sets all the arguments but the limits from its target.

    Parameters
    ----------
    low, high : float
    reaches_low, reaches_high : bool
        Whether y can be exactly that limit. If not, a value there is scored as one just inside.
    centre, spread : float
        They standardise f₁.
    least_scale : float
        About the least sd of y between the limits, in its own units.

    Examples
    --------
    >>> percentage = Bounded(0, 100, reaches_low=False)
    >>> latents = dict.fromkeys(percentage.priors(), 0.0) | {"noise_scale": 1.0}
    >>> percentage.distribution(np.zeros((1, 3)), latents).mean.round(3).tolist()
    [75.0]
    """

    low: float = 0.0
    high: float = 1.0
    _: KW_ONLY
    reaches_low: bool = True
    reaches_high: bool = True
    centre: float = 0.0
    spread: float = 1.0
    least_scale: float = 0.0
    target = "bounded"

    def __post_init__(self) -> None:
        for name in ("low", "high", "centre"):
            if not isinstance(value := getattr(self, name), Real) or not math.isfinite(value):
                raise InputError(f"{name} must be a finite number, not {value!r}.")
            vars(self)[name] = float(value)
        if self.low >= self.high:
            raise InputError(f"low must be below high, but they are {self.low} and {self.high}.")
        least = self.least_scale and checks.positive_number("least_scale", self.least_scale)
        vars(self).update(
            spread=checks.positive_number("spread", self.spread), least_scale=float(least)
        )

    @property
    def _ends(self) -> list[str]:
        return [end for end in ("low", "high") if getattr(self, f"reaches_{end}")]

    @property
    def n_outputs(self) -> int:
        return 2 + len(self._ends)

    def priors(self) -> dict[str, dist.Distribution]:
        names = [f"{end}_{part}" for end in self._ends for part in ("intercept", "slope")]
        return dict.fromkeys(names, dist.Normal(0.0, _END_SD, validate_args=False)) | {
            "noise_scale": dist.HalfCauchy(1.0, validate_args=False),
            "wild_share": dist.Uniform(0.0, _MOST_OUTLIER_SHARE, validate_args=False),
        }

    def check_targets(self, y: np.ndarray) -> None:
        is_inside = (self.low <= y) & (y <= self.high)
        if not is_inside.all():
            raise InputError(
                f"Bounded({self.low:g}, {self.high:g}) needs y between those limits, but row "
                f"{is_inside.argmin()} has {y.flat[is_inside.argmin()]}."
            )

    def logit[A: (np.ndarray, jax.Array)](self, f: A, xp: ModuleType) -> A:
        """Of the mean between the limits, as a share of the way from `low` to `high`."""
        return xp.clip(self.centre + self.spread * f[..., 0], -_MOST_LOGIT, _MOST_LOGIT)

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        logit = self.logit(f, jnp)
        # √(mean × (1 - mean)) is 1 / (2 cosh(logit / 2)), and the sd is about that × `noise`.
        noise = (
            latents["noise_scale"] * noise_share(f) * self.spread / jnp.cosh(self.centre / 2) / 2
        )
        noise += self.least_scale / (self.high - self.low) * 2 * jnp.cosh(logit / 2)
        ends = {
            end: latents[f"{end}_intercept"] + latents[f"{end}_slope"] * f[..., 0] + f[..., output]
            for output, end in enumerate(self._ends, 2)
        }
        parts = logit, noise**-2, latents["wild_share"], (ends.get("low"), ends.get("high"))
        return InflatedBeta(self.low, self.high, *parts)

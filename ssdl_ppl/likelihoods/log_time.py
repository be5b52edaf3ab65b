"""Times to an event, on the scale of their logarithm."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import numpyro.distributions as dist

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl.distributions.log_lifetime import LogLifetime
from ssdl_ppl.likelihoods.heteroscedastic import FlooredScale


@traced("least_scale")
@dataclass(frozen=True)
class LogTime(FlooredScale):
    """y is the logarithm of a time, with the median f₁ and an sd that follows f₂.

    The time is Weibull with probability `weibull_share`. Otherwise it is log-logistic with
    probability `logistic_share`, or else log-normal. Both shares have uniform priors, and the sd is
    as in `HeteroscedasticStudentT`. The model's `event` argument says which times are censored.

    Parameters
    ----------
    least_scale : float
        The floor of the sd of y.

    Examples
    --------
    >>> import numpy as np
    >>> latents = {"noise_scale": 1.0, "weibull_share": 0.5, "logistic_share": 0.5}
    >>> LogTime().distribution(np.array([[2.0, 0.0]]), latents).cdf(2.0).round(3).tolist()
    [0.5]
    """

    least_scale: float = 0.0

    def priors(self) -> dict[str, dist.Distribution]:
        share = dist.Uniform(0.0, 1.0, validate_args=False)
        return super().priors() | {"weibull_share": share, "logistic_share": share}

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        shares = latents["weibull_share"], latents["logistic_share"]
        return LogLifetime(f[..., 0], self._scale(f, latents), *shares)

"""What a certificate says. `estimators/certification.py` splits the rows and makes one."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

PRIOR_WIDTHS = (1 / 16, 1 / 4, 1.0)
"""The priors to choose among are centred on a first fit, with these multiples of its sds."""
LOG_PRIOR = -math.log(len(PRIOR_WIDTHS))
"""The log prior probability of each, for the union bound over that choice."""


class Bound(NamedTuple):
    value: float
    empirical_risk: float
    kl: float


@dataclass(frozen=True, eq=False)
class Certificate:
    """Both bounds hold together with probability 1 - `delta`. `str` says so in a sentence.

    `certify` makes one.

    Attributes
    ----------
    bound : float
        On the risk of the randomised predictor, which draws fresh coefficients for every row. The
        risk is the error rate or, with `y_range`, the mean squared error over the range's square.
    vote_bound : float
        On the risk of `estimator.predict`.
    empirical_risk : float
        The randomised predictor's mean loss on the `n_rows` rows that the prior did not see.
    kl : float
        From the guide to the prior, in closed form.
    delta : float
        The probability that anything certified is false.
    n_rows, n_prior_rows : int
        The rows that the bound is computed on, and the others, which set the prior.
    y_range : (low, high) or None
        For a regressor, the limits on the target.
    estimator
        The fitted clone.

    Examples
    --------
    >>> import numpy as np
    >>> from ssdl_ppl import GibbsClassifier, certify
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> certificate = certify(GibbsClassifier(), X, X[:, 0] > 0)
    >>> certificate.n_rows, round(certificate.bound, 1)
    (200, 0.1)
    """

    bound: float
    vote_bound: float
    empirical_risk: float
    kl: float
    delta: float
    n_rows: int
    n_prior_rows: int
    y_range: tuple[float, float] | None
    estimator: "BaseEstimator" = field(repr=False)

    def __str__(self) -> str:
        opening = (
            f"With probability at least {100 * (1 - self.delta):.10g}%, if the rows are "
            "independent draws from the population that new rows come from, the "
        )
        if self.y_range is None:
            return (
                f"{opening}classifier that draws its coefficients afresh for each row errs on at "
                f"most {_rounded_up(100 * self.bound)}% of new rows, and the majority vote that "
                f"predict gives on at most {_rounded_up(100 * self.vote_bound)}%."
            )
        low, high = self.y_range
        return (
            f"{opening}root mean squared error on new rows with targets in [{low:g}, {high:g}] is "
            f"at most {_rounded_up((high - low) * math.sqrt(self.bound))}, both for a network "
            "drawn afresh for each row and clipped to that range, and for the average that predict "
            "gives."
        )


def _rounded_up(value: float) -> str:
    unit = 10 ** (math.floor(math.log10(value)) - 2)
    return f"{math.ceil(value / unit - 1e-9) * unit:g}"

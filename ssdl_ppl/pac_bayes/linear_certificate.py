"""The certificate of a linear classifier, whose risk has a closed form."""

from typing import Any

import numpy as np

from ssdl_ppl import theory
from ssdl_ppl._runtime.jobs import one_blas_thread
from ssdl_ppl.estimators.gibbs import GibbsClassifier
from ssdl_ppl.pac_bayes import tuning
from ssdl_ppl.pac_bayes.certificate import LOG_PRIOR, WIDTHS
from ssdl_ppl.pac_bayes.gaussian_guide import Criterion, Gaussian, Rows
from ssdl_ppl.tables import labels

_TEMPERATURES = 4.0 ** np.arange(-4, 3)
"""λ per row."""


def certify_linear(
    estimator: GibbsClassifier, X: Any, y: np.ndarray, delta: float, rng: np.random.Generator
) -> tuple[float, float, float]:
    """Refit `estimator` to new rows, from priors about its mean. Returns the bound, risk and KL."""
    numbers = labels.class_numbers(estimator.classes_, y, len(y))
    rows, first = Rows(estimator._design(X), 2.0 * numbers - 1), estimator.guide_
    variance = float((first.factor**2).sum()) / len(first.mean)

    def scored(criterion: Criterion, guide: Gaussian) -> tuple[float, float, float]:
        risk, kl = guide.risk(rows, "zero_one"), guide.kl(criterion.prior)
        bound = theory.kl_bound(risk, kl, len(rows), delta, log_prior=LOG_PRIOR)
        return bound, risk, kl

    # The bound holds for all guides at once, so only the list of priors is paid for.
    with one_blas_thread():
        fits = [
            fit
            for width in WIDTHS
            for fit in tuning.annealed(
                Criterion(rows, estimator.loss, 1, Gaussian.round(first.mean, width**2 * variance)),
                estimator.covariance,
                (len(rows) * _TEMPERATURES).tolist(),
            )
        ]
        best = min(fits, key=lambda fit: scored(*fit)[0])[0]
        estimator._fit_guide(best, len(fits), rng)
    return scored(best, estimator.guide_)

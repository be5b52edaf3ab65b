"""The certificate of a linear classifier, whose risk has a closed form."""

import numpy as np

from ssdl_ppl import theory
from ssdl_ppl._runtime.jobs import one_blas_thread
from ssdl_ppl.pac_bayes import tuning
from ssdl_ppl.pac_bayes.certificate import LOG_PRIOR, PRIOR_WIDTHS, Bound
from ssdl_ppl.pac_bayes.fit import LinearFit, LinearFitter
from ssdl_ppl.pac_bayes.gaussian_guide import Criterion, Gaussian, Rows

_TEMPERATURES = 4.0 ** np.arange(-4, 3)
"""The values of λ per row that are tried. A finer grid costs time, but nothing in the bound."""


def certify_linear(
    first: Gaussian,
    rows: Rows,
    loss: str,
    fitter: LinearFitter,
    delta: float,
    rng: np.random.Generator,
) -> tuple[Bound, LinearFit]:
    """Fit rows that the guide `first` has not seen, from priors about its mean."""
    variance = float((first.factor**2).sum()) / len(first.mean)

    def scored(criterion: Criterion, guide: Gaussian) -> Bound:
        risk, kl = guide.risk(rows, "zero_one"), guide.kl(criterion.prior)
        bound = theory.kl_bound(risk, kl, len(rows), delta, log_prior=LOG_PRIOR)
        return Bound(bound, risk, kl)

    # The bound holds for all guides at once, so only the list of priors is paid for.
    with one_blas_thread():
        fits = [
            fit
            for width in PRIOR_WIDTHS
            for fit in tuning.annealed(
                Criterion(rows, loss, 1, Gaussian.round(first.mean, width**2 * variance)),
                fitter.covariance,
                (len(rows) * _TEMPERATURES).tolist(),
            )
        ]
        best = min(fits, key=lambda fit: scored(*fit).value)[0]
        final = fitter.fit(best, len(fits), rng)
    return scored(best, final.guide), final

"""Fitting a linear Gibbs posterior at one λ and ϑ: by VB, and then exactly if asked."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ssdl_ppl._runtime.types import Advance
from ssdl_ppl.likelihoods import Gibbs
from ssdl_ppl.pac_bayes import samplers, solvers, tuning
from ssdl_ppl.pac_bayes.gaussian_guide import Criterion, Gaussian
from ssdl_ppl.pac_bayes.linear_model import LinearGibbs


class LinearFit(NamedTuple):
    """See the attributes of `GibbsClassifier`, which have these names."""

    guide: Gaussian
    inverse_temperature: float
    prior_variance: float
    elbo: float
    bound_history: np.ndarray
    optimisation_gap: float | None
    draws: np.ndarray | None = None
    log_evidence: float | None = None


@dataclass(frozen=True)
class LinearFitter:
    covariance: str
    solver: str
    n_steps: int

    def fit(self, criterion: Criterion, n_tried: int, rng: np.random.Generator) -> LinearFit:
        """`n_tried` counts the settings that this one was chosen from, which the bounds pay for."""
        lam, guide = criterion.inverse_temperature, criterion.start(self.covariance)
        bounds, gap = [], None

        def record_bound(guide: Gaussian) -> None:
            bounds.append(tuning.bound_of(guide, criterion, n_tried))

        if criterion.loss == "zero_one":
            grid = [x for x in tuning.temperatures(len(criterion.rows), criterion.loss) if x < lam]
            for at, guide in tuning.annealed(criterion, self.covariance, [*grid, lam], 1e-9):
                bounds.append(tuning.bound_of(guide, at, n_tried))
        elif self.solver == "lbfgs":
            record_bound(guide)
            guide = solvers.quasi_newton(criterion, guide, record_bound)
        else:
            record_bound(guide)
            batches = rng if self.solver == "stochastic" else None
            guide, gap = solvers.projected_gradient(
                criterion, guide, self.n_steps, record_bound, batches
            )
        variance, elbo = float(criterion.prior.scale) ** 2, -lam * criterion(guide)[0]
        return LinearFit(guide, float(lam), variance, elbo, np.array(bounds), gap)


def with_draws(
    fit: LinearFit,
    criterion: Criterion,
    method: str,
    n_draws: int,
    rng: np.random.Generator,
    advance: Advance,
) -> LinearFit:
    """From the exact posterior, by "smc" or "langevin"."""
    model = LinearGibbs(Gibbs(criterion.loss, fit.inverse_temperature), fit.prior_variance)
    if method == "smc":
        draws, log_evidence = samplers.smc(model, criterion.rows, n_draws, rng, advance)
        return fit._replace(draws=draws, log_evidence=log_evidence)
    start = Gaussian(fit.guide.mean, fit.guide.factor)
    full = solvers.quasi_newton(criterion, start, tolerance=1e-6)
    return fit._replace(draws=samplers.langevin(model, criterion.rows, full, n_draws, rng, advance))

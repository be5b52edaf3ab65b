"""Whether a sampler's chains agree. Single weights are not identified, so predictions are used."""

import math
from dataclasses import asdict, dataclass

import numpy as np
from numpyro.diagnostics import effective_sample_size

from ssdl_ppl._runtime.types import Record

# The limits beyond which a fit warns. Tighter ones catch more, and need longer runs.
MOST_RHAT = 1.05
"""The largest of many R-hats is tested, so this is looser than the usual 1.01 for one."""
_LEAST_ESS = 100
"""At this size, a mean's Monte Carlo error is a tenth of the posterior's sd."""
_MOST_DIVERGENT_SHARE = 0.05
"""Divergences mark regions that a chain misses. At 0, one of them would fail a long run."""
_MOST_INCLUSION_SPREAD = 0.25
"""Chains may predict alike from different inputs, which the R-hat of f does not show."""
_ENOUGH_FOR_A_SPREAD = 8
INCLUSION_PRECISION = 0.28
"""The standard error allowed an inclusion, for each unit of `precision`: 0.07 by default."""


@dataclass(frozen=True)
class Diagnostics:
    """Whether chains have converged: a posterior's `diagnostics`, or an estimator's.

    Attributes
    ----------
    max_rhat, min_ess : float
        The worst rank-normalised split R-hat and bulk ESS of f over the training rows (at most 200
        of them, evenly spaced) and of the latents outside the networks.
    sd_error : float
        The largest relative Monte Carlo error in the sds of those quantities.
    n_divergent, n_draws : int
        Divergent transitions among the kept draws, and the kept draws of all chains.
    swap_acceptance : float
        The share of informed swaps that moved a coefficient with an effect. NaN without swaps.
    exchange_acceptance : float
        The share of exchanges accepted between the posterior and the next temperature.
    chain_inclusion : array of shape (chains, features)
    method : {"mcmc", "svi+mcmc", "svi"}
        Chains from draws of the prior, chains that continue guides, or guides alone.
    monte_carlo_error : float
        How far another seed would move a prediction, in posterior sds, as a root mean square over
        those rows. It holds whether or not the chains mix, but cannot see a bias that they share.
    converged : bool
    problems : list of str
    inclusion_spread : float

    Examples
    --------
    The method's example uses this `diagnostics`.

    >>> import numpy as np
    >>> from ssdl_ppl import SparseBNN, fit_mcmc
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100)
    >>> model = SparseBNN(3, (), 2, likelihood_power=0.99)
    >>> posterior = fit_mcmc(model, X, y, n_warmup=200, n_draws=500, progress=False)
    >>> diagnostics = posterior.diagnostics
    >>> diagnostics.converged, diagnostics.n_draws, diagnostics.chain_inclusion.shape
    (True, 2000, (4, 3))
    """

    max_rhat: float
    min_ess: float
    sd_error: float
    n_divergent: int
    n_draws: int
    swap_acceptance: float
    exchange_acceptance: float
    chain_inclusion: np.ndarray
    method: str = "mcmc"
    monte_carlo_error: float = math.nan

    @property
    def inclusion_spread(self) -> float:
        """The largest difference between two chains in an input's inclusion probability."""
        return float(np.ptp(self.chain_inclusion, axis=0).max())

    @property
    def problems(self) -> list[str]:
        """A phrase for each limit that the run exceeds."""
        divergent, spread = self.n_divergent / self.n_draws, self.inclusion_spread
        most_rhat, least_ess = MOST_RHAT, _LEAST_ESS
        most_divergent, most_spread = _MOST_DIVERGENT_SHARE, _MOST_INCLUSION_SPREAD
        if np.isnan(self.max_rhat):
            return ["R-hat is undefined, since the draws are too few or not all finite"]
        tests = [
            (self.max_rhat < most_rhat, f"R-hat reaches {self.max_rhat:.3f} (limit {most_rhat})"),
            (self.min_ess >= least_ess, f"the ESS falls to {self.min_ess:.0f} (limit {least_ess})"),
            (
                divergent <= most_divergent,
                f"{divergent:.1%} of the draws diverged (limit {most_divergent:.0%})",
            ),
            (
                spread <= most_spread,
                f"chains differ by {spread:.2f} in inclusion (limit {most_spread})",
            ),
        ]
        return [problem for passed, problem in tests if not passed]

    @property
    def converged(self) -> bool:
        """Whether there are no `problems`."""
        return not self.problems

    def convergence_problem(self) -> str | None:
        """The `problems` in a sentence, with what to raise.

        Returns
        -------
        str or None
            None if the chains have converged.

        Examples
        --------
        >>> from dataclasses import replace
        >>> replace(diagnostics, min_ess=40.0).convergence_problem().partition(". ")[0]
        'The chains have not converged: the ESS falls to 40 (limit 100)'
        """
        if self.converged:
            return None
        return (
            f"The chains have not converged: {'; '.join(self.problems)}. Raise n_draws or, for "
            "divergences, target_accept; or use a smaller network."
        )

    def to_record(self) -> Record:
        return {"diagnostics": asdict(self)}

    def __str__(self) -> str:
        swaps, error = self.swap_acceptance, self.monte_carlo_error
        return (
            f"{'Converged' if self.converged else 'Not converged'}: R-hat {self.max_rhat:.3f}, "
            f"ESS {self.min_ess:.0f}, {self.n_divergent} of {self.n_draws} divergent, "
            + f"swap acceptance {swaps:.2f}, " * math.isfinite(swaps)
            + f"inclusion spread {self.inclusion_spread:.2f}"
            + f". Another seed would move a prediction by {error:.2f} posterior sds"
            * math.isfinite(error)
        )


@dataclass(frozen=True)
class GuideDiagnostics(Diagnostics):
    """Of an estimator whose guides no chain has checked. R-hat and the ESS are NaN."""

    unsettled: str | None = None
    """Why most of the guides may not have settled."""

    @classmethod
    def of(cls, inclusion: np.ndarray, unsettled: str | None) -> "GuideDiagnostics":
        nan = float("nan")
        return cls(nan, nan, nan, 0, 0, nan, nan, inclusion, "svi", unsettled=unsettled)

    @property
    def problems(self) -> list[str]:
        found = [self.unsettled.partition(". Raise")[0]] if self.unsettled else []
        if (spread := self.inclusion_spread) > (limit := _MOST_INCLUSION_SPREAD):
            found += [f"guides differ by {spread:.2f} in inclusion (limit {limit})"]
        return found

    def __str__(self) -> str:
        return (
            "No chains ran: the guides are used alone, and they tend to be too sure of which "
            f"inputs act. Inclusion spread {self.inclusion_spread:.2f}"
        )


def worst_case(values: np.ndarray) -> tuple[float, float, float]:
    """R-hat, ESS and sd error over those of `values`, (chains, draws, quantities), that vary.

    All three are NaN if any value is not finite, which no limit lets pass.
    """
    from arviz_stats.base import array_stats

    if not np.isfinite(values).all():
        return np.nan, np.nan, np.nan
    varying = np.flatnonzero(np.ptp(values, axis=(0, 1)) > 0)
    if not len(varying):
        return 1.0, float(values.shape[0] * values.shape[1]), 0.0
    values = np.moveaxis(values[..., varying], -1, 0).astype(float)
    # ArviZ has no R-hat for a single chain, so its halves stand for two.
    halves = values[..., : values.shape[2] // 2 * 2].reshape(len(values), 2 * values.shape[1], -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat = array_stats.rhat(values if values.shape[1] > 1 else halves)
        ess = array_stats.ess(values, method="bulk")
        sd_error = array_stats.mcse(values, method="sd") / values.std((1, 2))
    return float(rhat.max()), float(ess.min()), float(sd_error.max())


def monte_carlo_error(values: np.ndarray) -> float:
    """Of the means of (chains, draws, quantities), over their sds, as a root mean square."""
    values = values.astype(float)
    values = values[..., np.ptp(values, axis=(0, 1)) != 0]
    if not values.size:
        return 0.0
    if len(values) == 1:  # Its halves stand for two chains.
        values = values[:, : values.shape[1] // 2 * 2].reshape(2, -1, values.shape[2])
    return math.sqrt(np.mean(values.mean(1).var(0) / values.var((0, 1))) / (len(values) - 1))


def standard_errors(included: np.ndarray) -> np.ndarray:
    """Monte Carlo errors of inclusion, from indicators of shape (chains, draws, columns).

    They come from the spread of the chains' means. That of a few chains may be small by chance, so
    the effective sample size then sets a floor.
    """
    errors, means = np.zeros(included.shape[2]), included.mean(1)
    varying = np.flatnonzero(included.any((0, 1)) & ~included.all((0, 1)))
    if len(varying) and len(included) < _ENOUGH_FOR_A_SPREAD:
        values = included[..., varying].astype(float)
        ess = effective_sample_size(values)
        errors[varying] = values.std((0, 1)) / np.sqrt(np.where(ess > 0, ess, values[..., 0].size))
    return np.maximum(errors, means.std(0) / np.sqrt(max(len(means) - 1, 1)))


def enough_chains(precision: float) -> int:
    """So many chains reach this precision even if each is stuck at an inclusion of 0 or 1."""
    return math.ceil((0.5 / INCLUSION_PRECISION / precision) ** 2 / 2 + 1) * 2

"""Whether a sampler's chains agree. Single weights are not identified, so predictions are used."""

from dataclasses import dataclass

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from scipy.special import ndtri
from scipy.stats import rankdata

MOST_RHAT = 1.05
LEAST_ESS = 100
MOST_DIVERGENT_SHARE = 0.05
MOST_INCLUSION_SPREAD = 0.25


@dataclass(frozen=True)
class Diagnostics:
    """Of an MCMC run.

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
        The share of informed swaps that moved a coefficient with an effect. NaN if S = T.
    exchange_acceptance : float
        The share of exchanges accepted between the posterior and the next temperature.
    chain_inclusion : array of shape (chains, features)
    method : {"mcmc", "svi+mcmc", "svi"}
        Chains from draws of the prior, chains that continue guides, or guides alone.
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

    @property
    def inclusion_spread(self) -> float:
        """The largest difference between two chains in an input's inclusion probability."""
        return float(np.ptp(self.chain_inclusion, axis=0).max())

    @property
    def problems(self) -> list[str]:
        divergent, spread = self.n_divergent / self.n_draws, self.inclusion_spread
        tests = [
            (self.max_rhat < MOST_RHAT, f"R-hat reaches {self.max_rhat:.3f} (limit {MOST_RHAT})"),
            (self.min_ess >= LEAST_ESS, f"the ESS falls to {self.min_ess:.0f} (limit {LEAST_ESS})"),
            (
                divergent <= MOST_DIVERGENT_SHARE,
                f"{divergent:.1%} of the draws diverged (limit {MOST_DIVERGENT_SHARE:.0%})",
            ),
            (
                spread <= MOST_INCLUSION_SPREAD,
                f"chains differ by {spread:.2f} in inclusion (limit {MOST_INCLUSION_SPREAD})",
            ),
        ]
        return [problem for passed, problem in tests if not passed]

    @property
    def converged(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        return (
            f"{'Converged' if self.converged else 'Not converged'}: R-hat {self.max_rhat:.3f}, "
            f"ESS {self.min_ess:.0f}, {self.n_divergent} of {self.n_draws} divergent, "
            f"swap acceptance {self.swap_acceptance:.2f}, "
            f"inclusion spread {self.inclusion_spread:.2f}"
        )


@dataclass(frozen=True)
class GuideDiagnostics(Diagnostics):
    """Of an estimator whose guides no chain has checked. R-hat and the ESS are NaN."""

    doubt: str | None = None
    """Why most of the guides may not have settled."""

    @classmethod
    def of(cls, inclusion: np.ndarray, doubt: str | None) -> "GuideDiagnostics":
        nan = float("nan")
        return cls(nan, nan, nan, 0, 0, nan, nan, inclusion, "svi", doubt)

    @property
    def problems(self) -> list[str]:
        found = [self.doubt.partition(". Raise")[0]] if self.doubt else []
        if (spread := self.inclusion_spread) > MOST_INCLUSION_SPREAD:
            found += [f"guides differ by {spread:.2f} in inclusion (limit {MOST_INCLUSION_SPREAD})"]
        return found

    def __str__(self) -> str:
        return (
            "No chains ran: the guides are used alone, and they tend to be too sure of which "
            f"inputs act. Inclusion spread {self.inclusion_spread:.2f}"
        )


def worst_case(values: np.ndarray) -> tuple[float, float, float]:
    """R-hat, ESS and sd error over those of `values`, (chains, draws, quantities), that vary."""
    varying = np.flatnonzero(np.ptp(values, axis=(0, 1)) > 0)
    if not len(varying):
        return 1.0, float(values.shape[0] * values.shape[1]), 0.0
    rhat, ess, sd_error = np.array([_of_one(values[..., i]) for i in varying]).T
    return float(rhat.max()), float(ess.min()), float(sd_error.max())


@np.errstate(divide="ignore", invalid="ignore")
def _of_one(values: np.ndarray) -> tuple[float, float, float]:
    bulk, tails = _normal_scores(values), _normal_scores(np.abs(values - np.median(values)))
    squares = (values - values.mean()) ** 2
    sd_error = squares.std() / (2 * squares.mean() * np.sqrt(_ess(squares)))
    return np.fmax(split_gelman_rubin(bulk), split_gelman_rubin(tails)), _ess(bulk), sd_error


def _ess(values: np.ndarray) -> float:
    halves = np.concatenate(np.split(values[:, : values.shape[1] // 2 * 2], 2, axis=1))
    ess = float(effective_sample_size(halves))
    # A negative estimate means that the draws are anticorrelated, and better than independent.
    return ess if ess > 0 else values.size


def _normal_scores(values: np.ndarray) -> np.ndarray:
    return ndtri((rankdata(values) - 3 / 8) / (values.size + 1 / 4)).reshape(values.shape)

"""What SVI and SMC measure of their own fit. For MCMC, see `diagnostics`."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from ssdl_ppl._runtime.types import Record

HISTORY_COLUMNS = ("step", "budget", "objective", "elbo", "elbo_se")
_MOST_EVIDENCE_SE = 0.5
"""Above this the runs' estimates are so skewed that their mean is probably too low."""
_EARLY_SHARE = 0.8
"""The final ELBO is compared with this share of the run. The message's "fifth" is the rest."""
_FEWEST_STEPS = 300
"""A shorter run can look level because it has not yet left its starting plateau."""
_RISE = 1
"""Nats that always pass. A falling learning rate alone gains some, by damping the noise."""
_RISE_PER_ROW = 0.04
"""Further nats for each row, since the log-likelihood is a sum over the rows."""
_RISE_PER_ACTIVE = 0.1
"""Further nats for each active coefficient, since each has noise of its own to lose."""
_FULL_STEPS = 6000
"""A shorter run has less time to move, so there a smaller rise already shows a steep slope."""
_N_STANDARD_ERRORS = 3
"""Of the two ELBOs' difference, so that Monte Carlo error alone seldom raises a warning."""


def _slack(n_rows: int, n_active: float) -> float:
    """The nats by which two ELBOs of one optimum may differ."""
    return _RISE + _RISE_PER_ROW * n_rows + _RISE_PER_ACTIVE * n_active


def has_recurred(elbos: ArrayLike, n_rows: int, n_active: float) -> bool:
    """Whether a second start has come near the best."""
    top = np.sort(elbos)[-2:]
    return len(top) == 2 and bool(top[0] > top[1] - _slack(n_rows, n_active))


@dataclass(frozen=True, eq=False)
class ELBOReport:
    elbo: float
    elbo_se: float
    n_rows: int
    history: np.ndarray = field(default_factory=lambda: np.empty((0, len(HISTORY_COLUMNS))))
    training: Record = field(default_factory=dict)
    """The settings that `fit_svi` ran with."""
    credit: float = 0.0
    """What `elbo` has gained from symmetry and mixing. The history is without it."""
    start_elbos: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Of each start, the best first, if they were meant to find the best one twice."""

    def __str__(self) -> str:
        return f"elbo={self.elbo:.2f} ± {self.elbo_se:.2f}"

    def convergence_problem(self) -> str | None:
        return self._why_unsettled() or self._why_unrepeated()

    def _why_unrepeated(self) -> str | None:
        elbos = self.start_elbos
        if not len(elbos) or has_recurred(elbos, self.n_rows, self.history[-1, 1]):
            return None
        behind = elbos[0] - elbos
        return (
            f"The best of {len(elbos)} starts has not recurred, so a better one may exist: the "
            f"next is {behind[1]:.1f} nats behind, and the median {np.median(behind):.1f}. Raise "
            "n_starts, or n_steps."
        )

    def _why_unsettled(self) -> str | None:
        """Compare the final ELBO with the best of those measured early in the run."""
        if not len(self.history):
            return None
        step, budget, _, elbo, se = self.history.T
        early = np.flatnonzero((step <= _EARLY_SHARE * step[-1]) & np.isfinite(elbo))
        if not len(early) or step[-1] < _FEWEST_STEPS:
            return f"The ELBO cannot have settled in {step[-1]:.0f} steps. Raise n_steps."
        best = early[np.argmax(elbo[early])]
        rise = _slack(self.n_rows, budget[-1])
        noise = _N_STANDARD_ERRORS * math.hypot(se[best], se[-1])
        allowed = min(math.sqrt(step[-1] / _FULL_STEPS), 1) * rise + noise
        if elbo[-1] - elbo[best] <= allowed:
            return None
        return (
            f"The ELBO has not settled: it rose by {elbo[-1] - elbo[best]:.1f} nats in the last "
            f"fifth of {step[-1]:.0f} steps, and {allowed:.1f} would pass. Raise n_steps, or "
            "standardise X and y."
        )

    def to_record(self) -> Record:
        elbo = [self.elbo, self.elbo_se]
        return {
            "elbo": elbo,
            "history": self.history,
            "training": self.training,
            "credit": self.credit,
            "start_elbos": self.start_elbos,
        }


@dataclass(frozen=True, eq=False)
class EvidenceReport:
    run_log_evidence: np.ndarray

    def __str__(self) -> str:
        return f"log_evidence={self.log_evidence:.2f} ± {self.log_evidence_se:.2f}"

    @property
    def log_evidence(self) -> float:
        return float(logsumexp(self.run_log_evidence) - math.log(len(self.run_log_evidence)))

    @property
    def log_evidence_se(self) -> float:
        # The jackknife, since the delta method's error could never exceed 1.
        runs = self.run_log_evidence
        left_out = [logsumexp(np.delete(runs, i)) for i in range(len(runs))]
        return float(np.std(left_out) * math.sqrt(len(runs) - 1))

    def convergence_problem(self) -> str | None:
        if (error := self.log_evidence_se) <= _MOST_EVIDENCE_SE:
            return None
        return (
            f"The SMC runs disagree: the log evidence has a standard error of {error:.2f} "
            f"(limit {_MOST_EVIDENCE_SE}), and may be too low. Raise n_particles."
        )

    def to_record(self) -> Record:
        return {"run_log_evidence": self.run_log_evidence}

"""Draws of f at some rows, with what is known of the fit that made them."""

import math
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Literal, Self

import joblib
import numpy as np

from ssdl_ppl._runtime.fingerprints import digest_of
from ssdl_ppl._runtime.types import Record
from ssdl_ppl.posterior.diagnostics import Diagnostics, worst_case
from ssdl_ppl.posterior.identity import Identity

_DIAGNOSED_VALUES = 200
"""At most this many values of f, evenly spaced, get an ESS or an R-hat. More are slower."""


@dataclass(frozen=True, eq=False)
class FunctionDraws:
    """Plain values, whatever made them. What is not known is NaN or None."""

    f: np.ndarray
    """Of shape (chains, draws, rows, outputs)."""
    label: str
    dependence: Literal["none", "chains", "runs"] = "chains"
    """A guide's draws are independent. The particles of an SMC run depend in no set order."""
    identity: Identity = field(default_factory=Identity)
    inclusion: np.ndarray | None = None
    n_active: int | None = None
    seed: int | None = None
    seconds: float = math.nan
    elbo: float = math.nan
    elbo_se: float = math.nan
    log_evidence: float = math.nan
    log_evidence_se: float = math.nan
    verdict: str | None = None
    """The fitter's own word on convergence: empty if all is well, and None if it gave none."""
    divergent_share: float = 0.0
    n_effective_runs: float | None = None
    """Of SMC, which pools its runs by their evidence. By default they all count alike."""
    sites: dict[str, np.ndarray] = field(default_factory=dict)
    """Those outside the networks, with the pooled draws on the first axis."""
    known_rhat: float = math.nan
    held_out: dict[str, float] = field(default_factory=dict)
    """A study's scores on its test rows."""

    @property
    def max_rhat(self) -> float:
        if self.dependence != "chains" or not math.isnan(self.known_rhat):
            return self.known_rhat
        return worst_case(self._diagnosed)[0]

    @property
    def pooled(self) -> np.ndarray:
        """Of shape (draws, rows × outputs)."""
        return self.f.reshape(self.f.shape[0] * self.f.shape[1], -1)

    @cached_property
    def convergence_problem(self) -> str | None:
        """The fitter's verdict, or else ours on f, by the limits that `fit_mcmc` is held to."""
        if self.verdict is not None:
            return self.verdict or None
        n_draws = len(self.pooled)
        diagnostics = Diagnostics(
            *worst_case(self._diagnosed),
            n_divergent=round(self.divergent_share * n_draws),
            n_draws=n_draws,
            swap_acceptance=math.nan,
            exchange_acceptance=math.nan,
            chain_inclusion=np.zeros((1, 1)),
        )
        problems = "; ".join(diagnostics.problems)
        return f"Its draws of f have not converged: {problems}." if problems else None

    @cached_property
    def variance_of_mean(self) -> np.ndarray:
        """The squared Monte Carlo error of the mean of each column of `pooled`."""
        from arviz_stats.base import array_stats

        if self.dependence == "runs":
            return self.f.mean(1).var(0, ddof=1).ravel() / (self.n_effective_runs or len(self.f))
        variance, values = self.pooled.var(0, ddof=1), self._diagnosed
        varies = np.ptp(values, axis=(0, 1)) > 0
        if self.dependence == "none" or not varies.any():
            return variance / len(self.pooled)
        ess = array_stats.ess(np.moveaxis(values[..., varies], -1, 0), method="mean")
        # Values without an ESS of their own take the average, which keeps the sum over rows right.
        share = np.full(len(variance), np.mean(1 / ess))
        share[:: self._stride][varies] = 1 / ess
        return variance * share

    @property
    def _stride(self) -> int:
        return -(-self.pooled.shape[1] // _DIAGNOSED_VALUES)

    @property
    def _diagnosed(self) -> np.ndarray:
        return self.f.reshape(*self.f.shape[:2], -1)[..., :: self._stride]

    def digest(self) -> str:
        """Of all that a comparison reads but the time, which no two runs share."""
        arrays = [self.f, self.inclusion, *self.sites.values()]
        record = self.to_record() | dict.fromkeys(("seconds", "f", "inclusion"))
        record["sites"] = list(self.sites)
        return digest_of((record, [x is None or joblib.hash(x.tobytes()) for x in arrays]))

    def to_record(self) -> Record:
        record = {part.name: getattr(self, part.name) for part in fields(self)}
        return record | {"identity": asdict(self.identity)}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return replace(cls(**record), identity=Identity(**record["identity"]))

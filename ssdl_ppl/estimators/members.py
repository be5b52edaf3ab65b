"""An estimator's members: by default, short chains that are added until the answer repeats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ssdl_ppl._runtime.jobs import run_together
from ssdl_ppl._runtime.own_warnings import held_back
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl.analysis.leave_one_out import left_out_score
from ssdl_ppl.errors import ConvergenceWarning, InputError
from ssdl_ppl.mcmc.fit import fit_mcmc
from ssdl_ppl.mcmc.many_chains import fit_many_chains
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.posterior.diagnostics import Diagnostics, GuideDiagnostics
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.posterior.stored_draws import LiveDraws
from ssdl_ppl.svi.fit import fit_svi

_N_GUIDES = 4
_CHAIN_OPTIONS = ("n_warmup", "n_draws", "thinning", "target_accept")
"""The `mcmc_options` that the default's chains take."""


@dataclass(frozen=True)
class MemberFitter:
    """Fits one model to standardised data."""

    model: SparseBNN
    X: np.ndarray
    y: np.ndarray
    given: RowArguments
    n_steps: int
    mcmc_options: Mapping[str, Any]
    n_jobs: int | None
    show: bool | None

    def __post_init__(self) -> None:
        if unknown := set(self.mcmc_options) - set(fit_mcmc.__kwdefaults__ or ()):
            raise InputError(f"mcmc_options has {sorted(unknown)}, which fit_mcmc does not take.")

    def fit(
        self, method: str, n_members: int | None, precision: float, seed: int
    ) -> list[Posterior]:
        """An `n_members` of None leaves their number to the method."""
        # The estimator warns once, of all its members together.
        with held_back(ConvergenceWarning):
            if method == "mcmc":
                return [self._from_prior(own) for own in _seeds(seed, n_members or 1)]
            if self.model.active_share is None:
                return self._guides(_seeds(seed, n_members or _N_GUIDES))
            return self._short_chains(n_members, precision, seed)

    def path(
        self, posteriors: list[Posterior], mixture: Mixture, groups: np.ndarray | None
    ) -> list[dict[str, float]]:
        """The rows of an estimator's `path_`."""
        power = self.model.likelihood_power
        return [
            {
                "member": number,
                "n_active": self.model.network.n_active,
                "elbo": getattr(posteriors[number], "elbo", np.nan),
                "held_out_log_density": left_out_score(
                    draws, self.X, self.y, self.given, groups, power
                ),
            }
            for number, draws in enumerate(mixture.members)
        ]

    def _short_chains(
        self, most_chains: int | None, precision: float, seed: int
    ) -> list[Posterior]:
        if others := set(self.mcmc_options) - {*_CHAIN_OPTIONS, "max_work"}:
            raise InputError(
                f"mcmc_options has {sorted(others)}, which is for method='mcmc'. The default's "
                f"chains take {', '.join(_CHAIN_OPTIONS)}, and their number is n_members."
            )
        options = {name: x for name, x in self.mcmc_options.items() if name in _CHAIN_OPTIONS}
        problem = Problem.observed(self.model, self.X, self.y, self.given.given)
        chains = fit_many_chains(
            problem, self.n_steps, most_chains, precision, seed, self.n_jobs, self.show, **options
        )
        source = chains.source
        assert isinstance(source, LiveDraws)
        # Each member is one chain, with the diagnostics of them all.
        report = replace(chains.diagnostics, method="svi+mcmc")
        return [
            replace(chains, source=source.of_chain(i), report=report)
            for i in range(source.n_chains)
        ]

    def _guides(self, seeds: list[int]) -> list[Posterior]:
        options: dict[str, Any] = {"n_steps": self.n_steps, "n_starts": 1 if seeds[1:] else None}
        options |= {"progress": False, "n_jobs": self.n_jobs, "model_kwargs": self.given.given}

        def guide(seed: int) -> Posterior:
            fit = fit_svi(self.model, self.X, self.y, seed=seed, **options)
            advance(1)
            return fit

        with progress_bar("Fitting", len(seeds), show=self.show) as advance:
            return run_together(guide, seeds, self.n_jobs)

    def _from_prior(self, seed: int) -> Posterior:
        options: dict[str, Any] = {"progress": self.show, "n_jobs": self.n_jobs, "seed": seed}
        options |= {**self.mcmc_options, "model_kwargs": self.given.given}
        try:
            return fit_mcmc(self.model, self.X, self.y, **options)
        except InputError as error:
            if "max_work" in str(error):
                raise InputError(f"{error} An estimator takes it in mcmc_options.") from None
            raise


def _seeds(seed: int, count: int) -> list[int]:
    return np.random.default_rng(seed).integers(2**31, size=count).tolist()


def diagnose(posteriors: Sequence[Posterior], chain_inclusion: np.ndarray) -> Diagnostics:
    """The diagnostics of the run with the worst R-hat, or of the guides if no chains ran."""
    if hasattr(posteriors[0], "diagnostics"):
        worst = max((own.diagnostics for own in posteriors), key=lambda own: own.max_rhat)
        return replace(worst, chain_inclusion=chain_inclusion)
    problems = [problem for own in posteriors if (problem := own.convergence_problem())]
    return GuideDiagnostics.of(
        chain_inclusion, problems[0] if 2 * len(problems) > len(posteriors) else None
    )

"""The default fit: guides from several starts, each continued by a Markov chain."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ssdl_ppl._runtime.jobs import run_all, run_together, takes_lockstep
from ssdl_ppl._runtime.own_warnings import held_back
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.analysis.leave_one_out import left_out_score
from ssdl_ppl.errors import ConvergenceWarning, DivergenceError, InputError
from ssdl_ppl.estimators.overlooked_rows import weights_for_another_start
from ssdl_ppl.mcmc.fit import fit_mcmc
from ssdl_ppl.mcmc.gated.sampler import can_sample
from ssdl_ppl.mcmc.gated.working_set import Layout, first_width
from ssdl_ppl.mcmc.starts.principal_components import Components
from ssdl_ppl.mcmc.starts.screening import narrowed, shortlist, widened_draw
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.models.structure import structure_of
from ssdl_ppl.posterior.diagnostics import Diagnostics, GuideDiagnostics
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.posterior.stored_draws import GatedDraws
from ssdl_ppl.svi.fit import fit_svi
from ssdl_ppl.svi.schedule import Schedule
from ssdl_ppl.tables.ranges import Ranges


@dataclass(frozen=True)
class MemberSettings:
    """Whether chains run, and how the guides that start them are trained."""

    most_chain_rows: int = 50_000
    """A transition reads every row. Beyond this many, the guides are used alone."""
    short_dense: Schedule = field(default=Schedule(first_kl_weight=0.1))
    """The usual dense phase, for a guide that only has to start a chain."""
    short_dense_steps: float = 0.5
    """Its steps, as a multiple of `n_steps`. The chain finishes the fit."""
    long_dense: Schedule = field(default=Schedule(0.75, 0.93, 0.96, first_kl_weight=0.001))
    """A long dense phase finds interactions with no main effect, which a chain seldom does."""
    long_dense_steps: float = 1.5
    """Its steps, as a multiple of `n_steps`. Most of them go to the dense phase."""
    long_dense_rows_per_input: int = 25
    """With fewer, a long dense phase would memorise the rows through irrelevant inputs."""
    most_long_dense_columns: int = 24
    """With more, it would do the same."""


SETTINGS = MemberSettings()


@dataclass(frozen=True)
class ChainLengthSettings:
    """How `n_steps` becomes a chain's gradients, and how those are divided into transitions."""

    gradients_per_step: int = 4
    """For each of `n_steps`. It divides the effort between the guide and its chain."""
    full_work: float = 2.5e5
    """Up to this many rows × coefficients, a chain takes all of those gradients."""
    work_exponent: float = 0.75
    """Beyond it they fall with this power of the work. At 1, the time would stay the same."""
    fewest_transitions: int = 50
    """Trajectories are shortened before a chain has fewer, since gates move only between them."""
    least_depth: int = 3
    """A trajectory has 2^depth leapfrog steps. Shorter ones come close to a random walk."""
    most_depth: int = 6
    """Longer trajectories move the weights farther, and leave fewer moves of the gates."""
    most_small_depth: int = 5
    """For a linear model, or a small table, whose uncertain gates need many moves."""
    small_table: int = 500
    """A table with fewer rows counts as small."""
    warmup_share: float = 0.25
    """Of the transitions. More adapts the kernel better, and keeps fewer draws."""
    most_draws: int = 750
    """A longer chain is thinned, which bounds the memory and the saved file."""


CHAIN_LENGTH = ChainLengthSettings()


@dataclass(frozen=True)
class MemberFitter:
    """Fits one model to standardised data."""

    model: SparseBNN
    X: np.ndarray
    y: np.ndarray
    given: RowArguments
    n_steps: int
    mcmc_options: Mapping[str, object]
    n_jobs: int | None
    show: bool | None

    def __post_init__(self) -> None:
        if unknown := set(self.mcmc_options) - set(fit_mcmc.__kwdefaults__ or ()):
            raise InputError(f"mcmc_options has {sorted(unknown)}, which fit_mcmc does not take.")

    def fit(self, method: str, n_members: int, seed: int) -> list[Posterior]:
        seeds = np.random.default_rng(seed).integers(2**31, size=n_members).tolist()
        # The estimator warns once, of all its members together.
        with held_back(ConvergenceWarning):
            if method == "mcmc":
                return [self._chains({"seed": own}) for own in seeds]
            if can_sample(self.model) and len(self.X) <= SETTINGS.most_chain_rows:
                return self._continued(seeds)
            n_starts = None if n_members == 1 else 1
            return self._guides(self.model, self.X, seeds, n_steps=self.n_steps, n_starts=n_starts)

    def path(
        self, posteriors: list[Posterior], mixture: Mixture, groups: np.ndarray | None
    ) -> list[dict[str, float]]:
        """The rows of an estimator's `path_`."""
        power = self.model.likelihood_power
        return [
            {
                "member": number,
                "n_active": self.model.n_active,
                "elbo": getattr(posteriors[number], "elbo", np.nan),
                "held_out_log_density": left_out_score(
                    draws, self.X, self.y, self.given, groups, power
                ),
            }
            for number, draws in enumerate(mixture.members)
        ]

    def _starts(self, seeds: list[int]) -> tuple[list[Posterior], list[Sites]]:
        """The guides, and a draw of the whole model from each."""
        options: dict[str, Any] = {"n_starts": 1, "meanwhile": self._compile_chains}
        options |= self._guide_options()
        narrow, X, widened = self._narrowed()
        guides = self._guides(narrow, X, seeds, **options)
        starts = dict(enumerate(guides))
        again, weights = weights_for_another_start(guides, X, self.y, self.given)
        if again:
            heavier = replace(self, given=self.given._replace(sample_weight=weights))
            options["meanwhile"] = None
            refits = heavier._guides(narrow, X, [seeds[i] for i in again], **options)
            starts.update(zip(again, refits, strict=True))
        return guides, list(map(widened, starts.values()))

    def _narrowed(self) -> tuple[SparseBNN, np.ndarray, Callable[[Posterior], Sites]]:
        """The guides' model and inputs, and how a guide gives a draw of the whole model."""
        if components := Components.if_collinear(self.model, self.X):
            narrow, scores = components.narrowed(self.model), components.scores(self.X)
            return narrow, scores, lambda guide: components.widened_draw(guide, self.model)
        is_label = self.model.likelihood.target == "label"
        y = self.given.plain_target(self.y.astype(float))[:, None]
        clipped = self.y if is_label else Ranges.of(y).clipped(y)[:, 0]
        columns = shortlist(self.X, clipped, is_label=is_label)
        if self.model.levels is not None:
            columns = np.union1d(columns, self.model.levels.inputs)
        narrow = narrowed(self.model, columns)
        return narrow, self.X[:, columns], lambda guide: widened_draw(guide, self.model, columns)

    def _continued(self, seeds: list[int]) -> list[Posterior]:
        guides, starts = self._starts(seeds)
        options = {"init": starts, "n_chains": len(seeds), "seed": seeds[0]}
        # Only chains from the prior are tempered.
        chains = self._chains(options | self._chain_length(starts[0]), n_temperatures=None)
        source = chains.source
        assert isinstance(source, GatedDraws)
        # Each member is one chain, with the diagnostics of them all.
        report = replace(chains.diagnostics, method="svi+mcmc")
        return [
            replace(chains, source=source.of_chain(i), report=report, start=guides[i % len(guides)])
            for i in range(source.n_chains)
        ]

    def _guide_options(self) -> dict[str, int | Schedule]:
        """How to train a guide that starts a chain."""
        assert self.model.gates is not None
        n_inputs = self.model.n_features
        is_narrow = self.model.gates.n_gates(n_inputs) <= SETTINGS.most_long_dense_columns
        has_rows = len(self.X) >= SETTINGS.long_dense_rows_per_input * n_inputs
        if self.model.hidden and is_narrow and has_rows:
            schedule, multiple = SETTINGS.long_dense, SETTINGS.long_dense_steps
        else:
            schedule, multiple = SETTINGS.short_dense, SETTINGS.short_dense_steps
        return {"n_steps": math.ceil(multiple * self.n_steps), "schedule": schedule}

    def _guides(
        self,
        model: SparseBNN,
        X: np.ndarray,
        seeds: list[int],
        meanwhile: Callable[[], None] | None = None,
        **options: Any,
    ) -> list[Posterior]:
        options["model_kwargs"] = self.given.given

        def guide(seed: int) -> Posterior:
            fit = fit_svi(
                model, X, self.y, seed=seed, progress=False, n_jobs=self.n_jobs, **options
            )
            advance(1)
            return fit

        with progress_bar("Fitting", len(seeds), show=self.show) as advance:
            if meanwhile is None or takes_lockstep(self.n_jobs):
                return run_together(guide, seeds, self.n_jobs)
            jobs = [None, *seeds]
            fits = run_all(lambda s: meanwhile() if s is None else guide(s), jobs, self.n_jobs)
        return [fit for fit in fits if fit is not None]

    def _compile_chains(self) -> None:
        """The shortest of chains, which takes a core that would wait for the guides to compile."""
        start = {own.name: np.asarray(own.typical) for own in structure_of(self.model).latents}
        places = np.arange(self.model.n_coefficients)
        start |= {"mask": places < self.model.n_active, "slab": np.zeros(len(places))}
        start["gate"] = np.full_like(start["gate"], -np.inf)  # Open gates could widen the kernel.
        shortest: dict[str, Any] = {"n_chains": 1, "n_warmup": 0, "n_draws": 4, "max_tree_depth": 1}
        shortest |= {"init": start, "progress": False, "model_kwargs": self.given.given}
        with suppress(DivergenceError):
            fit_mcmc(self.model, self.X, self.y, **shortest)

    def _chains(self, options: dict[str, Any], **fixed: Any) -> Posterior:
        options = {"progress": self.show, "n_jobs": self.n_jobs} | options | dict(self.mcmc_options)
        try:
            fixed["model_kwargs"] = self.given.given
            return fit_mcmc(self.model, self.X, self.y, **options | fixed)
        except InputError as error:
            if "max_work" in str(error):
                raise InputError(f"{error} An estimator takes it in mcmc_options.") from None
            raise

    def _chain_length(self, start: Sites) -> dict[str, int]:
        """Arguments of `fit_mcmc`. A chain gets fewer gradients as each one costs more."""
        is_open = self.model.network.strengths(start) > 0
        width = Layout.of(self.model, is_open, 1.0 * is_open, first_width(*self.X.shape)).width
        usual = replace(self.model.architecture, n_features=min(width, self.model.n_features))
        work, rule = len(self.X) * usual.n_coefficients, CHAIN_LENGTH
        share = min(rule.full_work / work, 1) ** rule.work_exponent
        n_gradients = rule.gradients_per_step * self.n_steps * share
        is_small = len(self.X) < rule.small_table or not self.model.hidden
        depths = rule.least_depth, rule.most_small_depth if is_small else rule.most_depth
        depth = int(np.clip(np.log2(n_gradients / rule.fewest_transitions), *depths))
        length = max(int(n_gradients) >> depth, rule.fewest_transitions)
        n_warmup, thinning = int(rule.warmup_share * length), -(-length // rule.most_draws)
        n_draws = (length - n_warmup) // thinning
        return {
            "n_warmup": n_warmup,
            "n_draws": n_draws,
            "thinning": thinning,
            "max_tree_depth": depth,
        }


def diagnose(posteriors: Sequence[Posterior], chain_inclusion: np.ndarray) -> Diagnostics:
    """The diagnostics of the run with the worst R-hat, or of the guides if no chains ran."""
    if hasattr(posteriors[0], "diagnostics"):
        worst = max((own.diagnostics for own in posteriors), key=lambda own: own.max_rhat)
        return replace(worst, chain_inclusion=chain_inclusion)
    problems = [problem for own in posteriors if (problem := own.convergence_problem())]
    return GuideDiagnostics.of(
        chain_inclusion, problems[0] if 2 * len(problems) > len(posteriors) else None
    )

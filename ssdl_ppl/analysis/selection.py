"""Choosing depth, width and S by the penalised ELBO."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pandas as pd
from numpy.typing import ArrayLike

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl._runtime.jobs import as_finished
from ssdl_ppl._runtime.own_warnings import held_back, warn
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.analysis.candidates import checked_candidates, default_candidates, paths_of
from ssdl_ppl.analysis.single_mask import on_single_mask
from ssdl_ppl.errors import ConvergenceWarning, DivergenceError, InputError
from ssdl_ppl.io import storage
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.columns import Names, names_of
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior.records import posterior_from_record
from ssdl_ppl.posterior.results import GuidePosterior
from ssdl_ppl.svi.fit import fit_svi
from ssdl_ppl.svi.rewiring.warm_start import can_rewire
from ssdl_ppl.theory.architectures import PRIORS, architecture_log_prior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type _Outcome = GuidePosterior | str
"""A fit, or why there is none."""

type _Job = tuple[SparseBNN, GuidePosterior | None]
"""A candidate, and the fit that it starts from, if any."""
_CLEAR_LEAD = 3.0
"""Nats beyond two standard errors: a lead that stands for odds of 20 to 1."""
_MOST_REWIRING_WORK = 2e9
"""Rows × S × (S + 100), at which rewiring takes about half a minute."""


@dataclass(frozen=True, eq=False)
class Selection:
    """The result of `select_architecture`.

    Attributes
    ----------
    best : GuidePosterior
        The guide with the winning score.
    spread : GuidePosterior
        The winner with its fitted law of the mask, whose inclusion is not just 0 or 1.
    table : DataFrame
        A row for each candidate, the best first: `hidden`, `activation`, `n_active`, `elbo`,
        `elbo_se`, `log_prior`, `score`, how far it is `behind` the winner, whether it is `close`
        to it, whether its ELBO `settled`, the `spread_elbo` under the fitted law of the mask, and
        any `failure`.
    posteriors : list
        The fit behind each row, or None where it failed.

    Examples
    --------
    The method's example uses this `selection`.

    >>> import numpy as np
    >>> from ssdl_ppl import SparseBNN, select_architecture
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100)
    >>> candidates = [SparseBNN(3, (), n_active, likelihood_power=0.99) for n_active in (1, 2)]
    >>> selection = select_architecture(X, y, candidates, n_starts=1, n_steps=1000, progress=False)
    >>> selection.table["n_active"].tolist(), selection.best.model.n_active
    ([2, 1], 2)
    """

    table: pd.DataFrame
    posteriors: list[GuidePosterior | None] = field(repr=False)
    spread: GuidePosterior

    @property
    def best(self) -> GuidePosterior:
        return next(filter(None, self.posteriors))

    @property
    def is_clear(self) -> bool:
        """Whether the winner leads every other by 3 nats beyond two standard errors."""
        return not self.table["close"].any()

    @property
    def verdict(self) -> str:
        """A sentence that names the winner, and says whether it is clearly ahead."""
        winner = self.table.iloc[0]
        verdict = f"hidden={winner.hidden} with n_active={winner.n_active} has the highest score"
        if self.is_clear:
            return f"{verdict}, and is clearly ahead."
        return f"{verdict}, but is not clearly ahead of {self.table['close'].sum()} other(s)."

    def __str__(self) -> str:
        return f"{self.table.round(2).to_string(index=False)}\n{self.verdict}"

    def plot(self) -> "Figure":
        """Draw the score against S, with a line for each architecture.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> selection.plot().axes[0].get_xlabel()
        'active coefficients, S'
        """
        from ssdl_ppl.analysis.figures import plot_scores

        return plot_scores(self.table)


def select_architecture(
    X: TableLike,
    y: ArrayLike,
    candidates: Iterable[SparseBNN] | None = None,
    *,
    prior: str = "open",
    seed: int = 0,
    n_jobs: int | None = None,
    masks: str = "single",
    n_starts: int = 4,
    n_steps: int = 6000,
    folder: storage.PathLike | None = None,
    progress: bool = True,
) -> Selection:
    """Fit each candidate to the same data, as they are, and keep the highest ELBO + log prior.

    Each gets `n_starts` fresh starts, and one from the best fit of the next larger S of its
    architecture. With `Normal` noise both are then rewired, as in `fit_svi`.

    Parameters
    ----------
    X : array or DataFrame of shape (rows, features)
    y : array of shape (rows,)
    candidates : SparseBNNs, optional
        They must share `likelihood_power` and `likelihood`. By default, ReLU networks with up to
        two hidden layers, at S = 2, 4, 8, ..., with learned noise and α = 0.99.
    prior : {"open", "paper"}
        See `theory.architecture_log_prior`.
    seed : int
    n_jobs : int, optional
        How many fits run at once; by default one per core. Under `joblib.parallel_config` they go
        to its backend, such as a Dask cluster. Neither changes the result.
    masks : {"single", "spread"}
        Which guides compete. "single" reduces each fit to its likeliest mask, so that every
        coefficient is charged in the KL and the smallest adequate S wins. "spread" keeps the fitted
        law of the mask. Its ELBO is higher, but coefficients that do nothing add entropy there,
        so it hardly tells an adequate S from a wasteful one. Theorem 5 covers both.
    n_starts, n_steps : int
        As for `fit_svi`.
    folder : path, optional
        Each finished fit is saved here, and a later call reuses those that match.
    progress : bool

    Returns
    -------
    Selection

    Warns
    -----
    ConvergenceWarning
        If the winner's ELBO has not settled.

    Examples
    --------
    >>> import numpy as np
    >>> from ssdl_ppl import SparseBNN, select_architecture
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100)
    >>> candidates = [SparseBNN(3, (), n_active, likelihood_power=0.99) for n_active in (1, 2)]
    >>> selection = select_architecture(X, y, candidates, n_starts=1, n_steps=1000, progress=False)
    >>> selection.verdict
    'hidden=() with n_active=2 has the highest score, and is clearly ahead.'
    """
    columns, X, checked_prior = names_of(X), checks.inputs(X), checks.one_of("prior", prior, PRIORS)
    y = checks.targets(y, len(X))
    checks.one_of("masks", masks, ("single", "spread"))
    models = checked_candidates(
        default_candidates(len(X), X.shape[1], prior) if candidates is None else candidates, X
    )
    log_priors = {
        model: architecture_log_prior(
            model.n_features, model.hidden, checked_prior, n_outputs=model.likelihood.n_outputs
        )
        for model in models
    }
    search = _Search(
        Problem.of(models[0], X, y),
        columns,
        checks.whole_number("seed", seed, minimum=0),
        limits.effort("n_starts", n_starts, "runs"),
        limits.effort("n_steps", n_steps, "steps"),
        None if folder is None else Path(folder),
    )
    allowed = [model for model in models if math.isfinite(log_priors[model])]
    if not allowed:
        raise InputError("prior='paper' gives every candidate zero weight. Use prior='open'.")
    # The table says which fits have not settled.
    with held_back(ConvergenceWarning):
        outcomes = search.run(allowed, n_jobs, progress)
    score = (
        partial(on_single_mask, search.problem, search.seed)
        if masks == "single"
        else lambda fit: fit
    )
    selection = _ranked(
        {model: outcomes.get(model, "The prior gives it zero weight.") for model in models},
        log_priors,
        score,
    )
    if problem := selection.spread.convergence_problem():
        warn(f"The winner is unreliable. {problem}", ConvergenceWarning)
    return selection


@dataclass(frozen=True)
class _Search:
    problem: Problem
    columns: Names
    seed: int
    n_starts: int
    n_steps: int
    folder: Path | None

    @cached_property
    def _data_hash(self) -> str:
        return self.problem.digest()

    def run(
        self, models: list[SparseBNN], n_jobs: int | None, progress: bool
    ) -> dict[SparseBNN, _Outcome]:
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)
            storage.check_writable(self.folder / "fit")
        paths = paths_of(models)
        total = len(models) * self.n_starts + (len(models) - len(paths)) / 2
        with progress_bar("Searching", total, show=progress) as advance:
            cold = self._fit_all(
                [(model, None) for model in models], n_jobs, partial(advance, self.n_starts)
            )
            best = dict(zip(models, cold, strict=True))
            # The paths go down in step, so that each round is a set of independent jobs.
            for rank in range(1, max(map(len, paths))):
                steps = [(path[rank], best[path[rank - 1]]) for path in paths if rank < len(path)]
                jobs = [(model, init) for model, init in steps if not isinstance(init, str)]
                for (model, _), warm in zip(
                    jobs, self._fit_all(jobs, n_jobs, partial(advance, 0.5)), strict=True
                ):
                    best[model] = max(
                        best[model], warm, key=lambda fit: getattr(fit, "elbo", -math.inf)
                    )
        return best

    def _fit_all(
        self, jobs: Sequence[_Job], n_jobs: int | None, done: Callable[[], None]
    ) -> list[_Outcome]:
        """The caller's process reads and writes the folder, so workers need no shared disk."""
        files = [self._file(*job) for job in jobs]
        outcomes: dict[int, _Outcome] = {}
        for number, file in enumerate(files):
            if file is not None and file.exists():
                saved = posterior_from_record(*storage.read(file), jobs[number][0])
                outcomes[number] = self._named(cast(GuidePosterior, saved))
                done()
        missing = [number for number in range(len(jobs)) if number not in outcomes]
        for position, outcome in as_finished(
            self._fit, [jobs[number] for number in missing], n_jobs
        ):
            number = missing[position]
            outcomes[number], file = outcome, files[number]
            if file is not None and not isinstance(outcome, str):
                outcome.save(file)
            done()
        return [outcomes[number] for number in range(len(jobs))]

    def _fit(self, job: _Job) -> _Outcome:
        model, init = job
        effort: dict[str, Any] = (
            {"n_starts": self.n_starts, "n_steps": self.n_steps}
            if init is None
            else {"init": init, "n_steps": -(-self.n_steps // 2)}
        )
        work = self.problem.n_rows * (n_active := model.network.n_active) * (n_active + 100)
        effort["rewire"] = can_rewire(model) and work <= _MOST_REWIRING_WORK
        try:
            X, y = self.problem.X, self.problem.targets
            fit = fit_svi(
                model, X, y, seed=self.seed, progress=False, n_jobs=1, n_components=1, **effort
            )
        except Exception as error:  # One failed candidate must not end the search.
            return f"{type(error).__name__}: {error}"
        return self._named(cast(GuidePosterior, fit))

    def _named(self, fit: GuidePosterior) -> GuidePosterior:
        return replace(fit, context=replace(fit.context, columns=self.columns))

    def _file(self, model: SparseBNN, init: GuidePosterior | None) -> Path | None:
        """Named by all that decides the fit, so that a changed search reuses nothing stale."""
        if self.folder is None:
            return None
        start = None if init is None else (init.model, init.elbo)
        identity = repr((self._data_hash, model, self.seed, self.n_starts, self.n_steps, start))
        identity += Problem.of(model, *self.problem.args).code_digest() or ""
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        widths = "-".join(map(str, model.hidden)) or "linear"
        return self.folder / f"{widths}_S{model.n_active}_{digest}.ssdl"


def _ranked(
    outcomes: dict[SparseBNN, _Outcome],
    log_priors: dict[SparseBNN, float],
    scored: Callable[[GuidePosterior], GuidePosterior],
) -> Selection:
    spread = [None if isinstance(outcome, str) else outcome for outcome in outcomes.values()]
    fits = [fit and scored(fit) for fit in spread]
    table = pd.DataFrame(
        {
            "hidden": model.hidden,
            "activation": getattr(model.activation, "__name__", model.activation),
            "n_active": model.n_active,
            "elbo": fit.elbo if fit else math.nan,
            "elbo_se": fit.elbo_se if fit else math.nan,
            "log_prior": log_priors[model],
            "settled": spread_fit is not None and spread_fit.convergence_problem() is None,
            "spread_elbo": spread_fit.elbo if spread_fit else math.nan,
            "failure": "" if fit else outcome,
        }
        for (model, outcome), fit, spread_fit in zip(outcomes.items(), fits, spread, strict=True)
    )
    if not any(fits):
        raise DivergenceError(f"Every candidate failed. The first: {table['failure'].iloc[0]}")
    table.insert(6, "score", table["elbo"] + table["log_prior"])
    table = table.sort_values("score", ascending=False, kind="stable")
    winner = table.iloc[0]
    table.insert(7, "behind", winner["score"] - table["score"])
    noise = 2 * (table["elbo_se"] ** 2 + winner["elbo_se"] ** 2) ** 0.5
    is_close = table["behind"] < _CLEAR_LEAD + noise
    table.insert(8, "close", is_close & (table.index != winner.name))
    return Selection(
        table.reset_index(drop=True), [fits[number] for number in table.index], spread[winner.name]
    )

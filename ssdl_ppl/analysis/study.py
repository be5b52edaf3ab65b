"""`run_study`: every method on every model, against a reference for each model."""

import inspect
import math
import sys
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import jax
import joblib
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from numpyro.infer import MCMC

from ssdl_ppl._runtime import checks, private_apis
from ssdl_ppl._runtime.fingerprints import Fingerprint, digest_of
from ssdl_ppl._runtime.jobs import as_finished
from ssdl_ppl._runtime.own_warnings import held_back, warn
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import Advance, Model, Record, TableLike
from ssdl_ppl.analysis import study_folder
from ssdl_ppl.analysis.comparison import COLUMNS, compare_draws
from ssdl_ppl.analysis.function_draws import FunctionDraws
from ssdl_ppl.analysis.held_out import SCORES, held_out_scores
from ssdl_ppl.analysis.sources import Fit, draws_of
from ssdl_ppl.errors import ConvergenceWarning, InputError, MismatchWarning
from ssdl_ppl.io.storage import PathLike
from ssdl_ppl.mcmc.fit import fit_mcmc
from ssdl_ppl.models.columns import in_order, names_of
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior.posterior import Posterior

type Method = Callable[..., Fit]
"""`method(model, X, y, seed)`."""

type _Outcome = Record | str
"""A result, or why there is none."""

_SAFE_ON_THREADS = {"ssdl_ppl", "jax", "jaxlib", "numpy", "optax", "pandas", "scipy"}
"""These run no model outside `handler_lock`. Any other library might use NumPyro's handlers."""


def run_study(
    models: Mapping[Hashable, Model],
    methods: Mapping[Hashable, Method],
    X: TableLike,
    y: ArrayLike,
    *,
    X_test: TableLike,
    y_test: ArrayLike | None = None,
    model_kwargs: Mapping[str, object] | None = None,
    test_kwargs: Mapping[str, object] | None = None,
    reference: Method | Mapping[Hashable, Fit] = fit_mcmc,
    seeds: Iterable[int] = (0,),
    folder: PathLike | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Fit each model by each method from each seed, and compare every fit with a reference.

    Parameters
    ----------
    models : mapping
        From labels to models.
    methods : mapping
        From labels to callables `(model, X, y, seed)` that return anything that `compare` takes.
        A fitter serves as it is, as does `functools.partial(fit_svi, n_starts=2)`.
    X, y : arrays of shapes (rows, features) and (rows,)
        The training data.
    X_test : array or DataFrame of shape (rows, features)
        The rows at which f is compared.
    y_test : array of shape (rows,), optional
        It adds each `Posterior`'s held-out `rmse`, mean `log_density` and the `coverage` of its 95%
        intervals, and the reference's own, as `reference_rmse` and so on.
    model_kwargs, test_kwargs : dict, optional
        The models' other arguments, which every method then gets as the keyword `model_kwargs`, and
        those of them that are different for the rows of `X_test`.
    reference : callable or mapping
        A method, which is run once for each model with the seed 0. `fit_smc` also gives the ELBO
        gaps. A mapping has a finished reference under each model's label.
    seeds : iterable of int
    folder : path, optional
        Each reference and row is saved here as it finishes, and a later call reuses those that
        match. Failures are tried again. See the notes.
    n_jobs : int, optional
        How many fits run at once; by default one per core. Under `joblib.parallel_config` they go
        to its backend. NumPyro is not safe on threads, so methods that call it, or another library
        that might, run one at a time unless that backend is "loky".
    progress : bool

    Returns
    -------
    DataFrame
        A row for each `model`, `method` and `seed`, in that order, with the columns of
        `Comparison.to_frame`, `reference_rhat` and `error`. That is None, or the exception of a fit
        that failed. `fit` and `reference_fit` hold each `Posterior`, or with a `folder` the path
        that `load` opens.

    Warns
    -----
    ConvergenceWarning, MismatchWarning
        Once each, for all the rows whose `converged`, `reference_converged` or `mismatch` says so.

    Notes
    -----
    A saved row is reused if its labels, seed, data, model, method, reference and version of
    ssdl_ppl are the same. A function of yours is known by its code, its defaults, and the variables
    and functions that it reads from outside, but for those that it changes itself. A library's
    function is known by its name alone, so use a new folder after an upgrade, and after a change to
    a file that a method reads or to a module that it imports as it runs. A model that needs only X
    and y is also known by what it computes, wherever it reads its values from.

    Examples
    --------
    >>> from ssdl_ppl import SparseBNN, fit_svi
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100)
    >>> models = {"linear": SparseBNN(3, (), 2, likelihood_power=0.99)}
    >>> methods = {"svi": partial(fit_svi, n_steps=1000), "typo": partial(fit_svi, n_steps=-1)}
    >>> exact = partial(fit_mcmc, n_warmup=200, n_draws=500)
    >>> table = run_study(models, methods, X, y, X_test=X, reference=exact, progress=False)
    >>> (table["mean_error"] < 0.3).tolist(), table["error"].tolist()
    ([True, False], [None, 'InputError: n_steps must be a whole number of at least 1, not -1.'])
    """
    _check_callables("models", models)
    _check_callables("methods", methods)
    seeds = _checked_seeds(seeds)
    data = _Data(X, y, in_order(X_test, names_of(X)), y_test, model_kwargs, test_kwargs)
    study = _Study(data, data.digest(), None if folder is None else study_folder.prepared(folder))
    cells = list(product(models, methods, seeds))
    # Taken first, because running a method may change what it refers to.
    recipes = {(m, k): _Recipe.of(models[m], methods[k]) for m, k in product(models, methods)}
    total = len(models) + len(cells)
    with (
        progress_bar("Study", total, show=progress) as advance,
        held_back(ConvergenceWarning),
    ):
        references, exact_fits = study.references(models, reference, n_jobs, advance)
        jobs = [
            _Job((model, method, seed), recipes[model, method], seed, exact)
            for model, method, seed in cells
            if not isinstance(exact := references[model], str)
        ]
        outcomes = study.run(jobs, n_jobs, advance)

    def row(model: Hashable, method: Hashable, seed: int) -> Record:
        outcome = (
            outcomes.get((model, method, seed)) or f"The reference failed. {references[model]}"
        )
        result = {"error": outcome} if isinstance(outcome, str) else outcome
        if not isinstance(exact := references[model], str):
            result = result | {f"reference_{name}": x for name, x in exact.held_out.items()}
            result |= {"reference_rhat": exact.max_rhat, "reference_fit": exact_fits[model]}
        return result | {"model": model, "method": method, "seed": seed}

    rows = [row(*cell) for cell in cells]
    scores = [] if y_test is None else [p + name for p in ("", "reference_") for name in SCORES]
    names = dict.fromkeys(("model", "method", "seed", *COLUMNS, *scores, "reference_rhat"))
    table = pd.DataFrame(rows, columns=list(names))
    for name in ("fit", "reference_fit", "error"):
        table[name] = pd.Series([row.get(name) for row in rows], dtype=object)
    _warn_of(table)
    return table


@dataclass(frozen=True)
class _Data:
    X: TableLike
    y: ArrayLike
    X_test: TableLike
    y_test: ArrayLike | None
    model_kwargs: Mapping[str, object] | None
    test_kwargs: Mapping[str, object] | None

    def draws_of(self, fit: Fit, name: str) -> FunctionDraws:
        draws = draws_of(fit, name, self.X_test, model_kwargs=self.test_kwargs)
        if self.y_test is None or not isinstance(fit, Posterior):
            return draws
        scores = held_out_scores(fit, self.X_test, self.y_test, self.test_kwargs)
        return replace(draws, held_out=scores)

    def digest(self) -> str:
        X, X_test = checks.inputs(self.X), checks.finite_array("X_test", self.X_test)
        if X_test.shape[1:] != X.shape[1:] or not len(X_test):
            raise InputError(f"X_test must have shape (rows, {X.shape[1]}), not {X_test.shape}.")
        arrays = [np.ascontiguousarray(x) for x in (X, checks.targets(self.y, len(X)), X_test)]
        if self.y_test is not None:
            arrays.append(np.ascontiguousarray(checks.targets(self.y_test, len(X_test))))
        names = [
            *getattr(self.X, "columns", ()),
            joblib.hash((self.model_kwargs, self.test_kwargs)),
        ]
        return digest_of((list(map(joblib.hash, arrays)), names, jax.config.jax_enable_x64))

    def code_digest(self, model: Model) -> str:
        """Empty for a model without code of the user's, or one that needs further arguments."""
        with suppress(Exception):
            return Problem.of(model, self.X, self.y, self.model_kwargs).code_digest() or ""
        return ""


@dataclass(frozen=True)
class _Recipe:
    model: Model
    method: Method
    parts: dict[str, str]
    is_safe_on_threads: bool

    @classmethod
    def of(cls, model: Model, method: Method) -> "_Recipe":
        others = Fingerprint(method).libraries - _SAFE_ON_THREADS - sys.stdlib_module_names
        return cls(model, method, Fingerprint((model, method)).parts, not others)


@dataclass(frozen=True)
class _Job:
    labels: tuple[Hashable, ...]
    recipe: _Recipe
    seed: int
    reference: FunctionDraws | None = None
    """None in the job that makes one."""


@dataclass(frozen=True)
class _Study:
    data: _Data
    data_hash: str
    folder: Path | None

    def references(
        self,
        models: Mapping[Hashable, Model],
        reference: Method | Mapping[Hashable, Fit],
        n_jobs: int | None,
        advance: Advance,
    ) -> tuple[dict[Hashable, FunctionDraws | str], Mapping[Hashable, object]]:
        """Each model's draws or error, and its fit or the path of that."""
        if isinstance(reference, Mapping) and set(models) <= set(reference):
            advance(len(models))
            return {
                m: self.data.draws_of(reference[m], f"reference[{m!r}]") for m in models
            }, reference
        if not callable(reference):
            raise InputError(
                "reference must be a callable (model, X, y, seed), or a mapping with a fit for "
                f"each of the labels {list(models)}."
            )
        jobs = [_Job((m, "reference"), _Recipe.of(models[m], reference), 0) for m in models]
        draws: dict[Hashable, FunctionDraws | str] = {}
        fits = {}
        for (label, _), outcome in self.run(jobs, n_jobs, advance).items():
            if not isinstance(outcome, str):
                fits[label] = outcome.pop("fit")
            draws[label] = (
                outcome if isinstance(outcome, str) else FunctionDraws.from_record(outcome)
            )
        return draws, fits

    def run(
        self, jobs: Sequence[_Job], n_jobs: int | None, advance: Advance
    ) -> dict[tuple[Hashable, ...], _Outcome]:
        """The caller's process reads and writes the folder, so workers need no shared disk."""
        outcomes: dict[tuple[Hashable, ...], _Outcome] = {}
        entries = self._entries(jobs)
        for labels, entry in entries.items():
            if (saved := entry.read()) is not None:
                outcomes[labels] = saved
                advance(1)
        missing = [job for job in jobs if job.labels not in outcomes]
        for job, outcome in self._as_finished(missing, n_jobs):
            outcomes[job.labels] = outcome
            if entries and not isinstance(outcome, str):
                outcomes[job.labels] = entries[job.labels].write(outcome)
            advance(1)
        return outcomes

    def _entries(self, jobs: Sequence[_Job]) -> dict[tuple[Hashable, ...], study_folder.Entry]:
        if self.folder is None:
            return {}
        references = {job.reference for job in jobs if job.reference is not None}
        digests = {reference: reference.digest() for reference in references}
        models = {job.labels[0]: job.recipe.model for job in jobs}
        keys = {label: self.data_hash + self.data.code_digest(x) for label, x in models.items()}
        return {
            job.labels: study_folder.Entry.of(
                self.folder,
                job.labels,
                digest_of((keys[job.labels[0]], job.reference and digests[job.reference])),
                (job.recipe.model, job.recipe.method),
                job.recipe.parts,
            )
            for job in jobs
        }

    def _as_finished(
        self, jobs: Sequence[_Job], n_jobs: int | None
    ) -> Iterator[tuple[_Job, _Outcome]]:
        in_processes = private_apis.jobs_get_processes()
        together = [job for job in jobs if in_processes or job.recipe.is_safe_on_threads]
        alone = [job for job in jobs if not (in_processes or job.recipe.is_safe_on_threads)]
        for group, n_at_once in ((together, n_jobs), (alone, 1)):
            for number, outcome in as_finished(partial(_outcome, self.data), group, n_at_once):
                yield group[number], outcome


def _outcome(data: _Data, job: _Job) -> _Outcome:
    try:
        started = time.perf_counter()
        fit = _call(job.recipe.method, job.recipe.model, data, job.seed)
        if isinstance(fit, MCMC):  # Its `run` returns before the work is done.
            jax.block_until_ready(fit.last_state)
        seconds = time.perf_counter() - started
        draws = data.draws_of(fit, "The method's result")
        draws = replace(draws, seconds=seconds) if math.isnan(draws.seconds) else draws
        kept = {"fit": fit if isinstance(fit, Posterior) else None}
        if job.reference is None:
            return draws.to_record() | kept
        return compare_draws(draws, job.reference, data.X_test).to_record() | draws.held_out | kept
    except Exception as error:  # One failed fit must not end the study.
        return f"{type(error).__name__}: {error}"


def _call(method: Method, model: Model, data: _Data, seed: int) -> Fit:
    """Our fitters take the seed by keyword, and their own bars would overwrite the study's."""
    parameters = inspect.signature(method).parameters.values()
    keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
    given: dict[str, object] = {"progress": False} if "progress" in keywords else {}
    given |= {"model_kwargs": data.model_kwargs} if data.model_kwargs else {}
    if "seed" in keywords:
        return method(model, data.X, data.y, seed=seed, **given)
    return method(model, data.X, data.y, seed, **given)


def _check_callables(name: str, labelled: object) -> None:
    if not isinstance(labelled, Mapping) or not labelled:
        raise InputError(f"{name} must be a dict from labels to {name}, with at least one entry.")
    for label, value in labelled.items():
        if not callable(value):
            raise InputError(f"{name}[{label!r}] must be callable, not {value!r}.")


def _checked_seeds(seeds: object) -> list[int]:
    if not isinstance(seeds, Iterable):
        raise InputError(f"seeds must be a sequence, such as range(5), not {seeds!r}.")
    numbers = [checks.whole_number("Each seed", seed, minimum=0) for seed in seeds]
    if not numbers or len(set(numbers)) < len(numbers):
        raise InputError(f"seeds must have at least one seed, and none twice, not {numbers}.")
    return numbers


def _warn_of(table: pd.DataFrame) -> None:
    def labels(column: str, chosen: pd.Series) -> str:
        return ", ".join(map(repr, dict.fromkeys(table[column][chosen])))

    problems = []
    if (flagged := table["reference_converged"].eq(False)).any():
        problems.append(f"The reference has not converged for {labels('model', flagged)}.")
    if (flagged := table["converged"].eq(False)).any():
        problems.append(
            f"{flagged.sum()} of {len(table)} fits have not converged, by "
            f"{labels('method', flagged)}. See the column `converged`."
        )
    if problems:
        warn(" ".join(problems), ConvergenceWarning)
    if (flagged := table["mismatch"].notna()).any():
        message = (
            f"The fits by {labels('method', flagged)} are of another posterior than their "
            "reference. The column `mismatch` says how."
        )
        warn(message, MismatchWarning)

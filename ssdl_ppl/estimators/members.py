"""Fitting the members of an estimator: each one's path of S, and their weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.model_selection import GroupShuffleSplit

from ssdl_ppl.inference.mcmc import fit_mcmc
from ssdl_ppl.inference.posterior import Posterior
from ssdl_ppl.inference.svi import fit_svi
from ssdl_ppl.inference.variational import VariationalPosterior
from ssdl_ppl.jobs import run_all
from ssdl_ppl.models.bnn import SparseBNN

_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 4000
_FEWEST_TO_SPLIT = 10
_PATH_LENGTH = 6
_WARM_SHARE = 0.3
"""A warm start takes this share of a cold one's steps."""


class Candidate(NamedTuple):
    posterior: VariationalPosterior
    log_density: np.ndarray
    """Of each held-out row."""


class Members(NamedTuple):
    posteriors: list[Posterior]
    weights: np.ndarray
    path: list[dict[str, Any]]
    """A row for every S that was tried."""


def largest_budget(n_coefficients: int, n_rows: int) -> int:
    """Where the path of S starts: at more than the rows can support."""
    return min(int(np.clip(n_rows / 4, 32, 320)), n_coefficients)


def _halvings(largest: int) -> list[int]:
    return sorted({math.ceil(largest / 2**i) for i in range(_PATH_LENGTH)}, reverse=True)


def held_out_split(
    n_rows: int, groups: np.ndarray | None, seed: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Rows to train on and rows to score, with each group on one side. None if too few."""
    groups = np.arange(n_rows) if groups is None else groups
    if len(np.unique(groups)) < _FEWEST_TO_SPLIT:
        return None
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / n_rows)
    return next(
        GroupShuffleSplit(1, test_size=share, random_state=seed).split(groups, groups=groups)
    )


def stacking_weights(log_density: np.ndarray) -> np.ndarray:
    """The mixture weights that best predict the rows, by EM, from (members, rows) log densities.

    Each member is credited with two rows of its own, so that a small sample cannot silence it.
    """
    weights = np.full(len(log_density), 1 / len(log_density))
    for _ in range(200):
        counts = softmax(log_density + np.log(weights)[:, None], axis=0).sum(1) + 2
        weights = counts / counts.sum()
    return weights


@dataclass(frozen=True)
class MemberFitter:
    """Fits members to standardised data."""

    X: np.ndarray
    y: np.ndarray
    n_steps: int
    advance: Callable[[float], None]
    """Called with 1 in all for each member."""
    sampler: dict[str, Any] | None = None
    """Arguments of `fit_mcmc`, if the final fits are to be exact. SVI still chooses S."""

    def fit(
        self,
        models: list[SparseBNN],
        *,
        search_budget: bool,
        groups: np.ndarray | None,
        seed: int,
        n_jobs: int | None,
    ) -> Members:
        """Choose each S and the weights on held-out rows, then finish every member on all rows."""
        seeds = np.random.default_rng(seed).integers(2**31, size=len(models)).tolist()
        jobs = list(zip(models, seeds, strict=True))
        has_choices = search_budget or len(models) > 1
        split = held_out_split(len(self.y), groups, seed) if has_choices else None
        if split is None:
            n_starts = 1 if len(models) > 1 else None
            posteriors = run_all(
                lambda job: self._alone(job[0], job[1], n_starts=n_starts, n_jobs=n_jobs),
                jobs,
                n_jobs,
            )
            return Members(list(posteriors), np.full(len(models), 1 / len(models)), [])

        results = run_all(
            lambda job: self._member(job[0], job[1], split, search_budget), jobs, n_jobs
        )
        finals, chosen, paths = zip(*results, strict=True)
        weights = stacking_weights(np.array([candidate.log_density for candidate in chosen]))
        rows = [{"member": i} | row for i, path in enumerate(paths) for row in path]
        return Members(list(finals), weights, rows)

    def _svi(self, model: SparseBNN, rows: Any, seed: int, **options: Any) -> VariationalPosterior:
        is_warm = options.get("init") is not None
        n_steps = math.ceil(self.n_steps * (_WARM_SHARE if is_warm else 1))
        X, y = self.X[rows], self.y[rows]
        return fit_svi(model, X, y, n_steps=n_steps, seed=seed, progress=False, **options)

    def _alone(self, model: SparseBNN, seed: int, **svi_options: Any) -> Posterior:
        posterior = self._final(model, seed, **svi_options)
        self.advance(1)
        return posterior

    def _final(self, model: SparseBNN, seed: int, **svi_options: Any) -> Posterior:
        if self.sampler is None:
            return self._svi(model, slice(None), seed, **svi_options)
        options: dict[str, Any] = {"seed": seed} | self.sampler
        return fit_mcmc(model, self.X, self.y, **options)

    def _member(
        self, model: SparseBNN, seed: int, split: tuple[np.ndarray, np.ndarray], search: bool
    ) -> tuple[Posterior, Candidate, list[dict[str, Any]]]:
        train, held_out = split
        budgets = _halvings(model.n_active) if search else [model.n_active]
        share = 1 / (len(budgets) + 1)
        path: list[Candidate] = []
        for n_active in budgets:
            init = path[-1].posterior if path else None
            posterior = self._svi(
                replace(model, n_active=n_active), train, seed, init=init, n_starts=1
            )
            path.append(
                Candidate(posterior, _scores(posterior, self.X[held_out], self.y[held_out]))
            )
            self.advance(share)
            if _shortfall(path[-1], path) > 3:
                break
        # Spare coefficients attach to inputs that do not matter, so a near tie goes to the sparser.
        chosen = [candidate for candidate in path if _shortfall(candidate, path) <= 0.5][-1]
        final = self._final(chosen.posterior.model, seed, init=chosen.posterior)  # type: ignore[arg-type]
        self.advance(1 - share * len(path))
        rows = [
            {
                "n_active": n_active,
                "elbo": candidate.posterior.elbo,
                "held_out_log_density": float(candidate.log_density.mean()),
                "chosen": candidate is chosen,
            }
            for n_active, candidate in zip(budgets, path, strict=False)
        ]
        return final, chosen, rows


def _scores(posterior: Any, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's log density or, under a Gibbs likelihood, minus its loss."""
    likelihood = posterior.model.likelihood
    if likelihood.has_density:
        return posterior.log_predictive_density(X, y, n_draws=200)
    return -np.asarray(likelihood.losses(posterior.sample_outputs(X, 200), y), float).mean(0)


def _shortfall(candidate: Candidate, path: list[Candidate]) -> float:
    """How many standard errors the candidate's held-out score lies below the best one's."""
    best = max(path, key=lambda other: other.log_density.mean())
    gaps = best.log_density - candidate.log_density
    return float(gaps.mean() * math.sqrt(len(gaps)) / (gaps.std() + 1e-12))

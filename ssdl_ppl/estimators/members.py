"""Fitting the members of an estimator, and weighing them on held-out rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.distributions.transforms import biject_to
from scipy.special import logsumexp

from ssdl_ppl.estimators.recipes import Recipe
from ssdl_ppl.estimators.weighting import HeldOut, Split, held_out_split, stacking_weights
from ssdl_ppl.inference.mcmc import fit_mcmc
from ssdl_ppl.inference.narrowing import Narrowing
from ssdl_ppl.inference.posterior import Posterior, Sites
from ssdl_ppl.inference.refined import RefinedPosterior
from ssdl_ppl.inference.sampling.dense import DenseChain, State, effort_share
from ssdl_ppl.inference.screening import Screened, screen
from ssdl_ppl.inference.svi import fit_svi
from ssdl_ppl.inference.variational import VariationalPosterior
from ssdl_ppl.jobs import run_all
from ssdl_ppl.models.bnn import SparseBNN

_WARM_SHARE = 0.3
"""A warm start takes this share of a cold one's steps."""
_FIRST_CHAIN, _SECOND_CHAIN = 0.5, 1.0
"""Gradients per SVI step, without the held-out rows and then with them."""


class Members(NamedTuple):
    posteriors: list[Posterior]
    weights: np.ndarray
    path: list[dict[str, Any]]
    """A row for each member, with its held-out score."""


class _Member(NamedTuple):
    posterior: Posterior
    held_out: HeldOut
    """From before it saw the held-out rows."""


@dataclass(frozen=True)
class MemberFitter:
    """Fits members to standardised data."""

    X: np.ndarray
    y: np.ndarray
    n_steps: int
    advance: Callable[[float], None]
    """Called with 1 in all for each member."""
    sampler: dict[str, Any] | None = None
    """Arguments of `fit_mcmc`, if the final fits are to be exact. SVI still sets the weights."""

    def fit(
        self, recipes: list[Recipe], *, groups: np.ndarray | None, seed: int, n_jobs: int | None
    ) -> Members:
        """Make every choice on held-out rows, then finish every member on all rows."""
        seeds = np.random.default_rng(seed).integers(2**31, size=len(recipes)).tolist()
        jobs = list(zip(recipes, seeds, strict=True))
        has_choices = len(recipes) > 1 or recipes[0].is_screened
        split = held_out_split(len(self.y), groups, seed) if has_choices else None
        if split is None:
            options = {"n_starts": 1 if len(recipes) > 1 else None, "n_jobs": n_jobs}
            posteriors = run_all(
                lambda job: self._alone(job[0].sparse, job[1], options), jobs, n_jobs
            )
            return Members(list(posteriors), np.full(len(recipes), 1 / len(recipes)), [])

        found = run_all(lambda job: self._scout(job[0], job[1], split), jobs, n_jobs)
        columns = _columns(recipes, [screened for _, screened in found], self.X.shape[1])
        widths = _shared_widths(recipes, columns, self.X.shape[1])

        def finish(i: int) -> _Member:
            return self._finish(recipes[i], seeds[i], split, found[i][0], columns[i], widths[i])

        members = run_all(finish, range(len(jobs)), n_jobs)
        weights = stacking_weights([member.held_out for member in members], recipes)
        path = [
            {
                "member": number,
                "n_active": posterior.structure.networks[0].n_active,
                "elbo": getattr(posterior, "elbo", math.nan),
                "held_out_log_density": float(held_out.log_density.mean()),
            }
            for number, (posterior, held_out) in enumerate(members)
        ]
        return Members([member.posterior for member in members], weights, path)

    def _svi(
        self,
        model: SparseBNN,
        X: np.ndarray,
        y: np.ndarray,
        seed: int,
        share: float,
        **options: Any,
    ) -> VariationalPosterior:
        options = {"n_starts": 1, "n_steps": math.ceil(share * self.n_steps)} | options
        return fit_svi(model, X, y, seed=seed, progress=False, **options)

    def _alone(self, model: SparseBNN, seed: int, options: dict[str, Any]) -> Posterior:
        posterior = self._on_all_rows(model, seed, 1, **options)
        self.advance(1)
        return posterior

    def _on_all_rows(self, model: SparseBNN, seed: int, share: float, **options: Any) -> Posterior:
        if self.sampler is None:
            return self._svi(model, self.X, self.y, seed, share, **options)
        options = {"seed": seed} | self.sampler
        return fit_mcmc(model, self.X, self.y, **options)

    def _scout(
        self, recipe: Recipe, seed: int, split: Split
    ) -> tuple[VariationalPosterior, Screened]:
        """The sparse fit, and the inputs that it needs."""
        posterior = self._svi(recipe.sparse, self.X[split[0]], self.y[split[0]], seed, 1)
        screened = Screened(np.arange(self.X.shape[1]), np.zeros(0, int))
        if recipe.is_screened:
            screened = screen(posterior, self.X, self.y, split)
        self.advance(0.3)
        return posterior, screened

    def _finish(
        self,
        recipe: Recipe,
        seed: int,
        split: Split,
        scout: VariationalPosterior,
        columns: np.ndarray,
        width: int,
    ) -> _Member:
        n_features = self.X.shape[1]
        if recipe.filled is not None:
            return self._filled(recipe.filled, seed, split, Narrowing(columns, width, n_features))
        narrowing, model = Narrowing(columns, n_features, n_features), recipe.sparse
        X = narrowing.of_table(self.X)
        scores = _scores(model, scout.sample(100), X[split[1]], self.y[split[1]])
        if recipe.is_screened:
            guide = self._svi(model, X, self.y, seed, _WARM_SHARE, init=scout)
            final: Posterior = narrowing.widened(guide, self.X, self.y)
        else:
            final = self._on_all_rows(model, seed, _WARM_SHARE, init=scout)
        self.advance(0.7)
        return _Member(final, scores)

    def _filled(self, model: SparseBNN, seed: int, split: Split, narrowing: Narrowing) -> _Member:
        """The network with every coefficient active but those of the inputs left out."""
        (train, held_out), X = split, narrowing.of_table(self.X)
        model = replace(model, n_features=narrowing.width, n_active=1)
        model = replace(model, n_active=model.n_coefficients)
        first = self._svi(model, X[train], self.y[train], seed, 1)
        guide = self._svi(model, X, self.y, seed, _WARM_SHARE, init=first)
        final = narrowing.widened(guide, self.X, self.y)
        self.advance(0.3)
        if effort := self.n_steps * effort_share(model, len(X)):
            free = {name: first.params[f"{name}_loc"] for name in model.likelihood.priors()}
            chain = DenseChain(model, X, self.y, State(first.params["slab_loc"], free), seed)
            unseen = _sites(model, chain.run(train, _FIRST_CHAIN * effort, 0.5))
            sites = _sites(model, chain.run(np.arange(len(X)), _SECOND_CHAIN * effort, 0.2))
            values = sites.pop("slab")[:, narrowing.positions(model)[0]]
            final = RefinedPosterior.of(final, {"values": values} | sites)
        else:
            unseen = first.sample(100)
        self.advance(0.4)
        return _Member(final, _scores(model, unseen, X[held_out], self.y[held_out]))


def _columns(recipes: list[Recipe], found: list[Screened], n_features: int) -> list[np.ndarray]:
    """Each member's inputs: those of its own sparse fit, and those that half of the fits name."""

    def agreed(lists: list[np.ndarray]) -> np.ndarray:
        votes = np.bincount(np.concatenate(lists), minlength=n_features)
        return np.flatnonzero(votes >= min(max(len(lists) / 2, 2), len(lists)))

    needed = agreed([screened.needed for screened in found])
    broad = agreed([np.append(*screened) for screened in found])
    return [
        np.union1d(screened.needed, broad if recipe.is_broad else needed)
        for recipe, screened in zip(recipes, found, strict=True)
    ]


def _shared_widths(recipes: list[Recipe], columns: list[np.ndarray], n_features: int) -> list[int]:
    """Every width is a compilation, so like members share one, from a short ladder."""
    widths = []
    for recipe in recipes:
        most = max(len(own) for own, other in zip(columns, recipes, strict=True) if other == recipe)
        width = max(8, 1 << (most - 1).bit_length() if most <= 32 else -(-most // 16) * 16)
        widths.append(n_features if 1.5 * width > n_features else width)
    return widths


def _sites(model: SparseBNN, state: State) -> Sites:
    priors = model.likelihood.priors()
    latents = {name: biject_to(priors[name].support)(free) for name, free in state.free.items()}
    return {"slab": state.theta} | jax.device_get(latents)


def _scores(model: SparseBNN, sites: Sites, X: np.ndarray, y: np.ndarray) -> HeldOut:
    """Under a Gibbs likelihood, minus the loss stands in for the log density."""
    theta, likelihood = sites["slab"] * sites.get("mask", 1), model.likelihood
    architecture, kept, columns = model.architecture.pruned(theta.any(0))
    f = architecture.forward(theta[:, kept], X[:, columns], np)
    latents = {name: sites[name][:, None] for name in likelihood.priors()}
    scores = np.asarray(likelihood.row_scores(f, latents, y, len(y)), float)
    if likelihood.has_density:
        log_density = logsumexp(scores, axis=0) - math.log(len(scores))
    else:
        log_density = scores.mean(0)
    if likelihood.target == "label":
        return HeldOut(log_density, None)
    return HeldOut(log_density, likelihood.point_prediction(f, np).mean(0) - y)

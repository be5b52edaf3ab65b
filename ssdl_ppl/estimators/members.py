"""Fitting the members of an estimator, and weighing them on held-out rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpyro.distributions.transforms import biject_to
from scipy.special import logsumexp

from ssdl_ppl.estimators.noises import meant, sharing_one_program
from ssdl_ppl.estimators.recipes import Recipe
from ssdl_ppl.estimators.scouting import SCOUTING_SHARE, Plan, scouted
from ssdl_ppl.estimators.weighting import HeldOut, Split, held_out_split, stacking_weights
from ssdl_ppl.guides.family import Params
from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
from ssdl_ppl.inference.elbo import Estimate, exact_elbo
from ssdl_ppl.inference.mcmc import fit_mcmc
from ssdl_ppl.inference.narrowing import Narrowing
from ssdl_ppl.inference.posterior import Posterior, Sites
from ssdl_ppl.inference.refined import RefinedPosterior
from ssdl_ppl.inference.sampling.dense import DenseChain, State, effort_share
from ssdl_ppl.inference.svi import fit_stage, fit_svi
from ssdl_ppl.inference.variational import VariationalPosterior, as_posterior
from ssdl_ppl.jobs import run_all
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem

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

        recipes = sharing_one_program(recipes)
        plans = scouted(recipes, seeds, self.X, self.y, split, self.n_steps, self.advance, n_jobs)
        # Sparse members are the quickest, so they go last and fill the gaps.
        order = sorted(range(len(jobs)), key=lambda i: recipes[i].filled is None)
        finished = run_all(
            lambda i: self._finish(recipes[i], seeds[i], split, plans[i]), order, n_jobs
        )
        members = [finished[place] for place in np.argsort(order)]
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

    def _alone(self, model: SparseBNN, seed: int, options: dict[str, Any]) -> Posterior:
        posterior = self._on_all_rows(model, seed, n_steps=self.n_steps, **options)
        self.advance(1)
        return posterior

    def _on_all_rows(self, model: SparseBNN, seed: int, **options: Any) -> Posterior:
        if self.sampler is None:
            return fit_svi(model, self.X, self.y, seed=seed, progress=False, **options)
        options = {"seed": seed} | self.sampler
        return fit_mcmc(model, self.X, self.y, **options)

    def _widened(self, first: VariationalPosterior, narrowing: Narrowing, X: np.ndarray) -> Any:
        """Go on from `first` with all the rows of the narrow X, and return to the whole table."""
        narrow: Any = first.model
        likelihood, seed = meant(narrow.likelihood), first.seed or 0

        def measure(params: Params, rng: np.random.Generator) -> Estimate:
            model, params = narrowing.widened(narrow, params, likelihood)
            problem = Problem(model, self.X, self.y, {}, ())
            guide = SpikeSlabGuide(model).build(problem.structure())
            return exact_elbo(problem, guide, params, rng, n_blocks=1)

        fit = fit_stage(narrow, X, self.y, _warm_steps(first), seed, first, measure)
        model, params = narrowing.widened(narrow, fit.params, likelihood)
        whole: Any = as_posterior(model, SpikeSlabGuide(model), params, self.X, self.y, seed=seed)
        whole.take_history(fit)
        return whole

    def _finish(self, recipe: Recipe, seed: int, split: Split, plan: Plan) -> _Member:
        X = plan.narrowing.of_table(self.X)
        if recipe.filled is not None:
            return self._filled(recipe.filled, seed, split, plan.narrowing, X)
        scout: Any = plan.scout
        scores = _scores(scout.model, scout.sample(100), X[split[1]], self.y[split[1]])
        if recipe.is_screened:
            final = self._widened(scout, plan.narrowing, X)
        else:
            final = self._on_all_rows(recipe.sparse, seed, n_steps=_warm_steps(scout), init=scout)
        self.advance(1 - SCOUTING_SHARE)
        return _Member(final, scores)

    def _filled(
        self, model: SparseBNN, seed: int, split: Split, narrowing: Narrowing, X: np.ndarray
    ) -> _Member:
        """The network with every coefficient active but those of the inputs left out."""
        train, held_out = split
        model = replace(model, n_features=narrowing.width, n_active=1)
        model = replace(model, n_active=model.n_coefficients)
        first = fit_stage(model, X[train], self.y[train], self.n_steps, seed)
        final = self._widened(first, narrowing, X)
        self.advance((1 - SCOUTING_SHARE) / 2)
        if effort := self.n_steps * effort_share(model, len(X)):
            free = {name: first.params[f"{name}_loc"] for name in model.likelihood.priors()}
            chain = DenseChain(model, X, self.y, State(first.params["slab_loc"], free), seed)
            unseen = _sites(model, chain.run(train, _FIRST_CHAIN * effort, 0.5))
            sites = _sites(model, chain.run(np.arange(len(X)), _SECOND_CHAIN * effort, 0.2))
            values = sites.pop("slab")[:, narrowing.positions(model, final.model)[0]]
            latents = dict(zip(final.model.likelihood.priors(), sites.values(), strict=True))
            final = RefinedPosterior.of(final, {"values": values} | latents)
        else:
            unseen = first.sample(100)
        self.advance((1 - SCOUTING_SHARE) / 2)
        return _Member(final, _scores(model, unseen, X[held_out], self.y[held_out]))


def _warm_steps(first: VariationalPosterior) -> int:
    return math.ceil(_WARM_SHARE * first.training["n_steps"])


def _sites(model: SparseBNN, state: State) -> Sites:
    priors = model.likelihood.priors()
    latents = {name: biject_to(prior.support)(state.free[name]) for name, prior in priors.items()}
    return {"slab": state.theta} | {name: np.asarray(value) for name, value in latents.items()}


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

"""The last steps of a fit: the members of the posterior, their record, and a verdict on them."""

from dataclasses import replace
from typing import Any, cast

import jax
import numpy as np

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.own_warnings import held_back, warn
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl.errors import ConvergenceWarning, InputError
from ssdl_ppl.estimators.defaults import Params, for_faint_signal, is_auto
from ssdl_ppl.estimators.rows import Rows
from ssdl_ppl.estimators.tasks import Task
from ssdl_ppl.explain.fitted import Fitted, Predictor, column_draws
from ssdl_ppl.explain.importance import Observed
from ssdl_ppl.explain.recording import recorded
from ssdl_ppl.explain.wording import listed
from ssdl_ppl.likelihoods.counts import LogLinearCount
from ssdl_ppl.mcmc.fit import fit_mcmc
from ssdl_ppl.mcmc.many_chains import fit_many_chains
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior.diagnostics import INCLUSION_PRECISION, enough_chains
from ssdl_ppl.posterior.group_draws import even_normals
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.posterior.stored_draws import LiveDraws
from ssdl_ppl.svi.fit import fit_svi
from ssdl_ppl.tables.imputation import Imputation

_N_GUIDES = 4
"""Enough to show whether guides agree. Each costs as much as the first."""
_CHAIN_OPTIONS = ("n_warmup", "n_draws", "thinning", "target_accept")
"""The `mcmc_options` that the default's chains take."""
_MOST_SINGLE_TOTAL = 1e10
"""Counts can fix f to 1 / √total. Beyond this, float32's rounding of f would stall a chain."""


def members_of(model: SparseBNN, task: Task, params: Params, seed: int) -> list[Posterior]:
    """By default, short chains that are added until the answer repeats."""
    checks.positive_number("precision", params["precision"])
    limits.effort("n_steps", params["n_steps"], "steps")
    if unknown := set(params["mcmc_options"] or {}) - set(fit_mcmc.__kwdefaults__ or ()):
        raise InputError(f"mcmc_options has {sorted(unknown)}, which fit_mcmc does not take.")
    wanted, rows = params["n_members"], task.rows
    count = None if is_auto(wanted) else limits.effort("n_members", wanted, "runs")
    is_count = isinstance(model.likelihood, LogLinearCount)
    is_sharp = is_count and bool(rows.y.sum() > _MOST_SINGLE_TOTAL)
    # The estimator warns once, of all its members together.
    with held_back(ConvergenceWarning), jax.enable_x64(jax.config.jax_enable_x64 or is_sharp):
        X = rows.inputs.standardised(rows.codes)
        problem = Problem.observed(model, X, rows.y, rows.given.given)
        if params["method"] == "mcmc":
            return [_from_prior(problem, params, own) for own in _seeds(seed, count or 1)]
        if model.active_share is None:
            return _guides(problem, params, _seeds(seed, count or _N_GUIDES))
        return _short_chains(problem, params, count, seed)


def _short_chains(
    problem: Problem, params: Params, most_chains: int | None, seed: int
) -> list[Posterior]:
    options = {name: x for name, x in (params["mcmc_options"] or {}).items() if name != "max_work"}
    if others := set(options) - set(_CHAIN_OPTIONS):
        raise InputError(
            f"mcmc_options has {sorted(others)}, which is for method='mcmc'. The default's "
            f"chains take {', '.join(_CHAIN_OPTIONS)}, and their number is n_members."
        )
    if is_auto(params["hidden"]) and params["slab"] is None:
        options["faint_model"] = for_faint_signal(cast(SparseBNN, problem.model))
    effort = params["n_steps"], most_chains, params["precision"]
    chains = fit_many_chains(problem, *effort, seed, params["n_jobs"], params["verbose"], **options)
    source, report = chains.source, replace(chains.diagnostics, method="svi+mcmc")
    assert isinstance(source, LiveDraws)
    # Each member is one chain, with the diagnostics of them all.
    return [
        replace(chains, source=source.of_chain(i), report=report) for i in range(source.n_chains)
    ]


def _guides(problem: Problem, params: Params, seeds: list[int]) -> list[Posterior]:
    options: dict[str, Any] = {"n_steps": params["n_steps"], "n_starts": 1 if seeds[1:] else None}
    options |= {"progress": False, "n_jobs": params["n_jobs"], "model_kwargs": problem.kwargs}

    def guide(seed: int) -> Posterior:
        fit = fit_svi(
            problem.model, problem.X, problem.targets, seed=seed, n_components=1, **options
        )
        advance(1)
        return fit

    with progress_bar("Fitting", len(seeds), show=params["verbose"]) as advance:
        return run_all(guide, seeds, params["n_jobs"])


def _from_prior(problem: Problem, params: Params, seed: int) -> Posterior:
    options: dict[str, Any] = {"progress": params["verbose"], "n_jobs": params["n_jobs"]}
    options |= {"seed": seed, **(params["mcmc_options"] or {}), "model_kwargs": problem.kwargs}
    try:
        return fit_mcmc(problem.model, problem.X, problem.targets, **options)
    except InputError as error:
        if "max_work" in str(error):
            raise InputError(f"{error} An estimator takes it in mcmc_options.") from None
        raise


def _seeds(seed: int, count: int) -> list[int]:
    return np.random.default_rng(seed).integers(2**31, size=count).tolist()


def _with_empty_levels_drawn(mixture: Mixture, rows: Rows) -> Mixture:
    """A level without rows keeps its prior, of which a short chain would give few draws."""
    levels = next((own.levels for own in mixture.members if own.levels), None)
    if levels is None:
        return mixture
    empty = np.setdiff1d(range(levels.size), levels.places(rows.inputs.standardised(rows.codes)))
    members = list(mixture.members)
    for number, own in enumerate(members):
        if own.effects is not None:
            effects = own.effects.copy()
            effects[:, empty] = even_normals((len(effects), len(empty)), number)
            members[number] = replace(own, effects=effects)
    return replace(mixture, members=tuple(members))


def fitted_record(task: Task, posteriors: list[Posterior], mixture: Mixture) -> Fitted:
    """`mixture` has the members' draws that predictions use."""
    rows, inputs = task.rows, task.rows.inputs
    inclusion, imputation = column_draws(posteriors, inputs).mean((0, 1)), None
    if inputs.ranges is not None:
        imputation = Imputation.of(
            inputs.encoding, inputs.ranges, rows.codes, inclusion, rows.weights
        )
    members, mixture = list(map(_without_rows, posteriors)), _with_empty_levels_drawn(mixture, rows)
    predictor = Predictor(
        inputs, task.target, members, mixture, inclusion, imputation, rows.groupings
    )
    return recorded(
        predictor, Observed(rows.codes, task.observed, rows.given.exposure), rows.weights
    )


def _without_rows(member: Posterior) -> Posterior:
    """It knows that the fit had weights, exposures or events, but not what they were."""
    names = dict.fromkeys(member.context.model_kwargs)
    return replace(member, context=replace(member.context, model_kwargs=names, x_hash=None))


def warn_unless_converged(fitted: Fitted, precision: float) -> None:
    """The message says which answers are touched, since a report shows it to a client."""
    found = fitted.diagnostics
    if found.method != "svi+mcmc":
        if not found.converged:
            setting = "n_draws in mcmc_options" if found.method == "mcmc" else "n_steps"
            warn(
                "The fit has not converged, so any of its answers may be off: "
                f"{'; '.join(found.problems)}. Raise {setting}.",
                ConvergenceWarning,
            )
        return
    errors, moves = fitted.inclusion_se, []
    is_unsteady = ~(errors <= INCLUSION_PRECISION * precision)
    if not found.monte_carlo_error <= precision:
        moves.append(f"a prediction by about {found.monte_carlo_error:.0%} of its uncertainty")
    if names := [fitted.inputs.names[j] for j in np.argsort(-errors) if is_unsteady[j]]:
        moves.append(
            f"the probability that an input acts by up to {100 * errors.max():.0f} percentage "
            f"points, for {listed(names)}"
        )
    if moves:
        warn(
            f"Another seed would move {', and '.join(moves)}. The other answers are as repeatable "
            f"as precision={precision:g} asks. Raise n_members to {enough_chains(precision)} for "
            "a longer run.",
            ConvergenceWarning,
        )

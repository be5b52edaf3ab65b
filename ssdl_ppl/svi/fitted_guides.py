"""Training guides from several starts, and keeping the best one or a mixture."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import jax
import numpy as np

from ssdl_ppl._runtime import limits
from ssdl_ppl._runtime.devices import accelerators, over_rows
from ssdl_ppl._runtime.progress import ignore, progress_bar
from ssdl_ppl._runtime.types import Model
from ssdl_ppl.errors import DivergenceError, InputError
from ssdl_ppl.guides.factorised import FactorisedGuide
from ssdl_ppl.guides.families.base import Family
from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
from ssdl_ppl.io.storage import PathLike
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.context import FitContext
from ssdl_ppl.posterior.guide_draws import GuideDraws, MixtureDraws
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.reports import ELBOReport
from ssdl_ppl.posterior.results import GuidePosterior, MixturePosterior, RefinedPosterior
from ssdl_ppl.svi import mixture, search
from ssdl_ppl.svi.batches import choose_batch_size, for_training
from ssdl_ppl.svi.best_start import best_of
from ssdl_ppl.svi.checkpoint import Checkpoint
from ssdl_ppl.svi.elbo import exact_elbo
from ssdl_ppl.svi.mixture_bound import credited, symmetry_credit
from ssdl_ppl.svi.rewiring.warm_start import can_rewire
from ssdl_ppl.svi.schedule import Schedule
from ssdl_ppl.svi.starts import Run, Runner, Start
from ssdl_ppl.svi.trainer import Optimizer, Trainer

_STEPS_WITH_HIDDEN_LAYERS = 6000
"""Of a start that shrinks a dense network. More find a better optimum, and take longer."""
_STEPS_OTHERWISE = 3000
"""A linear model or an enumerated guide has no paths to find, and needs fewer."""
_STRONG_KL_WEIGHT = 0.3
"""The `first_kl_weight` of every second start.

A weak KL at first finds more structure, and a strong one the smallest network for it.
"""
_UNLISTED_AT_1 = ("shrink_power", "n_components")
"""A saved checkpoint knows its fit by a hash of the settings, which leaves these out."""


def own_params_of(params: Mapping[str, object], guide: FactorisedGuide) -> list[str]:
    """The model's `numpyro.param` sites."""
    return sorted(set(params) - set(guide.initial_params(np.zeros)))


def fitted_guides(
    problem: Problem,
    context: FitContext,
    guide: SpikeSlabGuide | None,
    init: Posterior | None,
    optimizer: Optimizer | None,
    schedule: Schedule | None,
    n_steps: int | None,
    batch_size: int | None,
    n_starts: int | None,
    n_components: int | None,
    is_best: bool,
    rewire: bool | None,
    checkpoint: PathLike | None,
    seed: int,
    progress: bool,
    n_jobs: int | None,
    devices: Sequence[jax.Device] | None,
) -> GuidePosterior:
    """A guide or a mixture. The arguments are those of `fit_svi`."""
    started, model, structure = time.perf_counter(), problem.model, problem.structure()
    mixes_its_starts = n_components is None
    n_components = 1 if n_components is None else n_components
    is_mixture = limits.effort("n_components", n_components, "runs") > 1
    can_correlate = guide is None and mixture.can_correlate(structure)
    guide = _guide_for(model, guide)
    init = init.start if isinstance(init, RefinedPosterior) else init
    factorised = guide.build(structure)
    if rewire:
        _check_rewiring(problem, guide, init)
    start = None if init is None else _start_from(init, context, structure, factorised)

    # An enumerated guide's noise is per mask, so repeating rows would gain nothing.
    batch_size = choose_batch_size(problem, batch_size, repeats_rows=guide.mask != "enumerated")
    if n_steps is None:
        n_steps = _default_n_steps(factorised)
    n_steps = limits.effort("n_steps", n_steps, "steps")
    is_search = (n_starts is None or is_mixture) and init is None and _has_local_optima(factorised)
    n_first, n_most = _n_starts(n_starts, n_components, batch_size, structure, init)
    n_rewired = int(bool(rewire))
    if is_search and (rewire or (rewire is None and _suits_rewiring(problem, guide))):
        n_rewired = n_first if is_mixture else search.N_REWIRED
    schedules, later_schedules = _schedules(schedule, factorised, is_warm=init is not None)
    training = {"n_steps": n_steps, "batch_size": batch_size, "n_starts": n_first}
    training |= {"rewire": bool(rewire)} | vars(schedules[0])
    training |= {"n_components": n_components}
    training = {k: v for k, v in training.items() if k not in _UNLISTED_AT_1 or v != 1}

    if devices is None and n_first == 1 and len(accelerators()) > 1:
        devices = accelerators()
    batched = for_training(problem, batch_size, None if devices is None else over_rows(devices))
    # Two runs that wait for the same devices could block each other.
    n_jobs = n_jobs if devices is None else 1
    trainer = Trainer(batched, batch_size, factorised, schedules[0], n_steps, optimizer)
    name = model if isinstance(model, SparseBNN) else getattr(model, "__qualname__", None)
    identity = (context.data_hash, repr(name), guide, training, seed, optimizer is None, start)
    first_weights = [own.first_kl_weight for own in schedules]
    code = None if checkpoint is None else problem.code_digest()
    saved = Checkpoint(checkpoint, (identity, factorised, first_weights), code)
    uploaded = jax.device_put(problem)
    measure = partial(exact_elbo, uploaded, factorised, n_blocks=1)
    schedules = later_schedules if is_mixture else schedules
    runner = Runner(trainer, problem, uploaded, seed, start, saved, ignore, schedules, measure)
    n_most = n_most if is_search else n_first
    plan = search.Search(runner, later_schedules, n_first, n_most, n_rewired, n_jobs)

    n_mixed, n_more = n_components, n_steps * (mixture.BEST_STEP_SHARE if is_best else 1)
    if mixes_its_starts and n_first > 1 and _has_local_optima(factorised):
        n_mixed = mixture.DEFAULT_COMPONENTS
        n_more = math.ceil(mixture.DEFAULT_STEP_SHARE * n_steps)
    total = plan.most_steps + (can_correlate and n_mixed > 1) * n_mixed * n_more
    with progress_bar("Fitting", total, show=progress) as advance:
        runner = replace(runner, advance=advance)
        found = replace(plan, runner=runner).until_recurrence()
        if not (runs := [own.run for own in found if not own.run.diverged]):
            raise _diverged(int(found[0].run.history[-1, 0]))
        if own_params := own_params_of(runs[0].params, factorised):
            if is_mixture:
                raise InputError(
                    f"The model has the numpyro.param site(s) {own_params}, which each component "
                    "would set differently. Give them priors, or use n_components=1."
                )
            n_mixed = 1
        if can_correlate and n_mixed > 1:
            guide = SpikeSlabGuide(model, covariance="full")
            full = guide.build(structure)
            runs = mixture.continued(runs[:n_mixed], runner, full, n_more, 2 * n_most + 2, n_jobs)

    rng = np.random.default_rng([seed, n_first])
    if n_mixed > 1:
        result = mixture.mixed(runs[:n_mixed], uploaded, guide.factorised(), rng)
    else:
        result = _alone(best_of(runs, uploaded, factorised, rng), uploaded, factorised, rng)
    if result is None or not math.isfinite(result.elbo.value):
        raise _diverged(n_steps)
    components = [GuideDraws(structure, guide, run.params) for run in result.runs]
    report = ELBOReport(
        *credited(result.elbo, result.credit),
        problem.n_rows,
        result.runs[0].history,
        training,
        result.credit.value,
        np.array([own.elbo for own in found] if is_search and len(found) > 1 else []),
    )
    rest = report, seed, time.perf_counter() - started
    if n_mixed > 1:
        return MixturePosterior(context, MixtureDraws(components, result.weights), *rest)
    return GuidePosterior(context, components[0], *rest)


def _alone(
    run: Run, problem: Problem, guide: FactorisedGuide, rng: np.random.Generator
) -> mixture.Weighted | None:
    # Fresh draws, because those that chose the best start are biased in its favour.
    run.history[-1, -2:] = elbo = exact_elbo(problem, guide, run.params, rng)
    if not math.isfinite(elbo.value):
        return None
    credit = symmetry_credit(guide.architectures, guide.fitted_laws(run.params), rng)
    return mixture.Weighted([run], np.ones(1), elbo, credit)


def _n_starts(
    given: int | None, n_components: int, batch_size: int, structure: Structure, init: object
) -> tuple[int, int]:
    """In the first round, and at the most."""
    if given is None and n_components == 1 and init is None:
        return search.default_n_starts(batch_size * structure.n_coefficients)
    if given is None:
        given = n_components * (mixture.STARTS_PER_COMPONENT if init is None else 1)
    n_starts = limits.effort("n_starts", given, "runs", minimum=n_components)
    return n_starts, n_starts


def _schedules(
    given: Schedule | None, guide: FactorisedGuide, *, is_warm: bool
) -> tuple[tuple[Schedule, ...], tuple[Schedule, ...]]:
    """For the starts of the first round in turn, and for later ones."""
    usual = given or Schedule.default(guide.harden_at, warm=is_warm)
    if given or is_warm:
        return (usual,), (usual,)
    strong = replace(usual, first_kl_weight=_STRONG_KL_WEIGHT)
    sparse = Schedule.without_dense_phase(guide.harden_at)
    return (usual, strong), (sparse, usual, sparse, strong)


def _has_local_optima(guide: FactorisedGuide) -> bool:
    """That another start could mend. An enumerated guide already keeps each mask's best."""
    return any(f.is_scheduled and f.network.architecture.hidden for f in guide.families)


def _suits_rewiring(problem: Problem, guide: SpikeSlabGuide) -> bool:
    model = problem.model
    if not (
        isinstance(model, SparseBNN) and can_rewire(model, problem.kwargs) and _is_default(guide)
    ):
        return False
    return search.is_rewiring_cheap(problem.n_rows, model.network.n_active)


def _guide_for(model: Model, guide: object) -> SpikeSlabGuide:
    if guide is None:
        return SpikeSlabGuide(model)
    if not isinstance(guide, SpikeSlabGuide):
        raise InputError(
            f"fit_svi trains a SpikeSlabGuide, not {guide!r}. Train your own guide with "
            "numpyro.infer.SVI, and pass the result to as_posterior."
        )
    return guide.for_model(model)


def _check_rewiring(problem: Problem, guide: SpikeSlabGuide, init: object) -> None:
    earlier = getattr(init, "guide", guide)
    if not (
        can_rewire(problem.model, problem.kwargs)
        and isinstance(earlier, SpikeSlabGuide)
        and earlier.mask == "moments"
        and _is_default(guide)
    ):
        raise InputError(
            "rewire needs a SparseBNN with Normal noise and a named activation, and the default "
            "guide. It takes no gates, learned or layer scales, additive path or model_kwargs."
        )


def _is_default(guide: SpikeSlabGuide) -> bool:
    return (guide.mask, guide.covariance) == ("moments", "diagonal")


def _start_from(
    init: object, context: FitContext, structure: Structure, guide: FactorisedGuide
) -> Start:
    def shapes(structure: Structure) -> list[tuple[object, ...]]:
        return [
            (net.name, net.architecture.widths, net.slab, net.gates, net.architecture.n_terms)
            for net in structure.networks
        ]

    source = getattr(init, "source", None)
    if isinstance(source, MixtureDraws):
        source = source.components[0]
    if not isinstance(source, GuideDraws):
        raise InputError(f"init must be a result of fit_svi or as_posterior, not {init!r}.")
    if shapes(source.structure) != shapes(structure):
        raise InputError(
            f"init has the (name, widths, slab, gates, n_terms) {shapes(source.structure)}, "
            f"but the model has {shapes(structure)}."
        )
    before, now = cast(Posterior, init).context.columns or (), context.columns or ()
    if before != now and sorted(before) == sorted(now):
        raise InputError(f"init was fitted to the columns in the order {before}. Give X in that.")
    pairs = zip(guide.families, source.factorised.families, strict=True)
    if not all(family.can_start_from(earlier) for family, earlier in pairs):
        raise InputError("An enumerated guide pairs only with an enumerated init of the same S.")
    return Start(source.factorised, source.params)


def _default_n_steps(guide: FactorisedGuide) -> int:
    def n_steps(family: Family) -> int:
        is_deep = family.is_scheduled and family.network.architecture.hidden
        return _STEPS_WITH_HIDDEN_LAYERS if is_deep else _STEPS_OTHERWISE

    return max(family.step_multiple * n_steps(family) for family in guide.families)


def _diverged(step: int) -> DivergenceError:
    return DivergenceError(
        f"The fit diverged: its objective was not finite by step {step}. Standardise X and y, or "
        "pass an optimizer with a smaller learning rate."
    )

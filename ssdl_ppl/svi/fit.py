"""`fit_svi`: the tuned loop around NumPyro's SVI."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binom

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl._runtime.devices import accelerators, over_rows
from ssdl_ppl._runtime.own_warnings import warn
from ssdl_ppl._runtime.progress import ignore, progress_bar
from ssdl_ppl._runtime.types import Model, TableLike
from ssdl_ppl.errors import ConvergenceWarning, DivergenceError, InputError
from ssdl_ppl.guides.factorised import FactorisedGuide
from ssdl_ppl.guides.families.base import Family
from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
from ssdl_ppl.io.storage import PathLike
from ssdl_ppl.mcmc.cost import work
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.site_checks import checked_structure
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.context import FitContext
from ssdl_ppl.posterior.guide_draws import GuideDraws, MixtureDraws
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.reports import ELBOReport
from ssdl_ppl.posterior.results import GuidePosterior, MixturePosterior, RefinedPosterior
from ssdl_ppl.svi import mixture, refinement, search
from ssdl_ppl.svi.batches import choose_batch_size, for_training
from ssdl_ppl.svi.best_start import best_of
from ssdl_ppl.svi.checkpoint import Checkpoint
from ssdl_ppl.svi.elbo import exact_elbo
from ssdl_ppl.svi.mixture_bound import credited, symmetry_credit
from ssdl_ppl.svi.refinement import has_entangled_latents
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
_TOO_LARGE_TO_MOVE = (
    "The problem is too large for the moves that give the model's own latents their true spread, "
    "so their intervals are too narrow. Give the network an active_share, and use fit_mcmc."
)


def fit_svi(
    model: Model,
    X: TableLike,
    y: ArrayLike,
    *,
    guide: SpikeSlabGuide | None = None,
    optimizer: Optimizer | None = None,
    schedule: Schedule | None = None,
    n_steps: int | None = None,
    batch_size: int | None = None,
    n_starts: int | None = None,
    init: Posterior | None = None,
    checkpoint: PathLike | None = None,
    seed: int = 0,
    progress: bool = True,
    model_kwargs: Mapping[str, object] | None = None,
    n_jobs: int | None = None,
    rewire: bool | None = None,
    devices: Sequence[jax.Device] | None = None,
    n_components: int | None = None,
    quality: str = "default",
) -> GuidePosterior | RefinedPosterior:
    """Fit a `SpikeSlabGuide` on the dense-to-sparse schedule from several starts, and mix the best.

    The data are used as they are. The defaults suit inputs and targets of about unit scale.

    Parameters
    ----------
    model : callable
        A `SparseBNN`, or a NumPyro model `model(X, y, **model_kwargs)` that calls `sparse_network`.
    X, y : arrays of shapes (rows, features) and (rows,)
    guide : SpikeSlabGuide, optional
        By default `SpikeSlabGuide(model)`.
    optimizer : Optax or NumPyro optimiser, optional
        By default Adam, with a rate that decays once the budget has reached S.
    schedule : Schedule, optional
        By default every second start has a `first_kl_weight` of 0.3, which varies their optima.
    n_steps : int, optional
        The steps of each start.
    batch_size : int, optional
        Rows per step. Your own model gets minibatches if it has a `batch_size` argument.
    n_starts : int, optional
        By default 8 on a small problem, falling to 1 on a large one and with `init`; and then up
        to 32, until two of them reach the best ELBO. A given `n_components` makes two for each.
    init : posterior, optional
        An earlier fit of the same architecture to start from. Its S may differ.
    checkpoint : path, optional
        A file that is rewritten during the fit. If it exists, the fit resumes from it, and gives
        what an uninterrupted one would.
    seed : int
        The same seed gives the same fit.
    progress : bool
        Whether to show progress on standard error.
    model_kwargs : dict, optional
        The model's other arguments.
    n_jobs : int, optional
        How many starts run at once; by default one per core. It does not change the result.
    rewire : bool, optional
        Whether to continue the best starts (or `init`) by growing and pruning with Gauss-Newton
        steps. It finds detail that gradient steps miss, at a cost of rows × S² a step. By default
        it is done where that is cheap, for a mixture or if `n_starts` is left open.
        It needs a `SparseBNN` with `Normal` noise and a named activation, and the default guide.
    devices : list of JAX devices, optional
        They split the rows of each batch, which changes the result only by rounding. By default
        that is all the GPUs or TPUs if there is one start; several starts take one each.
    n_components : int, optional
        The most guides in the mixture, whose weights maximise its ELBO. By default it mixes up to 6
        of the starts, if the network has hidden layers. 1 gives the best single guide, as it is.
        Unless you give `guide`, components get full covariance if the slab is Gaussian and S ≤ 200.
    quality : {"default", "best"}
        "best" mixes more starts, resamples their draws by importance, and moves those by short
        chains of the exact kernel. It also takes a `SparseBNN` with an `active_share`. By default
        the draws are moved only if the model has effects beside the network's, whose spread a guide
        would miss, and you give neither `guide` nor `n_components=1`.

    Returns
    -------
    GuidePosterior, MixturePosterior or RefinedPosterior
        With `elbo`, `elbo_se`, `elbo_credit`, `kl`, `guide`, `params` and `history`. `elbo`
        is always a lower bound on log Z_α.

    Raises
    ------
    DivergenceError
        If every start reaches a value that is not finite.

    Warns
    -----
    ConvergenceWarning
        If the ELBO was still rising at the end, or if no second start came near the best one.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 4))
    >>> y = X[:, 2] + rng.normal(0, 0.1, 100)
    >>> model = SparseBNN(4, (), 1, likelihood_power=0.9)
    >>> posterior = fit_svi(model, X, y, n_starts=1, progress=False)
    >>> posterior.feature_inclusion.round()
    array([0., 0., 1., 0.])
    >>> posterior.sample_outputs(X[:3], 50).shape
    (50, 3)
    """
    seed = checks.whole_number("seed", seed, minimum=0)
    is_best = checks.one_of("quality", quality, ("default", "best")) == "best"
    problem = Problem.observed(model, X, y, model_kwargs)
    structure = checked_structure(problem)
    counted, log_chance = with_expected_count(problem) if is_best else (problem, 0.0)
    is_moved = is_best or (
        guide is None and n_components != 1 and has_entangled_latents(model, structure)
    )
    if is_moved and work(problem.n_rows, structure.networks) > refinement.MOST_WORK:
        if is_best:
            raise InputError("The problem is too large for quality='best'. Leave that out.")
        warn(_TOO_LARGE_TO_MOVE, ConvergenceWarning)
        is_moved = False
    if is_best and n_components is None and n_starts is None and init is None:
        n_components = mixture.BEST_COMPONENTS
    effort = optimizer, schedule, n_steps, batch_size, n_starts, n_components, rewire
    running = checkpoint, seed, progress, n_jobs, devices
    fit = fitted_guides(counted, FitContext.of(counted).at_fit(X), guide, init, *effort, *running)
    if message := fit.convergence_problem():
        warn(message, ConvergenceWarning)
    if (own := _own_params(fit.params, fit.source.components[0].factorised)) and is_best:
        raise InputError(f"quality='best' needs priors for the numpyro.param site(s) {own}.")
    if not is_moved or own:
        return fit
    moved = refinement.refined(fit, problem, counted, quality, n_jobs, progress)
    return replace(moved, report=replace(moved.report, elbo=moved.elbo + log_chance))


def with_expected_count(problem: Problem) -> tuple[Problem, float]:
    """The problem given that S is as an `active_share` expects, and the log chance of that.

    A bound on its evidence, plus that log chance, is a bound on the whole model's.
    """
    model = problem.model
    if not isinstance(model, SparseBNN) or not model.active_share or model.special_inputs:
        return problem, 0.0
    count = model.network.n_active
    log_chance = float(binom.logpmf(count, model.n_coefficients, model.active_share))
    return replace(problem, program=model.varied(n_active=count, active_share=None)), log_chance


def _own_params(params: Mapping[str, object], guide: FactorisedGuide) -> list[str]:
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
    rewire: bool | None,
    checkpoint: PathLike | None,
    seed: int,
    progress: bool,
    n_jobs: int | None,
    devices: Sequence[jax.Device] | None,
) -> GuidePosterior:
    """A guide or a mixture. The arguments are those of `fit_svi`."""
    started, model, structure = time.perf_counter(), problem.model, problem.structure()
    mixes_its_starts, n_components = (
        n_components is None,
        1 if n_components is None else n_components,
    )
    is_mixture = limits.effort("n_components", n_components, "runs") > 1
    can_correlate = guide is None and mixture.can_correlate(structure)
    guide, init = (
        _guide_for(model, guide),
        init.start if isinstance(init, RefinedPosterior) else init,
    )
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

    n_mixed, n_more = n_components, n_steps
    if mixes_its_starts and n_first > 1 and _has_local_optima(factorised):
        n_mixed = mixture.DEFAULT_COMPONENTS
        n_more = math.ceil(mixture.DEFAULT_STEP_SHARE * n_steps)
    total = plan.most_steps + (can_correlate and n_mixed > 1) * n_mixed * n_more
    with progress_bar("Fitting", total, show=progress) as advance:
        runner = replace(runner, advance=advance)
        found = replace(plan, runner=runner).until_recurrence()
        if not (runs := [own.run for own in found if not own.run.diverged]):
            raise _diverged(int(found[0].run.history[-1, 0]))
        if own_params := _own_params(runs[0].params, factorised):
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

"""`fit_svi`: the tuned loop around NumPyro's SVI."""

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from numpy.typing import ArrayLike

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl._runtime.devices import accelerators, over_rows
from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import Model, TableLike
from ssdl_ppl.errors import ConvergenceWarning, DivergenceError, InputError
from ssdl_ppl.guides.factorised import FactorisedGuide
from ssdl_ppl.guides.families.base import Family
from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
from ssdl_ppl.io.storage import PathLike
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.records import FitContext
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.guide_draws import GuideDraws
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.reports import ELBOReport
from ssdl_ppl.svi.batches import Feed, choose_batch_size
from ssdl_ppl.svi.best_start import best_of
from ssdl_ppl.svi.checkpoint import Checkpoint
from ssdl_ppl.svi.elbo import exact_elbo
from ssdl_ppl.svi.rewiring.warm_start import can_rewire
from ssdl_ppl.svi.schedule import Schedule
from ssdl_ppl.svi.starts import Run, Runner, Start, total_steps
from ssdl_ppl.svi.trainer import Optimizer, Trainer


@dataclass(frozen=True)
class SVISettings:
    """The defaults of `fit_svi`. Those of its batches and optimiser are in their own modules."""

    steps_with_hidden_layers: int = 6000
    """Of a start that shrinks a dense network. More find a better optimum, and take longer."""
    steps_otherwise: int = 3000
    """A linear model or an enumerated guide has no paths to find, and needs fewer."""
    work_of_all_starts: float = 3e5
    """Starts × rows per step × T stays within this, so that only a small problem gets several."""
    most_starts: int = 8
    """More make a poor optimum rarer, and take longer."""
    strong_kl_weight: float = 0.3
    """The `first_kl_weight` of every second start.

    A weak KL at first finds more structure, and a strong one the smallest network for it.
    """


SETTINGS = SVISettings()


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
    rewire: bool = False,
    devices: Sequence[jax.Device] | None = None,
) -> Posterior:
    """Fit a `SpikeSlabGuide` on the dense-to-sparse schedule, and keep the best of several starts.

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
        By default 8 on a small problem, falling to 1 on a large one and with `init`.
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
    rewire : bool
        Whether to make one more start, by growing and pruning the best one (or `init`) with
        Gauss-Newton steps. It finds detail that gradient steps miss, at a cost of rows × S² a step.
        It needs a `SparseBNN` with `Normal` noise and a named activation, and the default guide.
    devices : list of JAX devices, optional
        They split the rows of each batch, which changes the result only by rounding. By default
        that is all the GPUs or TPUs if there is one start; several starts take one each.

    Returns
    -------
    Posterior
        With `elbo`, `elbo_se`, `kl`, `guide`, `params` and `history`.

    Raises
    ------
    DivergenceError
        If every start reaches a value that is not finite.

    Warns
    -----
    ConvergenceWarning
        If the ELBO was still rising at the end.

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
    started = time.perf_counter()
    seed = checks.whole_number("seed", seed, minimum=0)
    problem = Problem.observed(model, X, y, model_kwargs)
    context, structure = FitContext.of(problem), problem.structure()
    guide = _guide_for(model, guide)
    factorised = guide.build(structure)
    if rewire:
        _check_rewiring(model, guide, init)
    start = None if init is None else _start_from(init, structure, factorised)

    # An enumerated guide's noise is per mask, so repeating rows would gain nothing.
    batch_size = choose_batch_size(problem, batch_size, repeats_rows=guide.mask != "enumerated")
    if n_steps is None:
        n_steps = _default_n_steps(factorised)
    n_steps = limits.effort("n_steps", n_steps, "steps")
    if n_starts is None:
        n_starts = 1 if init else _default_n_starts(batch_size, structure)
    n_starts = limits.effort("n_starts", n_starts, "runs")
    other_weights = (SETTINGS.strong_kl_weight,) if schedule is None and init is None else ()
    schedule = schedule or Schedule.default(factorised.harden_at, warm=init is not None)
    first_kl_weights = (schedule.first_kl_weight, *other_weights)
    training = {"n_steps": n_steps, "batch_size": batch_size, "n_starts": n_starts}
    training |= {"rewire": bool(rewire)} | vars(schedule)

    if devices is None and n_starts == 1 and len(accelerators()) > 1:
        devices = accelerators()
    feed = Feed(batch_size, None if devices is None else over_rows(devices))
    # Two runs that wait for the same devices could block each other.
    n_jobs = n_jobs if devices is None else 1
    trainer = Trainer(feed(problem), feed, factorised, schedule, n_steps, optimizer)
    name = model if isinstance(model, SparseBNN) else getattr(model, "__qualname__", None)
    identity = (context.data_hash, repr(name), guide, training, seed, optimizer is None, start)
    saved = Checkpoint(checkpoint, (identity, factorised, first_kl_weights))
    rng = np.random.default_rng([seed, n_starts])
    measure = partial(exact_elbo, problem, factorised, n_blocks=1)
    total = total_steps(n_starts, n_steps, rewire=rewire)
    with progress_bar("Fitting", total, show=progress) as advance:
        runner = Runner(trainer, problem, seed, start, saved, advance, first_kl_weights, measure)
        best = _best_run(runner, n_starts, n_jobs, rng, rewire=rewire)

    # Fresh draws, because those that chose the best start are biased in its favour.
    elbo = exact_elbo(problem, factorised, best.params, rng)
    if not math.isfinite(elbo.value):
        raise _diverged(n_steps)
    best.history[-1, -2:] = elbo
    source = GuideDraws(structure, guide, best.params)
    report = ELBOReport(*elbo, problem.n_rows, best.history, training)
    seconds = time.perf_counter() - started
    posterior = Posterior("variational", context, source, report, seed, seconds)
    if message := posterior.convergence_problem():
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return posterior


def _best_run(
    runner: Runner, n_starts: int, n_jobs: int | None, rng: np.random.Generator, *, rewire: bool
) -> Run:
    problem, guide = runner.problem, runner.trainer.guide
    runs = run_all(runner.run, range(n_starts), n_jobs, local=True)
    if all(run.diverged for run in runs):
        raise _diverged(int(runs[0].history[-1, 0]))
    best = best_of([run for run in runs if not run.diverged], problem, guide, rng)
    if rewire:
        (last,) = run_all(partial(runner.rewire, n_starts + 1), [best], 1, local=True)
        best = best_of([best, last], problem, guide, rng)
    return best


def _guide_for(model: Model, guide: object) -> SpikeSlabGuide:
    if guide is None:
        return SpikeSlabGuide(model)
    if not isinstance(guide, SpikeSlabGuide):
        raise InputError(
            f"fit_svi trains a SpikeSlabGuide, not {guide!r}. Train your own guide with "
            "numpyro.infer.SVI, and pass the result to as_posterior."
        )
    return guide.for_model(model)


def _check_rewiring(model: Model, guide: SpikeSlabGuide, init: object) -> None:
    if not (can_rewire(model) and _is_default(guide, getattr(init, "guide", guide))):
        raise InputError(
            "rewire needs a SparseBNN with Normal noise and a named activation, and the default "
            "guide. It takes no gates, learned scale or additive path."
        )


def _is_default(*guides: SpikeSlabGuide) -> bool:
    return all((guide.mask, guide.covariance) == ("moments", "diagonal") for guide in guides)


def _start_from(init: object, structure: Structure, guide: FactorisedGuide) -> Start:
    def shapes(structure: Structure) -> list[tuple[object, ...]]:
        return [
            (net.name, net.architecture.widths, net.slab, net.gates, net.architecture.n_terms)
            for net in structure.networks
        ]

    if not (isinstance(init, Posterior) and isinstance(init.source, GuideDraws)):
        raise InputError(f"init must be a result of fit_svi or as_posterior, not {init!r}.")
    if shapes(init.structure) != shapes(structure):
        raise InputError(
            f"init has the (name, widths, slab, gates, n_terms) {shapes(init.structure)}, "
            f"but the model has {shapes(structure)}."
        )
    pairs = zip(guide.families, init.source.factorised.families, strict=True)
    if not all(family.can_start_from(earlier) for family, earlier in pairs):
        raise InputError("An enumerated guide pairs only with an enumerated init of the same S.")
    return Start(init.source.factorised, init.params)


def _default_n_steps(guide: FactorisedGuide) -> int:
    def n_steps(family: Family) -> int:
        is_deep = family.is_scheduled and family.network.architecture.hidden
        return SETTINGS.steps_with_hidden_layers if is_deep else SETTINGS.steps_otherwise

    return max(family.step_multiple * n_steps(family) for family in guide.families)


def _default_n_starts(batch_size: int, structure: Structure) -> int:
    work = batch_size * structure.n_coefficients
    return int(np.clip(SETTINGS.work_of_all_starts / work, 1, SETTINGS.most_starts))


def _diverged(step: int) -> DivergenceError:
    return DivergenceError(
        f"The fit diverged: its objective was not finite by step {step}. Standardise X and y, or "
        "pass an optimizer with a smaller learning rate."
    )

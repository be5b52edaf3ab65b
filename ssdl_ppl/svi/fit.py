"""`fit_svi`: guides from NumPyro's SVI, and any refinement of their draws."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax
from numpy.typing import ArrayLike
from scipy.stats import binom

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.own_warnings import warn
from ssdl_ppl._runtime.types import Model, TableLike
from ssdl_ppl.errors import ConvergenceWarning, InputError
from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
from ssdl_ppl.io.storage import PathLike
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.site_checks import checked_structure
from ssdl_ppl.posterior.context import FitContext
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.results import GuidePosterior, RefinedPosterior
from ssdl_ppl.svi import mixture, refinement
from ssdl_ppl.svi.fitted_guides import fitted_guides, own_params_of
from ssdl_ppl.svi.refinement import has_entangled_latents
from ssdl_ppl.svi.schedule import Schedule
from ssdl_ppl.svi.trainer import Optimizer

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
    >>> import numpy as np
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
    if is_moved and refinement.transition_work(problem.n_rows, structure) > refinement.MOST_WORK:
        if is_best:
            raise InputError("The problem is too large for quality='best'. Leave that out.")
        warn(_TOO_LARGE_TO_MOVE, ConvergenceWarning)
        is_moved = False
    if is_best and n_components is None and n_starts is None and init is None:
        n_components, n_starts = mixture.BEST_COMPONENTS, mixture.BEST_STARTS
    effort = optimizer, schedule, n_steps, batch_size, n_starts, n_components, is_best, rewire
    running = checkpoint, seed, progress, n_jobs, devices
    fit = fitted_guides(counted, FitContext.of(counted).at_fit(X), guide, init, *effort, *running)
    if message := fit.convergence_problem():
        warn(message, ConvergenceWarning)
    if (own := own_params_of(fit.params, fit.source.components[0].factorised)) and is_best:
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

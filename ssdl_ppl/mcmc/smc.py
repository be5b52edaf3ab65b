"""`fit_smc`: the tempered posterior together with its log evidence."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike
from scipy.special import softmax

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.own_warnings import warn
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import Advance, Array, Model, Sites, TableLike
from ssdl_ppl.errors import ConvergenceWarning
from ssdl_ppl.mcmc.adaptive_tempering import Tempered, systematic, temper
from ssdl_ppl.mcmc.cost import MOST_WORK, refuse_if_too_large, work
from ssdl_ppl.mcmc.tempered import kernel
from ssdl_ppl.mcmc.tempered.density import JointDensity, Point, as_sites
from ssdl_ppl.mcmc.tempered.kernel import KernelOptions
from ssdl_ppl.mcmc.tempered.nuts import Report, Tuning, adapted, first_tuning
from ssdl_ppl.models.network import refuse_an_active_share
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.site_checks import checked_structure
from ssdl_ppl.posterior.context import FitContext
from ssdl_ppl.posterior.reports import EvidenceReport
from ssdl_ppl.posterior.results import SMCPosterior
from ssdl_ppl.posterior.stored_draws import StoredDraws

_CHAIN_LENGTH = 32
"""States grown from each resampled particle. Longer chains move further, from fewer parents."""
_WORK_PER_STAGE = 6e7
"""Sets the default number of particles. More is slower, and gives a more precise evidence."""


def fit_smc(
    model: Model,
    X: TableLike,
    y: ArrayLike,
    *,
    n_particles: int | None = None,
    n_runs: int = 8,
    n_jobs: int | None = None,
    seed: int = 0,
    progress: bool = True,
    model_kwargs: Mapping[str, Any] | None = None,
    max_work: float | None = MOST_WORK,
) -> SMCPosterior:
    """Temper particles from the prior to the posterior with the moves of `SparseNUTS`.

    Parameters
    ----------
    model, X, y, n_jobs, seed, progress, model_kwargs, max_work
        As for `fit_mcmc`.
    n_particles : int, optional
        In each run, rounded up to a multiple of 32. By default 4,096 on a tiny problem, falling
        to 256 on a large one.
    n_runs : int
        Independent runs, at least 2, whose spread gives the standard error.

    Returns
    -------
    SMCPosterior
        With `log_evidence` and `log_evidence_se`, and `draws` whose leading axes are (`n_runs`,
        draw). Each run has a share of the draws in proportion to its evidence, and they stay in
        order, so a run with much evidence fills more than one row.

    Warns
    -----
    ConvergenceWarning
        If the standard error of the log evidence is above 0.5.

    Examples
    --------
    >>> from ssdl_ppl import SparseBNN
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(30, 2))
    >>> y = X[:, 0] + rng.normal(0, 0.5, 30)
    >>> model = SparseBNN(2, hidden=(), n_active=1, likelihood_power=0.9)
    >>> posterior = fit_smc(model, X, y, n_particles=512, n_runs=4, progress=False)
    >>> posterior.draws["mask"].shape, posterior.run_log_evidence.shape
    ((4, 512, 3), (4,))
    >>> posterior.feature_inclusion.round().tolist()
    [1.0, 0.0]
    """
    started = time.perf_counter()
    problem = Problem.observed(model, X, y, model_kwargs)
    structure = checked_structure(problem)
    refuse_if_too_large(work(problem.n_rows, structure.networks), max_work)
    affordable = _WORK_PER_STAGE / work(problem.n_rows, structure.networks)
    n_last_rounds = int(np.clip(affordable / 1000, 1, 12)) if n_particles is None else 1
    n_particles = int(np.clip(affordable, 256, 4096)) if n_particles is None else n_particles
    n_parents = -(-limits.effort("n_particles", n_particles, "steps") // _CHAIN_LENGTH)
    rng = np.random.default_rng(checks.whole_number("seed", seed, minimum=0))
    streams = rng.spawn(limits.effort("n_runs", n_runs, "runs", 2))
    refuse_an_active_share(structure.networks, "fit_smc")
    density = JointDensity.of(jax.device_put(problem), structure)
    with progress_bar("Tempering", n_runs, show=progress) as advance:
        runs = run_all(partial(_run, density, n_parents, n_last_rounds, advance), streams, n_jobs)

    points, latents = _pooled_by_evidence(runs, rng)
    draws = as_sites(structure, points.active, latents, rng)
    seconds = time.perf_counter() - started
    report = EvidenceReport(np.array([run.log_evidence for run in runs]))
    source = StoredDraws(structure, draws)
    posterior = SMCPosterior(FitContext.of(problem).at_fit(X), source, report, seed, seconds)
    if message := posterior.convergence_problem():
        warn(message, ConvergenceWarning)
    return posterior


type _Particles = tuple[Point, Mapping[str, Array]]
"""Points, and their other latents on the model's scale."""


def _pooled_by_evidence(
    runs: list[Tempered[_Particles]], rng: np.random.Generator
) -> tuple[Point, Sites]:
    """Resample across the runs: one that missed a mode has less evidence, and must count less."""
    shape = (len(runs), len(runs[0].particles[0].log_likelihood))
    weights = softmax(np.repeat([run.log_evidence for run in runs], shape[1]))
    chosen = systematic(weights, len(weights), rng).reshape(shape)
    return jax.tree.map(lambda *x: np.concatenate(x)[chosen], *(run.particles for run in runs))


def _run(
    density: JointDensity,
    n_parents: int,
    n_last_rounds: int,
    advance: Advance,
    rng: np.random.Generator,
) -> Tempered[_Particles]:
    def joined(parts: list[_Particles]) -> _Particles:
        return jax.tree.map(lambda *x: np.concatenate(x), *jax.device_get(parts))

    def seeds() -> list[int]:
        return rng.integers(2**31, size=n_parents).tolist()

    starts = [_from_prior(density, seed) for seed in seeds()]
    tuning = starts[0][1]

    def grow(parents: _Particles, beta: float) -> _Particles:
        nonlocal tuning
        chains = []
        for i, seed in enumerate(seeds()):
            parent = jax.tree.map(lambda x, at=i: x[at], parents[0])
            chain, tuning = _descendants(density, parent, beta, tuning, seed)
            chains.append(chain)
        return joined(chains)

    first = joined([particles for particles, _ in starts])
    tempered = temper(
        first, lambda particles: particles[0].log_likelihood, grow, n_parents, rng, advance
    )
    # The chains run on at the posterior, so that the draws forget the last resampling.
    rounds, length = [tempered.particles], _CHAIN_LENGTH
    for _ in range(n_last_rounds):
        ends = jax.tree.map(lambda x: x[length - 1 :: length], rounds[-1])
        rounds.append(grow(ends, 1.0))
    return tempered._replace(particles=joined(rounds[1:]))


@jit_loop
@full_precision()
def _from_prior(density: JointDensity, seed: int) -> tuple[_Particles, Tuning]:
    keys = jax.random.split(jax.random.key(seed), _CHAIN_LENGTH)
    points = jax.vmap(density.prior_draw)(keys)
    tuning = first_tuning(density, jax.tree.map(lambda x: x[0], points))
    return (points, jax.vmap(density.latents)(points)), tuning


@jit_loop
@full_precision()
def _descendants(
    density: JointDensity, parent: Point, beta: jax.Array, tuning: Tuning, seed: int
) -> tuple[_Particles, Tuning]:
    """A chain under fixed tuning, and the tuning for the next chain."""
    max_depth = KernelOptions().depth(density) - 1

    def step(point: Point, key: jax.Array) -> tuple[Point, tuple[_Particles, Report]]:
        point, report, _ = kernel.transition(density, point, beta, tuning, key, max_depth)
        return point, ((point, density.latents(point)), report)

    keys = jax.random.split(jax.random.key(seed), _CHAIN_LENGTH)
    particles, reports = lax.scan(step, parent, keys)[1]
    mean_report = jax.tree.map(lambda x: jnp.mean(x, axis=0), reports)
    return particles, adapted(tuning, mean_report, kernel.USUAL_ACCEPT, 0.4)

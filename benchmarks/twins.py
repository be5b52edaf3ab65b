"""Each job that the package can do in two ways, beside the one that could replace it.

python benchmarks/twins.py

Each job is timed twice: first with any compiling, and then again.
"""

import time
from functools import partial
from itertools import count
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.flatten_util import ravel_pytree
from jax.scipy.stats import norm
from numpyro.infer import MCMC

from ssdl_ppl import InputGates, SparseBNN, SparseBNNRegressor, SparseNUTS, fit_mcmc
from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl.distributions import ConditionalBernoulli
from ssdl_ppl.distributions.fitted_mask import FittedMask
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.mcmc.langevin.any_model import AnyModel
from ssdl_ppl.mcmc.langevin.density import Density
from ssdl_ppl.mcmc.langevin.dynamics import travel
from ssdl_ppl.mcmc.langevin.sites import prior_values
from ssdl_ppl.mcmc.langevin.table import Table
from ssdl_ppl.mcmc.tempered.density import JointDensity
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.pac_bayes.gaussian_guide import Gaussian, Rows
from ssdl_ppl.posterior import predictive
from ssdl_ppl.svi.rewiring.linearised import LeastSquares
from ssdl_ppl.tables import cells as cell_tables
from ssdl_ppl.tables import numbers

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1000, 10))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + RNG.normal(0, 0.3, len(X))


def mask_law():
    """The marginals, the entropy and 1,000 draws of a fitted mask, at T = 1,441 and S = 150."""
    logits = RNG.normal(-12, 4, 1441) + 24 * (np.arange(1441) < 140)

    def in_jax():
        law = ConditionalBernoulli(logits, 150)
        return law.mean, law.entropy(), law.sample(jax.random.key(0), (1000,))

    return lambda: FittedMask(logits, 150).draw(RNG, 1000), in_jax


def rewiring_jacobian():
    """100 Jacobians in the live coefficients of a 32-32 network, which differ every time."""
    shape = Architecture(10, (32, 32))
    problem = LeastSquares(shape, X.T.copy(), Y, 1.0, 0.3, 1.0, np.inf)
    size = shape.n_coefficients
    thetas = RNG.normal(size=(100, size)) * (RNG.random((100, size)) < 0.15)
    # The whole Jacobian has one shape, and so compiles once.
    whole = jax.jit(jax.vmap(jax.grad(lambda t, row: shape.forward(t, row[None])[0]), (None, 0)))
    return (
        lambda: [problem.at(theta).jacobian.shape for theta in thetas],
        lambda: [np.asarray(whole(theta, X))[:, theta != 0].shape for theta in thetas],
    )


def linear_risk():
    """200 gradients of a Gaussian guide's hinge risk on each of two new sizes of table."""
    guide, signs, sizes = Gaussian(np.ones(10), np.ones(10)), np.sign(Y), count(800)

    @jax.jit
    @jax.value_and_grad
    def risk(guide, X, y):
        gap, sd = 1 - y * (X @ guide[0]), jnp.sqrt(X**2 @ guide[1] ** 2)
        return (gap * norm.cdf(gap / sd) + sd * norm.pdf(gap / sd)).mean()

    def job(gradient):
        for size in (next(sizes), next(sizes)):
            rows = Rows(X[:size], signs[:size])
            for _ in range(200):
                gradient(rows)

    return (
        lambda: job(lambda rows: guide.risk_and_gradient(rows, "hinge")),
        lambda: job(lambda rows: jax.device_get(risk((guide.mean, guide.scale), rows.X, rows.y))),
    )


def _langevin(data):
    """The density of a gated 16-16 network with an additive path."""
    model = SparseBNN(
        10, (16, 16), active_share=0.5, likelihood_power=0.99, gates=InputGates(), n_terms=6
    )
    problem = Problem.observed(model, X, Y, None)
    structure = problem.structure()
    if data is Table:
        density = Density.of(structure, Table.of(model, X, Y, problem.row_arguments, len(X)))
    else:
        density = Density.of(structure, AnyModel(JointDensity.of(problem, structure)))
    values, unravel = ravel_pytree(prior_values(structure, jax.random.key(0)))

    def value_and_slopes(values):
        value, slopes = density.value_and_slopes(unravel(values))
        return value, ravel_pytree(slopes)[0]

    return value_and_slopes, values, jnp.full_like(values, len(values) ** -0.5)


def _travelling(data):
    value_and_slopes, values, direction = _langevin(data)
    run = jit_loop(lambda x: travel(value_and_slopes, x, direction, 0 * x, 0 * x + 1e-3, 5000))
    return lambda: run(values)


def table_layout():
    """5,000 Langevin steps, on a laid-out table and by running the model."""
    return _travelling(Table), _travelling(AnyModel)


def integrator():
    """5,000 Langevin steps, by our integrator and by BlackJAX's."""
    from blackjax.mcmc.integrators import IntegratorState, isokinetic_velocity_verlet

    value_and_slopes, values, direction = _langevin(Table)

    @jax.custom_vjp
    def log_density(x):
        return value_and_slopes(x)[0]

    log_density.defvjp(value_and_slopes, lambda slopes, weight: (weight * slopes,))
    step = isokinetic_velocity_verlet(log_density, 1.0)

    @jit_loop
    def run(x):
        state = IntegratorState(x, direction, *value_and_slopes(x))
        return jax.lax.scan(lambda own, _: step(own, 1e-3 * len(x) ** 0.5), state, length=5000)

    return _travelling(Table), lambda: run(values)


def training_noise():
    """128 × 32 normals for each of 6,000 steps."""

    def job(draw):
        run = jax.jit(lambda keys: jax.lax.map(lambda key: draw(key, (128, 32)).sum(), keys))
        keys = jax.random.split(jax.random.key(0), 6000)
        return lambda: run(keys)

    return job(lambda key, shape: Noise(key).nearly_normal(shape)), job(jax.random.normal)


def long_table():
    """Intervals for 100,000 rows"""
    fit = SparseBNNRegressor(n_members=4, random_state=0).fit(X, Y)
    job = partial(fit.predict_interval, RNG.normal(size=(100_000, 10)).clip(-2, 2))
    return job, mock.patch.object(predictive, "_LONG_TABLE", np.inf)(job)


def plain_numbers():
    """Ten columns of 100,000 numbers, from text"""
    cells = pd.DataFrame(RNG.normal(size=(100_000, 10))).round(4).astype("string[pyarrow]")

    def job(*_):
        table = cell_tables.Table("numbers", cells.add_prefix("x"))
        return [table.read(name) for name in table.cells]

    return job, mock.patch.object(numbers, "plain_numbers", return_value=None)(job)


def chain_driver():
    """Four tempered chains of 1,000 transitions"""
    model, rows = SparseBNN(10, (2,), 4, likelihood_power=0.9), (X[:100], Y[:100])

    def numpyros():
        mcmc = MCMC(SparseNUTS(model), num_warmup=500, num_samples=500, num_chains=4, **quiet)
        mcmc.run(jax.random.key(0), *rows)
        return mcmc.get_samples()

    quiet = {"chain_method": "sequential", "progress_bar": False}
    return lambda: fit_mcmc(model, *rows, n_draws=500, progress=False).draws, numpyros


def seconds(job) -> str:
    started = time.perf_counter()
    jax.block_until_ready(job())
    return f"{time.perf_counter() - started:.2g}"


def main() -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    print("| Job | The twin, first and again | The alternative, first and again |")
    for case in (
        mask_law,
        rewiring_jacobian,
        linear_risk,
        table_layout,
        integrator,
        training_noise,
        long_table,
        plain_numbers,
        chain_driver,
    ):
        times = (f"{seconds(job)} s, {seconds(job)} s" for job in case())
        print("|", " | ".join([case.__doc__, *times]), "|", flush=True)


if __name__ == "__main__":
    main()

"""What is read off one run of a model, at one draw of its sites."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp

from ssdl_ppl._runtime.compiling import handler_lock
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Array, Sites
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior.row_terms import by_row, likelihood_sites, target_site

type Quantity = Callable[[Problem, Mapping[str, Array]], jax.Array]
"""A function of the model with its data, and of one draw of the sites."""

SEED_ENTRY = "__seed__"
"""Beside the sites, the seed that `replicate_of` draws with."""


def outputs_of(problem: Problem, sites: Mapping[str, Array]) -> jax.Array:
    trace, outputs = problem.trace(sites)
    if "f" not in trace and len(outputs) > 1:
        raise InputError("A model with several networks must name its output in a site 'f'.")
    return trace["f"]["value"] if "f" in trace else outputs[0]


def deterministic_of(problem: Problem, sites: Mapping[str, Array]) -> dict[str, jax.Array]:
    """The model's deterministic sites but f."""
    trace = problem.trace(sites)[0]
    return {n: x["value"] for n, x in trace.items() if x["type"] == "deterministic" and n != "f"}


def log_likelihood_of(problem: Problem, sites: Mapping[str, Array]) -> jax.Array:
    """Each row's untempered log-likelihood."""
    return _row_sums(problem, sites, tempered=False)


def tempered_log_likelihood_of(problem: Problem, sites: Mapping[str, Array]) -> jax.Array:
    """What each row adds to the log posterior. Its sites may differ in their powers."""
    return _row_sums(problem, sites, tempered=True)


def _row_sums(problem: Problem, sites: Mapping[str, Array], *, tempered: bool) -> jax.Array:
    parts = likelihood_sites(problem, sites)
    return jnp.stack([by_row(site, problem.n_rows, tempered=tempered) for site in parts]).sum(0)


def powers_of(problem: Problem, sites: Mapping[str, Array]) -> jax.Array:
    """The power that each row's likelihood is raised to."""
    scale = target_site(problem.trace(sites)[0])["scale"]
    return jnp.broadcast_to(1.0 if scale is None else scale, (problem.n_rows,))


def replicate_of(problem: Problem, sites: Mapping[str, Array]) -> jax.Array:
    """A new draw of y."""
    law = target_site(problem.trace(sites)[0])["fn"]
    y = problem.targets
    rows = law.expand(jnp.broadcast_shapes(law.batch_shape, y.shape[: y.ndim - law.event_dim]))
    return rows.sample(jax.random.key(sites[SEED_ENTRY]))


@jax.jit(static_argnums=0)
@full_precision()
def at_each_draw[T](
    quantity: Callable[[Problem, Mapping[str, Array]], T],
    problem: Problem,
    params: dict[str, Array],
    sites: Sites,
) -> T:
    with handler_lock:
        return jax.lax.map(lambda draw: quantity(problem, params | draw), sites)

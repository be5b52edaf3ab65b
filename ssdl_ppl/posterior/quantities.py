"""What is read off one run of a model, at one draw of its sites."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import Unit

from ssdl_ppl._runtime.compiling import handler_lock
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Array, Sites
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.problem import Problem

type Quantity = Callable[[Problem, Mapping[str, Array]], jax.Array]
"""A function of the model with its data, and of one draw of the sites."""

SEED_ENTRY = "__seed__"
"""Beside the sites, the seed that `replicate_of` draws with."""


def outputs_of(problem: Problem, sites: Mapping[str, Array]) -> jax.Array:
    trace, outputs = problem.trace(sites)
    if "f" not in trace and len(outputs) > 1:
        raise InputError("A model with several networks must name its output in a site 'f'.")
    return trace["f"]["value"] if "f" in trace else outputs[0]


def log_likelihood_of(problem: Problem, sites: Mapping[str, Array]) -> jax.Array:
    """Each row's untempered log-likelihood."""
    site = _target_site(problem, sites)
    return site["fn"].log_prob(site["value"]).reshape(problem.n_rows, -1).sum(-1)


def powers_of(problem: Problem, sites: Mapping[str, Array]) -> jax.Array:
    """The power that each row's likelihood is raised to."""
    scale = _target_site(problem, sites)["scale"]
    return jnp.broadcast_to(1.0 if scale is None else scale, (problem.n_rows,))


def replicate_of(problem: Problem, sites: Mapping[str, Array]) -> jax.Array:
    """A new draw of y."""
    law = _target_site(problem, sites)["fn"]
    y = problem.targets
    rows = law.expand(jnp.broadcast_shapes(law.batch_shape, y.shape[: y.ndim - law.event_dim]))
    return rows.sample(jax.random.key(sites[SEED_ENTRY]))


def _target_site(problem: Problem, sites: Mapping[str, Array]) -> dict[str, Any]:
    trace = problem.trace(sites)[0].values()
    # A `factor` is an observed site too, but it is no law of the target.
    observed = [
        s
        for s in trace
        if s["type"] == "sample" and s["is_observed"] and not isinstance(s["fn"], Unit)
    ]
    if not observed:
        raise InputError(
            "The model has a loss or a factor in a likelihood's place, so no predictive density. "
            "Score its sample_outputs with that loss."
        )
    named_y = [site for site in observed if site["name"] == "y"]
    if len(named_y or observed) != 1:
        raise InputError("The model must observe its target in one site, or in a site named 'y'.")
    return (named_y or observed)[0]


@jax.jit(static_argnums=0)
@full_precision()
def at_each_draw(
    quantity: Quantity,
    problem: Problem,
    params: dict[str, Array],
    sites: Sites,
) -> jax.Array:
    with handler_lock:
        return jax.lax.map(lambda draw: quantity(problem, params | draw), sites)

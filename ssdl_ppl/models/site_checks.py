"""Refusals of what NumPyro and JAX would let pass: a fixed site, or a group that has no effect."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import jax
import numpy as np
from jax.experimental import checkify
from numpyro import handlers

from ssdl_ppl._runtime.compiling import handler_lock
from ssdl_ppl._runtime.types import Array, Message
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.own_code import filled
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.structure import Structure, fixed_value

_FOR_NEW_GROUPS = (
    "To predict for new groups, fit with a plate that has room for them: a group without rows "
    "keeps its prior."
)
_FAR_BELOW = -(2**30)
"""An index that is still negative after JAX has added the length of its axis."""


def checked_structure(problem: Problem) -> Structure:
    """The structure of a problem that is about to be fitted."""
    structure = problem.structure()
    with handler_lock:
        fixed = [name for name in structure.site_names if fixed_value(name) is not None]
    if fixed:
        raise InputError(
            f"A handler around this call fixes the site {fixed[0]!r}, which a fitter cannot obey. "
            "Put the handler on the model."
        )
    check_reach(problem, structure, {})
    return structure


def check_reach(
    problem: Problem, structure: Structure, params: Mapping[str, Array], labels: Iterable[str] = ()
) -> None:
    """Refuse a site that outgrows `structure`, and an index past an end, which JAX would clamp.

    `labels` names the arrays in which a negative index is no count from the end.
    """
    if isinstance(problem.model, SparseBNN):
        return
    sites = {**params} | {latent.name: latent.typical for latent in structure.latents}
    for network in structure.networks:
        sites |= network.sites_of(np.zeros(network.n_coefficients))  # type: ignore[arg-type]
    refuse_if_past_an_end(_index_error_of(problem, sites))
    for name in labels:
        if (values := problem.arrays[name]).dtype.kind == "i" and (values < 0).any():
            moved = {name: np.where(values < 0, _FAR_BELOW, values.astype(int))}
            error = _index_error_of(replace(problem, arrays=problem.arrays | moved), sites)
            if error is not None and error.get():
                raise InputError(
                    f"{name} holds the index {values.min()}, which would count from the last "
                    f"group. {_FOR_NEW_GROUPS}"
                )


def refuse_if_past_an_end(error: checkify.Error | None) -> None:
    if error is not None and (text := error.get()):
        raise InputError(f"The model has an {text.strip().rstrip('.')}. {_FOR_NEW_GROUPS}")


@jax.jit
def _index_error_of(problem: Problem, sites: Mapping[str, Array]) -> checkify.Error | None:
    return index_error(problem.trace, sites)


def index_error(
    run: Callable[[Mapping[str, Array]], object], sites: Mapping[str, Array]
) -> checkify.Error | None:
    """JAX's verdict on the indices of `run(sites)`. A site larger than its value is refused."""

    def stand_in(site: Message) -> jax.Array | None:
        if site["type"] != "sample" or site["is_observed"]:
            return None
        if site["name"] not in sites:
            return filled(site, 0)
        wanted, fitted = site["fn"].shape(site["kwargs"]["sample_shape"]), site["value"].shape
        if any(new > old for new, old in zip(wanted, fitted, strict=False)):
            raise InputError(
                f"The site {site['name']!r} was fitted with the shape {fitted}, but here it has "
                f"{wanted}. {_FOR_NEW_GROUPS}"
            )
        return None

    def checked(values: Mapping[str, Array]) -> None:
        with handler_lock, handlers.block(), handlers.substitute(substitute_fn=stand_in):
            run(values)

    try:
        return checkify.checkify(checked, checkify.index_checks)(sites)[0]
    except ValueError as error:
        if "checkify" not in str(error).lower():
            raise
        return None  # It cannot follow a vectorised `while_loop`, as an ODE solver may have.

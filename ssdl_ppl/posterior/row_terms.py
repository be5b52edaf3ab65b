"""Which of a model's observed sites make up the likelihood of each row's target."""

from collections.abc import Mapping
from dataclasses import replace

import jax
from numpyro.distributions import Distribution, MaskedDistribution

from ssdl_ppl._runtime.types import Array, Message
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.problem import Problem, Trace
from ssdl_ppl.models.structure import is_factor

_PRIOR_SUFFIX = "prior"
"""A factor so named is no part of the likelihood, even if it reads the rows."""


def target_site(trace: Trace) -> Message:
    """The site with the law of y."""
    laws = [site for site in _observed(trace) if not is_factor(site)]
    if not laws:
        raise InputError(
            "The model has a loss or a factor in a likelihood's place, so no predictive density. "
            "Score its sample_outputs with that loss."
        )
    named_y = [site for site in laws if site["name"] == "y"]
    if len(named_y or laws) != 1:
        raise InputError("The model must observe its target in one site, or in a site named 'y'.")
    return (named_y or laws)[0]


def likelihood_sites(problem: Problem, sites: Mapping[str, Array]) -> list[Message]:
    """The target's site and those that complete it, as a term for censored rows does."""
    trace = problem.trace(sites)[0]
    target = target_site(trace)

    def completes_target(site: Message) -> bool:
        if not is_factor(site):
            # Another outcome, unless masks share the rows out between the two.
            return _is_masked(target["fn"]) and _is_masked(site["fn"])
        if site["name"].endswith(_PRIOR_SUFFIX):
            return False
        shared = set(site["cond_indep_stack"]) & set(target["cond_indep_stack"])
        is_in_rows = any(plate.size == problem.n_rows for plate in shared)
        return is_in_rows or _reads_rows(problem, sites, site["name"])

    return [site for site in _observed(trace) if site is target or completes_target(site)]


def by_row(site: Message, n_rows: int, *, tempered: bool) -> jax.Array:
    """A site's log density, with one entry for each row."""
    terms = site["fn"].log_prob(site["value"])
    if tempered and site["scale"] is not None:
        terms = site["scale"] * terms
    if terms.shape[:1] != (n_rows,) and terms.shape != (1, n_rows):
        remedy = "Give it an entry for each row, on its first axis."
        if is_factor(site):
            remedy += f" If it is a prior's term, end its name in {_PRIOR_SUFFIX!r}."
        raise InputError(
            f"The site {site['name']!r} depends on the data, but its log density has shape "
            f"{terms.shape}, so it cannot be shared out among the {n_rows} rows. {remedy}"
        )
    return terms.reshape(n_rows, -1).sum(-1)


def _observed(trace: Trace) -> list[Message]:
    return [site for site in trace.values() if site["type"] == "sample" and site["is_observed"]]


def _is_masked(law: Distribution | None) -> bool:
    """Plates and `to_event` wrap a law, in any order with its mask."""
    if law is None or isinstance(law, MaskedDistribution):
        return law is not None
    return _is_masked(getattr(law, "base_dist", None))


def _reads_rows(problem: Problem, sites: Mapping[str, Array], name: str) -> bool:
    """Whether a site depends on X, y or another array of the rows. A prior's term does not."""

    def log_density(X: Array, y: Array, arrays: dict[str, Array]) -> jax.Array:
        rows = replace(problem, X=X, y=y, arrays=problem.arrays | arrays)  # type: ignore[arg-type]
        site = rows.trace(sites)[0][name]
        return site["fn"].log_prob(site["value"])

    data = (*problem.args, {key: problem.arrays[key] for key in problem.row_arrays})
    try:
        # `vmap` refuses `out_axes=None` just when the result depends on what is mapped.
        jax.eval_shape(jax.vmap(log_density, out_axes=None), *jax.tree.map(lambda x: x[None], data))
    except ValueError:
        return True
    return False

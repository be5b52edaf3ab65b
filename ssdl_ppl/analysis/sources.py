"""Reading draws of f from whatever a user has: a posterior, an `MCMC`, a tree or an array."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from numpyro.infer import MCMC
from scipy.special import softmax

from ssdl_ppl._runtime import checks, private_apis
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.analysis.function_draws import FunctionDraws
from ssdl_ppl.analysis.stock_mcmc import of_mcmc
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.columns import Names, in_order, names_of
from ssdl_ppl.posterior.identity import Identity
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.quantities import outputs_of
from ssdl_ppl.posterior.stored_draws import pooled, thinned

type Fit = Posterior | MCMC | xr.DataTree | ArrayLike
"""Anything that gives draws of f."""

N_DRAWS = 8000
"""The default. Independent draws then give a mean to about a hundredth of an sd."""

_FEWEST_DRAWS = 4
"""In each chain. ArviZ has no ESS for fewer."""
_NOT_COMPARED = {"row", "coefficient", "layer", "feature", "input"}
"""Dimensions of `Posterior.to_arviz`. Weights are not identified, and inclusion has its table."""

_INPUTS_OF = {
    "posterior": "constant_data",
    "posterior_predictive": "constant_data",
    "predictions": "predictions_constant_data",
}
"""ArviZ's groups that may hold f, and the group with the rows of each."""


def draws_of(
    fit: Fit,
    name: str,
    X: TableLike,
    n_draws: int = N_DRAWS,
    seed: int = 0,
    model_kwargs: Mapping[str, object] | None = None,
) -> FunctionDraws:
    """At most about `n_draws` draws at the rows of X. `name` is the fit's in error messages."""
    n_draws = checks.whole_number("n_draws", n_draws, minimum=_FEWEST_DRAWS)
    if len(np.shape(X := checks.as_pandas(X))) != 2 or not len(X):
        raise InputError(f"X must have shape (rows, features), not {np.shape(X)}.")
    given, X = names_of(X), in_order(X, _columns_of(fit, X))
    if isinstance(fit, Posterior):
        draws = _of_posterior(fit, X, n_draws, seed, model_kwargs)
    elif isinstance(fit, MCMC):
        draws = of_mcmc(fit, name, X, n_draws, model_kwargs)
    elif isinstance(fit, xr.DataTree):
        draws = _of_tree(fit, name, X, n_draws)
    elif isinstance(fit, list) or hasattr(fit, "shape"):
        draws = FunctionDraws(_as_chains(fit, name, len(X), n_draws), "array")
    else:
        raise InputError(
            f"{name} must be a result of a fitter or as_posterior, a NumPyro MCMC, a DataTree with "
            f"f, or an array of draws of f, not {type(fit).__name__}."
            + " Pass its to_arviz(X)."
            * hasattr(fit, "to_arviz")
        )
    if draws.dependence == "chains" and draws.f.shape[1] < _FEWEST_DRAWS:
        raise InputError(
            f"{name} gives {draws.f.shape[1]} draw(s) a chain, and {_FEWEST_DRAWS} are needed."
        )
    if draws.inclusion is None or names_of(X) == given or len(draws.inclusion) != np.shape(X)[1]:
        return draws
    inclusion = pd.Series(draws.inclusion, names_of(X)).reindex(given)
    return replace(draws, inclusion=inclusion.to_numpy())


def _columns_of(fit: Fit, X: TableLike) -> Names:
    """The names of the table that it was fitted to."""
    if isinstance(fit, Posterior):
        return fit.context.columns
    names = None
    if isinstance(fit, MCMC):
        args, kwargs = private_apis.mcmc_arguments(fit) or ((), {})
        names = next(filter(None, map(names_of, (*args, *kwargs.values()))), None)
    elif isinstance(fit, xr.DataTree) and "posterior" in fit.children:
        names = tuple(map(str, np.asarray(fit["posterior"].coords.get("feature", []))))
    # These may be another table's, or made up for an array.
    return names if names and set(names) <= set(names_of(X) or ()) else None


def _of_posterior(
    posterior: Posterior,
    X: TableLike,
    n_draws: int,
    seed: int,
    model_kwargs: Mapping[str, object] | None,
) -> FunctionDraws:
    n_chains, problem = posterior.source.n_chains, posterior.problem(X, None, model_kwargs)
    sites, stats = posterior.chains(max(-(-n_draws // n_chains), _FEWEST_DRAWS), seed)
    f = posterior.source.evaluate(outputs_of, problem, pooled(sites))
    others, structure = pooled(sites) | posterior.free_of_data(pooled(sites)), posterior.structure
    inclusion = None
    with suppress(InputError):  # Networks with different inputs have none.
        inclusion = posterior.feature_inclusion
    weights = softmax(getattr(posterior, "run_log_evidence", np.zeros(n_chains)))
    is_chain = bool(stats) or n_chains > 1
    return FunctionDraws(
        f.reshape(n_chains, len(f) // n_chains, problem.n_rows, -1),
        posterior.label,
        "runs" if posterior.kind == "smc" else "chains" if is_chain else "none",
        posterior.identity(),
        inclusion,
        n_active=sum(network.n_active for network in posterior.structure.networks),
        seed=posterior.seed,
        seconds=posterior.seconds,
        elbo=getattr(posterior, "elbo", math.nan),
        elbo_se=getattr(posterior, "elbo_se", math.nan),
        log_evidence=getattr(posterior, "log_evidence", math.nan),
        log_evidence_se=getattr(posterior, "log_evidence_se", math.nan),
        verdict=posterior.convergence_problem() or "",
        n_effective_runs=float(1 / (weights @ weights)),
        sites={name: x for name, x in others.items() if name not in structure.network_sites},
        known_rhat=getattr(posterior.report, "max_rhat", math.nan),
    )


def _as_chains(values: object, name: str, n_rows: int, n_draws: int) -> np.ndarray:
    """(chains, draws, rows, outputs), from an array that may lack the first axis or the last."""
    has_chains = None
    drawn = [dim for dim in ("chain", "draw", "sample") if dim in getattr(values, "dims", ())]
    if isinstance(values, xr.DataArray) and drawn:
        values, has_chains = values.transpose(*drawn, ...), len(drawn) == 2
    f = checks.finite_array(name, values)
    shape = f.shape
    if has_chains is None:
        has_chains = f.ndim == 4 or shape[2:] == (n_rows,)
    f = f if has_chains else f[None]
    if f.ndim not in (3, 4) or f.shape[2] != n_rows or not f.size:
        raise InputError(
            f"{name} must have draws of f at X's {n_rows} rows, of shape (draws, {n_rows}) or "
            f"(chains, draws, {n_rows}), not {shape}."
        )
    f = f[:, thinned(f.shape[1], max(-(-n_draws // len(f)), _FEWEST_DRAWS))]
    return f.reshape(*f.shape[:3], -1).astype(float)


def _of_tree(tree: xr.DataTree, name: str, X: TableLike, n_draws: int) -> FunctionDraws:
    group, f = _find_f(tree, name, X, n_draws)
    identity = Identity(float(group.attrs.get("likelihood_power", math.nan)))
    if "identity" in group.attrs:
        identity = Identity(**json.loads(group.attrs["identity"]))
    draws = FunctionDraws(f, str(group.attrs.get("method", "DataTree")), identity=identity)
    if "posterior" in tree.children:
        draws = replace(draws, sites=_other_variables(tree.children["posterior"], n_draws))
    if "included" in group and group["included"].dims == ("chain", "draw", "feature"):
        draws = replace(draws, inclusion=np.asarray(group["included"]).mean((0, 1)))
    if "sample_stats" in tree.children and "diverging" in tree["sample_stats"]:
        draws = replace(draws, divergent_share=np.asarray(tree["sample_stats/diverging"]).mean())
    return draws


def _other_variables(group: xr.DataTree, n_draws: int) -> dict[str, np.ndarray]:
    """Without those that run along the rows, or are a network's."""
    found = {}
    for name, values in group.data_vars.items():
        dims = [str(dim).rpartition("_")[2] for dim in values.dims]
        if (
            dims[:2] == ["chain", "draw"]
            and name not in ("f", "member")
            and not _NOT_COMPARED & {*dims}
        ):
            draws = np.asarray(values).reshape(-1, *values.shape[2:])
            found[str(name)] = draws[thinned(len(draws), n_draws)]
    return found


def _find_f(
    tree: xr.DataTree, name: str, X: TableLike, n_draws: int
) -> tuple[xr.DataTree, np.ndarray]:
    """The group whose f is at the rows of X, and that f."""
    groups = {key: tree.children[key] for key in _INPUTS_OF if key in tree.children} or {"": tree}
    found, refusal = [], InputError(f"{name} has no variable f in the groups {list(_INPUTS_OF)}.")
    for key, group in groups.items():
        if "f" not in group.data_vars:
            continue
        try:
            f = _as_chains(group["f"], name, np.shape(X)[0], n_draws)
            _check_rows(tree.children.get(_INPUTS_OF.get(key, "")), name, X)
        except InputError as error:
            refusal = error
        else:
            found.append((group, f))
    if not found:
        raise refusal
    first = found[0][1]
    if any(f.shape != first.shape or not np.allclose(f, first, 1e-4, 1e-4) for _, f in found):
        raise InputError(
            f"{name} has a different f in each of {[group.name for group, _ in found]}. Pass the "
            "one at X's rows, as in tree['predictions']['f']."
        )
    return found[0]


def _check_rows(inputs: xr.DataTree | None, name: str, X: TableLike) -> None:
    """Where the tree has its rows as numbers in X's shape, they must be X's."""
    if inputs is None or "X" not in inputs.data_vars or inputs["X"].shape != np.shape(X):
        return
    try:
        given = checks.inputs(X)
    except InputError:  # An estimator's table, with text or gaps.
        return
    if not np.allclose(np.asarray(inputs["X"]), given, rtol=1e-5, atol=1e-6):
        raise InputError(f"{name} has f at other rows than X's. Export it at X, with to_arviz(X).")

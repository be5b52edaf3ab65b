"""Draws as an ArviZ tree."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ssdl_ppl._runtime.types import Array, Sites
from ssdl_ppl._version import __version__
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.columns import Names
from ssdl_ppl.models.network import Network
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior.context import FitContext
from ssdl_ppl.posterior.identity import Identity
from ssdl_ppl.posterior.quantities import (
    SEED_ENTRY,
    Quantity,
    log_likelihood_of,
    outputs_of,
    replicate_of,
)
from ssdl_ppl.posterior.source import DrawSource
from ssdl_ppl.posterior.stored_draws import pooled

if TYPE_CHECKING:
    from xarray import DataTree

_DRAWN = ("chain", "draw")
_MOST_NAMED_COLUMNS = 100
"""Of X, that are also variables of their own. Thousands would make a tree slow."""
_TAKEN_NAMES = {*_DRAWN, "row", "output", "label", "feature", "X", "y", "f"}

type Variable = tuple[tuple[str, ...], Array]
"""The names of an array's dimensions, and the array."""


def tree_of(
    source: DrawSource,
    chains: tuple[Sites, Sites],
    problem: Problem,
    columns: Names,
    seed: int,
    context: FitContext,
    method: str,
    identity: Identity,
) -> "DataTree":
    """Of a posterior's `chains`, at the rows of `problem`."""
    draws, stats = chains
    shape = next(iter(draws.values())).shape[:2]
    sites = pooled(draws)
    sites[SEED_ENTRY] = np.random.default_rng(seed).integers(2**31, size=shape).ravel()
    features = list(columns or (f"x{j}" for j in range(problem.X.shape[1])))

    def per_row(quantity: Quantity, problem: Problem = problem) -> Variable:
        values = source.evaluate(quantity, problem, sites)
        dims = (*_DRAWN, "row", "output")[: values.ndim + 1]
        return dims, values.reshape(*shape, *values.shape[1:])

    variables = {"f": per_row(outputs_of)}
    coords: dict[str, ArrayLike] = {"feature": features}
    for network in source.structure.networks:
        included = network.connections(draws)
        own_variables, own_coords = _network_variables(network, draws, included, features)
        variables, coords = variables | own_variables, coords | own_coords
    for latent in source.structure.latents:
        plates = {dim + latent.batch_ndim: name for name, dim, _ in latent.plates}
        axes = range(draws[latent.name].ndim - 2)
        dims = tuple(plates.get(axis, f"{latent.name}_dim_{axis}") for axis in axes)
        variables[latent.name] = (_DRAWN + dims, draws[latent.name])

    for name, values in source.deterministic(problem, sites).items():
        dims = tuple(
            "row" if not axis and size == problem.n_rows else f"{name}_dim_{axis}"
            for axis, size in enumerate(values.shape[1:])
        )
        variables.setdefault(name, ((*_DRAWN, *dims), values.reshape(*shape, *values.shape[1:])))

    log_likelihood = replicates = None
    if source.structure.has_density and problem.y is not None:
        log_likelihood, replicates = per_row(log_likelihood_of), per_row(replicate_of)
    elif source.structure.has_density:
        # A replicate needs only the shape of y, and the site that observes it.
        blank = np.ones((problem.n_rows, *context.y_shape[1:]), context.y_dtype)
        replicates = per_row(replicate_of, replace(problem, y=blank))
    is_count = isinstance(problem.model, SparseBNN) and problem.model.likelihood.target == "count"
    if replicates is not None and is_count:  # ArviZ tells a discrete target by its dtype.
        replicates = replicates[0], np.asarray(replicates[1], int)
    return datatree(
        variables,
        coords,
        problem.X,
        problem.y,
        log_likelihood,
        replicates,
        method=method,
        likelihood_power=identity.likelihood_power,
        sample_stats=stats,
        identity=identity,
        event=problem.row_arguments.event if isinstance(problem.model, SparseBNN) else None,
    )


def datatree(
    variables: Mapping[str, Variable],
    coords: Mapping[str, ArrayLike],
    X: Array,
    y: Array | None,
    log_likelihood: Variable | None,
    replicates: Variable | None,
    *,
    method: str,
    likelihood_power: float,
    sample_stats: Sites | None = None,
    identity: Identity | None = None,
    event: Array | None = None,
) -> "DataTree":
    """The groups that ArviZ reads.

    `coords` names X's columns under "feature". A dimension without an entry is numbered.
    """
    import xarray as xr

    if y is None:  # `plot_lm` needs the group, so every y is there as a missing value.
        y = np.full(len(X) if replicates is None else replicates[1].shape[2:], np.nan)
    columns = _columns(np.asarray(X), np.asarray(coords["feature"]).tolist())
    groups = {"posterior": variables, "observed_data": {"y": (("row", "output")[: y.ndim], y)}}
    if event is not None:  # `plot_ppc_censored` looks for it under the target's name.
        columns["y"] = ("row",), np.asarray(event, int)
    groups["constant_data"] = columns | {"X": (("row", "feature"), X)}
    if log_likelihood is not None:
        groups["log_likelihood"] = {"y": log_likelihood}
    if replicates is not None:
        groups["posterior_predictive"] = {"y": replicates}
    if sample_stats:
        groups["sample_stats"] = {name: (_DRAWN, x) for name, x in sample_stats.items()}
    attrs = {
        "inference_library": "ssdl_ppl",
        "inference_library_version": __version__,
        "method": method,
        "likelihood_power": likelihood_power,
    }
    if identity is not None:
        attrs["identity"] = json.dumps(asdict(identity))

    def labelled(group: xr.Dataset) -> xr.Dataset:
        return group.assign_coords(
            {dim: coords.get(str(dim), np.arange(size)) for dim, size in group.sizes.items()}
        )

    return xr.DataTree.from_dict(
        {name: labelled(xr.Dataset(group, attrs=attrs)) for name, group in groups.items()}
    )


def _columns(X: np.ndarray, names: list[str]) -> dict[str, Variable]:
    """A variable for each input, as `plot_lm` needs. It plots the first, so constants go last."""
    order = np.argsort((X[0] == X).all(0), kind="stable")[:_MOST_NAMED_COLUMNS]

    def name(j: int) -> str:
        is_allowed = re.fullmatch(r"\w([^/]*[^/\s])?", names[j]) and names[j] not in _TAKEN_NAMES
        return names[j] if is_allowed else f"x{j}"  # netCDF restricts names.

    return {name(j): (("row",), X[:, j]) for j in order}


def _network_variables(
    network: Network, draws: dict[str, np.ndarray], included: np.ndarray, features: list[str]
) -> tuple[dict[str, Variable], dict[str, ArrayLike]]:
    """The sites along `coefficient`, and the same values as `weight` and `bias` by layer.

    Layers differ in shape, so those two are padded with zeros, which is what a missing weight is.
    """
    architecture, along = network.architecture, network.site("coefficient")
    takes_the_table = architecture.n_features == len(features)
    inputs = features if takes_the_table else [f"x{j}" for j in range(architecture.n_features)]
    units = [inputs] + [
        [f"h{i}_{j}" for j in range(width)] for i, width in enumerate(architecture.hidden, 1)
    ]
    units.append(
        ["f"] if architecture.n_outputs == 1 else [f"f{k}" for k in range(architecture.n_outputs)]
    )
    layer, source, destination = architecture.positions()
    terms = [f"{name} (term {m})" for m in range(architecture.n_terms) for name in inputs]
    named_sources = [*([*names, "bias"] for names in units[:-1]), terms]
    sources = [named_sources[i][j] for i, j in zip(layer, source, strict=True)]
    destinations = [[*units, units[-1]][i + 1][j] for i, j in zip(layer, destination, strict=True)]
    feature = "feature" if takes_the_table else network.site("input")
    coords: dict[str, ArrayLike] = {
        along: [f"{a} -> {b}" for a, b in zip(sources, destinations, strict=True)],
        network.site("layer"): np.arange(1, len(units)),
        feature: inputs,
    }
    roles = ["mask", "slab"] + ["unthresholded"] * bool(network.active_share)
    values = {role: draws[network.site(role)] for role in roles}
    values["theta"] = network.coefficients(draws)
    variables: dict[str, Variable] = {
        network.site(role): ((*_DRAWN, along), x) for role, x in values.items()
    }
    variables[network.site("included")] = ((*_DRAWN, feature), included.astype(np.int32))
    layers = architecture.layers(values["theta"])
    most_in, most_out = max(architecture.widths[:-1]), max(architecture.widths[1:])
    weight = np.zeros((*included.shape[:2], len(layers), most_in, most_out), np.float32)
    bias = np.zeros_like(weight[..., 0, :])
    for i, (weights, biases) in enumerate(layers):
        fan_in, fan_out = weights.shape[-2:]
        weight[:, :, i, :fan_in, :fan_out], bias[:, :, i, :fan_out] = weights, biases
    layer_dim, from_dim, to_dim = map(network.site, ("layer", "from", "to"))
    variables[network.site("weight")] = ((*_DRAWN, layer_dim, from_dim, to_dim), weight)
    variables[network.site("bias")] = ((*_DRAWN, layer_dim, to_dim), bias)
    return variables, coords

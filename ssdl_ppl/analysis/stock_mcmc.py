"""Draws of f from NumPyro's own `MCMC`, whose model is run again at the rows that are wanted."""

import inspect
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import MCMC

from ssdl_ppl._runtime import checks, private_apis
from ssdl_ppl._runtime.compiling import handler_lock
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Array, Message, Model, Sites, TableLike
from ssdl_ppl.analysis.function_draws import FunctionDraws
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.network import Network
from ssdl_ppl.models.problem import Problem, Trace
from ssdl_ppl.models.site_checks import index_error, refuse_if_past_an_end
from ssdl_ppl.posterior.context import FitContext
from ssdl_ppl.posterior.identity import Identity, settings_of
from ssdl_ppl.posterior.stored_draws import pooled, thinned

_REMEDY = "Compute f with numpyro.infer.Predictive, and pass that array."

type _Key = int | str
"""An argument's position or keyword."""


class _record_networks(handlers.Messenger):
    def __init__(self) -> None:
        self.calls: list[tuple[Network, jax.Array]] = []
        super().__init__()

    def postprocess_message(self, msg: Message) -> None:
        if msg["type"] == "sparse_network":
            self.calls.append((msg["fn"], msg["value"]))


@dataclass(frozen=True)
class _Call:
    """A model of any signature, with its arguments."""

    model: Model
    arguments: dict[_Key, object]

    def run(self, sites: Mapping[str, Array]) -> tuple[Trace, list[tuple[Network, jax.Array]]]:
        args = [x for key, x in self.arguments.items() if isinstance(key, int)]
        kwargs = {key: x for key, x in self.arguments.items() if isinstance(key, str)}
        networks = _record_networks()

        def stored(site: Message) -> Array | None:
            # A stored deterministic site belongs to the training rows.
            is_latent = site["type"] == "sample" and not site["is_observed"]
            return sites.get(site["name"]) if is_latent else None

        with (
            handler_lock,
            handlers.trace() as trace,
            handlers.seed(rng_seed=0),
            handlers.substitute(substitute_fn=stored),
            networks,
        ):
            self.model(*args, **kwargs)
        return trace, networks.calls

    def name(self, key: _Key) -> str:
        if isinstance(key, str):
            return key
        parameters = list(inspect.signature(_unwrapped(self.model)).parameters.values())
        is_named = key < len(parameters) and parameters[key].kind < inspect.Parameter.VAR_POSITIONAL
        return parameters[key].name if is_named else f"argument {key}"

    def with_values(self, values: Mapping[str, object]) -> Self:
        """Those of `values` that name one of its arguments replace it."""
        return replace(
            self, arguments={k: values.get(self.name(k), x) for k, x in self.arguments.items()}
        )


def of_mcmc(
    mcmc: MCMC, name: str, X: TableLike, n_draws: int, model_kwargs: Mapping[str, object] | None
) -> FunctionDraws:
    if (arguments := private_apis.mcmc_arguments(mcmc)) is None:
        raise InputError(f"{name} is an MCMC that has no draws. Call its run method first.")
    if (model := getattr(mcmc.sampler, "model", None)) is None:
        raise InputError(f"{name} is an MCMC without a model. Pass an array of draws of f.")
    every_draw = jax.device_get(mcmc.get_samples(group_by_chain=True))
    n_chains, length = next(iter(every_draw.values())).shape[:2]
    kept = thinned(length, -(-n_draws // n_chains))
    sites = pooled({site: values[:, kept] for site, values in every_draw.items()})

    call = _Call(model, dict(enumerate(arguments[0])) | arguments[1])
    trace, calls = call.run({site: values[0] for site, values in sites.items()})
    target, X = _target(trace), checks.inputs(X)
    y_key = _key_of_y(call, target)
    x_key = _key_of_x(call, y_key, X)
    if x_key is None:
        # The model holds its own rows, so the caller's word that they are X's has to do.
        at_rows = call.with_values(model_kwargs or {})
    else:
        at_rows = _at_rows(call, x_key, y_key, X, name, model_kwargs or {})
    f = _outputs(at_rows, target, sites, name)
    if f.shape[1:2] != (len(X),):
        raise InputError(
            f"The f of {name} has shape {f.shape[1:]}, but X has {len(X)} rows, and no argument of "
            f"its model takes inputs with {X.shape[1]} column(s). {_REMEDY}"
        )
    networks, fields = [network for network, _ in calls], mcmc.get_extra_fields()
    own = {"f", *(name for network in networks for name in network.sites)}
    diverging = fields.get("diverging", fields.get("hmc_state.diverging", 0))
    return FunctionDraws(
        checks.finite_array(f"The f of {name}", f).reshape(n_chains, len(kept), len(X), -1),
        type(mcmc.sampler).__name__,
        identity=_identity(call, x_key, y_key, target),
        inclusion=_inclusion(networks, pooled(every_draw)),
        n_active=sum(network.n_active for network in networks) or None,
        divergent_share=float(np.mean(diverging)),
        sites={name: values for name, values in sites.items() if name not in own},
    )


def _target(trace: Trace) -> Message | None:
    """The site that observes y."""
    observed = {
        name: site
        for name, site in trace.items()
        if site["type"] == "sample"
        and site["is_observed"]
        and not isinstance(site["fn"], dist.Unit)
        and not name.endswith("mask")
    }
    return next(iter(observed.values())) if len(observed) == 1 else observed.get("y")


def _shape(value: object) -> tuple[int, ...]:
    return np.shape(value) if isinstance(value, list) else getattr(value, "shape", ())


def _key_of_y(call: _Call, target: Message | None) -> _Key | None:
    arrays = {key: np.ravel(x) for key, x in call.arguments.items() if _shape(x)}  # type: ignore[call-overload]
    y = np.ravel(target["value"]) if target else np.zeros(0)
    named = [key for key in arrays if call.name(key).lower() == "y"]
    equal = (k for k, x in arrays.items() if x.shape == y.shape and np.allclose(x, y))
    return named[0] if named else next(equal, None)


def _key_of_x(call: _Call, y_key: _Key | None, X: np.ndarray) -> _Key | None:
    """The argument with X's columns: one that is named X, or else the first."""
    widths = {X.shape[1:], ()} if X.shape[1] == 1 else {X.shape[1:]}
    keys = [
        key
        for key, value in call.arguments.items()
        if key != y_key and _shape(value) and _shape(value)[1:] in widths
    ]
    return min(keys, key=lambda key: call.name(key).lower() != "x", default=None)


def _at_rows(
    call: _Call,
    x_key: _Key,
    y_key: _Key | None,
    X: np.ndarray,
    name: str,
    model_kwargs: Mapping[str, object],
) -> _Call:
    trained = np.asarray(call.arguments[x_key])
    X = X.reshape(len(X), *trained.shape[1:])
    if X.shape == trained.shape and np.array_equal(X.astype("f"), trained.astype("f")):
        return call.with_values(model_kwargs)
    for key, value in call.arguments.items():
        is_by_row = key not in (x_key, y_key) and _shape(value)[:1] == trained.shape[:1]
        if is_by_row and call.name(key) not in model_kwargs:
            raise InputError(
                f"{name} was run with a {call.name(key)!r} for each training row. Give that of X's "
                "rows in model_kwargs."
            )
    rows: dict[_Key, object] = {x_key: jax.numpy.asarray(X)}
    if y_key is not None:
        rows[y_key] = None
    return replace(call, arguments=call.arguments | rows).with_values(model_kwargs)


def _outputs(call: _Call, target: Message | None, sites: Sites, name: str) -> np.ndarray:
    """The site `f`, or the only network's output, or the centre of the law of y."""

    def at_one(draw: Mapping[str, Array]) -> jax.Array:
        trace, calls = call.run(draw)
        if "f" in trace:
            return trace["f"]["value"]
        if len(calls) == 1:
            return calls[0][1]
        law = trace[target["name"]]["fn"] if target else None
        while isinstance(law, dist.Independent | dist.ExpandedDistribution):
            law = law.base_dist
        if isinstance(law, dist.Normal | dist.StudentT):
            return law.loc
        raise InputError(
            f"The model of {name} has no site 'f'. Name its output with numpyro.deterministic."
        )

    try:
        refuse_if_past_an_end(index_error(call.run, {site: x[0] for site, x in sites.items()}))
        with handler_lock, full_precision():
            return np.asarray(jax.lax.map(at_one, sites), float)
    except InputError:
        raise
    except Exception as error:  # The user's model may raise anything.
        raise InputError(
            f"The model of {name} cannot be run at X with y = None ({type(error).__name__}: "
            f"{error}). {_REMEDY}"
        ) from error


def _unwrapped(model: Model) -> Model:
    """Without the handlers that fix a dense network's mask, and hide it from NUTS."""
    while isinstance(model, handlers.block) or (
        isinstance(model, handlers.substitute | handlers.condition)
        and all(site.endswith("mask") for site in model.data or ["other"])
    ):
        model = model.fn
    return model


def _identity(call: _Call, x_key: _Key | None, y_key: _Key | None, y: Message | None) -> Identity:
    model = _unwrapped(call.model)
    if y is None:
        power = model.likelihood_power if isinstance(model, SparseBNN) else math.nan
    else:
        powers = np.ravel(1.0 if y["scale"] is None else y["scale"])
        power = float(powers[np.abs(powers - 1).argmax()])  # As `Posterior.likelihood_power`.
    if x_key is not None and y_key is not None:
        X = np.asarray(call.arguments[x_key])
        others = {call.name(k): x for k, x in call.arguments.items() if k not in (x_key, y_key)}
        with suppress(InputError):  # Its arguments need not be ones that our fitters take.
            problem = Problem.of(model, X.reshape(len(X), -1), call.arguments[y_key], others)
            return Identity.of(FitContext.of(problem), power, is_rounded=X.dtype == np.float32)
    return Identity(round(power, 6), settings_of(model))


def _inclusion(networks: list[Network], sites: Sites) -> np.ndarray | None:
    if len({network.architecture.n_features for network in networks}) != 1:
        return None
    if any(network.site("mask") not in sites for network in networks):
        return None
    return np.any([network.connections(sites) for network in networks], axis=0).mean(0)

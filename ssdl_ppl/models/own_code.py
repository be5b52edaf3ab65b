"""What a user's code computes at this moment, whatever it reads from outside its arguments.

JAX knows a function by its identity, and keeps the values that it read when it was first traced.
A fresh trace holds those values as constants, so its digest changes when the result could.
"""

import gc
from collections.abc import Hashable, Iterator, Mapping

import jax
import jax.numpy as jnp
import joblib
import numpy as np
from numpyro import handlers

from ssdl_ppl._runtime.compiling import handler_lock
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.fingerprints import Fingerprint, digest_of
from ssdl_ppl._runtime.plain_objects import state_of
from ssdl_ppl._runtime.types import Array, Message, Model
from ssdl_ppl.errors import InputError
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.all_rows import all_rows
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.network import Multipliers, Network, replace_networks

_COMPILED_FOR: dict[Hashable, str] = {}
"""The digest that each activation or likelihood had when it was last met."""


def model_digest(
    model: Model,
    args: tuple[object, ...],
    arrays: Mapping[str, object],
    constants: Mapping[str, object],
    *,
    outputs_only: bool = False,
) -> str:
    """Of the model's density, or of its f, for any `args` and `arrays` of these shapes."""
    _forget_old_copies((model, constants))
    settings: list[object] = []

    def run(args: tuple[object, ...], arrays: Mapping[str, object], unknown: jax.Array) -> object:
        outputs: list[jax.Array] = []

        def forward(network: Network, X: jax.Array, multipliers: Multipliers) -> jax.Array:
            settings.append((network.name, network.n_active, network.slab, network.gates))
            settings.extend(filter(None, [network.active_share, network.monotonic]))
            theta = jnp.full(network.n_coefficients, unknown - len(outputs))
            outputs.append(network.architecture.forward(theta * multipliers, X))
            return outputs[-1]

        def latent(site: Message) -> jax.Array | None:
            if site["type"] == "plate":
                settings.append(site["args"])
            if site["type"] != "sample" or site["is_observed"]:
                return None
            return filled(site, unknown + len(trace))

        with (
            handlers.trace() as trace,
            handlers.seed(rng_seed=0),
            all_rows(),
            handlers.substitute(substitute_fn=latent),
            replace_networks(forward),
        ):
            model(*args, **arrays, **constants)
        f = trace["f"]["value"] if "f" in trace else outputs
        return f if outputs_only else (f, _terms(trace))

    return digest_of((_traced_digest(run, args, arrays, 0.0), outputs_only or settings))


def parts_digest(model: SparseBNN, y: np.ndarray) -> str | None:
    """Of its activation and likelihood, or None if both are ours.

    They are constants of nearly every compiled function, so all are dropped when one has changed.
    """
    if not (callable(model.activation) or _has_own_code(model.likelihood)):
        return None
    _forget_old_copies(model)
    digests: dict[Hashable, str] = {}
    if callable(model.activation):
        digests[model.activation] = _traced_digest(model.activation, np.zeros((1, 1)))
    if _has_own_code(model.likelihood):
        key = jax.tree.structure(model.likelihood), y.dtype
        digests[key] = _traced_digest(_likelihood_terms, model.likelihood, y[:1], 0.0)
    if any(_COMPILED_FOR.get(key, digest) != digest for key, digest in digests.items()):
        jax.clear_caches()
    _COMPILED_FOR.update(digests)
    return digest_of(list(digests.values()))


def filled(site: Message, value: jax.Array | float) -> jax.Array:
    """A stand-in for a draw of a site, which would take far longer to trace."""
    shape = site["fn"].shape(site["kwargs"]["sample_shape"])
    return jnp.full(shape, value).astype(int if site["fn"].is_discrete else float)


def _forget_old_copies(code: object) -> None:
    """JAX reuses its 32-bit copy of an array while any trace holds it, even after a refill."""

    def is_stale(array: np.ndarray) -> bool:
        return _hash(jax.device_put(array)) != _hash(jax.device_put(array.view()))

    arrays = [x for x in Fingerprint(code).arrays if x.dtype in (np.float64, np.int64)]
    if stale := list(filter(is_stale, arrays)):
        jax.clear_caches()
        gc.collect()
    if any(map(is_stale, stale)):
        raise InputError(
            "The model reads an array that was changed in place, and JAX still holds its old "
            "values. Give the model a copy of it."
        )


def _traced_digest(function: Model, *args: object) -> str:
    with handler_lock, handlers.block(), full_precision():
        # A new function each time, for which JAX has no earlier trace.
        traced = jax.jit(lambda *given: function(*given)).trace(*args)
        # The text leaves out the large constants.
        return digest_of((traced.lower().as_text(), *map(_hash, _constants(traced.jaxpr))))


def _hash(array: Array) -> str:
    is_key = jax.dtypes.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key)
    return joblib.hash(np.array(jax.random.key_data(array) if is_key else array, order="C"))


def _constants(jaxpr: object) -> Iterator[Array]:
    """The arrays that it closes over, at any depth."""
    yield from getattr(jaxpr, "consts", ())
    for equation in getattr(jaxpr, "eqns", ()):
        for inner in jax.tree.leaves(equation.params):
            yield from _constants(inner)


def _terms(trace: dict[str, Message]) -> dict[str, object]:
    return {
        name: (site["fn"].log_prob(site["value"]), site["scale"])
        for name, site in trace.items()
        if site["type"] == "sample"
    }


def _has_own_code(value: object) -> bool:
    if not isinstance(value, Likelihood):
        return callable(value)
    is_ours = type(value).__module__.startswith("ssdl_ppl.")
    return not is_ours or any(map(_has_own_code, state_of(value).values()))


def _likelihood_terms(likelihood: Likelihood, y: jax.Array, unknown: jax.Array) -> object:
    priors = likelihood.priors()
    latents = {
        name: jnp.full(law.shape(), unknown + i) for i, (name, law) in enumerate(priors.items())
    }
    outputs = unknown * jnp.arange(1, likelihood.n_outputs + 1)
    f = outputs if likelihood.n_outputs == 1 else outputs[None]
    with handlers.trace() as trace:
        likelihood.observe(f, latents, y, 1)
    log_priors = [law.log_prob(latents[name]) for name, law in priors.items()]
    return _terms(trace), log_priors, likelihood.point_prediction(f, jnp)

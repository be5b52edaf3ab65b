"""The sparse network as a piece of a NumPyro model, and the handler that intercepts it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from numpyro.distributions import Distribution
from numpyro.primitives import Messenger, apply_stack

from ssdl_ppl import checks
from ssdl_ppl.distributions import UniformSubset
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.activations import Activation
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.slabs import STANDARD_SLAB, Slab, check_slab
from ssdl_ppl.pytrees import traced


@traced("n_active", "slab")
@dataclass(frozen=True)
class Network:
    """One call of `sparse_network`: its site names, shape and prior."""

    name: str | None
    architecture: Architecture
    n_active: int
    slab: Slab

    def site(self, role: str) -> str:
        return role if self.name is None else f"{self.name}_{role}"

    @property
    def n_coefficients(self) -> int:
        return self.architecture.n_coefficients

    def mask_prior(self) -> UniformSubset:
        return UniformSubset(self.n_coefficients, self.n_active)

    def slab_prior(self) -> Distribution:
        return self.slab.distribution().expand([self.n_coefficients]).to_event(1)

    def coefficients(self, sites: Mapping[str, Any]) -> Any:
        return sites[self.site("mask")] * sites[self.site("slab")]

    def sites_of(self, coefficients: Any) -> dict[str, Any]:
        """Stand-in sites with these coefficients, for `Problem.trace`."""
        return {self.site("mask"): 1, self.site("slab"): coefficients}

    def __call__(self, X: jax.Array) -> jax.Array:
        mask = numpyro.sample(self.site("mask"), self.mask_prior())
        slab = numpyro.sample(self.site("slab"), self.slab_prior())
        if jnp.ndim(mask) != 1:
            raise InputError(
                "Call sparse_network outside every plate, because all rows share its coefficients. "
                "To use minibatches, pass it X[index]."
            )
        return self.architecture.forward(mask * slab, X)


def sparse_network(
    name: str | None,
    X: Any,
    *,
    hidden: Sequence[int],
    n_active: int,
    n_outputs: int = 1,
    slab: Slab = STANDARD_SLAB,
    activation: Activation = "relu",
) -> jax.Array:
    """Sample a network with exactly `n_active` nonzero coefficients, and return its outputs.

    Call it inside a NumPyro model, outside every plate and `handlers.scale`: the prior is shared
    by the rows and is never tempered.

    Parameters
    ----------
    name : str or None
        The sites are `{name}_mask` and `{name}_slab`, or `mask` and `slab` with None.
    X : array of shape (rows, features)
    hidden : sequence of int
        The hidden widths; `()` gives a linear model.
    n_active : int
        S, which counts weights and biases alike.
    n_outputs : int
    slab : GaussianSlab or UniformSlab
    activation : str or callable
        See `SparseBNN`.

    Returns
    -------
    Array of shape (rows,), or (rows, n_outputs) with several outputs.

    Examples
    --------
    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     sparse_network("net", jnp.ones((5, 3)), hidden=(4,), n_active=6).shape
    (5,)
    """
    if not isinstance(X, jax.Array):
        X = jnp.asarray(checks.inputs(X))
    if X.ndim != 2:
        raise InputError(f"X must have shape (rows, features), not {X.shape}.")
    architecture = Architecture(X.shape[1], hidden, n_outputs, activation)  # type: ignore[arg-type]
    if not isinstance(n_active, jax.core.Tracer):
        n_active = architecture.check_budget(n_active)
    check_slab(slab)
    network = Network(name, architecture, n_active, slab)
    message = {"type": "sparse_network", "fn": network, "args": (X,), "kwargs": {}, "value": None}
    return apply_stack(message)["value"]


class replace_networks(Messenger):
    """An effect handler: `outputs(network, X)` answers each call of `sparse_network`.

    The network's own sites are then not sampled. This is how a loss or a sampler puts its own
    coefficients, or its own noise, into any model.
    """

    def __init__(self, outputs: Callable[[Network, jax.Array], jax.Array]) -> None:
        self.outputs = outputs
        super().__init__()

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sparse_network" and msg["value"] is None:
            msg["value"] = self.outputs(msg["fn"], *msg["args"])

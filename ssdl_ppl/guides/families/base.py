"""What a variational family for one network provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from ssdl_ppl._runtime.types import Array, Scalar
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.errors import InputError
from ssdl_ppl.guides.exact_law import FittedLaw
from ssdl_ppl.models.network import Network
from ssdl_ppl.models.slabs.base import SlabFactors
from ssdl_ppl.models.slabs.gaussian import GaussianSlab

type Params = dict[str, Array]
"""A guide's unconstrained parameters: NumPy's on the host, and JAX's in a training step."""

type Normals = Callable[[tuple[int, ...]], Array]
"""Gives standard normals of a shape."""

type Fit = Callable[[jax.Array, jax.Array | None], jax.Array]
"""Maps the coefficients' means and variances (None: exact values) to a tempered log-likelihood."""


class Phase(NamedTuple):
    """Where a training step stands in the dense-to-sparse schedule."""

    budget: jax.Array
    """How many coefficients are active on average. It falls to S."""
    tilt: jax.Array
    """The shift of the mask logits that makes the probabilities sum to the budget."""
    kl_weight: Scalar
    hard: jax.Array
    """Whether the mask law is frozen and the slab trains under exact draws from it."""


class Family(ABC):
    """Subclasses are frozen pytree dataclasses. Parameters are unconstrained and named by role."""

    network: Network
    mask: ClassVar[str]
    covariance: ClassVar[str] = "diagonal"
    """With `mask`, the arguments of `SpikeSlabGuide` that choose this family."""
    roles: ClassVar[tuple[str, ...]] = ("mask_score", "slab_loc", "slab_spread")
    is_scheduled: ClassVar[bool] = True
    """Whether training starts dense. If not, the budget is S throughout."""
    harden_at: ClassVar[float] = 0.8
    """The share of a run after which, by default, the mask law is frozen."""
    step_multiple: ClassVar[int] = 1
    """It multiplies the default number of steps."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def own_params(self, params: Mapping[str, Array]) -> Params:
        return {role: params[self.network.site(role)] for role in self.roles}

    def factors(self, params: Mapping[str, Array]) -> SlabFactors:
        loc, spread = params["slab_loc"], params["slab_spread"]
        return self.network.slab.factors(loc, spread, array_module(loc))

    @abstractmethod
    def initial_params(self, normal: Normals) -> Params:
        """A random start. `normal(shape)` gives standard normals, from NumPy or from JAX."""

    @abstractmethod
    def mask_law(self, params: Params) -> Distribution:
        """The exact law of the mask, which always has S ones."""

    @abstractmethod
    def slab_law(self, params: Params, mask: jax.Array) -> Distribution:
        """The exact law of all T slab entries. The inactive ones follow the prior."""

    @abstractmethod
    def fitted(self, params: Params) -> FittedLaw:
        """The same exact law on the host, from NumPy parameters."""

    @abstractmethod
    def objective(self, params: Params, phase: Phase, noise: Noise, fit: Fit) -> jax.Array:
        """A noisy objective to maximise. It need not be a bound."""

    def tilt(self, params: Params, budget: jax.Array, previous: jax.Array) -> jax.Array:
        """The `Phase.tilt` for this budget. `previous` is the last step's."""
        return previous

    def recentred(self, params: Params) -> Params:
        """The same guide, in parameters that are easier to train further."""
        return params

    @abstractmethod
    def can_start_from(self, earlier: "Family") -> bool: ...

    @abstractmethod
    def warm_start(self, params: Params, earlier: "Family", fitted: Params) -> Params:
        """Fresh `params`, with what carries over from an earlier fit of the same architecture."""


def array_module(values: Array) -> ModuleType:
    """A fitted guide's parameters are NumPy's, in float64. A training step's are JAX's."""
    return np if isinstance(values, np.ndarray) else jnp


def require_gaussian_slab(network: Network) -> None:
    if not isinstance(network.slab, GaussianSlab):
        raise InputError(
            "covariance='full' is offered with a GaussianSlab only. "
            f"With a {type(network.slab).__name__}, use covariance='diagonal'."
        )

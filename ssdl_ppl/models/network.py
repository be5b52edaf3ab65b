"""The sparse network as a piece of a NumPyro model, and the handler that intercepts it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import Distribution
from numpyro.handlers import Messenger

from ssdl_ppl._runtime import checks, private_apis
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array, Message, TableLike
from ssdl_ppl.distributions import UniformSubset
from ssdl_ppl.distributions.flat_top import FlatTop, half_width_of, soft_threshold
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.activations import Activation
from ssdl_ppl.models.additive import bands
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.gates import InputGates, check_gates, gate_site_of, strengths_of
from ssdl_ppl.models.monotonic import Monotonic, check_monotonic
from ssdl_ppl.models.slabs.base import Slab, check_slab
from ssdl_ppl.models.slabs.gaussian import STANDARD_SLAB

type Multipliers = Array | int
"""What gates and scales multiply the coefficients by, of shape (T,). 1 without them."""

_UNSHRUNK_SCALE = 2.0
"""A standardised slope seldom exceeds 1, so the data decide under a prior this wide."""
_IN_A_PLATE = (
    "Call sparse_network outside every plate, because all rows share its coefficients. "
    "To use minibatches, pass it X[index]."
)


@traced("n_active", "slab")
@dataclass(frozen=True)
class Network:
    """One call of `sparse_network`: its site names, shape and prior."""

    name: str | None
    architecture: Architecture
    n_active: int
    """With an `active_share`, the number that the prior expects."""
    slab: Slab
    gates: InputGates | None = None
    active_share: float | None = None
    monotonic: Monotonic | None = None

    def site(self, role: str) -> str:
        return role if self.name is None else f"{self.name}_{role}"

    @property
    def sites(self) -> list[str]:
        """All that it may have."""
        return [*map(self.site, ("mask", "slab", "unthresholded")), *self.hyperpriors()]

    @property
    def n_coefficients(self) -> int:
        return self.architecture.n_coefficients

    def mask_prior(self) -> UniformSubset:
        return UniformSubset(self.n_coefficients, self.n_active)

    def slab_prior(self) -> Distribution:
        return self.slab.distribution().expand([self.n_coefficients]).to_event(1)

    def unthresholded_prior(self) -> Distribution:
        law = FlatTop(self.slab.distribution(), self._active_shares)
        return law.expand([self.n_coefficients]).to_event(1)

    @property
    def half_width(self) -> jax.Array:
        """Of the flat part in the prior of the site `unthresholded`."""
        return half_width_of(self.slab.distribution(), self._active_shares)

    @property
    def _active_shares(self) -> float | np.ndarray:
        assert self.active_share is not None
        return self.at_unshrunk(1.0, self.active_share, np)

    def at_unshrunk(self, value: float, others: Any, xp: ModuleType, *, likely: bool = True) -> Any:
        """`value` at the lines of the gates' `always` and `likely`, and `others` elsewhere."""
        if not (
            inputs := self.gates and [*self.gates.always, *(self.gates.likely if likely else ())]
        ):
            return others
        shape, is_line = self.architecture, np.zeros(self.n_coefficients, bool)
        lines = shape.readers()[shape.hidden[0] if shape.hidden else 0 :][: shape.n_outputs]
        is_line[lines[:, inputs]] = True
        return xp.where(is_line, value, others)

    def signed[A: Array](self, slab: A, xp: ModuleType = np) -> A:
        """Values of mask × slab, with the signs that any monotonic constraint gives them."""
        return self.monotonic.signed(self.architecture, slab, xp) if self.monotonic else slab

    def hyperpriors(self) -> dict[str, Distribution]:
        """The priors of the sites that make up the `multipliers`. The paper's prior has none."""
        priors, n_features = {}, self.architecture.n_features
        if self.slab.is_learned:
            law = dist.LogNormal(*self.slab.log_scale_law, validate_args=False)
            priors["slab_scale"] = law.expand([self.n_scales]).to_event(1)
        if self.gates is not None:
            if self.gates.share is None:
                priors["gate_share"] = self.gates.share_prior(n_features)
            law = dist.Logistic(0.0, 1.0, validate_args=False)
            priors["gate"] = law.expand([self.gates.n_gates(n_features)]).to_event(1)
        return {self.site(role): prior for role, prior in priors.items()}

    def first_guesses(self) -> dict[str, np.ndarray]:
        """Where a guide starts those sites: with every gate open, and all multipliers near 1."""
        share = getattr(self.gates, "share", None) or 0.5
        guesses = {"slab_scale": 1.0, "gate_share": share, "gate": np.log(np.exp(1) / share - 1)}
        by_site = {self.site(role): guess for role, guess in guesses.items()}
        return {
            name: np.full(law.shape(), by_site[name]) for name, law in self.hyperpriors().items()
        }

    @property
    def n_scales(self) -> int:
        """How many scales are learned."""
        shape = self.architecture
        per_output = 1 + len(set(bands(shape.n_terms)))
        return self.slab.is_learned * (len(shape.hidden) + shape.n_outputs * per_output)

    def scale_of(self) -> np.ndarray:
        """The number of each coefficient's learned scale, or `n_scales` if it has none."""
        shape, depth = self.architecture, len(self.architecture.hidden)
        layer, source, destination = shape.positions()
        number, on_path = np.where(layer < depth, layer, depth + destination), layer > depth
        number[on_path] += shape.n_outputs * (
            1 + np.repeat(bands(shape.n_terms), shape.n_features)[source[on_path]]
        )
        is_scaled = self.slab.is_learned & (source < shape.fan_ins[layer])
        return self.at_unshrunk(self.n_scales, np.where(is_scaled, number, self.n_scales), np)

    def fixed_multipliers(self) -> np.ndarray | int:
        """The scale of each coefficient's layer, or 1 if the slab has one scale for all."""
        if (scales := self.slab.layer_scales) is None:
            return self.at_unshrunk(_UNSHRUNK_SCALE, 1, np)
        # The additive path ends at the outputs, so it has their scale.
        by_layer = np.array([*scales, scales[-1]])[self.architecture.positions()[0]]
        return self.at_unshrunk(_UNSHRUNK_SCALE, by_layer, np)

    def strengths[A: Array](self, sites: Mapping[str, A], xp: ModuleType = np) -> A:
        """Each gate's strength, which is 0 where it is closed."""
        return strengths_of(sites[self.site("gate")], self._gate_share(sites, xp), xp)

    def gate_site[A: Array](
        self, strengths: A, sites: Mapping[str, Array], uniform: Array, xp: ModuleType = np
    ) -> A:
        """The inverse of `strengths`. `uniform` places a closed gate within its prior."""
        return gate_site_of(strengths, self._gate_share(sites, xp), uniform, xp)

    def _gate_share(self, sites: Mapping[str, Array], xp: ModuleType) -> float | Array:
        assert self.gates is not None
        share = self.gates.share or xp.asarray(sites[self.site("gate_share")])[..., None]
        return self.gates.shares(share, self.architecture.n_features, xp)

    def multipliers[A: (np.ndarray, jax.Array)](
        self, sites: Mapping[str, A], xp: ModuleType = np
    ) -> A | int:
        """Each coefficient's scale times its gate's strength, or 1 if there are neither."""
        scales = sites[self.site("slab_scale")] if self.slab.is_learned else None
        return self.spread_gates(scales, self.strengths(sites, xp) if self.gates else None, xp)

    def spread_gates[A: Array](self, scales: A | None, strengths: A | None, xp: ModuleType) -> A:
        """As `spread`, given any strength for each gate."""
        if self.gates is None or strengths is None:
            return self.spread(scales, None, xp)
        by_input = strengths[..., self.gates.gate_of(self.architecture.n_features)]
        return self.spread(scales, cast(A, by_input), xp)

    def spread[A: Array](self, scales: A | None, by_input: A | None, xp: ModuleType) -> A:
        """The multipliers (..., T), given any learned scales, and any strength for each input."""
        product = fixed if isinstance(fixed := self.fixed_multipliers(), int) else xp.asarray(fixed)
        for values, owners in ((scales, self.scale_of), (by_input, self._gated_input_of)):
            if values is not None:
                one = xp.ones((*values.shape[:-1], 1), values.dtype)
                product = product * xp.concatenate([values, one], axis=-1)[..., owners()]
        return cast(A, product)

    def _gated_input_of(self) -> np.ndarray:
        shape = self.architecture
        return self.at_unshrunk(shape.n_features, shape.input_of(), np, likely=False)

    def coefficients(self, sites: Mapping[str, np.ndarray]) -> np.ndarray:
        """mask × slab × multipliers, of shape (..., T)."""
        active = sites[self.site("mask")] * sites[self.site("slab")]
        return self.signed(active) * self.multipliers(sites)

    def connections(self, sites: Mapping[str, np.ndarray]) -> np.ndarray:
        """Whether each input's gate is open, and active weights join the input to an output."""
        reach = self.architecture.reaches_output(self.signed(sites[self.site("mask")]))[0]
        if self.gates is None:
            return reach
        return reach & (self.strengths(sites)[..., self.gates.gate_of(reach.shape[-1])] > 0)

    def sites_of(self, coefficients: Array) -> dict[str, Array | int]:
        """Stand-in sites with these values of mask × slab, for `Problem.trace`."""
        return {self.site("mask"): 1, self.site("slab"): coefficients}

    def __call__(self, X: jax.Array, multipliers: Multipliers) -> jax.Array:
        if self.active_share is None:
            mask = numpyro.sample(self.site("mask"), self.mask_prior())
            slab = numpyro.sample(self.site("slab"), self.slab_prior())
        else:
            u = numpyro.sample(self.site("unthresholded"), self.unthresholded_prior())
            slab = numpyro.deterministic(self.site("slab"), soft_threshold(u, self.half_width))
            mask = numpyro.deterministic(self.site("mask"), (slab != 0).astype(int))
        if jnp.ndim(mask) != 1:
            raise InputError(_IN_A_PLATE)
        return self.architecture.forward(self.signed(mask * slab, jnp) * multipliers, X)


def sparse_network(
    name: str | None,
    X: TableLike,
    *,
    hidden: Sequence[int],
    n_active: int | None = None,
    active_share: float | None = None,
    n_outputs: int = 1,
    slab: Slab = STANDARD_SLAB,
    activation: Activation = "relu",
    gates: InputGates | None = None,
    n_terms: int = 0,
    monotonic: Monotonic | None = None,
) -> jax.Array:
    """Sample a network with a spike-and-slab prior, and return its outputs.

    Call it inside a NumPyro model, outside every plate and `handlers.scale`: the prior is shared
    by the rows and is never tempered.

    Parameters
    ----------
    name : str or None
        The sites are `{name}_mask` and `{name}_slab`, or `mask` and `slab` with None. Gates and a
        learned scale add `{name}_gate`, `{name}_gate_share` and `{name}_slab_scale`, and
        `active_share` adds `{name}_unthresholded`.
    X : array of shape (rows, features)
    hidden : sequence of int
        The hidden widths; `()` gives a linear model.
    n_active, active_share : optional
        Give one of them: see `SparseBNN`.
    n_outputs : int
        The width of the last layer.
    slab, activation, gates, n_terms, monotonic
        See `SparseBNN`.

    Returns
    -------
    jax.Array of shape (rows,), or (rows, n_outputs) with several outputs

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
    architecture = Architecture(X.shape[1], hidden, n_outputs, activation, n_terms)  # type: ignore[arg-type]
    if not isinstance(n_active, jax.core.Tracer):
        n_active, active_share = checked_sparsity(architecture, n_active, active_share)
    check_slab(slab, architecture.hidden)
    check_gates(gates, architecture.n_features)
    check_monotonic(monotonic, architecture, active_share)
    network = Network(name, architecture, n_active, slab, gates, active_share, monotonic)
    priors = network.hyperpriors()
    sites = {site: numpyro.sample(site, prior) for site, prior in priors.items()}
    if any(jnp.shape(sites[site]) != prior.shape() for site, prior in priors.items()):
        raise InputError(_IN_A_PLATE)
    kwargs = {"multipliers": network.multipliers(sites, jnp)}
    message = {
        "type": "sparse_network",
        "fn": network,
        "args": (X,),
        "kwargs": kwargs,
        "value": None,
    }
    return private_apis.send_to_handlers(message)


def checked_sparsity(
    architecture: Architecture, n_active: object, active_share: object
) -> tuple[int, float | None]:
    """The number of active coefficients that the prior fixes or expects, and any share."""
    if (n_active is None) == (active_share is None):
        raise InputError(
            "Give either n_active, the exact number of active coefficients, or active_share, each "
            f"one's chance to be active. They are {n_active!r} and {active_share!r}."
        )
    if active_share is None:
        return architecture.check_budget(n_active), None
    share = checks.fraction("active_share", active_share, allow_one=True)
    return architecture.check_budget(max(round(share * architecture.n_coefficients), 1)), share


def refuse_an_active_share(networks: Sequence[Network], fitter: str) -> None:
    if any(network.active_share for network in networks):
        raise InputError(
            f"{fitter} needs an exact n_active in every network. Sample an active_share with "
            "fit_mcmc, SparseLangevin or NumPyro's NUTS."
        )


class replace_networks(Messenger):
    """An effect handler: `outputs(network, X, multipliers)` answers each `sparse_network`.

    The network's mask and slab are then not sampled. This is how a loss or a sampler puts its own
    coefficients, or its own noise, into any model.
    """

    def __init__(self, outputs: Callable[..., jax.Array]) -> None:
        self.outputs = outputs
        super().__init__()

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "sparse_network" and msg["value"] is None:
            msg["value"] = self.outputs(msg["fn"], *msg["args"], **msg["kwargs"])

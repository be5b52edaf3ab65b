"""What one run of a model reveals: its networks and its other sites."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions import Distribution, HalfCauchy, Uniform, Unit
from numpyro.distributions.constraints import Constraint
from numpyro.infer import init_to_median

from ssdl_ppl._runtime.compiling import handler_lock
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array, Message, Model
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.groups import SD_SITE
from ssdl_ppl.models.levels import SITE
from ssdl_ppl.models.network import Multipliers, Network, replace_networks

_MEDIAN_DRAWS = 101
"""Draws that estimate a prior's median. It only starts a guide, so a rough one serves."""
_FIRST_GROUP_SD = 0.7
"""About its prior's median."""
_PROBE = "is_probe"
"""In the `infer` of a message that only asks what the handlers would do, and is no site."""


@traced("support", "typical")
@dataclass(frozen=True)
class Latent:
    """A continuous latent site that is no slab, such as `noise_sd` or `gate`."""

    name: str
    support: Constraint
    typical: Array
    """Where a guide starts it: near the prior's median, unless it is a network's own."""
    batch_ndim: int
    plates: tuple[tuple[str, int, int], ...]
    """The name, dimension and size of each plate around the site."""


@traced("networks", "latents")
@dataclass(frozen=True)
class Structure:
    networks: tuple[Network, ...]
    latents: tuple[Latent, ...]
    observed: tuple[str, ...]
    """The names of the observed sites."""
    has_density: bool
    """Whether one of them is a law of the target, and not just a `factor`."""

    @property
    def n_coefficients(self) -> int:
        return sum(network.n_coefficients for network in self.networks)

    @property
    def hyperprior_names(self) -> set[str]:
        """The latents that are a network's own gates and scales."""
        return {name for network in self.networks for name in network.hyperpriors()}

    @property
    def network_sites(self) -> set[str]:
        return {name for network in self.networks for name in network.sites}

    @property
    def site_names(self) -> list[str]:
        """Every latent site: the networks', then the others."""
        own = [network.site(role) for network in self.networks for role in ("mask", "slab")]
        own += [network.site("unthresholded") for network in self.networks if network.active_share]
        return own + [latent.name for latent in self.latents]


def structure_of(model: SparseBNN) -> Structure:
    """What `inspect_model` would find, without the many small compilations of running a model."""
    network, guesses = model.network, model.network.first_guesses()
    latents = []
    if (levels := model.levels) is not None:
        latents.append(Latent(SITE, levels.prior().support, np.zeros(levels.size), 0, ()))
    latents += [
        Latent(name, prior.support, guesses[name], 0, ())
        for name, prior in network.hyperpriors().items()
    ]
    latents += [
        Latent(name, prior.support, _median(prior), 0, ())
        for name, prior in model.likelihood.priors().items()
    ]
    for name, prior in (model.groups.priors(model.likelihood) if model.groups else {}).items():
        typical = np.full(prior.shape(), _FIRST_GROUP_SD * (name == SD_SITE))
        latents.append(Latent(name, prior.support, typical, 0, ()))
    return Structure((network,), tuple(latents), ("y",), model.likelihood.has_density)


@jax.jit
def _median(prior: Distribution) -> jax.Array:
    if isinstance(prior, HalfCauchy):  # Drawing takes ten times as long to compile.
        return jnp.asarray(prior.scale, float)
    if isinstance(prior, Uniform):
        return prior.mean
    return jnp.median(prior.sample(jax.random.key(0), (_MEDIAN_DRAWS,)), axis=0)


def inspect_model(
    model: Model, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> Structure:
    """Run `model` once, hidden from any handlers outside, and list what it samples."""
    networks: list[Network] = []
    substituted: list[str] = []

    def record(network: Network, X: jax.Array, multipliers: Multipliers) -> jax.Array:
        networks.append(network)
        _refuse_fixed_sites(network)
        # A stand-in site shows which plates and scales surround the call, without a costly draw.
        numpyro.sample(network.site("mask"), Unit(np.zeros(())), obs=np.zeros(0))
        shape = (len(X), network.architecture.n_outputs)
        return jnp.asarray(network.architecture.squeeze(np.zeros(shape)))

    def typical(site: Message) -> Array | None:
        if site["type"] == "sample" and not site["is_observed"] and site["value"] is not None:
            substituted.append(site["name"])
            return None
        return init_to_median(site, _MEDIAN_DRAWS)

    with (
        handler_lock,
        handlers.block(),
        handlers.trace() as trace,
        handlers.block(hide_fn=lambda site: _PROBE in site.get("infer", ())),
        handlers.substitute(substitute_fn=typical),
        handlers.seed(rng_seed=0),
        replace_networks(record),
    ):
        model(*args, **kwargs)
    if not networks:
        raise InputError("The model must be a SparseBNN or call sparse_network.")
    for network in networks:
        site = trace.pop(network.site("mask"), None)
        if site is None or site["cond_indep_stack"] or site["scale"] is not None:
            raise InputError(
                "Call sparse_network outside every plate, handlers.scale and handlers.scope: all "
                "rows share its coefficients, and their prior is never tempered."
            )
        for name, guess in network.first_guesses().items():
            trace[name]["value"] = guess
    samples = [site for site in trace.values() if site["type"] == "sample"]
    # An unobserved `y` is a prediction, not a latent.
    observed = [site["name"] for site in samples if site["is_observed"] or site["name"] == "y"]
    latents = [_latent(site, trace) for site in samples if site["name"] not in observed]
    if ignored := [name for name in substituted if name not in observed]:
        raise InputError(
            f"The model substitutes a value at the latent site {ignored[0]!r}, which a fit would "
            "replace. To hold it fixed, use handlers.condition."
        )
    has_density = not all(is_factor(trace[name]) for name in observed)
    return Structure(tuple(networks), tuple(latents), tuple(observed), has_density)


def fixed_value(name: str) -> Array | None:
    """What the handlers in force would put at a site of this name, if anything."""
    blank = np.zeros(0)
    value = numpyro.sample(name, Unit(np.zeros(())), obs=blank, infer={_PROBE: True})
    return None if value is blank else value


def _refuse_fixed_sites(network: Network) -> None:
    """The fitters draw a network's sites themselves, out of the reach of the model's handlers."""
    mask, is_dense = network.site("mask"), network.n_active == network.n_coefficients
    for name in (mask, network.site("slab"), network.site("unthresholded"), *network.hyperpriors()):
        value = fixed_value(name)
        if value is not None and not (name == mask and is_dense and np.all(value)):
            raise InputError(
                f"The model fixes the network's site {name!r}, which ssdl_ppl always infers. Take "
                "that handler off, or fix the mask and use NumPyro's own NUTS or automatic guides."
            )


def is_factor(site: Message) -> bool:
    """Its law is a `Unit`, whose event is empty, though a plate or a mask may have wrapped it."""
    return site["fn"].event_shape[-1:] == (0,)


def _latent(site: Message, trace: Mapping[str, Message]) -> Latent:
    name = site["name"]
    if site["fn"].support.is_discrete:
        raise InputError(f"The latent site {name!r} is discrete. Sum it out, or observe it.")
    if any(frame.size != trace[frame.name]["args"][0] for frame in site["cond_indep_stack"]):
        raise InputError(f"The latent site {name!r} is in a subsampled plate. Use the full batch.")
    plates = tuple(map(tuple, site["cond_indep_stack"]))
    return Latent(name, site["fn"].support, site["value"], len(site["fn"].batch_shape), plates)

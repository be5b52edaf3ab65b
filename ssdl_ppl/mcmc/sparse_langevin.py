"""The kernel for an `active_share`, for NumPyro's own `MCMC`."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Model
from ssdl_ppl.distributions.flat_top import unthresholded
from ssdl_ppl.errors import InputError
from ssdl_ppl.mcmc.langevin import sites
from ssdl_ppl.mcmc.langevin.any_model import AnyModel
from ssdl_ppl.mcmc.langevin.density import Density
from ssdl_ppl.mcmc.langevin.exchange import twins_in_any_model
from ssdl_ppl.mcmc.langevin.kernel import ENERGY_ERROR, Chain, State
from ssdl_ppl.mcmc.model_kernel import ModelKernel
from ssdl_ppl.mcmc.tempered.density import JointDensity
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.structure import Structure, inspect_model


class SparseLangevinState(NamedTuple):
    """`z` has the latent sites. The state holds all that a transition needs beside the model."""

    z: dict[str, jax.Array]
    chain: State
    n_warmup: jax.Array
    n_held: jax.Array
    diverging: jax.Array
    step_size: jax.Array
    potential_energy: jax.Array
    rng_key: jax.Array


class SparseLangevin(ModelKernel):
    """A kernel for any model whose networks have an `active_share`, for NumPyro's own `MCMC`.

    A transition takes 20 microcanonical Langevin steps, which move the values, the mask and the
    gates together. They have no Metropolis test, so the draws have a small bias, which falls with
    `energy_error`. `fit_mcmc` runs the same kernel, and adds diagnostics.

    Parameters
    ----------
    model : callable
        A `SparseBNN`, or a NumPyro model that calls `sparse_network`. The slab must be unbounded.
    energy_error : float
        The step size is tuned to this mean squared error in the energy, for each step and value.

    Notes
    -----
    The coefficients start at a draw of their prior, with every gate open, and the gates and scales
    are held for half of the warm-up. `init_params` may instead give a value for each of the
    model's latent sites, on its own scale. `extra_fields` may name `step_size` and
    `potential_energy`. A transition that is `diverging` was undone.

    Examples
    --------
    >>> import numpy as np
    >>> from numpyro.infer import MCMC
    >>> from ssdl_ppl import SparseBNN
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(60, 2))
    >>> y = X[:, 0] + rng.normal(0, 0.5, 60)
    >>> model = SparseBNN(2, hidden=(), active_share=0.5, likelihood_power=0.9)
    >>> mcmc = MCMC(SparseLangevin(model), num_warmup=200, num_samples=500, progress_bar=False)
    >>> mcmc.run(jax.random.key(0), X, y)
    >>> masks = mcmc.get_samples()["mask"]
    >>> masks.shape, masks.mean(0).round().tolist()
    ((500, 3), [1.0, 0.0, 0.0])
    """

    def __init__(self, model: Model, *, energy_error: float = ENERGY_ERROR) -> None:
        self.model, self._energy_error = model, checks.positive_number("energy_error", energy_error)

    @full_precision()
    def init(
        self,
        rng_key: jax.Array,
        num_warmup: int,
        init_params: Mapping[str, jax.Array] | None,
        model_args: tuple[object, ...],
        model_kwargs: dict[str, object],
    ) -> SparseLangevinState:
        """The first state. `MCMC` calls this.

        Parameters
        ----------
        rng_key : key, or keys of shape (chains,) for vectorised chains
        num_warmup : int
        init_params : dict of arrays, or None
        model_args, model_kwargs
            The model's arguments.

        Returns
        -------
        SparseLangevinState
        """
        structure, density = self._density(model_args, model_kwargs)
        wanted = {network.site("unthresholded") for network in structure.networks}
        wanted |= {latent.name for latent in structure.latents}
        if init_params is not None and (absent := wanted - set(init_params)):
            raise InputError(f"init_params lacks the sites {sorted(absent)}.")

        def start(key: jax.Array, given: Mapping[str, jax.Array] | None) -> SparseLangevinState:
            key, own = jax.random.split(key)
            values = (
                sites.values_of(structure, given) if given else sites.prior_values(structure, own)
            )
            state = State.at(density, values, twins_in_any_model(density, values))
            n_warmup, n_held = jnp.array([num_warmup, 0 if given else num_warmup // 2])
            return _numpyro_state(density, state, n_warmup, n_held, key)

        return jax.jit(jax.vmap(start) if _is_batch(rng_key) else start)(rng_key, init_params)

    @full_precision()
    def sample(
        self,
        state: SparseLangevinState,
        model_args: tuple[object, ...],
        model_kwargs: dict[str, object],
    ) -> SparseLangevinState:
        """One transition. `MCMC` calls this.

        Parameters
        ----------
        state : SparseLangevinState
        model_args, model_kwargs
            The model's arguments.

        Returns
        -------
        SparseLangevinState
        """
        density = self._density(model_args, model_kwargs)[1]

        def step(state: SparseLangevinState) -> SparseLangevinState:
            key, own = jax.random.split(state.rng_key)
            chain = Chain(density, state.n_warmup, state.n_held, self._energy_error)
            return _numpyro_state(
                density, chain.step(state.chain, own), state.n_warmup, state.n_held, key
            )

        return (jax.vmap(step) if _is_batch(state.rng_key) else step)(state)

    def get_diagnostics_str(self, state: SparseLangevinState) -> str:
        """The text beside `MCMC`'s progress bar."""
        return f"steps of size {state.step_size:.2e}"

    def _density(
        self, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[Structure, Density]:
        structure = inspect_model(self.model, args, kwargs)
        joint = JointDensity.of(Problem.closed(self.model, args, kwargs), structure)
        return structure, Density.of(structure, AnyModel(joint))


def _is_batch(key: jax.Array) -> bool:
    return jax.random.key_data(key).ndim > 1


def _numpyro_state(
    density: Density, state: State, n_warmup: jax.Array, n_held: jax.Array, key: jax.Array
) -> SparseLangevinState:
    key, *keys = jax.random.split(key, 1 + 2 * len(density.networks))
    z = sites.draw_of(density, state)
    for network in density.networks:
        slab = z.pop(network.site("slab"))
        places = jax.random.uniform(keys.pop(), slab.shape, minval=1e-6, maxval=1 - 1e-6)
        z[network.site("unthresholded")] = unthresholded(slab, network.half_width, places)
        if network.gates is not None:
            strengths = z.pop(network.site("strengths"))
            places = jax.random.uniform(keys.pop(), strengths.shape)
            z[network.site("gate")] = network.gate_site(strengths, z, places, jnp)
    stats = state.diverging, state.step_size, -state.log_density
    return SparseLangevinState(z, state, n_warmup, n_held, *stats, key)

"""The kernel for an `active_share`, for NumPyro's own `MCMC`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Model
from ssdl_ppl.distributions.flat_top import unthresholded
from ssdl_ppl.errors import InputError
from ssdl_ppl.mcmc.langevin import sites
from ssdl_ppl.mcmc.langevin.any_model import AnyModel
from ssdl_ppl.mcmc.langevin.density import Density
from ssdl_ppl.mcmc.langevin.exchange import twins_in_any_model
from ssdl_ppl.mcmc.langevin.kernel import ENERGY_ERROR, Chain, State
from ssdl_ppl.mcmc.model_kernel import Draw, ModelKernel
from ssdl_ppl.mcmc.tempered.density import JointDensity
from ssdl_ppl.models.structure import Structure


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


class SparseLangevin(ModelKernel[SparseLangevinState]):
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

    def _first(
        self, structure: Structure, joint: JointDensity, key: jax.Array, given: Draw | None
    ) -> SparseLangevinState:
        density = Density.of(structure, AnyModel(joint))
        wanted = {network.site("unthresholded") for network in structure.networks}
        wanted |= {latent.name for latent in structure.latents}
        if given is not None and (absent := wanted - set(given)):
            raise InputError(f"init_params lacks the sites {sorted(absent)}.")
        key, own = jax.random.split(key)
        values = sites.values_of(structure, given) if given else sites.prior_values(structure, own)
        state = State.at(density, values, twins_in_any_model(density, values))
        n_warmup, n_held = jnp.array([self._n_warmup, 0 if given else self._n_warmup // 2])
        return _numpyro_state(density, state, n_warmup, n_held, key)

    def _step(
        self, structure: Structure, joint: JointDensity, state: SparseLangevinState
    ) -> SparseLangevinState:
        density, lengths = Density.of(structure, AnyModel(joint)), (state.n_warmup, state.n_held)
        key, own = jax.random.split(state.rng_key)
        moved = Chain(density, *lengths, self._energy_error).step(state.chain, own)
        return _numpyro_state(density, moved, *lengths, key)

    def get_diagnostics_str(self, state: SparseLangevinState) -> str:
        """The text beside `MCMC`'s progress bar."""
        return f"steps of size {state.step_size:.2e}"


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

"""The kernel, for NumPyro's own `MCMC`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssdl_ppl._runtime.types import Model
from ssdl_ppl.errors import InputError
from ssdl_ppl.mcmc.model_kernel import Draw, ModelKernel
from ssdl_ppl.mcmc.tempered.density import JointDensity
from ssdl_ppl.mcmc.tempered.kernel import Chain, ChainState, KernelOptions, Stats
from ssdl_ppl.models.structure import Structure


class SparseNUTSState(NamedTuple):
    """`z` has the latent sites at rung 0, `chain` all rungs, and the rest are that draw's stats."""

    z: dict[str, jax.Array]
    chain: ChainState
    diverging: jax.Array
    energy: jax.Array
    num_steps: jax.Array
    accept_prob: jax.Array
    step_size: jax.Array
    swap_acceptance: jax.Array
    exchange_acceptance: jax.Array
    potential_energy: jax.Array
    rng_key: jax.Array
    """It drives the next transition. `MCMC` replaces it when `run` follows `warmup`."""


class SparseNUTS(ModelKernel[SparseNUTSState]):
    """An exact kernel for any model whose networks have an `n_active`, for NumPyro's own `MCMC`.

    It alternates NUTS on the active values and the other latents with moves on the mask that keep
    S ones, at each rung of a ladder of temperatures. Chains start from the prior. `fit_mcmc` runs
    the same kernel, and adds diagnostics and a run length that adapts.

    Parameters
    ----------
    model : callable
        A `SparseBNN`, or a NumPyro model that calls `sparse_network`.
    target_accept : float, optional
        By default 0.96 with smooth hidden units, and otherwise 0.85.
    n_temperatures : int, optional
        The rungs of the ladder: by default 5 with hidden units (up to 7 with ReLU, as S grows),
        and otherwise 2. 1 turns tempering off.
    max_tree_depth : int, optional
        Of NUTS: by default 6 with hidden units, and otherwise 9.

    Notes
    -----
    `extra_fields` may name `potential_energy`, `energy`, `num_steps`, `accept_prob`, `step_size`,
    `swap_acceptance` and `exchange_acceptance`. The first five, and `diverging`, belong to the draw
    that is kept, at whichever rung NUTS made it. The energies leave out the mask's prior, which is
    constant, and the inactive slab entries.

    Examples
    --------
    >>> import numpy as np
    >>> from numpyro.infer import MCMC
    >>> from ssdl_ppl import SparseBNN
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(30, 2))
    >>> y = X[:, 0] + rng.normal(0, 0.5, 30)
    >>> model = SparseBNN(2, hidden=(), n_active=1, likelihood_power=0.9)
    >>> kernel = SparseNUTS(model, n_temperatures=1)
    >>> mcmc = MCMC(kernel, num_warmup=100, num_samples=50, progress_bar=False)
    >>> mcmc.run(jax.random.key(0), X, y)
    >>> masks = mcmc.get_samples()["mask"]
    >>> masks.shape, masks.mean(0).round().tolist()
    ((50, 3), [1.0, 0.0, 0.0])
    """

    def __init__(
        self,
        model: Model,
        *,
        target_accept: float | None = None,
        n_temperatures: int | None = None,
        max_tree_depth: int | None = None,
    ) -> None:
        self.model = model
        self._options = KernelOptions(target_accept, n_temperatures, max_tree_depth)

    def _first(
        self, structure: Structure, joint: JointDensity, key: jax.Array, given: Draw | None
    ) -> SparseNUTSState:
        if given is not None:
            raise InputError(
                "SparseNUTS starts every chain from the prior, so it takes no init_params."
            )
        chain = self._options.chain(joint, self._n_warmup)
        stats = jax.eval_shape(chain.step, state := chain.start(key))[1]
        return _numpyro_state(chain, state, jax.tree.map(jnp.zeros_like, stats))

    def _step(
        self, structure: Structure, joint: JointDensity, state: SparseNUTSState
    ) -> SparseNUTSState:
        chain = self._options.chain(joint, self._n_warmup)
        return _numpyro_state(chain, *chain.step(state.chain._replace(key=state.rng_key)))

    def get_diagnostics_str(self, state: SparseNUTSState) -> str:
        """The text beside `MCMC`'s progress bar."""
        return f"{state.num_steps} steps of size {state.step_size:.2e}"


def _numpyro_state(chain: Chain, state: ChainState, stats: Stats) -> SparseNUTSState:
    point = state.posterior_point()
    z = chain.density.latents(point)
    for number, (network, active) in enumerate(
        zip(chain.density.networks, point.active, strict=True)
    ):
        inactive = network.slab_prior().sample(jax.random.fold_in(state.key, 100 + number))
        z[network.site("mask")] = active.mask(network.n_coefficients).astype(int)
        z[network.site("slab")] = inactive.at[active.positions].set(active.values)
    # `run` may bring another kind of key than `warmup` did, and only `rng_key` may change its type.
    rungs = state._replace(key=jax.random.key_data(state.key))
    *shared, lp = stats
    return SparseNUTSState._make((z, rungs, *shared, -lp, state.key))

"""The compiled pieces of `fit_svi`: a start, and a chunk of NumPyro's SVI updates."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from numpyro.infer import SVI
from numpyro.infer.svi import SVIState

from ssdl_ppl._runtime import private_apis
from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl.guides.factorised import TRAINING_SITE, FactorisedGuide
from ssdl_ppl.guides.families.base import Params
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.svi.loss import SparseELBO
from ssdl_ppl.svi.schedule import Schedule

if TYPE_CHECKING:
    from numpyro.optim import _NumPyroOptim

type Optimizer = optax.GradientTransformation | _NumPyroOptim

_LEARNING_RATE = 0.015
"""Until the budget is S. A larger one moves sooner, and leaves more noise in the parameters."""
_LAST_RATE_SHARE = 0.01
"""The rate then decays to this share of it, so that the last steps average out that noise."""
_SECOND_MOMENT_DECAY = 0.99
"""Gradients shrink by orders of magnitude as a coefficient fades; Adam's usual 0.999 lags."""
_LARGE_STEP = 2e6
"""Past this T × rows per step, a product is worth spreading over the CPU's cores."""


@traced("problem", "guide", "schedule", "n_steps", "peak_rate")
@dataclass(frozen=True)
class Trainer:
    """Everything a step needs. Only shapes, the families and the optimiser are compiled in."""

    problem: Problem
    """As `for_training` gave it."""
    batch_size: int
    guide: FactorisedGuide
    schedule: Schedule
    n_steps: int
    optimizer: Optimizer | None
    """None for Adam with a rate that decays once the budget is S."""
    peak_rate: float = _LEARNING_RATE

    def _learning_rate(self, step: jax.Array) -> jax.Array:
        start = self.schedule.shrink_until
        # In shares of the decay, because Optax cannot take a traced number of steps.
        decayed = jnp.clip((step / self.n_steps - start) / (1 - start + 1e-6), 0, 1)
        cosine = optax.cosine_decay_schedule(1.0, 1, _LAST_RATE_SHARE)
        return self.peak_rate * cosine(decayed)

    def _initialised(self, key: jax.Array, params: Params | None = None) -> tuple[SVI, SVIState]:
        optimizer = self.optimizer or optax.adam(self._learning_rate, b2=_SECOND_MOMENT_DECAY)
        loss = SparseELBO(self.n_steps, self.schedule)
        svi = SVI(self.problem.program, self.guide, optimizer, loss)
        return svi, svi.init(key, *self.problem.args, init_params=params, **self.problem.kwargs)

    @jit_loop
    def start(self, seed: int, params: Params, first_budgets: np.ndarray) -> SVIState:
        state = self._initialised(jax.random.key(seed), params)[1]
        state.mutable_state[TRAINING_SITE]["first_budgets"] = first_budgets
        return state

    def _is_large(self) -> bool:
        size = sum(family.network.n_coefficients for family in self.guide.families)
        return size * self.batch_size > _LARGE_STEP

    @partial(jit_loop, is_large=_is_large)
    def advance(self, state: SVIState, n_updates: int) -> tuple[SVIState, Params, jax.Array]:
        """The state, parameters and mean objective after `n_updates` steps on the device."""
        # Only `init` gives an SVI object the constraints; its work is compiled away.
        svi, _ = self._initialised(state.rng_key)

        def update(_: jax.Array, carry: tuple[SVIState, jax.Array]) -> tuple[SVIState, jax.Array]:
            state, loss = svi.update(carry[0], *self.problem.args, **self.problem.kwargs)
            return state, carry[1] - loss

        # A traced count, unlike a scan's fixed one, serves runs of every length.
        state, total = lax.fori_loop(0, n_updates, update, (self._recentred(state), jnp.zeros(())))
        return state, svi.get_params(state), total / n_updates

    def _recentred(self, state: SVIState) -> SVIState:
        """Only Optax keeps the parameters where they can be reached."""
        if self.optimizer is not None and not isinstance(
            self.optimizer, optax.GradientTransformation
        ):
            return state
        params = private_apis.optax_params(state)
        params.update(self.guide.recentred(params))
        return state

"""A second start for a chain that its warm-up leaves far below a very sharp peak.

A chain's masses are its squared slopes, so each step gains only a few nats however far it has to
go. Counts of billions, or a tiny fixed noise, can leave a guide's draw a million nats short.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize

from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.mcmc.langevin.density import Density, Values

_MOST_RISE = 5
"""In nats for each value. In equilibrium the log density varies by far less than one."""
_MOST_ITERATIONS = 300
"""Enough for a linear model's peak. They cost about as much as a tenth of a chain."""


def is_climbing(log_densities: np.ndarray, values: Values) -> bool:
    """`log_densities` are a chain's after its warm-up."""
    size = sum(x.size for x in values.values())
    return bool(log_densities[-1] - log_densities[0] > _MOST_RISE * size)


@jit_loop
def _value_and_slopes(density: Density, values: Values) -> tuple[jax.Array, Values]:
    return density.value_and_slopes(values)


def climbed(density: Density, values: Values) -> Sites:
    """The peak in the values that are not 0, with the gates and the scales as they are."""
    start, unravel = ravel_pytree(values)
    can_move = {name: (x != 0) & (name not in ("gate", "slab_scale")) for name, x in values.items()}
    is_free = np.asarray(ravel_pytree(can_move)[0])

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes = _value_and_slopes(density, unravel(jnp.asarray(point, start.dtype)))
        return -float(value), -np.asarray(ravel_pytree(slopes)[0], float) * is_free

    options = {"maxfun": _MOST_ITERATIONS, "ftol": 0}
    found = minimize(loss, np.asarray(start, float), jac=True, method="L-BFGS-B", options=options)
    return jax.device_get(unravel(jnp.asarray(found.x, start.dtype)))

"""The set of masks of length n with exactly k ones, as a NumPyro constraint."""

import jax
import jax.numpy as jnp
from jax.scipy.special import betaln
from numpyro.distributions.constraints import Constraint

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError


class Subsets(Constraint):
    is_discrete = True
    event_dim = 1

    def __init__(self, k: int | jax.Array) -> None:
        self.k = k

    def __call__(self, mask: jax.Array) -> jax.Array:
        return ((mask == 0) | (mask == 1)).all(-1) & ((mask == 1).sum(-1) == self.k)

    def feasible_like(self, prototype: jax.Array) -> jax.Array:
        first = jnp.arange(prototype.shape[-1]) < self.k
        return jnp.broadcast_to(first, prototype.shape).astype(prototype.dtype)

    def tree_flatten(self) -> tuple[tuple[int | jax.Array], tuple[tuple[str], dict[str, object]]]:
        return (self.k,), (("k",), {})


def checked_size(k: int | jax.Array, n: int) -> int | jax.Array:
    """Return k if it lies in 0..n. A traced k cannot be checked, and passes."""
    if isinstance(k, jax.core.Tracer):
        return k
    k = checks.whole_number("k", k.item() if isinstance(k, jax.Array) else k, minimum=0)
    if k > n:
        raise InputError(f"k must be at most the length of the mask, {n}, not {k}.")
    return k


@jax.jit
def log_binomial(n: int | jax.Array, k: int | jax.Array) -> jax.Array:
    """log C(n, k). A difference of log-gammas would lose whole nats in float32 at n = 10^6."""
    k = jnp.minimum(k, n - k)
    return jnp.where(k == 0, 0.0, -jnp.log1p(n * 1.0) - betaln(n - k + 1.0, k + 1.0))

"""The prior on masks."""

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution, constraints, kl_divergence

from ssdl_ppl._runtime import checks
from ssdl_ppl.distributions.subsets import Subsets, checked_size, log_binomial
from ssdl_ppl.errors import InputError


class UniformSubset(Distribution):
    """The uniform law on the C(n, k) masks of length n with exactly k ones.

    Parameters
    ----------
    n : int
        The length of a mask. Draws are integers of shape (..., n).
    k : int
        The number of ones, in 0..n. It may be traced.
    validate_args : bool, optional
        As in NumPyro.

    Examples
    --------
    >>> masks = UniformSubset(7, 3).sample(jax.random.key(0), (2,))
    >>> masks.shape, masks.sum(-1).tolist()
    ((2, 7), [3, 3])
    """

    pytree_data_fields = ("k",)
    pytree_aux_fields = ("n",)

    def __init__(self, n: int, k: int | jax.Array, *, validate_args: bool | None = None) -> None:
        self.n = checks.whole_number("n", n)
        self.k = checked_size(k, self.n)
        super().__init__(event_shape=(self.n,), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Subsets:
        return Subsets(self.k)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        first = jnp.broadcast_to(jnp.arange(self.n) < self.k, (*sample_shape, self.n))
        return jax.random.permutation(key, first.astype(int), axis=-1, independent=True)

    def log_prob(self, value: jax.Array) -> jax.Array:
        return jnp.where(Subsets(self.k)(value), -self.entropy(), -jnp.inf)

    @property
    def mean(self) -> jax.Array:
        return jnp.full(self.n, self.k / self.n)

    @property
    def variance(self) -> jax.Array:
        return self.mean * (1 - self.mean)

    def entropy(self) -> jax.Array:
        return log_binomial(self.n, self.k)


def where_same_support(q: Distribution, p: Distribution, kl: jax.Array) -> jax.Array:
    """`kl` if two mask laws have the same number of ones; otherwise they are singular."""
    if q.event_shape != p.event_shape:
        raise InputError(f"The masks differ in length: {q.event_shape} and {p.event_shape}.")
    return jnp.where(q.k == p.k, kl, jnp.inf)


def kl_to_uniform(q: Distribution, p: UniformSubset) -> jax.Array:
    return where_same_support(q, p, p.entropy() - q.entropy())


kl_divergence.register(UniformSubset, UniformSubset)(kl_to_uniform)

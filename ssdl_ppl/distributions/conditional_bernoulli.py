"""Independent coins, given that exactly k of them show heads."""

from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution, constraints, kl_divergence

from ssdl_ppl.distributions import tilting
from ssdl_ppl.distributions.subsets import Subsets, checked_size
from ssdl_ppl.distributions.uniform_subset import UniformSubset, kl_to_uniform, where_same_support
from ssdl_ppl.errors import InputError


class ConditionalBernoulli(Distribution):
    """The law q(γ) ∝ exp(γ·logits) on masks γ with exactly k ones.

    Draws, probabilities, marginals and entropy are exact up to rounding, take O(n √k) time and
    O(n) memory, and are differentiable in `logits` (draws apart).

    Parameters
    ----------
    logits : array of shape (..., n)
        Finite numbers. Adding a constant to all of them changes nothing.
    k : int
        The number of ones, in 0..n. It may be traced.

    Examples
    --------
    >>> law = ConditionalBernoulli(jnp.log(jnp.array([1.0, 1.0, 2.0])), 2)
    >>> [round(float(p), 3) for p in law.mean]
    [0.6, 0.6, 0.8]
    """

    arg_constraints: ClassVar = {"logits": constraints.real_vector}
    pytree_data_fields = ("logits", "k")

    def __init__(self, logits: Any, k: Any, *, validate_args: bool | None = None) -> None:
        logits = jnp.asarray(logits)
        if logits.ndim == 0 or logits.shape[-1] == 0:
            raise InputError(f"logits needs one entry per position, but has shape {logits.shape}.")
        self.logits = logits.astype(jnp.result_type(logits, float))
        self.k = checked_size(k, logits.shape[-1])
        super().__init__(logits.shape[:-1], logits.shape[-1:], validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Subsets:
        return Subsets(self.k)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return _sample(key, self._coins(), self.k, tuple(sample_shape))

    def log_prob(self, value: jax.Array) -> jax.Array:
        coins, given = self._conditioned()
        independent = jax.nn.log_sigmoid(jnp.where(value == 1, coins, -coins)).sum(-1)
        return jnp.where(Subsets(self.k)(value), independent - given.log_chance, -jnp.inf)

    @property
    def mean(self) -> jax.Array:
        coins, given = self._conditioned()
        return jnp.where(coins > 0, 1 - given.upset, given.upset)

    @property
    def variance(self) -> jax.Array:
        upset = self._conditioned()[1].upset
        return upset * (1 - upset)

    @property
    def mode(self) -> jax.Array:
        rank = jnp.argsort(jnp.argsort(-self.logits, axis=-1), axis=-1)
        return (rank < self.k).astype(int)

    def entropy(self) -> jax.Array:
        return self.cross_entropy(self)

    def cross_entropy(self, other: "ConditionalBernoulli") -> jax.Array:
        """-E log other(γ), as a sum of small positive terms so that float32 keeps its digits."""
        coins, given = self._conditioned()
        other_coins, other_given = (coins, given) if other is self else other._conditioned()
        likelier = jnp.where(coins > 0, other_coins, -other_coins)
        terms = jax.nn.softplus(-likelier) + given.upset * likelier
        return terms.sum(-1) + other_given.log_chance

    @property
    def log_normaliser(self) -> jax.Array:
        """log Σ exp(γ·logits), over the masks γ with k ones."""
        return (self.mode * self.logits).sum(-1) - self.log_prob(self.mode)

    def _coins(self) -> jax.Array:
        return jnp.vectorize(partial(tilting.tilted, k=self.k), signature="(n)->(n)")(self.logits)

    def _conditioned(self) -> tuple[jax.Array, tilting.Conditioned]:
        coins = self._coins()
        n = coins.shape[-1]
        most_variance = min(self.k, n - self.k, n / 4) if isinstance(self.k, int) else n / 4
        count = tilting.count_frequencies(n, most_variance)
        solve = jnp.vectorize(
            lambda row: tuple(tilting.condition(row, self.k, count)), signature="(n)->(),(n)"
        )
        return coins, tilting.Conditioned(*solve(coins))


@partial(jax.jit, static_argnames="sample_shape")
def _sample(key: jax.Array, coins: jax.Array, k: Any, sample_shape: tuple[int, ...]) -> jax.Array:
    def draw(key: jax.Array, row: jax.Array) -> jax.Array:
        return tilting.draw_mask(
            row, k, lambda i: jax.random.bits(jax.random.fold_in(key, i), row.shape, jnp.uint32)
        )

    shape = sample_shape + coins.shape
    rows = jnp.broadcast_to(coins, shape).reshape(-1, shape[-1])
    return jax.vmap(draw)(jax.random.split(key, len(rows)), rows).reshape(shape).astype(int)


kl_divergence.register(ConditionalBernoulli, UniformSubset)(kl_to_uniform)


@kl_divergence.register(ConditionalBernoulli, ConditionalBernoulli)
def _kl_between(q: ConditionalBernoulli, p: ConditionalBernoulli) -> jax.Array:
    return where_same_support(q, p, q.cross_entropy(p) - q.entropy())

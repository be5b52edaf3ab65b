"""Independent Bernoulli variables, given that exactly k of them are 1."""

from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike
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
    validate_args : bool, optional
        As in NumPyro.

    Examples
    --------
    >>> law = ConditionalBernoulli(jnp.log(jnp.array([1.0, 1.0, 2.0])), 2)
    >>> [round(float(p), 3) for p in law.mean]
    [0.6, 0.6, 0.8]
    >>> round(float(jnp.exp(law.log_prob(jnp.array([1, 1, 0])))), 3)
    0.2
    """

    arg_constraints: ClassVar = {"logits": constraints.real_vector}
    pytree_data_fields = ("logits", "k")

    def __init__(
        self, logits: ArrayLike, k: int | jax.Array, *, validate_args: bool | None = None
    ) -> None:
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
        return _sample(key, self._tilted_logits(), self.k, tuple(sample_shape))

    def log_prob(self, value: jax.Array) -> jax.Array:
        tilted, given = self._conditioned()
        independent = jax.nn.log_sigmoid(jnp.where(value == 1, tilted, -tilted)).sum(-1)
        return jnp.where(Subsets(self.k)(value), independent - given.log_chance, -jnp.inf)

    @property
    def mean(self) -> jax.Array:
        tilted, given = self._conditioned()
        return jnp.where(tilted > 0, 1 - given.flip_chance, given.flip_chance)

    @property
    def variance(self) -> jax.Array:
        flip_chance = self._conditioned()[1].flip_chance
        return flip_chance * (1 - flip_chance)

    @property
    def mode(self) -> jax.Array:
        rank = jnp.argsort(jnp.argsort(-self.logits, axis=-1), axis=-1)
        return (rank < self.k).astype(int)

    def entropy(self) -> jax.Array:
        return self.cross_entropy(self)

    def cross_entropy(self, other: "ConditionalBernoulli") -> jax.Array:
        """-E log other(γ), as a sum of small positive terms so that float32 keeps its digits.

        Parameters
        ----------
        other : ConditionalBernoulli
            A law with the same n and k.

        Returns
        -------
        array of shape (...)
            In nats, with the two laws' batch shapes broadcast.

        Examples
        --------
        >>> law = ConditionalBernoulli(jnp.log(jnp.array([1.0, 1.0, 2.0])), 2)
        >>> round(float(law.cross_entropy(ConditionalBernoulli(jnp.zeros(3), 2))), 3)  # log 3
        1.099
        """
        tilted, given = self._conditioned()
        other_tilted, other_given = (tilted, given) if other is self else other._conditioned()
        likelier = jnp.where(tilted > 0, other_tilted, -other_tilted)
        terms = jax.nn.softplus(-likelier) + given.flip_chance * likelier
        return terms.sum(-1) + other_given.log_chance

    @property
    def log_normaliser(self) -> jax.Array:
        """log Σ exp(γ·logits), over the masks γ with k ones."""
        return (self.mode * self.logits).sum(-1) - self.log_prob(self.mode)

    def _tilted_logits(self) -> jax.Array:
        return jnp.vectorize(partial(tilting.tilted, k=self.k), signature="(n)->(n)")(self.logits)

    def _conditioned(self) -> tuple[jax.Array, tilting.Conditioned]:
        tilted = self._tilted_logits()
        n = tilted.shape[-1]
        most_variance = min(self.k, n - self.k, n / 4) if isinstance(self.k, int) else n / 4
        count = tilting.count_frequencies(n, most_variance)
        solve = jnp.vectorize(
            lambda row: tuple(tilting.condition(row, self.k, count)), signature="(n)->(),(n)"
        )
        return tilted, tilting.Conditioned(*solve(tilted))


@partial(jax.jit, static_argnames="sample_shape")
def _sample(
    key: jax.Array, tilted: jax.Array, k: int | jax.Array, sample_shape: tuple[int, ...]
) -> jax.Array:
    def draw(key: jax.Array, row: jax.Array) -> jax.Array:
        return tilting.draw_mask(
            row, k, lambda i: jax.random.bits(jax.random.fold_in(key, i), row.shape, jnp.uint32)
        )

    shape = sample_shape + tilted.shape
    rows = jnp.broadcast_to(tilted, shape).reshape(-1, shape[-1])
    return jax.vmap(draw)(jax.random.split(key, len(rows)), rows).reshape(shape).astype(int)


kl_divergence.register(ConditionalBernoulli, UniformSubset)(kl_to_uniform)


@kl_divergence.register(ConditionalBernoulli, ConditionalBernoulli)
def _kl_between(q: ConditionalBernoulli, p: ConditionalBernoulli) -> jax.Array:
    return where_same_support(q, p, q.cross_entropy(p) - q.entropy())

"""A categorical law over a list of masks."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution, constraints

from ssdl_ppl.distributions.subsets import Subsets


class ListedSubsets(Distribution):
    """Row i of `positions`, which lists every mask of length n, has a chance ∝ exp(logits[i])."""

    arg_constraints: ClassVar = {"logits": constraints.real_vector}
    pytree_data_fields = ("logits", "positions")
    pytree_aux_fields = ("n",)

    def __init__(self, logits: jax.Array, positions: jax.Array, n: int) -> None:
        self.logits, self.positions, self.n = logits, positions, n
        super().__init__(event_shape=(n,), validate_args=False)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Subsets:
        return Subsets(self.positions.shape[1])

    def row_of(self, mask: jax.Array) -> jax.Array:
        return mask[..., self.positions].sum(-1).argmax(-1)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        rows = jax.random.categorical(key, self.logits, shape=sample_shape)
        return jax.nn.one_hot(self.positions[rows], self.n, dtype=int).sum(-2)

    def log_prob(self, value: jax.Array) -> jax.Array:
        log_probs = jax.nn.log_softmax(self.logits)[self.row_of(value)]
        return jnp.where(self.support(value), log_probs, -jnp.inf)

    @property
    def mean(self) -> jax.Array:
        return jnp.zeros(self.n).at[self.positions].add(jax.nn.softmax(self.logits)[:, None])

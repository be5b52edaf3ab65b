"""Cheap random numbers for training steps. Nothing that is reported is drawn from them.

`benchmarks/twins.py` measures them against `jax.random`.
"""

import math

import jax
import jax.numpy as jnp


def _mix(x: jax.Array) -> jax.Array:
    """A multiply-xorshift bijection of uint32, with the constants known as lowbias32."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * jnp.uint32(0x846CA68B)
    return x ^ (x >> 16)


class Noise:
    """Hashed counters. On a CPU, `jax.random.normal` would cost more than the rest of a step."""

    def __init__(self, key: jax.Array) -> None:
        words = jax.random.key_data(key)
        self._offset, self._salt = words[0], words[-1]
        self._n_streams = 0

    def bits(self, shape: tuple[int, ...], attempt: int | jax.Array = 0) -> jax.Array:
        """Uniform uint32s. Each call is a new stream; inside a loop, vary `attempt`."""
        self._n_streams += 1
        salt = _mix(_mix(self._salt + jnp.uint32(self._n_streams)) + jnp.uint32(attempt))
        counter = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
        return _mix(_mix(counter + self._offset) ^ salt)

    def uniform(self, shape: tuple[int, ...]) -> jax.Array:
        """Uniform on the open interval (0, 1)."""
        return ((self.bits(shape) >> 9).astype(jnp.int32) + 0.5) * 2.0**-23

    def normal(self, shape: tuple[int, ...]) -> jax.Array:
        return math.sqrt(2) * jax.lax.erf_inv(2 * self.uniform(shape) - 1)

    def nearly_normal(self, shape: tuple[int, ...]) -> jax.Array:
        """Mean 0, variance 1 and nearly normal: the standardised sum of a word's four bytes."""
        bits = self.bits(shape)
        pairs = (bits & 0xFF00FF) + ((bits >> 8) & 0xFF00FF)
        total = ((pairs & 0xFFFF) + (pairs >> 16)).astype(jnp.int32)
        return (total - 510) / math.sqrt((256**2 - 1) / 3)

    def rows(self, n_rows: int | jax.Array, batch_size: int) -> jax.Array:
        """A row from each of `batch_size` equal strata, in O(batch_size).

        A uniform rotation gives every row the same expected count, so sums stay unbiased.
        """
        spread = (jnp.arange(batch_size) + self.uniform((batch_size,))) * (n_rows / batch_size)
        rotation = (self.bits(()) % jnp.asarray(n_rows, jnp.uint32)).astype(jnp.int32)
        return (spread.astype(jnp.int32) + rotation) % n_rows

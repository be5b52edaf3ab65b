"""Many draws of a network on the device, for the rows of a long table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ssdl_ppl._runtime import devices
from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.models.architecture import Architecture, ladder_width
from ssdl_ppl.models.layers import Layer, propagate, rows_last
from ssdl_ppl.models.rows_last import terms_rows_last

type _Draw = tuple[list[tuple[jax.Array, jax.Array]], jax.Array, jax.Array, jax.Array]


@traced("layers", "reads", "path", "path_reads", "effects", "level_path")
@dataclass(frozen=True)
class DeviceNetworks:
    """The weights have the draws on their first axis, and JAX's default precision."""

    architecture: Architecture
    layers: Sequence[Layer]
    reads: Array
    """The inputs of each draw's first layer. A draw uses few of those that any draw does."""
    path: Array
    """The additive path's weights on the inputs that are numbers, (draws, outputs, terms)."""
    path_reads: Array
    """Which terms those are. All draws share them, so that one product serves."""
    effects: Array
    level_path: Array
    """Its weights on the inputs that are levels, whose values differ from draw to draw."""

    @classmethod
    def of(
        cls,
        architecture: Architecture,
        theta: np.ndarray,
        effects: np.ndarray,
        is_level: np.ndarray,
    ) -> Self:
        ((weights, bias), *later), path = architecture.split(theta)
        order = np.argsort(is_level, kind="stable")
        reads = _live_first(weights[:, order].any(-1))
        first = np.take_along_axis(weights, order[reads][..., None], 1), bias
        on_levels, path = np.tile(is_level, architecture.n_terms), path.swapaxes(1, 2)
        path, level_path = path[..., ~on_levels], path[..., on_levels]
        path_reads = _live_first(path.any((0, 1)))
        parts = [first, *later], reads, path[..., path_reads], path_reads, effects, level_path
        return jax.device_put(cls(architecture, *parts))

    @jit_loop
    @devices.full_precision()
    def outputs(self, numbers: jax.Array, places: jax.Array) -> jax.Array:
        """(draws, rows[, outputs]). The inputs, and the levels' places, have the rows last."""
        shape = self.architecture

        def terms(inputs: jax.Array) -> jax.Array:
            return terms_rows_last(inputs, shape.n_terms).reshape(-1, inputs.shape[1])

        def of_draw(draw: _Draw) -> jax.Array:
            layers, reads, effects, level_path = draw
            values = effects[places]
            inputs = jnp.concatenate([numbers, values])[reads]
            f = propagate(layers, inputs, rows_last, shape.activation, jnp)
            return f + level_path @ terms(values) if level_path.size else f

        # One draw's units stay in a CPU's cache, whereas an accelerator needs all to be kept busy.
        at_once = len(self.reads) if devices.accelerators() else None
        draws = self.layers, self.reads, self.effects, self.level_path
        f = lax.map(of_draw, draws, batch_size=at_once)
        if self.path.size:
            f += self.path @ terms(numbers)[self.path_reads]
        return shape.squeeze(f.swapaxes(1, 2))


def _live_first(is_live: np.ndarray) -> np.ndarray:
    """The live places along the last axis, and as many others as fill a width of the ladder."""
    width = ladder_width(int(is_live.sum(-1).max()))
    return np.argsort(~is_live, kind="stable")[..., :width]

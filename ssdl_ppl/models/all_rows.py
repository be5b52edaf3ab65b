"""The handler under which every reported figure, and every sampler, runs a model."""

import jax
import jax.numpy as jnp
from numpyro.handlers import Messenger

from ssdl_ppl._runtime.types import Message


class all_rows(Messenger):
    """An effect handler: a plate takes all its rows, in order, whatever its `subsample_size`."""

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "plate" and msg["value"] is None:
            size = msg["args"][0]
            # Not a tracer, with which a model could not index a NumPy array.
            with jax.ensure_compile_time_eval():
                msg["args"], msg["value"] = (size, size), jnp.arange(size)

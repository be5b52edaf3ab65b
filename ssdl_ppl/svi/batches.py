"""How `fit_svi` feeds rows to a training step."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import numpyro
from jax.sharding import NamedSharding
from numpyro.handlers import Messenger

from ssdl_ppl._runtime import checks, devices
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem

_LEAST_CAPACITY = 4096


def choose_batch_size(problem: Problem, given: int | None) -> int:
    """Rows per step. By default a `SparseBNN` repeats the rows of a small table to fill a batch."""
    n_rows = problem.n_rows
    takes_batches = "batch_size" in inspect.signature(problem.model).parameters
    if given is not None:
        if checks.whole_number("batch_size", given) < n_rows and not takes_batches:
            raise InputError("For minibatches the model needs a batch_size argument for its plate.")
        return min(int(given), n_rows)
    size = 128 if n_rows <= 16_384 else 512
    if devices.accelerators():
        # Below a few thousand rows, a step on a GPU costs only its launches.
        size *= 8
    if isinstance(problem.model, SparseBNN):
        return size
    return size if takes_batches and n_rows > 2 * size else n_rows


@dataclass(frozen=True)
class Feed:
    """Called on a problem, it gives the one that a step trains on, with its data on the device."""

    batch_size: int
    sharding: NamedSharding | None = None
    """How several devices share each batch."""

    def __call__(self, problem: Problem) -> Problem:
        batched = _in_batches(problem, self.batch_size)
        if self.sharding is not None:
            batched = replace(batched, program=_Sharded(batched.program, self.sharding))
        return devices.copied_to_each(batched, self.sharding)


def _in_batches(problem: Problem, batch_size: int) -> Problem:
    """The problem whose model takes `batch_size` rows at random, and scales up their likelihood."""
    if batch_size == problem.n_rows:
        return problem
    batched = replace(problem, constants=(*problem.constants, ("batch_size", batch_size)))
    if not isinstance(problem.model, SparseBNN):
        return batched
    # Compiling takes longer than most fits, so tables of different lengths are given one shape.
    n_rows = problem.n_rows
    capacity = max(_LEAST_CAPACITY, 1 << (n_rows - 1).bit_length())
    X, y = (_padded(values, capacity) for values in problem.args)
    # The plate multiplies by capacity / batch_size, where n_rows / batch_size is due. A mean
    # loss is divided by the capacity, which already makes up for that.
    share = n_rows / capacity if problem.model.likelihood.has_density else 1
    power = problem.model.likelihood_power * share
    program = _FirstRows(replace(problem.model, likelihood_power=power), n_rows)
    return replace(batched, program=program, X=X, y=y)


def _padded(values: np.ndarray, capacity: int) -> np.ndarray:
    dtype = jax.dtypes.canonicalize_dtype(values.dtype)
    padded = np.zeros((capacity, *values.shape[1:]), dtype)
    padded[: len(values)] = values
    return padded


@traced("model", "n_rows")
@dataclass(frozen=True)
class _FirstRows:
    """A model whose minibatches come from the first `n_rows` rows of a padded table."""

    model: SparseBNN
    n_rows: int

    def __call__(self, X: jax.Array, y: jax.Array, *, batch_size: int, **kwargs: Any) -> None:
        rows = Noise(numpyro.prng_key()).rows(self.n_rows, batch_size)
        with numpyro.handlers.substitute(data={"rows": rows}):
            self.model(X, y, batch_size=batch_size, **kwargs)


class _shard_rows(Messenger):
    def __init__(self, sharding: NamedSharding) -> None:
        self.sharding = sharding
        super().__init__()

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sparse_network":
            msg["args"] = jax.lax.with_sharding_constraint(msg["args"], self.sharding)


@traced("program")
@dataclass(frozen=True)
class _Sharded:
    """A model whose networks split their rows over devices. XLA then sums the gradients."""

    program: Any
    sharding: NamedSharding

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        with _shard_rows(self.sharding):
            self.program(*args, **kwargs)

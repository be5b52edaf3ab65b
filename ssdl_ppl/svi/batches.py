"""How `fit_svi` feeds rows to a training step."""

import inspect
from dataclasses import dataclass, replace

import jax
import numpy as np
import numpyro
from jax.sharding import NamedSharding
from numpyro.handlers import Messenger

from ssdl_ppl._runtime import checks, devices
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Message, Model
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem

_BATCH_ROWS = 128
"""More rows give a less noisy gradient, and a slower step."""
_LONG_TABLE = 16_384
"""Past this many rows the posterior is narrow enough to need a less noisy gradient."""
_LONG_TABLE_ROWS = 512
"""The batch of such a table."""
_ACCELERATOR_MULTIPLE = 8
"""Below a few thousand rows, a step on a GPU costs only its launches."""
_FEWEST_BATCHES = 2
"""A user's model takes all its rows unless they exceed this many batches: little is saved."""
_LEAST_CAPACITY = 4096
"""Tables up to this length are padded to it, and share compiled code. More takes memory."""


def choose_batch_size(problem: Problem, given: int | None, *, repeats_rows: bool = True) -> int:
    """Rows per step. With `repeats_rows`, a `SparseBNN` fills its default batch on any table."""
    n_rows = problem.n_rows
    takes_batches = "batch_size" in inspect.signature(problem.model).parameters
    if given is not None:
        if checks.whole_number("batch_size", given) < n_rows and not takes_batches:
            raise InputError("For minibatches the model needs a batch_size argument for its plate.")
        return min(int(given), n_rows)
    if n_rows < _BATCH_ROWS and not repeats_rows:
        return n_rows
    size = _BATCH_ROWS if n_rows <= _LONG_TABLE else _LONG_TABLE_ROWS
    if devices.accelerators():
        size *= _ACCELERATOR_MULTIPLE
    if isinstance(problem.model, SparseBNN):
        return size
    return size if takes_batches and n_rows > _FEWEST_BATCHES * size else n_rows


def for_training(problem: Problem, batch_size: int, sharding: NamedSharding | None) -> Problem:
    """The problem that a step trains on, on the device. Several share each batch by `sharding`."""
    batched = _in_batches(problem, batch_size)
    if sharding is not None:
        batched = replace(batched, program=_Sharded(batched.program, sharding))
    return devices.copied_to_each(batched, sharding)


def is_sharded(problem: Problem) -> bool:
    return isinstance(problem.program, _Sharded)


def _in_batches(problem: Problem, batch_size: int) -> Problem:
    """The problem whose model takes `batch_size` rows at random, and scales up their likelihood."""
    if batch_size == problem.n_rows:
        return problem
    batched = replace(problem, constants=(*problem.constants, ("batch_size", batch_size)))
    if not isinstance(problem.model, SparseBNN):
        return batched.current()
    # Compiling takes longer than most fits, so tables of different lengths are given one shape.
    n_rows = problem.n_rows
    capacity = max(_LEAST_CAPACITY, 1 << (n_rows - 1).bit_length())
    X, y = (_padded(values, capacity) for values in (problem.X, problem.targets))
    arrays = {name: _padded(x, capacity) for name, x in problem.row_arguments.given.items()}
    # The plate multiplies by capacity / batch_size, where n_rows / batch_size is due. A mean
    # loss without weights is divided by the capacity, which already makes up for that.
    is_mean = not problem.model.likelihood.has_density and "sample_weight" not in arrays
    share = 1 if is_mean else n_rows / capacity
    power = problem.model.likelihood_power * share
    program = _FirstRows(problem.model.varied(likelihood_power=power), n_rows)
    return replace(batched, program=program, X=X, y=y, arrays=problem.arrays | arrays)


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

    def __call__(self, X: jax.Array, y: jax.Array, *, batch_size: int, **kwargs: jax.Array) -> None:
        rows = Noise(numpyro.prng_key()).rows(self.n_rows, batch_size)
        with numpyro.handlers.substitute(data={"rows": rows}):
            self.model(X, y, batch_size=batch_size, **kwargs)


class _shard_rows(Messenger):
    def __init__(self, sharding: NamedSharding) -> None:
        self.sharding = sharding
        super().__init__()

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "sparse_network":
            msg["args"] = jax.lax.with_sharding_constraint(msg["args"], self.sharding)


@traced("program")
@dataclass(frozen=True)
class _Sharded:
    """A model whose networks split their rows over devices. XLA then sums the gradients."""

    program: Model
    sharding: NamedSharding

    def __call__(self, *args: object, **kwargs: object) -> None:
        with _shard_rows(self.sharding):
            self.program(*args, **kwargs)

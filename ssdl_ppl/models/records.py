"""Models and their settings as plain records, for saved files."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

import ssdl_ppl
from ssdl_ppl import likelihoods
from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Model
from ssdl_ppl.errors import InputError
from ssdl_ppl.io.storage import Record
from ssdl_ppl.likelihoods.base import Likelihood
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.gates import InputGates
from ssdl_ppl.models.levels import LevelEffects
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.slabs.base import Slab

_MODEL_PARTS = (Likelihood, Slab, SparseBNN, InputGates, LevelEffects)


def setting_class(name: str) -> type | None:
    """The exported part of a model with this name. A file or `--set` can build no other class."""
    if name == Architecture.__name__:
        return Architecture
    found = getattr(likelihoods if name in dir(likelihoods) else ssdl_ppl, name, None)
    return found if isinstance(found, type) and issubclass(found, _MODEL_PARTS) else None


def encode(value: object) -> object:
    """A setting as a record. Raises `InputError` if it holds a user's own code."""
    if dataclasses.is_dataclass(value) and setting_class(type(value).__name__) is type(value):
        fields = {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"class": type(value).__name__, "fields": fields}
    if isinstance(value, tuple):
        return {"tuple": [encode(item) for item in value]}
    if isinstance(value, dict):
        return {"dict": {name: encode(item) for name, item in value.items()}}
    if callable(value) or dataclasses.is_dataclass(value):
        raise InputError(f"Cannot save {value!r}, because saved files hold no code.")
    return value


def decode(record: object) -> Any:
    """The inverse of `encode`."""
    if not isinstance(record, dict):
        return record
    if "tuple" in record:
        return tuple(map(decode, record["tuple"]))
    if "dict" in record:
        return {name: decode(item) for name, item in record["dict"].items()}
    fields = {name: decode(value) for name, value in record["fields"].items()}
    if (cls := setting_class(record["class"])) is None:
        raise InputError(
            f"The file holds a {record['class']}, which this ssdl_ppl lacks. Upgrade it."
        )
    return cls(**fields)


@dataclasses.dataclass(frozen=True)
class FitContext:
    """What a posterior remembers of its problem: all but the values of X and y."""

    model: Model
    model_kwargs: dict[str, object]
    x_shape: tuple[int, ...]
    y_shape: tuple[int, ...]
    y_dtype: str
    data_hash: str
    x_hash: str | None = None
    """Of X alone, if the model has other arguments that might belong to its rows."""

    @classmethod
    def of(cls, problem: Problem) -> "FitContext":
        X, y = problem.X, problem.targets
        hashes = problem.digest(), _hash_of(X) if problem.kwargs else None
        return cls(problem.model, problem.kwargs, X.shape, y.shape, y.dtype.str, *hashes)

    def problem(self, X: object, y: object, given: Mapping[str, object]) -> Problem:
        """The model on other data. The fit's arguments carry over, but for those of its rows."""
        if isinstance(self.model, SparseBNN) and self.model_kwargs and not self._has_rows(X):
            return self._without_row_arguments(y, given).problem(X, y, given)
        problem = Problem.of(self.model, X, y, self.model_kwargs | dict(given))
        n_rows, n_features = self.x_shape
        if problem.X.shape[1] != n_features:
            raise InputError(f"X must have shape (rows, {n_features}), not {problem.X.shape}.")
        of_rows = [name for name, value in self.model_kwargs.items() if _length(value) == n_rows]
        if (stale := [name for name in of_rows if name not in given]) and not self._is_own(problem):
            raise InputError(
                f"The fit's model_kwargs {stale} have an entry for each of its {n_rows} rows, and "
                "X is not known to be those rows. Pass them again in model_kwargs, for these rows."
            )
        lengths = {name: len(problem.arrays[name]) for name in of_rows if name in problem.arrays}
        for name, length in lengths.items():
            # An array may have had the length of the table by chance, and then keeps it.
            if length not in (problem.n_rows, n_rows):
                raise InputError(f"X has {problem.n_rows} rows but {name} has {length}.")
        row_arrays = tuple(name for name, length in lengths.items() if length == problem.n_rows)
        return dataclasses.replace(problem, row_arrays=row_arrays)

    def _has_rows(self, X: object) -> bool:
        return _hash_of(checks.inputs(X)) == self.x_hash

    def _without_row_arguments(self, y: object, given: Mapping[str, object]) -> "FitContext":
        """For new rows of a `SparseBNN`. They need no weights, and without y nothing else."""
        needed = [name for name in ("exposure", "event") if name in self.model_kwargs]
        if y is not None and (absent := [name for name in needed if name not in given]):
            raise InputError(f"The fit had {absent}. Pass them for these rows in model_kwargs.")
        return dataclasses.replace(self, model_kwargs={})

    def _is_own(self, problem: Problem) -> bool:
        if self.x_hash is None:  # An older file knows X only together with y.
            return problem.digest() == self.data_hash
        return _hash_of(problem.X) == self.x_hash

    def blank_problem(self) -> Problem:
        """The problem with constants for data, which is enough to list the model's sites."""
        y = np.ones(self.y_shape, self.y_dtype)
        return Problem.of(self.model, np.zeros(self.x_shape), y, self.model_kwargs)

    def to_record(self) -> Record:
        try:
            model = encode(self.model)
        except InputError:
            model = None
        kwargs = {name: encode(value) for name, value in self.model_kwargs.items()}
        return vars(self) | {"model": model, "model_kwargs": kwargs}

    @classmethod
    def from_record(cls, record: Record, model: Model | None) -> "FitContext":
        model = model or decode(record["model"])
        if model is None:
            raise InputError(
                "This posterior's model is your own code, which a file cannot hold. "
                "Pass it again, as load(path, model=...)."
            )
        kwargs = {name: decode(value) for name, value in record["model_kwargs"].items()}
        shapes = tuple(record["x_shape"]), tuple(record["y_shape"])
        return cls(model, kwargs, *shapes, record["y_dtype"], record["data_hash"], record["x_hash"])


def _length(value: object) -> int | None:
    return len(value) if isinstance(value, np.ndarray | tuple) else None


def _hash_of(X: np.ndarray) -> str:
    """In single precision, so that a table keeps its hash on becoming a JAX array."""
    return hashlib.sha256(np.ascontiguousarray(X, np.float32).data).hexdigest()

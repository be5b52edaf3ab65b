"""Models and their settings as plain records, for saved files."""

import dataclasses
from typing import Any

import numpy as np

import ssdl_ppl
from ssdl_ppl import likelihoods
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

    @classmethod
    def of(cls, problem: Problem) -> "FitContext":
        X, y = problem.X, problem.targets
        return cls(problem.model, problem.kwargs, X.shape, y.shape, y.dtype.str, problem.digest())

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
        return cls(model, kwargs, *shapes, record["y_dtype"], record["data_hash"])

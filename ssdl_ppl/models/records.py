"""Models and their settings as plain records, for saved files."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

import ssdl_ppl
from ssdl_ppl import likelihoods
from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.plain_objects import state_of
from ssdl_ppl._runtime.types import Model
from ssdl_ppl.errors import InputError
from ssdl_ppl.io.storage import Record
from ssdl_ppl.likelihoods.base import Likelihood, check_likelihood
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.columns import Names, in_order, names_of
from ssdl_ppl.models.gates import InputGates
from ssdl_ppl.models.levels import LevelEffects
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.slabs.base import Slab

_MODEL_PARTS = (Likelihood, Slab, SparseBNN, InputGates, LevelEffects)
_SCALARS = (type(None), bool, int, float, str)

type OwnLikelihood = type[Likelihood] | Likelihood


def setting_class(name: str) -> type | None:
    """The exported part of a model with this name. A file or `--set` can build no other class."""
    if name == Architecture.__name__:
        return Architecture
    found = getattr(likelihoods if name in dir(likelihoods) else ssdl_ppl, name, None)
    return found if isinstance(found, type) and issubclass(found, _MODEL_PARTS) else None


def encode(value: object) -> object:
    """A setting as a record. Raises `InputError` if it holds code other than a likelihood's."""
    if dataclasses.is_dataclass(value) and setting_class(type(value).__name__) is type(value):
        fields = {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"class": type(value).__name__, "fields": fields}
    if isinstance(value, Likelihood) and setting_class(type(value).__name__) is not type(value):
        return _encode_own(value)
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
    if _is_own(record):
        name = record["own_likelihood"]
        raise InputError(
            f"The file's likelihood is your own class {name}, whose code a file cannot hold. "
            f"Pass it again in Python, as ssdl_ppl.load(path, likelihood={_as_passed(record)})."
        )
    fields = {name: decode(value) for name, value in record["fields"].items()}
    if (cls := setting_class(record["class"])) is None:
        raise InputError(
            f"The file holds a {record['class']}, which this ssdl_ppl lacks. Upgrade it."
        )
    return cls(**fields)


def own_likelihoods(record: object) -> set[str]:
    """The names of the user's classes anywhere in a file's record."""
    if isinstance(record, list):
        return set().union(*map(own_likelihoods, record))
    if not isinstance(record, dict):
        return set()
    inner = own_likelihoods(list(record.values()))
    return inner | {record["own_likelihood"]} if _is_own(record) else inner


def with_own_likelihoods(record: Any, given: Mapping[str, OwnLikelihood]) -> Any:
    """The record with instances, which `decode` passes on, for the classes that are given."""
    if isinstance(record, list):
        return [with_own_likelihoods(item, given) for item in record]
    if not isinstance(record, dict):
        return record
    record = {key: with_own_likelihoods(item, given) for key, item in record.items()}
    if _is_own(record) and record["own_likelihood"] in given:
        return _decode_own(record, given[record["own_likelihood"]])
    return record


def _is_own(record: Record) -> bool:
    return set(record) == {"own_likelihood", "fields", "code"} and isinstance(record["code"], list)


def _as_passed(record: Record) -> str:
    return record["own_likelihood"] + "(...)" * bool(record["code"])


def _encode_own(likelihood: Likelihood) -> Record:
    """The class's name, its attributes that are data, and the names of those that are not."""
    cls, state = type(likelihood), state_of(likelihood)
    fields = {name: encode(value) for name, value in state.items() if _is_data(value)}
    code = [n for n in state if n not in fields and state[n] is not _default(cls, n)]
    return {"own_likelihood": cls.__name__, "fields": fields, "code": code}


def _decode_own(record: Record, given: OwnLikelihood) -> Likelihood:
    """The constructor is not called: its arguments need not be the attributes that it sets."""
    name, is_instance = record["own_likelihood"], isinstance(given, Likelihood)
    cls = given if isinstance(given, type) else type(given)
    if is_instance:
        state = state_of(given)
    elif dataclasses.is_dataclass(cls):
        defaults = {field.name: field.default for field in dataclasses.fields(cls)}
        state = {n: x for n, x in defaults.items() if n not in record["code"]}
    else:
        state = {}
    state |= {field: decode(value) for field, value in record["fields"].items()}
    if lacking := [field for field in record["code"] if field not in state]:
        raise InputError(
            f"The file could not hold {lacking} of your {name}. Pass an instance that has them, "
            f"as load(path, likelihood={_as_passed(record)})."
        )
    if added := [field for field, value in state.items() if value is dataclasses.MISSING]:
        raise InputError(f"{name} has the fields {added}, which it lacked when it was saved.")
    likelihood = object.__new__(cls)
    for field, value in state.items():
        object.__setattr__(likelihood, field, value)
    return check_likelihood(likelihood)


def _default(cls: type, name: str) -> object:
    field = getattr(cls, "__dataclass_fields__", {}).get(name)
    return field.default if field else dataclasses.MISSING


def _is_data(value: object) -> bool:
    """Whether it comes back from a file as it went in."""
    if type(value) is tuple:
        return all(map(_is_data, value))
    if type(value) is list:
        return all(isinstance(item, _SCALARS) for item in value)
    if type(value) is dict:
        return all(isinstance(name, str) and _is_data(item) for name, item in value.items())
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.dtype.kind in "biufU"
    if setting_class(type(value).__name__) is type(value):
        return all(map(_is_data, state_of(value).values()))
    return isinstance(value, (*_SCALARS, Likelihood))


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
    columns: Names = None
    code_digests: dict[tuple[object, ...], str | None] = dataclasses.field(default_factory=dict)
    """What a user's model computed at the fit. No file holds them, as it holds no model."""

    @classmethod
    def of(cls, problem: Problem) -> "FitContext":
        X, y = problem.X, problem.targets
        hashes = problem.digest(), _hash_of(X) if problem.kwargs else None
        return cls(problem.model, problem.kwargs, X.shape, y.shape, y.dtype.str, *hashes)

    def at_fit(self, table: object) -> "FitContext":
        """With the names of the user's table, and with what their own model computes now."""
        parts = () if isinstance(self.model, SparseBNN) else (False, True)
        digests = {_basis(x): self.blank_problem().code_digest(outputs_only=x) for x in parts}
        # Copies, since the user may go on to fill the same arrays with something else.
        kwargs = {k: x.copy() if type(x) is np.ndarray else x for k, x in self.model_kwargs.items()}
        return dataclasses.replace(
            self, model_kwargs=kwargs, columns=names_of(table), code_digests=digests
        )

    def has_changed(self, *, outputs_only: bool = False) -> bool:
        """Whether the model's density, or its f, is known to be another than at the fit."""
        if (digest := self.code_digests.get(_basis(outputs_only))) is None:
            return False
        return digest != self.blank_problem().code_digest(outputs_only=outputs_only)

    def refuse_if_changed(self, *, outputs_only: bool = False) -> None:
        if self.has_changed(outputs_only=outputs_only):
            raise InputError(
                "The model is no longer the one that was fitted, because a variable that it reads "
                "has changed. Restore it, or fit again. Pass what differs between calls in "
                "model_kwargs."
            )

    def problem(self, X: object, y: object, given: Mapping[str, object]) -> Problem:
        """The model on other data. The fit's arguments carry over, but for those of its rows."""
        X = in_order(X, self.columns)
        self.refuse_if_changed(outputs_only=y is None)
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
        return dataclasses.replace(problem, row_arrays=row_arrays).current()

    def _has_rows(self, X: object) -> bool:
        return _hash_of(checks.inputs(X)) == self.x_hash

    def _without_row_arguments(self, y: object, given: Mapping[str, object]) -> "FitContext":
        """For new rows of a `SparseBNN`. They need no weights, and without y nothing else."""
        needed = [name for name in ("exposure", "event", "entry") if name in self.model_kwargs]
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
        record = {name: value for name, value in vars(self).items() if name != "code_digests"}
        return record | {"model": model, "model_kwargs": kwargs}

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
        hashes, columns = (record["data_hash"], record["x_hash"]), record.get("columns")
        return cls(model, kwargs, *shapes, record["y_dtype"], *hashes, columns and tuple(columns))


def _basis(outputs_only: bool) -> tuple[object, ...]:
    """What else decides a digest of code. A posterior may be unpickled under another JAX."""
    return outputs_only, jax.__version__, jax.default_backend(), jax.config.jax_enable_x64


def _length(value: object) -> int | None:
    return len(value) if isinstance(value, np.ndarray | tuple) else None


def _hash_of(X: np.ndarray) -> str:
    """In single precision, so that a table keeps its hash on becoming a JAX array."""
    return hashlib.sha256(np.ascontiguousarray(X, np.float32).data).hexdigest()

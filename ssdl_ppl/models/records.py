"""Models and their settings as plain records, for saved files."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

import ssdl_ppl
from ssdl_ppl import likelihoods
from ssdl_ppl._runtime.own_warnings import held_back
from ssdl_ppl._runtime.plain_objects import state_of
from ssdl_ppl._runtime.types import Record
from ssdl_ppl.errors import InputError, TheoryWarning
from ssdl_ppl.likelihoods.base import Likelihood, check_likelihood
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.gates import InputGates
from ssdl_ppl.models.groups import GroupEffects
from ssdl_ppl.models.levels import LevelEffects
from ssdl_ppl.models.monotonic import Monotonic
from ssdl_ppl.models.slabs.base import Slab

_MODEL_PARTS = (Likelihood, Slab, SparseBNN, InputGates, LevelEffects, GroupEffects, Monotonic)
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
    with held_back(TheoryWarning):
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

"""Telling whether a user's function is the one that an earlier process ran.

Pickles do not serve. They name a function and leave out its code, or hold its file and line.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType

import joblib
import numpy as np

_DEEPEST = 40
"""Of references within references. It keeps a linked structure from exhausting the stack."""


class Fingerprint:
    """Of a value and all that it refers to. A library's code counts by its name alone.

    Attributes
    ----------
    parts : dict
        A digest of the value's outline, under "", and one of each variable that a user's
        function reads from outside, each bound argument, and each attribute or entry of those.
    libraries : set of str
        The packages that the value refers to or imports.
    arrays : list of arrays
        The NumPy arrays that it refers to.
    """

    def __init__(self, value: object) -> None:
        self.parts: dict[str, str] = {}
        self.libraries: set[str] = set()
        self.arrays: list[np.ndarray] = []
        self._seen: dict[int, tuple[object, str]] = {}
        self._add("", value, 0)
        self._seen.clear()

    @property
    def digest(self) -> str:
        return digest_of(sorted(self.parts.items()))

    def _add(self, path: str, value: object, depth: int) -> None:
        self.parts[path] = digest_of(self._describe(value, path, depth))

    def _describe(self, value: object, path: str, depth: int) -> str:
        if value is None or isinstance(value, str | bytes | int | float | complex | range):
            return repr(value)
        if id(value) not in self._seen and depth < _DEEPEST:
            # The entry keeps the value alive, so that its id is not reused, and it ends a cycle.
            self._seen[id(value)] = value, ""
            self._seen[id(value)] = value, digest_of(self._content(value, path, depth + 1))
        return self._seen.get(id(value), (None, ""))[1]

    def _content(self, value: object, path: str, depth: int) -> object:
        def each(items: Mapping[str, object]) -> list[tuple[str, str]]:
            return [(k, self._describe(x, f"{path}.{k}", depth)) for k, x in items.items()]

        def as_parts(items: Mapping[str, object]) -> list[str]:
            for name, item in items.items():
                self._add(f"{path}/{name}", item, depth)
            return list(items)

        if isinstance(value, FunctionType):
            if self._is_library(value.__globals__.get("__name__")):
                return value.__module__, value.__qualname__, each(_closure(value))
            defaults = {str(number): x for number, x in enumerate(value.__defaults__ or ())}
            defaults |= {f"{name}=": x for name, x in (value.__kwdefaults__ or {}).items()}
            return _code(value.__code__), as_parts(self._read_by(value) | defaults)
        if isinstance(value, partial):
            given = {str(number): x for number, x in enumerate(value.args)} | value.keywords
            return each({"call": value.func}), as_parts(given)
        if isinstance(value, MethodType):
            return each({"call": value.__func__, "self": value.__self__})
        if isinstance(value, ModuleType):
            self._is_library(value.__name__)
            return value.__name__
        if isinstance(value, type):
            if self._is_library(value.__module__):
                return value.__module__, value.__qualname__
            own = {k: x for k, x in vars(value).items() if k[0] != "_" or _is_written(x)}
            return value.__qualname__, each(own | {"bases": value.__bases__})
        if isinstance(value, Mapping):
            return as_parts({repr(key): item for key, item in list(value.items())})
        if isinstance(value, list | tuple):
            return each({str(number): item for number, item in enumerate(value)})
        if isinstance(value, set | frozenset):
            return sorted(self._describe(item, path, depth) for item in value)
        if inner := getattr(value, "__wrapped__", None) or getattr(value, "fget", None):
            return each({"inner": inner})
        kind = type(value)
        is_ours = kind.__module__.startswith("ssdl_ppl.") or not self._is_library(kind.__module__)
        if (is_ours or callable(value)) and hasattr(value, "__dict__"):
            state = {
                name: item
                for name, item in list(vars(value).items())
                if not isinstance(getattr(kind, name, None), cached_property)
            }
            return each({"class": kind}), as_parts(state)
        held = (value, *getattr(value, "__dict__", {}).values())
        self.arrays += [item for item in held if type(item) is np.ndarray]
        # What cannot be pickled, such as a lock or an open file, counts by its type.
        with suppress(Exception):
            return joblib.hash(np.asarray(value) if hasattr(value, "__dlpack__") else value)
        return kind.__qualname__

    def _read_by(self, function: FunctionType) -> dict[str, object]:
        """Its closure, its globals, and what it names in those that are the user's modules."""
        steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
        imported = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
        self.libraries.update(name.partition(".")[0] for name in imported)
        names = sorted({step.argval for step in steps if step.opname == "LOAD_GLOBAL"})
        read = {name: function.__globals__[name] for name in names if name in function.__globals__}
        read |= _closure(function)
        attributes = sorted({step.argval for step in steps if step.opname == "LOAD_ATTR"})
        for name, module in list(read.items()):
            if isinstance(module, ModuleType) and not self._is_library(module.__name__):
                read |= {f"{name}.{a}": vars(module)[a] for a in attributes if a in vars(module)}
        return read

    def _is_library(self, module: str | None) -> bool:
        """Whether the module is Python's, ours or installed. If so, it is noted."""
        package = (module or "__main__").partition(".")[0]
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        is_installed = package != "__main__" and "-packages" in file
        if found := is_installed or package in {"ssdl_ppl", *sys.stdlib_module_names}:
            self.libraries.add(package)
        return found


def digest_of(value: object) -> str:
    """Of a value whose `repr` is complete, and the same in every process."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _is_written(member: object) -> bool:
    """Whether a class's member is a method with source, unlike those that a dataclass adds."""
    if not isinstance(member, FunctionType) or hasattr(member, "__wrapped__"):
        return False
    return member.__code__.co_filename != "<string>"


def _closure(function: FunctionType) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            values[name] = cell.cell_contents
    return values


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _code(code: CodeType) -> list[object]:
    """What it does, without its name, file, lines or comments."""

    def constant(value: object) -> object:
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        return None if isinstance(value, CodeType) else value

    return [(c.co_code, c.co_names, list(map(constant, c.co_consts))) for c in _nested(code)]

"""What a posterior remembers of the problem that it was fitted to."""

import dataclasses
import hashlib
from collections.abc import Mapping

import jax
import numpy as np

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Model, Record
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.columns import Names, in_order, names_of
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.records import decode, encode
from ssdl_ppl.models.row_arguments import RowArguments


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
        needed = [name for name in RowArguments._fields[1:] if name in self.model_kwargs]
        if y is not None and (absent := [name for name in needed if name not in given]):
            raise InputError(f"The fit had {absent}. Pass them for these rows in model_kwargs.")
        return dataclasses.replace(self, model_kwargs={})

    def _is_own(self, problem: Problem) -> bool:
        if self.x_hash is None:  # Then X is known only together with y.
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
        hashes, columns = (record["data_hash"], record["x_hash"]), record["columns"]
        return cls(model, kwargs, *shapes, record["y_dtype"], *hashes, columns and tuple(columns))


def _basis(outputs_only: bool) -> tuple[object, ...]:
    """What else decides a digest of code. A posterior may be unpickled under another JAX."""
    return outputs_only, jax.__version__, jax.default_backend(), jax.config.jax_enable_x64


def _length(value: object) -> int | None:
    return len(value) if isinstance(value, np.ndarray | tuple) else None


def _hash_of(X: np.ndarray) -> str:
    """In single precision, so that a table keeps its hash on becoming a JAX array."""
    return hashlib.sha256(np.ascontiguousarray(X, np.float32).data).hexdigest()

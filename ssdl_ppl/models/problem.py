"""A model together with its data, in a form that compiled code can take as an argument."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Message, Model
from ssdl_ppl.errors import InputError
from ssdl_ppl.models import own_code
from ssdl_ppl.models.all_rows import all_rows
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.network import Multipliers, Network, replace_networks
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.models.structure import Structure, inspect_model, structure_of

type Trace = dict[str, Message]

_CHUNK_ROWS = 4096
"""Rows of a long table that pass through a network at once. More take more memory."""


@traced()
@dataclass(frozen=True)
class _OwnModel:
    """A user's model. Compiled functions are cached by its identity and by what it computes."""

    function: Model
    digest: str | None = None

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self.function(*args, **kwargs)


@traced("program", "X", "y", "arrays")
@dataclass(frozen=True)
class Problem:
    """`model(X, y, **model_kwargs)`. Arrays are traced, and other keyword arguments static."""

    program: Model
    """The model, as a pytree."""
    X: np.ndarray
    y: np.ndarray | None
    """None for a prediction. Compiled code sees tracers in the place of every array here."""
    arrays: dict[str, np.ndarray]
    constants: tuple[tuple[str, object], ...]
    row_arrays: tuple[str, ...] = ()
    """The `arrays` with an entry for each row. `FitContext.problem` finds them."""

    @classmethod
    def of(
        cls,
        model: Model,
        X: object,
        y: object = None,
        model_kwargs: Mapping[str, object] | None = None,
    ) -> "Problem":
        if not callable(model):
            raise InputError(f"model must be a SparseBNN or a NumPyro model, not {model!r}.")
        X = checks.inputs(X)
        arrays, constants, model_kwargs = {}, {}, dict(model_kwargs or {})
        if isinstance(model, SparseBNN):
            of_rows = {name: model_kwargs.pop(name, None) for name in RowArguments._fields}
            model_kwargs |= model.checked_rows(RowArguments.among(of_rows), len(X)).given
        for name, value in model_kwargs.items():
            if isinstance(value, list) or getattr(value, "ndim", 0) > 0:
                is_flag = np.asarray(value).dtype == bool
                arrays[name] = np.asarray(value) if is_flag else checks.finite_array(name, value)
            elif isinstance(value, int | np.integer) and not isinstance(value, bool):
                constants[name] = checks.finite_array(name, value).item()  # A float, if large.
            else:
                constants[name] = value.item() if hasattr(value, "item") else value
        program = model if isinstance(model, SparseBNN) else _OwnModel(model)
        y = None if y is None else checks.targets(y, len(X))
        if isinstance(model, SparseBNN):
            model.checked(X, y)
        # New objects, because JAX may hold an old copy of an array that has since been refilled.
        X, y, arrays = jax.tree.map(np.ndarray.view, (X, y, arrays))
        return cls(program, X, y, arrays, tuple(sorted(constants.items())))

    @classmethod
    def observed(
        cls, model: Model, X: object, y: object, model_kwargs: Mapping[str, object] | None
    ) -> "Problem":
        """As `of`, where y is required and every row counts."""
        if "batch_size" in (model_kwargs or {}):
            raise InputError("Give batch_size to fit_svi itself, not in model_kwargs.")
        problem = cls.of(model, X, y, model_kwargs)
        y = checks.targets(problem.y, problem.n_rows)
        if isinstance(model, SparseBNN):
            problem.row_arguments.check_entries(model.likelihood, y)
        return problem.current()

    @classmethod
    def closed(
        cls, model: Model, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> "Problem":
        """A call of a model with any signature. Its arguments are closed over, so it has no X."""
        return cls(_OwnModel(lambda *_: model(*args, **kwargs)), None, None, {}, ())  # type: ignore[arg-type]

    @property
    def model(self) -> Model:
        return self.program.function if isinstance(self.program, _OwnModel) else self.program

    @property
    def n_rows(self) -> int:
        return len(self.X)

    @property
    def targets(self) -> np.ndarray:
        """y, in a problem that is known to have it."""
        assert self.y is not None
        return self.y

    @property
    def args(self) -> tuple[np.ndarray, np.ndarray | None]:
        return (self.X, self.y)

    @property
    def kwargs(self) -> dict[str, object]:
        return self.arrays | dict(self.constants)

    @property
    def row_arguments(self) -> RowArguments:
        """Those of a `SparseBNN`."""
        return RowArguments.among(self.arrays)

    def structure(self) -> Structure:
        if type(self.model) is SparseBNN:
            return structure_of(self.model)
        return inspect_model(self.model, self.args, self.kwargs)

    def current(self) -> "Problem":
        """With no claim on code that was compiled while a variable of the model's differed."""
        digest = self.code_digest()
        if not isinstance(self.program, _OwnModel):
            return self
        return replace(self, program=_OwnModel(self.model, digest))

    def code_digest(self, *, outputs_only: bool = False) -> str | None:
        """A hash of what the user's code in the model computes now, or None if it has none."""
        if isinstance(self.model, SparseBNN):
            return None if self.y is None else own_code.parts_digest(self.model, self.y)
        return own_code.model_digest(
            self.model, self.args, self.arrays, dict(self.constants), outputs_only=outputs_only
        )

    def digest(self) -> str:
        """A hash of the data."""
        digest = hashlib.sha256(repr(self.constants).encode())
        for array in jax.tree.leaves((self.X, self.y, self.arrays)):
            digest.update(repr(array.shape).encode())
            digest.update(np.ascontiguousarray(array, np.float64).data)
        return digest.hexdigest()

    def trace(self, sites: Mapping[str, Any]) -> tuple[Trace, list[jax.Array]]:
        """Run the model at given values of its sites. Returns its trace and its networks' outputs.

        The trace lacks the networks' own sites, whose prior every caller has in closed form.
        """
        outputs = []

        def forward(network: Network, X: jax.Array, multipliers: Multipliers) -> jax.Array:
            slab = sites[network.site("mask")] * sites[network.site("slab")]
            outputs.append(_in_chunks(network, network.signed(slab, jnp) * multipliers, X))
            return outputs[-1]

        # The seed only serves an unobserved y, whose draw is discarded.
        with (
            handlers.trace() as trace,
            handlers.seed(rng_seed=0),
            handlers.substitute(data=dict(sites)),
            replace_networks(forward),
        ):
            self.run()
        return trace, outputs

    def run(self) -> None:
        """On all rows. Only training, which calls `program` itself, takes minibatches."""
        with all_rows():
            self.program(*self.args, **self.kwargs)


def _in_chunks(network: Network, theta: jax.Array, X: jax.Array) -> jax.Array:
    """The outputs, without a long table's hidden units ever being in memory at once."""
    forward = network.architecture.forward
    if len(X) <= 4 * _CHUNK_ROWS:
        return forward(theta, X)
    return jax.lax.map(lambda row: forward(theta, row[None])[0], X, batch_size=_CHUNK_ROWS)


def log_terms(trace: Trace) -> tuple[jax.Array, jax.Array]:
    """The log prior of a trace's latent sites, and the tempered log-likelihood of the others."""
    totals = {False: jnp.zeros(()), True: jnp.zeros(())}
    for site in trace.values():
        if site["type"] == "sample":
            scale = 1.0 if site["scale"] is None else site["scale"]
            totals[site["is_observed"]] += (scale * site["fn"].log_prob(site["value"])).sum()
    return totals[False], totals[True]

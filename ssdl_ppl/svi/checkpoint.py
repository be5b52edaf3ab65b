"""The file from which an interrupted `fit_svi` resumes."""

import hashlib
import threading
from pathlib import Path

import jax
import numpy as np
from numpyro.infer.svi import SVIState

from ssdl_ppl._runtime.types import Record
from ssdl_ppl.errors import InputError
from ssdl_ppl.io import storage

KIND = "checkpoint"

type History = list[list[float]]
"""A row for each chunk of steps: the step, budget, objective, ELBO and its standard error."""


class Checkpoint:
    """Each start's latest state and history. With no path it stores nothing.

    `identity` is whatever decides the result, as a pytree of arrays and of values with a stable
    `repr`, and `code` is the digest of any user's code in the model. A file in which either
    differs is refused, and left as it is. A file without a `code` suits any.
    """

    def __init__(self, path: storage.PathLike | None, identity: object, code: str | None) -> None:
        self._path, self._lock = path, threading.Lock()
        self._starts: dict[str, Record] = {}
        if path is None:
            return
        storage.check_writable(path)
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(identity):
            digest.update(leaf.tobytes() if hasattr(leaf, "tobytes") else repr(leaf).encode())
        self._fit = {"identity": digest.hexdigest(), "code": code}
        if Path(path).exists():
            kind, record = storage.read(path)
            if kind != KIND or any(record.get(name, x) != x for name, x in self._fit.items()):
                raise InputError(
                    f"{path} is not a checkpoint of this fit: the data, model, settings or seed "
                    "differ. Delete it, or choose another path."
                )
            self._starts = record["starts"]

    def restore(self, number: int, fresh: SVIState) -> tuple[SVIState, History]:
        saved = self._starts.get(str(number))
        if saved is None:
            return fresh, []
        leaves, shape = jax.tree.flatten(fresh._replace(rng_key=None))
        if [leaf.shape for leaf in leaves] != [leaf.shape for leaf in saved["leaves"]]:
            raise InputError(f"{self._path} is the checkpoint of a fit with another optimizer.")
        state = jax.tree.unflatten(shape, jax.device_put(saved["leaves"]))
        key = jax.random.wrap_key_data(saved["key"])
        return state._replace(rng_key=key), list(saved["history"])

    def store(self, number: int, state: SVIState, history: History) -> None:
        if self._path is None:
            return
        entry = {
            "leaves": jax.device_get(jax.tree.leaves(state._replace(rng_key=None))),
            "key": np.asarray(jax.random.key_data(state.rng_key)),
            "history": list(history),
        }
        with self._lock:
            self._starts[str(number)] = entry
            storage.write(self._path, KIND, self._fit | {"starts": self._starts})

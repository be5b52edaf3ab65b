"""Fitted networks as plain arrays. On numbers, they need only NumPy and SciPy."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.io import storage
from ssdl_ppl.models.additive import additive_terms
from ssdl_ppl.models.layers import propagate, rows_last
from ssdl_ppl.tables.ranges import Ranges

_CHUNK_ROWS = 1000
"""Small enough that a layer stays in the cache."""


@dataclass(frozen=True, eq=False)
class PlainNetwork:
    """`layers` are (weights, bias) pairs. The first takes the standardised inputs in `columns`.

    `additive` holds the weights from those inputs' `additive_terms` straight to the outputs.
    `effects` pairs each input that holds level numbers, by its place in `columns`, with the table
    that gives each level's value.
    """

    columns: np.ndarray
    layers: list[Any]
    activation: Any
    additive: np.ndarray | None = None
    effects: list[Any] = field(default_factory=list)

    @property
    def n_weights(self) -> int:
        in_layers = sum(np.count_nonzero(part) for layer in self.layers for part in layer)
        return int(in_layers + (0 if self.additive is None else np.count_nonzero(self.additive)))

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """Both have the rows last."""
        inputs = inputs.copy() if self.effects else inputs
        for place, table in self.effects:
            inputs[place] = table[inputs[place].astype(int)]
        h = propagate(self.layers, inputs, rows_last, self.activation, np)
        if self.additive is not None:
            h += (additive_terms(inputs.T, len(self.additive) // len(inputs), np) @ self.additive).T
        return h


@dataclass(frozen=True, eq=False)
class SparseModel:
    """A weighted average of small networks, which gives point predictions in the user's units.

    Attributes
    ----------
    networks : list of PlainNetwork
    weights : array of shape (networks,)
    input_names : list of str
    centre, scale : arrays that standardise the inputs
    link : {"identity", "exp", "softmax"}
        What turns a network's outputs into its prediction. A single logit is the second class's.
    classes : array or None
    encoding : dict or None
        Only if the inputs had categories, dates or gaps. Predicting then needs pandas and
        scikit-learn too.
    ranges : Ranges or None
        They clip far values, and add the ranks of skewed columns, before the standardising.
    """

    networks: list[PlainNetwork]
    weights: np.ndarray
    input_names: list[str]
    centre: np.ndarray
    scale: np.ndarray
    link: str
    classes: Any = None
    encoding: storage.Record | None = None
    ranges: Ranges | None = None

    kind = "sparse_model"

    def __repr__(self) -> str:
        return f"SparseModel({len(self.networks)} network(s), {self.n_weights} weights)"

    @property
    def n_weights(self) -> int:
        """The nonzero weights and biases of all the networks."""
        return sum(network.n_weights for network in self.networks)

    def predict(self, X: Any) -> np.ndarray:
        """The mean, or the likeliest class. A DataFrame's columns are matched by name."""
        average = self._average(X)
        return average[:, 0] if self.classes is None else self.classes[average.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        if self.classes is None:
            raise InputError("predict_proba is for a classifier, and this model is a regression.")
        return self._average(X)

    def _design(self, X: Any) -> np.ndarray:
        X = checks.as_pandas(X)
        names = [str(name) for name in getattr(X, "columns", ())]
        by_name = bool(set(self.input_names) & set(names))
        if self.encoding is not None:
            from ssdl_ppl.tables.encoding import Encoding, table_of

            encoding = Encoding.from_record(self.encoding)
            return encoding.design(
                encoding.codes(table_of(X, None if by_name else self.input_names))
            )
        if by_name and (absent := set(self.input_names) - set(names)):
            raise InputError(f"X lacks the columns {sorted(absent)}.")
        X = checks.inputs(X.iloc[:, list(map(names.index, self.input_names))] if by_name else X)
        if X.shape[1] != len(self.input_names):
            raise InputError(f"X must have shape (rows, {len(self.input_names)}), not {X.shape}.")
        return X

    def _average(self, X: Any) -> np.ndarray:
        X = self._design(X)
        used = np.unique(np.concatenate([network.columns for network in self.networks]))
        places = [np.searchsorted(used, network.columns) for network in self.networks]
        centre, factor, parts = self.centre[used, None], 1 / self.scale[used, None], []
        for start in range(0, len(X), _CHUNK_ROWS):
            rows = X[start : start + _CHUNK_ROWS]
            rows = rows if self.ranges is None else self.ranges.transformed(rows)
            inputs = (rows.T[used] - centre) * factor
            each = zip(self.weights, self.networks, places, strict=True)
            parts.append(sum(w * self._linked(net.outputs(inputs[own]).T) for w, net, own in each))
        return np.concatenate(parts)

    def _linked(self, f: np.ndarray) -> np.ndarray:
        if self.link == "softmax":
            return softmax(f, axis=1) if f.shape[1] > 1 else expit(f * [-1, 1])
        return np.exp(f) if self.link == "exp" else f

    def save(self, path: storage.PathLike) -> None:
        """Write one file, which `SparseModel.load` opens without JAX."""
        classes = storage.labels_to_record(self.classes)
        networks = [vars(network) for network in self.networks]
        plain = {
            "networks": networks,
            "classes": classes,
            "ranges": self.ranges and vars(self.ranges),
        }
        storage.write(path, self.kind, vars(self) | plain)

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        kind, record = storage.read(path)
        if kind != cls.kind:
            raise InputError(f"{path} holds a {kind}. Open it with ssdl_ppl.load.")
        return cls.from_record(record)

    @classmethod
    def from_record(cls, record: storage.Record) -> Self:
        fields = dict(record)
        fields["networks"] = [PlainNetwork(**network) for network in record["networks"]]
        fields["classes"] = storage.labels_from_record(record["classes"])
        fields["ranges"] = record["ranges"] and Ranges(**record["ranges"])
        return cls(**fields)

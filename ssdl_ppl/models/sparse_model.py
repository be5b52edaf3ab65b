"""Fitted networks as plain arrays. On numbers, they need only NumPy and SciPy.

This repeats the prediction of `posterior/predictive.py`, because a user needs it without JAX.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import expit, softmax

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Record, TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.io import storage
from ssdl_ppl.models.activations import Activation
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
    layers: list[tuple[np.ndarray, np.ndarray]]
    activation: Activation
    additive: np.ndarray | None = None
    effects: list[tuple[int, np.ndarray]] = field(default_factory=list)

    @property
    def n_weights(self) -> int:
        in_layers = sum(np.count_nonzero(part) for layer in self.layers for part in layer)
        return int(in_layers + (0 if self.additive is None else np.count_nonzero(self.additive)))

    def with_outputs(self, order: np.ndarray) -> Self:
        *layers, (weights, bias) = self.layers
        additive = None if self.additive is None else self.additive[:, order]
        return replace(self, layers=[*layers, (weights[:, order], bias[order])], additive=additive)

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """From inputs of shape (columns, rows) to (outputs, rows)."""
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

    An estimator's `to_sparse` makes one. It predicts, saves and loads without JAX.

    Attributes
    ----------
    networks : list of PlainNetwork
    weights : array of shape (networks,)
        Each network's share of the average.
    input_names : list of str
    centre, scale : arrays of shape (inputs,)
        They standardise the inputs, after any encoding.
    link : {"identity", "exp", "logistic", "softmax"}
        What turns a network's outputs into its prediction. A single logit is the second class's.
    classes : array of shape (classes,), or None for a regression
    encoding : dict or None
        Only if the inputs had categories, dates or gaps. Predicting then needs pandas and
        scikit-learn too.
    ranges : Ranges or None
        They clip far values, and add the ranks of skewed columns, before the standardising.
    limits : list of two floats, or None
        Those between which the logistic link runs.

    Examples
    --------
    The line 2a + 1, which does not read b:

    >>> line = PlainNetwork(np.array([0]), [(np.array([[2.0]]), np.array([1.0]))], "relu")
    >>> model = SparseModel([line], np.ones(1), ["a", "b"], np.zeros(2), np.ones(2), "identity")
    >>> model
    SparseModel(1 network(s), 2 weights)
    >>> model.predict([[3.0, 9.0]])
    array([7.])
    """

    networks: list[PlainNetwork]
    weights: np.ndarray
    input_names: list[str]
    centre: np.ndarray
    scale: np.ndarray
    link: str
    classes: np.ndarray | None = None
    encoding: Record | None = None
    ranges: Ranges | None = None
    limits: list[float] | None = None

    kind = "sparse_model"

    def __repr__(self) -> str:
        return f"SparseModel({len(self.networks)} network(s), {self.n_weights} weights)"

    @property
    def n_weights(self) -> int:
        """The nonzero weights and biases of all the networks."""
        return sum(network.n_weights for network in self.networks)

    def predict(self, X: TableLike) -> np.ndarray:
        """The mean, or the likeliest class.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
            A DataFrame's columns are matched by name.

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> line = PlainNetwork(np.array([0]), [(np.array([[2.0]]), np.array([1.0]))], "relu")
        >>> model = SparseModel([line], np.ones(1), ["a"], np.zeros(1), np.ones(1), "identity")
        >>> model.predict([[0.0], [3.0]])
        array([1., 7.])
        """
        average = self._average(X)
        return average[:, 0] if self.classes is None else self.classes[average.argmax(1)]

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """A classifier's probability of each class.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
            A DataFrame's columns are matched by name.

        Returns
        -------
        array of shape (rows, classes)
            In the order of `classes`.

        Examples
        --------
        >>> logit = PlainNetwork(np.array([0]), [(np.array([[2.0]]), np.array([0.0]))], "relu")
        >>> one, labels = np.ones(1), np.array(["no", "yes"])
        >>> model = SparseModel([logit], one, ["a"], np.zeros(1), one, "softmax", labels)
        >>> model.predict_proba([[0.0], [1.0]]).round(2).tolist()
        [[0.5, 0.5], [0.12, 0.88]]
        """
        if self.classes is None:
            raise InputError("predict_proba is for a classifier, and this model is a regression.")
        return self._average(X)

    def _design(self, table: TableLike) -> np.ndarray:
        X = checks.as_pandas(table)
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

    def _average(self, X: TableLike) -> np.ndarray:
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
        if self.limits is not None:
            return self.limits[0] + np.ptp(self.limits) * expit(f)
        return np.exp(f) if self.link == "exp" else f

    def save(self, path: storage.PathLike) -> None:
        """Write one file, which `SparseModel.load` opens without JAX.

        Parameters
        ----------
        path : str or path
            A file that exists is replaced, once the new one is complete.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> line = PlainNetwork(np.array([0]), [(np.array([[2.0]]), np.array([1.0]))], "relu")
        >>> model = SparseModel([line], np.ones(1), ["a"], np.zeros(1), np.ones(1), "identity")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(pathlib.Path(folder, "line.ssdl"))
        ...     [path.name for path in pathlib.Path(folder).iterdir()]
        ['line.ssdl']
        """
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
        """Open a file that `save` wrote. This imports no JAX, and runs no code from the file.

        Parameters
        ----------
        path : str or path

        Returns
        -------
        SparseModel

        Examples
        --------
        >>> import pathlib, tempfile
        >>> line = PlainNetwork(np.array([0]), [(np.array([[2.0]]), np.array([1.0]))], "relu")
        >>> model = SparseModel([line], np.ones(1), ["a"], np.zeros(1), np.ones(1), "identity")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(path := pathlib.Path(folder, "line.ssdl"))
        ...     SparseModel.load(path).predict([[3.0]])
        array([7.])
        """
        kind, record = storage.read(path)
        if kind != cls.kind:
            raise InputError(f"{path} holds a {kind}. Open it with ssdl_ppl.load.")
        return cls.from_record(record)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        fields = dict(record)
        fields["networks"] = [PlainNetwork(**network) for network in record["networks"]]
        fields["classes"] = storage.labels_from_record(record["classes"])
        fields["ranges"] = record["ranges"] and Ranges(**record["ranges"])
        return cls(**fields)

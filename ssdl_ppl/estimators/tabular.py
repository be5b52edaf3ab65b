"""What every estimator shares: its inputs, its seed, and saving."""

from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, check_X_y
from sklearn.utils.validation import check_is_fitted, validate_data

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.row_selection import counted_rows
from ssdl_ppl.estimators.training import Split, Training
from ssdl_ppl.io import storage
from ssdl_ppl.models import records
from ssdl_ppl.models.row_arguments import NO_ARGUMENTS, RowArguments
from ssdl_ppl.tables import data_warnings
from ssdl_ppl.tables.copies import is_copy
from ssdl_ppl.tables.encoding import Encoding, table_of
from ssdl_ppl.tables.inputs import Inputs, has_names
from ssdl_ppl.tables.ranges import Ranges
from ssdl_ppl.tables.scaling import Scaling

type RandomStateLike = int | np.random.RandomState | None


class TableEstimator(BaseEstimator):
    """The examples here use the `regressor` of `SparseBNNRegressor`'s example."""

    kind: ClassVar[str]

    random_state: RandomStateLike
    verbose: bool | None
    provenance_: storage.Record

    def _training(
        self,
        X: TableLike,
        y: ArrayLike,
        groups: ArrayLike | None,
        given: RowArguments = NO_ARGUMENTS,
        *,
        is_robust: bool = False,
        weighting: str = "counts",
    ) -> Training:
        target = getattr(y, "name", None)
        labels = X.index if isinstance(X, pd.DataFrame) else None
        X, y, groups, given, is_kept = counted_rows(X, y, groups, given, weighting)
        inputs, codes = Inputs.learn(X, self, is_robust=is_robust, weights=given.sample_weight)
        codes, values = check_X_y(
            codes, y, ensure_all_finite=False, ensure_min_samples=2, estimator=self
        )
        data_warnings.of_columns(inputs.encoding.notes)
        groups = _group_numbers(groups, len(values))
        target = target if isinstance(target, str) else None
        is_kept = np.ones(len(values), bool) if is_kept is None else is_kept
        labels = pd.RangeIndex(len(is_kept)) if labels is None else labels
        return Training(inputs, codes, values, groups, target, labels[is_kept], is_kept, given)

    def _learn_inputs(self, training: Training) -> None:
        self._keep_inputs(training.inputs)
        self._learn_range(training.codes)
        notes = list(training.inputs.encoding.notes)
        self.provenance_ = {"target": training.target, "n_rows": len(training.y), "notes": notes}

    def _learn_all_rows(self, split: Split) -> None:
        """After a certified fit, whose first stage saw only the prior's rows."""
        codes = self._codes(split.X)
        n_copies = is_copy([*codes.T, split.y]).sum()
        data_warnings.of_copies(
            n_copies, "The certificate holds only if they are independent rows."
        )
        self._learn_range(codes)
        self.provenance_ |= {"n_rows": len(codes), "target": split.target}

    def _keep_inputs(self, inputs: Inputs) -> None:
        self._inputs, self.n_features_in_ = inputs, len(inputs.names)
        if inputs.is_named:
            self.feature_names_in_ = np.array(inputs.names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _learn_range(self, codes: np.ndarray) -> None:
        self.feature_range_ = np.array([np.fmin.reduce(codes), np.fmax.reduce(codes)])

    def _codes(self, X: TableLike) -> np.ndarray:
        """Columns are matched by name if they had and have names, and otherwise by position."""
        check_is_fitted(self)
        inputs, X = self._inputs, checks.as_pandas(X)
        if inputs.encoding.is_numeric and not (isinstance(X, pd.DataFrame) and X.size):
            return validate_data(self, X, reset=False, dtype=np.float64)
        if not len(X):
            raise InputError("X has no rows.")
        by_name = inputs.is_named and has_names(X)
        return inputs.encoding.codes(table_of(X, None if by_name else inputs.names))

    def _standardised(self, X: TableLike) -> np.ndarray:
        codes = self._codes(X)
        return self._inputs.standardised(codes)

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    @property
    def _show(self) -> bool | None:
        return None if self.verbose is None else bool(self.verbose)

    @property
    def input_names_(self) -> list[str]:
        """The columns' names, or x0, x1, ... if they had none."""
        return self._inputs.names

    @property
    def encoded_names_(self) -> list[str]:
        """Those of the columns that the model sees, where a category has one for each level."""
        return self._inputs.design_names

    def save(self, path: storage.PathLike) -> None:
        """Write one file, which `ssdl_ppl.load` opens without the training data.

        Parameters
        ----------
        path : str or path

        Examples
        --------
        >>> import tempfile
        >>> from ssdl_ppl import load
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     regressor.save(f"{folder}/fit.ssdl")
        ...     loaded = load(f"{folder}/fit.ssdl")
        >>> np.allclose(loaded.predict(X), regressor.predict(X))
        True
        """
        storage.write(path, self.kind, self.to_record())

    def to_record(self) -> storage.Record:
        check_is_fitted(self)
        settings = self.get_params(deep=False)
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = None
        return {
            "settings": {name: records.encode(value) for name, value in settings.items()},
            "feature_names": self.input_names_ if self._inputs.is_named else None,
            "encoding": self._inputs.encoding.to_record(),
            "x_scaling": vars(self._inputs.scaling),
            "ranges": self._inputs.ranges and vars(self._inputs.ranges),
            "feature_range": self.feature_range_,
            "provenance": records.encode(self.provenance_),
        }

    @classmethod
    def from_record(cls, record: storage.Record) -> Self:
        self = cls(**{name: records.decode(value) for name, value in record["settings"].items()})
        encoding, scaling = Encoding.from_record(record["encoding"]), Scaling(**record["x_scaling"])
        ranges = record["ranges"] and Ranges(**record["ranges"])
        self._keep_inputs(Inputs(encoding, scaling, record["feature_names"] is not None, ranges))
        self.provenance_ = records.decode(record["provenance"])
        self.feature_range_ = record["feature_range"]
        return self


def _group_numbers(groups: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    if groups is None:
        return None
    if np.shape(groups) != (n_rows,):
        raise InputError(f"X has {n_rows} rows but groups has shape {np.shape(groups)}.")
    data_warnings.of_weights_as_groups(groups)
    return pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]

"""What every estimator shares: standardised inputs, their names, and saving."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ssdl_ppl import storage
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.scaling import Scaling
from ssdl_ppl.models import records


class TableEstimator(BaseEstimator):
    kind: ClassVar[str]

    random_state: Any
    verbose: Any

    def _learn_inputs(self, X: np.ndarray) -> None:
        self._x_scaling, self.feature_range_ = Scaling.of_inputs(X), np.array([X.min(0), X.max(0)])

    def _standardised(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._x_scaling.apply(validate_data(self, X, reset=False, dtype=np.float64))

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    @property
    def _show(self) -> bool | None:
        return None if self.verbose is None else bool(self.verbose)

    @property
    def input_names_(self) -> list[str]:
        """The columns' names, or x0, x1, ... if they had none."""
        return list(
            getattr(self, "feature_names_in_", (f"x{j}" for j in range(self.n_features_in_)))
        )

    def save(self, path: storage.PathLike) -> None:
        """Write one file, which `ssdl_ppl.load` opens without the training data."""
        storage.write(path, self.kind, self.to_record())

    def to_record(self) -> storage.Record:
        check_is_fitted(self)
        settings = self.get_params(deep=False)
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = None
        names = getattr(self, "feature_names_in_", None)
        return {
            "settings": {name: records.encode(value) for name, value in settings.items()},
            "feature_names": None if names is None else names.tolist(),
            "x_scaling": vars(self._x_scaling),
            "feature_range": self.feature_range_,
        }

    @classmethod
    def from_record(cls, record: storage.Record) -> Self:
        self = cls(**{name: records.decode(value) for name, value in record["settings"].items()})
        if record["feature_names"] is not None:
            self.feature_names_in_ = np.array(record["feature_names"], dtype=object)
        self._x_scaling = Scaling(**record["x_scaling"])
        self.feature_range_ = record["feature_range"]
        self.n_features_in_ = self.feature_range_.shape[1]
        return self


def group_numbers(groups: Any, n_rows: int) -> np.ndarray | None:
    if groups is None:
        return None
    if np.shape(groups) != (n_rows,):
        raise InputError(f"X has {n_rows} rows but groups has shape {np.shape(groups)}.")
    return pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]

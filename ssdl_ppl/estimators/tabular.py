"""What any estimator keeps of its table, and how it reads new rows and saves that."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Record, TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.defaults import RandomStateLike
from ssdl_ppl.estimators.rows import Rows
from ssdl_ppl.models import records
from ssdl_ppl.tables.encoding import Encoding
from ssdl_ppl.tables.inputs import Inputs
from ssdl_ppl.tables.ranges import Ranges
from ssdl_ppl.tables.scaling import Scaling


def seed_of(random_state: RandomStateLike) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def keep_rows(estimator: BaseEstimator, rows: Rows) -> None:
    about = {
        "target": rows.target,
        "n_rows": len(rows.y),
        "notes": list(rows.inputs.encoding.notes),
    }
    _keep(estimator, rows.inputs, range_of(rows.codes), about)


def _keep(estimator: BaseEstimator, inputs: Inputs, limits: np.ndarray, about: Record) -> None:
    estimator.inputs_, estimator.n_features_in_ = inputs, len(inputs.names)
    estimator.feature_range_, estimator.provenance_ = limits, about
    vars(estimator).pop("feature_names_in_", None)
    if inputs.is_named:
        estimator.feature_names_in_ = np.array(inputs.names, dtype=object)


def range_of(codes: np.ndarray) -> np.ndarray:
    return np.array([np.fmin.reduce(codes), np.fmax.reduce(codes)])


def codes_of(estimator: BaseEstimator, X: TableLike) -> np.ndarray:
    check_is_fitted(estimator)
    inputs, X = estimator.inputs_, checks.as_pandas(X)
    if inputs.encoding.is_numeric and not (isinstance(X, pd.DataFrame) and X.size):
        return validate_data(estimator, X, reset=False, dtype=np.float64)
    if not len(X):
        raise InputError("X has no rows.")
    return inputs.encoding.codes(inputs.table(X))


def standardised(estimator: BaseEstimator, X: TableLike) -> np.ndarray:
    codes = codes_of(estimator, X)
    return estimator.inputs_.standardised(codes)


def cells_of(inputs: Inputs, X: TableLike) -> pd.DataFrame:
    """The model's columns of X, as the user gave them."""
    table = inputs.table(X := checks.as_pandas(X))
    cells = table.cells.reindex(columns=[table.find(name) or name for name in inputs.names])
    index = X.index if isinstance(X, pd.DataFrame) else cells.index
    return cells.set_axis(inputs.names, axis=1).set_axis(index)


def column_of(inputs: Inputs, X: TableLike, by: str | int) -> pd.Series:
    """Any column of a DataFrame, or one of the model's."""
    if isinstance(frame := checks.as_pandas(X), pd.DataFrame) and by in frame.columns:
        return frame[by]
    return cells_of(inputs, X).iloc[:, inputs.position(by, "by")]


def table_record(estimator: BaseEstimator) -> Record:
    check_is_fitted(estimator)
    settings, inputs = estimator.get_params(deep=False), estimator.inputs_
    if isinstance(estimator.random_state, np.random.RandomState):
        settings["random_state"] = None
    return {
        "settings": {name: records.encode(value) for name, value in settings.items()},
        "feature_names": inputs.names if inputs.is_named else None,
        "encoding": inputs.encoding.to_record(),
        "x_scaling": vars(inputs.scaling),
        "ranges": inputs.ranges and vars(inputs.ranges),
        "feature_range": estimator.feature_range_,
        "provenance": records.encode(estimator.provenance_),
    }


def restored[E: BaseEstimator](cls: type[E], record: Record) -> E:
    """The inverse of `table_record`."""
    estimator = cls(**{name: records.decode(value) for name, value in record["settings"].items()})
    encoding, scaling = Encoding.from_record(record["encoding"]), Scaling(**record["x_scaling"])
    ranges = record["ranges"] and Ranges(**record["ranges"])
    inputs = Inputs(encoding, scaling, record["feature_names"] is not None, ranges)
    _keep(estimator, inputs, record["feature_range"], records.decode(record["provenance"]))
    return estimator

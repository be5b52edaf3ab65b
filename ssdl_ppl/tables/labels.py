"""A user's class labels, of any type, as numbers."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets

from ssdl_ppl._runtime import limits
from ssdl_ppl.errors import InputError


def learn_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's number among them."""
    if (gaps := pd.isna(y)).any():
        raise InputError(f"y lacks {gaps.sum()} label(s), the first in row {gaps.argmax()}.")
    try:
        classes, numbers = np.unique(y, return_inverse=True)
    except TypeError:
        raise InputError("y mixes text with other labels. Make them all one type.") from None
    check_classification_targets(y)
    if len(classes) < 2:
        raise InputError(f"y holds only one class, {classes.tolist()[0]!r}; two are needed.")
    limits.check("y", "merge the rare ones", classes=len(classes))
    return classes, numbers


def order_of(y: object) -> list[object] | None:
    """The levels of an ordered categorical, lowest first. Any other y has none."""
    y = y.to_pandas() if hasattr(y, "to_pandas") else y
    dtype = y.dtypes.iloc[0] if isinstance(y, pd.DataFrame) else getattr(y, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return dtype.categories.tolist()
    return None


def in_order(
    classes: np.ndarray, numbers: np.ndarray, order: list[object]
) -> tuple[np.ndarray, np.ndarray]:
    """The result of `learn_classes`, with the classes as they follow each other in `order`."""
    places = np.argsort(pd.Index(order).get_indexer(classes))
    return classes[places], np.argsort(places)[numbers]


def learn_two_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    classes, numbers = learn_classes(y)
    if len(classes) > 2:
        raise InputError(
            f"Only binary classification is supported. y has {len(classes)} classes, so use the "
            "sparse network."
        )
    return classes, numbers


def as_vector(y: ArrayLike, n_rows: int) -> np.ndarray:
    """One value of any type for each row."""
    values = np.asarray(y)
    if values.shape not in {(n_rows,), (n_rows, 1)}:
        raise InputError(f"X has {n_rows} rows but y has shape {values.shape}.")
    return values.ravel()


def class_numbers(classes: np.ndarray, y: ArrayLike, n_rows: int) -> np.ndarray:
    """Each label's number among `classes`, or -1 if it is not one of them."""
    return pd.Index(classes).get_indexer(as_vector(y, n_rows))

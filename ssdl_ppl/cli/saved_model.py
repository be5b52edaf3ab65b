"""Opening a model file, and telling one whose parts do not fit together from a fault of ours."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from ssdl_ppl._runtime.own_warnings import held_back
from ssdl_ppl.cli.new_rows import row_notes
from ssdl_ppl.errors import DataWarning, InputError
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.tabular import codes_of
from ssdl_ppl.io import storage
from ssdl_ppl.loading import load


@contextmanager
def checked_on_failure(estimator: BaseEstimator, path: Path) -> Iterator[None]:
    """The file is to blame if its model also fails on an empty row, as no sound one does."""
    try:
        yield
    except (InputError, OSError):
        raise
    except Exception:
        with storage.naming_damage(path), suppress(InputError), held_back(DataWarning):
            X = pd.DataFrame(np.nan, [0], estimator.input_names_)
            estimator.provenance_.get("reading")
            row_notes(estimator, codes_of(estimator, X))
            estimator.set_params(verbose=False).predict(X)
            if isinstance(estimator, SparseEstimator):
                estimator.explain(X)
        raise


def sparse_estimator(path: Path) -> SparseEstimator:
    if not isinstance(estimator := load(path), SparseEstimator):
        raise InputError(f"{path} holds no sparse estimator, such as ssdl fit saves.")
    return estimator

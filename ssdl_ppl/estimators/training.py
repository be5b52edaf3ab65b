"""The rows of a fit, which pass from step to step as arguments and never stay on an estimator."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from ssdl_ppl.models.row_arguments import NO_ARGUMENTS, RowArguments
from ssdl_ppl.tables.copies import is_copy
from ssdl_ppl.tables.inputs import Inputs


class Training(NamedTuple):
    """The arguments of `fit`, checked. The estimator keeps none of it until the fit succeeds."""

    inputs: Inputs
    codes: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None
    target: str | None
    labels: pd.Index
    """Of the rows, as the user knows them."""
    is_kept: np.ndarray
    """Which of the rows that were given these are."""
    given: RowArguments = NO_ARGUMENTS

    @property
    def weights(self) -> np.ndarray | None:
        return self.given.sample_weight

    @property
    def is_copy(self) -> np.ndarray:
        """Whether each row equals an earlier one in all that the fit is told of it."""
        extras = [x for x in (self.groups, *self.given) if x is not None]
        return is_copy([*extras, *self.codes.T, self.y])


class Split(NamedTuple):
    """The rows of `certify`: some set the prior, and the bound is computed on the others."""

    X: np.ndarray | pd.DataFrame
    y: np.ndarray
    for_prior: np.ndarray
    for_bound: np.ndarray
    target: str | None
    y_range: tuple[float, float] | None

    @property
    def prior_rows(self) -> tuple[np.ndarray | pd.DataFrame, np.ndarray]:
        return _safe_indexing(self.X, self.for_prior), self.y[self.for_prior]

    @property
    def bound_rows(self) -> tuple[np.ndarray | pd.DataFrame, np.ndarray]:
        return _safe_indexing(self.X, self.for_bound), self.y[self.for_bound]

"""From a user's X to the standardised design that the networks see."""

from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from ssdl_ppl._runtime import limits
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.cells import Table
from ssdl_ppl.tables.encoding import Encoding, table_of
from ssdl_ppl.tables.ranges import Ranges
from ssdl_ppl.tables.scaling import Scaling

_LEAST_INDICATOR_SCALE = 0.25
"""Divided by its own sd, a rare category would be an outlier."""
_LARGEST_VALUE = 1e150
"""A variance must not overflow."""


@dataclass(frozen=True)
class Inputs:
    encoding: Encoding
    scaling: Scaling[np.ndarray]
    is_named: bool
    """Whether the columns' names are the user's."""
    ranges: Ranges | None = None
    """Of the numbers and dates, if far values are held in before they are standardised."""

    @classmethod
    def learn(
        cls,
        X: TableLike,
        *,
        is_robust: bool = False,
        weights: np.ndarray | None = None,
    ) -> tuple[Self, np.ndarray]:
        """Also returns the codes of X. Only a DataFrame may hold anything but finite numbers."""
        if len(shape := getattr(X, "shape", ())) == 2:
            limits.check_shape("X", *shape)
        is_named = has_names(X)
        if isinstance(X, pd.DataFrame) and X.size:
            table = table_of(X, None if is_named else _numbered(X.shape[1]))
            encoding = Encoding.of(table, with_effects=is_robust)
            codes = encoding.codes(table)
        else:
            codes = check_array(X, dtype=np.float64, input_name="X")
            encoding = Encoding.of_numbers(_numbered(codes.shape[1]), codes.mean(0))
        if weights is not None:
            encoding = encoding.weighted(codes, weights)
        return cls.of(encoding, codes, is_named, is_robust=is_robust, weights=weights), codes

    @classmethod
    def of(
        cls,
        encoding: Encoding,
        codes: np.ndarray,
        is_named: bool,
        *,
        is_robust: bool,
        weights: np.ndarray | None = None,
        ranges: Ranges | None = None,
    ) -> Self:
        design = encoding.design(codes)
        if is_robust:
            plain = codes if encoding.is_numeric else codes[:, encoding.plain]
            ranges = ranges or Ranges.of_inputs(plain, weights)
            design = ranges.transformed(design)
        if (is_huge := np.maximum(design.max(0), -design.min(0)) > _LARGEST_VALUE).any():
            name = encoding.names[is_huge.argmax()]
            raise InputError(
                f"{name!r} has a value beyond {_LARGEST_VALUE:g}; correct or rescale it."
            )
        scaling = Scaling.of_inputs(design, weights)
        indicators = scaling.scale[len(encoding.plain) : len(encoding.owners)]
        indicators.clip(_LEAST_INDICATOR_SCALE, None, out=indicators)
        numbered = list(encoding.n_effects)
        scaling.centre[numbered], scaling.scale[numbered] = 0, 1
        return cls(encoding, scaling, is_named, ranges)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.encoding.columns]

    @property
    def _derived(self) -> list[tuple[int, str]]:
        """The column and the kind of each input that ends the design."""
        derived = [] if self.ranges is None else self.ranges.derived
        return [(self.encoding.plain[j], kind) for j, kind in derived]

    @property
    def owners(self) -> np.ndarray:
        """For each column of the design, the place of the one that it comes from."""
        return np.array([*self.encoding.owners, *(j for j, _ in self._derived)], int)

    @property
    def acting_owners(self) -> np.ndarray:
        """The `owners`, with -1 for an input that is constant and so cannot act."""
        return np.where(np.isfinite(self.scaling.scale), self.owners, -1)

    @property
    def design_names(self) -> list[str]:
        return self.encoding.names + [f"{self.names[j]} ({kind})" for j, kind in self._derived]

    def position(self, column: object, argument: str = "column") -> int:
        """Of a column that is given by its name or position."""
        if isinstance(column, str) and column in self.names:
            return self.names.index(column)
        if isinstance(column, Integral) and 0 <= int(column) < len(self.names):
            return int(column)
        last = len(self.names) - 1
        raise InputError(f"{argument} must be a name or lie in 0..{last}, not {column!r}.")

    def table(self, X: TableLike) -> Table:
        """Columns are matched by name if they had and have names, and otherwise by position."""
        return table_of(X, None if self.is_named and has_names(X) else self.names)

    def standardised(self, codes: np.ndarray, continuation: np.ndarray | None = None) -> np.ndarray:
        design = self.encoding.design(codes)
        return self.scaling.apply(
            design if self.ranges is None else self.ranges.transformed(design, continuation)
        )


def has_names(X: object) -> bool:
    return isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)


def standardised_design(X: pd.DataFrame) -> pd.DataFrame:
    inputs, codes = Inputs.learn(X)
    return pd.DataFrame(inputs.standardised(codes), columns=inputs.encoding.names)


def _numbered(n_columns: int) -> list[str]:
    return [f"x{j}" for j in range(n_columns)]

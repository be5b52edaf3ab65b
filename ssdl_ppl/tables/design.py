"""New rows as a model reads them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import batched
from typing import Self

import numpy as np

from ssdl_ppl.tables import data_warnings
from ssdl_ppl.tables.imputation import Imputation
from ssdl_ppl.tables.inputs import Inputs

_MOST_CELLS_AT_ONCE = 4_000_000
"""Completions are standardised in batches of about this size, which bounds the memory."""
_LARGEST_INPUT = 1e50
"""In sds, for a model that takes its inputs as they are. A variance must not overflow."""


@dataclass(frozen=True)
class Design:
    """Standardised inputs. A row with unknown cells is completed differently for each draw."""

    X: np.ndarray
    is_incomplete: np.ndarray | None = None
    completions: Callable[[np.ndarray], Iterable[np.ndarray]] = lambda rows: ()
    """Gives each of the imputation's versions of these rows of X."""
    exposure: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.X)

    @classmethod
    def of(
        cls, codes: np.ndarray, inputs: Inputs, imputation: Imputation | None, is_used: np.ndarray
    ) -> Self:
        """It warns of cells that training did not prepare for, and completes the used columns."""
        if imputation is None:
            with np.errstate(over="ignore"):
                X = inputs.standardised(codes)
            data_warnings.of_huge_inputs(np.abs(X) > _LARGEST_INPUT, inputs.design_names)
            return cls(X.clip(-_LARGEST_INPUT, _LARGEST_INPUT))
        data_warnings.of_new_rows(imputation.flags(codes), inputs.names)

        def completions(rows: np.ndarray) -> Iterator[np.ndarray]:
            at_once = max(_MOST_CELLS_AT_ONCE // (len(rows) * len(inputs.owners)), 1)
            for batch in batched(imputation.completions(codes[rows]), at_once):
                yield from np.split(inputs.standardised(np.vstack(batch)), len(batch))

        is_incomplete = (imputation.is_unknown(codes) & is_used).any(1)
        return cls(inputs.standardised(codes), is_incomplete, completions)

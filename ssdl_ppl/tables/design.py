"""New rows as a model reads them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import Self

import numpy as np

from ssdl_ppl.tables import data_warnings
from ssdl_ppl.tables.imputation import CONTINUATIONS, Imputation
from ssdl_ppl.tables.inputs import Inputs

_MOST_CELLS_AT_ONCE = 4_000_000
"""Completions are standardised in batches of about this size, which bounds the memory."""
_LARGEST_INPUT = 1e50
"""In sds, for an input that is not clipped. A variance must not overflow."""


@dataclass(frozen=True)
class Design:
    """Standardised inputs. A row with unknown or far cells is completed anew for each draw."""

    X: np.ndarray
    is_incomplete: np.ndarray | None = None
    completions: Callable[[np.ndarray], Iterable[np.ndarray]] = lambda rows: ()
    """Gives each of the imputation's versions of these rows of X."""
    exposure: np.ndarray | None = None
    groups: np.ndarray | None = None
    """As `Groupings.places` gives them. Without them, every row is of new groups."""
    is_averaged: bool = False
    """Whether only means over the rows are wanted, in which new groups' effects cancel."""
    levelled: "Design | None" = None
    """If the draws differ in how far a trend goes on to some row: the same, where it levels off."""

    def __len__(self) -> int:
        return len(self.X)

    def with_levelled_trends(self) -> "Design":
        if self.levelled is None:
            return self
        return replace(self.levelled, exposure=self.exposure, groups=self.groups)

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

        def completions(rows: np.ndarray, is_open: bool = False) -> Iterator[np.ndarray]:
            at_once = max(_MOST_CELLS_AT_ONCE // (len(rows) * len(inputs.owners)), 1)
            versions = zip(imputation.completions(codes[rows]), CONTINUATIONS, strict=True)
            for batch in batched(versions, at_once):
                parts, shares = zip(*batch, strict=True)
                continuation = np.repeat(shares, len(rows)) if is_open else None
                X = inputs.standardised(np.vstack(parts), continuation)
                yield from np.split(X.clip(-_LARGEST_INPUT, _LARGEST_INPUT), len(batch))

        is_incomplete = (imputation.is_unknown(codes) & is_used).any(1)
        self = cls(inputs.standardised(codes), is_incomplete, completions)
        if not (is_far := (imputation.is_doubted(codes) & is_used).any(1)).any():
            return self
        opened = partial(completions, is_open=True)
        return cls(self.X, is_incomplete | is_far, opened, levelled=self)

"""Rows that are equal in every column."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def is_copy(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Whether each row equals an earlier one in all the columns, with gaps as values."""
    rows, is_repeat = np.arange(len(columns[0])), np.zeros(len(columns[0]), bool)
    # One or two columns usually tell all rows apart, which spares a long table the others.
    for values in columns[:-4:-1]:
        rows = rows[pd.Series(values[rows]).duplicated(keep=False).to_numpy()]
    is_repeat[rows] = pd.DataFrame(dict(enumerate(x[rows] for x in columns))).duplicated()
    return is_repeat

"""A user's censored times, in any of the forms that other libraries take."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssdl_ppl._runtime import checks, row_checks
from ssdl_ppl.errors import InputError

_FORM = (
    "y must have the fields or columns 'event' and 'time', as "
    "numpy.rec.fromarrays([event, time], names='event,time') does"
)


class CensoredTimes(NamedTuple):
    event: np.ndarray
    """Whether the event happened at `time`. If not, it had not happened by then."""
    time: np.ndarray


def censored_times(y: Any, only: np.ndarray | None = None) -> CensoredTimes:
    """From a structured array or a table. With `only`, the other rows are not checked.

    Two fields of other names are read as scikit-survival reads them: the boolean one is the event.
    """
    y = checks.as_pandas(y)
    if isinstance(y, np.ndarray) and y.dtype.names and y.ndim == 1:
        y = pd.DataFrame(y)
    if not isinstance(y, pd.DataFrame):
        raise InputError(f"{_FORM}. It is a {type(y).__name__} without them.")
    if not {"event", "time"} <= set(y.columns):
        is_flag = [pd.api.types.is_bool_dtype(dtype) for dtype in y.dtypes]
        if sorted(is_flag) != [False, True]:
            raise InputError(f"{_FORM}. It has {y.columns.tolist()}.")
        y = y.set_axis(["event" if flag else "time" for flag in is_flag], axis=1)
    return CensoredTimes(
        row_checks.events(y["event"], len(y), only=only),
        row_checks.times(y["time"], len(y), only=only),
    )

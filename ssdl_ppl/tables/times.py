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


class RiskSets(NamedTuple):
    """Each row is at risk from the `first` to the `last` of the distinct `times`, by position."""

    times: np.ndarray
    first: np.ndarray
    last: np.ndarray

    def totals(self, values: np.ndarray) -> np.ndarray:
        """At each time, the sum of `values` over the rows at risk."""
        leaving = np.bincount(self.last, values)
        entering = np.bincount(self.first, values, len(self.times) + 1)[1:]
        # Rounding could take the difference below the rows that leave just then.
        return np.maximum((leaving - entering)[::-1].cumsum()[::-1], leaving)


class CensoredTimes(NamedTuple):
    event: np.ndarray
    """Whether the event happened at `time`. If not, it had not happened by then."""
    time: np.ndarray
    entry: np.ndarray
    """The time from which the row was observed. It is 0 unless y has such a field."""

    def risk_sets(self) -> RiskSets:
        """A row is at risk after a late entry, until its time. At that time it always is."""
        times, last = np.unique(self.time, return_inverse=True)
        first = np.searchsorted(times, self.entry, side="right") * (self.entry > 0)
        return RiskSets(times, np.minimum(first, last), last)


def censored_times(y: Any, only: np.ndarray | None = None) -> CensoredTimes:
    """From a structured array or a table. With `only`, the other rows are not checked.

    Two fields of other names are read as scikit-survival reads them: the boolean one is the event.
    """
    if y is None:  # scikit-learn looks for these words.
        raise InputError(
            f"A survival model requires y to be passed, but the target y is None. {_FORM}."
        )
    y = checks.as_pandas(y)
    if isinstance(y, np.ndarray) and y.dtype.names and y.ndim == 1:
        y = pd.DataFrame(y)
    if not isinstance(y, pd.DataFrame):
        raise InputError(f"{_FORM}. It is a {type(y).__name__} without them.")
    entry, y = y.get("entry", 0), y.drop(columns="entry", errors="ignore")
    if not {"event", "time"} <= set(y.columns):
        is_flag = [pd.api.types.is_bool_dtype(dtype) for dtype in y.dtypes]
        if sorted(is_flag) != [False, True]:
            raise InputError(f"{_FORM}. It has {y.columns.tolist()}.")
        y = y.set_axis(["event" if flag else "time" for flag in is_flag], axis=1)
    if unknown := y.columns.drop(["event", "time"]).tolist():
        raise InputError(
            f"y has the field(s) {unknown}, but a survival target has only 'event', 'time' and, "
            "for the time from which a row was observed, 'entry'."
        )
    event = row_checks.events(y["event"], len(y), only=only)
    time = row_checks.times(y["time"], len(y), only=only)
    entry = row_checks.numbers(
        "entry", entry, len(y), "from 0 up to the time", lambda x: (x >= 0) & (x <= time), only
    )
    return CensoredTimes(event, time, entry)

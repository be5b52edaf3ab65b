"""The estimator for times to an event, some of which are censored."""

from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from ssdl_ppl._runtime import checks, row_checks
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.analysis.concordance import concordance
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.tasks import survival_task
from ssdl_ppl.explain.targets import Times
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.posterior import summaries, survival_summaries
from ssdl_ppl.tables.design import Design
from ssdl_ppl.tables.times import CensoredTimes, censored_times


class SparseBNNSurvival(SparseEstimator):
    """The posterior of a sparse network for the time to an event, with censoring and late entry.

    The network gives the median and the spread of the time's logarithm, so hazards need not be
    proportional. Censoring and entry must be independent of the time, given the inputs. Beyond the
    longest time in the training rows, a curve or a median rests on the likelihood's tail alone.

    It is fitted as `SparseBNNRegressor` is, and has the same arguments and attributes but for:

    Parameters
    ----------
    likelihood : Likelihood, optional
        The law of the standardised logarithm of the time. By default `LogTime` for a network
        whose S is "auto", and otherwise `Normal()`, which makes the time log-normal.

    Examples
    --------
    The methods' examples use this `survival`, `X` and `y`. Those of the methods that it shares
    with `SparseBNNRegressor` use that class's.

    >>> import numpy as np
    >>> from ssdl_ppl import SparseBNNSurvival
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> time = 10 * np.exp(X[:, 0] + 0.2 * rng.normal(size=100))
    >>> y = np.rec.fromarrays([time < 20, time.clip(max=20)], names="event,time")
    >>> survival = SparseBNNSurvival((), 2, n_members=1, n_steps=1000, random_state=0).fit(X, y)
    >>> survival.summary().index[0]
    'x0'
    """

    kind = "survival"

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        groups: TableLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit the posterior.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : structured array or DataFrame of shape (rows,)
            Its `event` is true where the event happened at `time`, and false where it had not
            happened by then. A time of 0 is read as half the shortest other time. An optional
            `entry` is the time from which the row was observed, on the same clock.
        groups, sample_weight : arrays of shape (rows,), optional
            As for `SparseBNNRegressor`.

        Returns
        -------
        self

        Examples
        --------
        >>> from sklearn.base import clone
        >>> clone(survival).fit(X[:, ::-1], y).summary().index[0]
        'x2'
        """
        is_kept = None
        if sample_weight is not None:
            is_kept = row_checks.weights(sample_weight, len(np.atleast_1d(y))) > 0
        event, time, entry = censored_times(y, only=is_kept)
        given = RowArguments(sample_weight, event=event, entry=entry)
        return self._fit(X, time, groups, given, survival_task)

    @property
    def _target(self) -> Times:
        return cast(Times, self._fitted.target)

    def predict(self, X: TableLike, *, groups: TableLike | None = None) -> np.ndarray:
        """The median time, at which `predict_survival` is one half.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> survival.predict([[0, 0, 0]]).round().tolist()
        [10.0]
        """
        X = self._fitted.for_points(self._design(X, groups))
        return self._quantiles(X, np.array([0.5]))[:, 0]

    def predict_interval(
        self,
        X: TableLike,
        level: float = 0.95,
        noise: bool = True,
        *,
        groups: TableLike | None = None,
    ) -> np.ndarray:
        """Central intervals for the time of the event.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        level : float
            The probability inside an interval, in (0, 1).
        noise : bool
            If False, the intervals are for the median time.
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        array of shape (rows, 2)

        Examples
        --------
        >>> ((lower, upper),) = survival.predict_interval([[0, 0, 0]])
        >>> bool(5 < lower < 10 < upper < 20)
        True
        """
        X, levels = self._design(X, groups), summaries.central_levels(level)
        if noise:
            return self._quantiles(X, levels)
        return self._target.scaling.undo(
            self._summarised(summaries.mean_quantiles, X, levels=levels)
        )

    def _quantiles(self, X: Design, levels: np.ndarray) -> np.ndarray:
        return self._target.scaling.undo(self._summarised(summaries.quantiles, X, levels=levels))

    def predict_survival(
        self, X: TableLike, times: ArrayLike, *, groups: TableLike | None = None
    ) -> np.ndarray:
        """The probability that the event has not happened by each time.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        times : array of shape (times,)
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        array of shape (rows, times)

        Examples
        --------
        >>> survival.predict_survival([[0, 0, 0]], [0, 5, 20]).round(1).tolist()
        [[1.0, 1.0, 0.0]]
        """
        X = self._design(X, groups)
        return self._summarised(survival_summaries.curves, X, times=self._standard_times(times))

    def predict_survival_interval(
        self,
        X: TableLike,
        times: ArrayLike,
        level: float = 0.95,
        *,
        groups: TableLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """A credible band for `predict_survival`, which holds at each time taken alone.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        times : array of shape (times,)
        level : float
            In (0, 1).
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        lower, upper : arrays of shape (rows, times)

        Examples
        --------
        >>> lower, upper = survival.predict_survival_interval([[0, 0, 0]], [10])
        >>> bool(lower[0, 0] < survival.predict_survival([[0, 0, 0]], [10])[0, 0] < upper[0, 0])
        True
        """
        X, levels = self._design(X, groups), summaries.central_levels(level)
        at = self._standard_times(times)
        bands = self._summarised(survival_summaries.bands, X, times=at, levels=levels)
        return bands[..., 0], bands[..., 1]

    def _standard_times(self, times: ArrayLike) -> np.ndarray:
        times = np.atleast_1d(checks.finite_array("times", times)).astype(float)
        if times.ndim != 1 or not times.size or times.min() < 0:
            raise InputError(f"times must be a list of numbers of at least 0, not {times}.")
        return self._target.standard_times(times)

    def sample_predictive(
        self,
        X: TableLike,
        n_draws: int,
        noise: bool = True,
        *,
        seed: int = 0,
        groups: TableLike | None = None,
    ) -> np.ndarray:
        """Joint draws of the times, uncensored. Within a draw, all rows share one network.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        n_draws : int
        noise : bool
            If False, the draws are of the median time.
        seed : int
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        array of shape (n_draws, rows)

        Examples
        --------
        >>> survival.sample_predictive(X, 5).shape
        (5, 100)
        """
        X = self._design(X, groups)
        options = {"seed": seed, "n_draws": checks.whole_number("n_draws", n_draws), "noise": noise}
        drawn = self._summarised(summaries.draws, X, np.arange(len(X)), **options)
        return self._target.scaling.undo(drawn.T)

    def log_predictive_density(
        self, X: TableLike, y: ArrayLike, *, groups: TableLike | None = None
    ) -> np.ndarray:
        """The log density of each event's time, or the log probability to outlive a censored one.

        Either is given that the row lasted until its `entry`.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : structured array or DataFrame of shape (rows,)
            As in `fit`.
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> early = np.rec.fromarrays([[False], [1.0]], names="event,time")
        >>> np.exp(survival.log_predictive_density([[0, 0, 0]], early)).round(2).tolist()
        [1.0]
        """
        X = self._design(X, groups)
        scaled, log_slope = self._target.standardised(self.fitted_.law, self._targets(y, len(X)))
        return self._summarised(survival_summaries.log_density, X, scaled) + log_slope

    def score(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: TableLike | None = None,
    ) -> float:
        """Harrell's concordance of the median times with y.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : structured array or DataFrame of shape (rows,)
        sample_weight : array of shape (rows,), optional
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        float
            Of the pairs of rows whose order is known, the share that is predicted in that order.
            A row makes no pair with an event before its `entry`. Chance gives 0.5.

        Examples
        --------
        >>> survival.score(X, y) > 0.9
        True
        """
        predicted = self.predict(X, groups=groups)
        times = _of_rows(y, n_rows := len(predicted))
        weights = None if sample_weight is None else row_checks.weights(sample_weight, n_rows)
        return concordance(times, predicted, weights)

    def _targets(self, y: ArrayLike, n_rows: int) -> np.ndarray:
        """The columns are the time, the event and the entry."""
        event, time, entry = _of_rows(y, n_rows)
        return np.column_stack([np.where(time > 0, time, self._target.shortest), event, entry])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _of_rows(y: ArrayLike, n_rows: int) -> CensoredTimes:
    if len((times := censored_times(y)).time) != n_rows:
        raise InputError(f"X has {n_rows} rows but y has {len(times.time)}.")
    return times

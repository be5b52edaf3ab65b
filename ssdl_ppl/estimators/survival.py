"""The estimator for times to an event, some of which are censored."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from ssdl_ppl._runtime import checks, row_checks
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.analysis.concordance import concordance
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators import likelihood_choice
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.defaults import has_spare_coefficients
from ssdl_ppl.explain.expectations import Expectations
from ssdl_ppl.explain.importance import Losses
from ssdl_ppl.io.storage import Record
from ssdl_ppl.likelihoods import Normal
from ssdl_ppl.likelihoods.base import check_likelihood
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.posterior import summaries, survival_summaries
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.tables import data_warnings, pilot_regression
from ssdl_ppl.tables.design import Design
from ssdl_ppl.tables.scaling import TargetScaling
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
    _link = "exp"
    _quantity = "median time"
    _loss_name = "log loss"

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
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
        training = self._screened(X, time, groups, given)
        given, time = training.given, training.y
        if not (given.event & (time > 0)).any():
            raise InputError("y has no event after time 0, so nothing shows when events happen.")
        shortest = float(time[time > 0].min() / 2)
        data_warnings.of_zero_times(time == 0, shortest, training.labels)
        time = np.where(time > 0, time, shortest)
        scaled = self._scaled(time, given)
        stand_in = given.plain_target(scaled.values)
        inputs = pilot_regression.with_value_effects(
            training.inputs, training.codes, stand_in, training.weights
        )
        late = _standard(scaled.scaling, given.entry) if given.entry.any() else None
        training = training._replace(inputs=inputs, given=given._replace(entry=late))
        self._fit_members(training, scaled.values, scaled.likelihood)
        self._y_scaling, self._shortest = scaled.scaling, shortest
        targets = np.c_[time, given.event, given.entry]
        self._learn_explanations(training.codes, targets, training.weights)
        self._warn_unless_converged()
        return self

    def _scaled(self, time: np.ndarray, given: RowArguments) -> likelihood_choice.ScaledTarget:
        if self.likelihood is None and has_spare_coefficients(self.get_params(deep=False)):
            return likelihood_choice.for_times(time, given)
        likelihood = Normal() if self.likelihood is None else check_likelihood(self.likelihood)
        if likelihood.target != "real" or not likelihood.has_density:
            raise InputError(
                f"{likelihood!r} is no law for the logarithm of a time. Use one of real values, "
                "such as likelihoods.LogTime() or Normal()."
            )
        likelihood_choice.check_variance(likelihood)
        return likelihood_choice.under(likelihood, time, given, is_log=True)

    def predict(self, X: TableLike) -> np.ndarray:
        """The median time, at which `predict_survival` is one half.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> survival.predict([[0, 0, 0]]).round().tolist()
        [10.0]
        """
        return self._quantiles(self._for_points(self._design(X)), np.array([0.5]))[:, 0]

    def predict_interval(self, X: TableLike, level: float = 0.95, noise: bool = True) -> np.ndarray:
        """Central intervals for the time of the event.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        level : float
            The probability inside an interval, in (0, 1).
        noise : bool
            If False, the intervals are for the median time.

        Returns
        -------
        array of shape (rows, 2)

        Examples
        --------
        >>> ((lower, upper),) = survival.predict_interval([[0, 0, 0]])
        >>> bool(5 < lower < 10 < upper < 20)
        True
        """
        X, levels = self._design(X), summaries.central_levels(level)
        if noise:
            return self._quantiles(X, levels)
        return self._y_scaling.undo(self._summarised(summaries.mean_quantiles, X, levels=levels))

    def _quantiles(self, X: Design, levels: np.ndarray) -> np.ndarray:
        return self._y_scaling.undo(self._summarised(summaries.quantiles, X, levels=levels))

    def predict_survival(self, X: TableLike, times: ArrayLike) -> np.ndarray:
        """The probability that the event has not happened by each time.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        times : array of shape (times,)

        Returns
        -------
        array of shape (rows, times)

        Examples
        --------
        >>> survival.predict_survival([[0, 0, 0]], [0, 5, 20]).round(1).tolist()
        [[1.0, 1.0, 0.0]]
        """
        X = self._design(X)
        return self._summarised(survival_summaries.curves, X, times=self._standard_times(times))

    def predict_survival_interval(
        self, X: TableLike, times: ArrayLike, level: float = 0.95
    ) -> tuple[np.ndarray, np.ndarray]:
        """A credible band for `predict_survival`, which holds at each time taken alone.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        times : array of shape (times,)
        level : float
            In (0, 1).

        Returns
        -------
        lower, upper : arrays of shape (rows, times)

        Examples
        --------
        >>> lower, upper = survival.predict_survival_interval([[0, 0, 0]], [10])
        >>> bool(lower[0, 0] < survival.predict_survival([[0, 0, 0]], [10])[0, 0] < upper[0, 0])
        True
        """
        X, levels = self._design(X), summaries.central_levels(level)
        at = self._standard_times(times)
        bands = self._summarised(survival_summaries.bands, X, times=at, levels=levels)
        return bands[..., 0], bands[..., 1]

    def _standard_times(self, times: ArrayLike) -> np.ndarray:
        times = np.atleast_1d(checks.finite_array("times", times)).astype(float)
        if times.ndim != 1 or not times.size or times.min() < 0:
            raise InputError(f"times must be a list of numbers of at least 0, not {times}.")
        return _standard(self._y_scaling, times)

    def sample_predictive(
        self, X: TableLike, n_draws: int, noise: bool = True, *, seed: int = 0
    ) -> np.ndarray:
        """Joint draws of the times, uncensored. Within a draw, all rows share one network.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        n_draws : int
        noise : bool
            If False, the draws are of the median time.
        seed : int

        Returns
        -------
        array of shape (n_draws, rows)

        Examples
        --------
        >>> survival.sample_predictive(X, 5).shape
        (5, 100)
        """
        X = self._design(X)
        options = {"seed": seed, "n_draws": checks.whole_number("n_draws", n_draws), "noise": noise}
        drawn = self._summarised(summaries.draws, X, np.arange(len(X)), **options)
        return self._y_scaling.undo(drawn.T)

    def log_predictive_density(self, X: TableLike, y: ArrayLike) -> np.ndarray:
        """The log density of each event's time, or the log probability to outlive a censored one.

        Either is given that the row lasted until its `entry`.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : structured array or DataFrame of shape (rows,)
            As in `fit`.

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> early = np.rec.fromarrays([[False], [1.0]], names="event,time")
        >>> np.exp(survival.log_predictive_density([[0, 0, 0]], early)).round(2).tolist()
        [1.0]
        """
        X = self._design(X)
        scaled, log_slope = self._standard_targets(self._targets(y, len(X)))
        return self._summarised(survival_summaries.log_density, X, scaled) + log_slope

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Harrell's concordance of the median times with y.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : structured array or DataFrame of shape (rows,)
        sample_weight : array of shape (rows,), optional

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
        predicted = self.predict(X)
        times = _of_rows(y, n_rows := len(predicted))
        weights = None if sample_weight is None else row_checks.weights(sample_weight, n_rows)
        return concordance(times, predicted, weights)

    def _targets(self, y: ArrayLike, n_rows: int) -> np.ndarray:
        """The columns are the time, the event and the entry."""
        event, time, entry = _of_rows(y, n_rows)
        return np.column_stack([np.where(time > 0, time, self._shortest), event, entry])

    def _standard_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Also the log Jacobian, which a censored row's probability does not have."""
        (time, event, entry), scaling = y.T, self._y_scaling
        scaled = np.column_stack([scaling.apply(time), event, _standard(scaling, entry)])
        return scaled, event * scaling.log_slope(time)

    def _expected(self, mixture: Mixture, X: Design) -> np.ndarray:
        return self._y_scaling.undo(mixture.map_rows(summaries.means, X))[..., None]

    def _expectations(self) -> Expectations:
        def median(mixture: Mixture, X: Design) -> np.ndarray:
            half = np.array([0.5])
            return self._y_scaling.undo(mixture.map_rows(summaries.quantiles, X, levels=half))

        return Expectations(self._mixture, self._expected, median)

    def _losses(
        self, expectations: Expectations, X: Design, y: np.ndarray, is_quick: bool
    ) -> Losses:
        """No prediction can stand in for a censored time, so a quick importance reads y too."""
        scaled = self._standard_targets(y)[0]
        return lambda X: -expectations.mixture.map_rows(survival_summaries.log_density, X, scaled)

    def _per_draw(
        self, mixture: Mixture, X: Design, y: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        scaled, log_slope = self._standard_targets(y if y.ndim == 2 else np.ones((len(y), 3)))
        density = mixture.map_rows(survival_summaries.log_density_by_draw, X, scaled)
        replicates = super()._per_draw(mixture, X, scaled[:, 0], seed)[1]
        return density + log_slope[:, None], self._y_scaling.undo(replicates)

    def _output_units(self, posterior: Posterior | None = None) -> tuple[float, float]:
        return self._y_scaling.centre, self._y_scaling.scale

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def to_record(self) -> Record:
        record = super().to_record()
        return record | {"y_scaling": vars(self._y_scaling), "shortest": self._shortest}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = super().from_record(record)
        self._y_scaling, self._shortest = TargetScaling(**record["y_scaling"]), record["shortest"]
        self.certified_loss_ = None
        return self


def _of_rows(y: ArrayLike, n_rows: int) -> CensoredTimes:
    if len((times := censored_times(y)).time) != n_rows:
        raise InputError(f"X has {n_rows} rows but y has {len(times.time)}.")
    return times


def _standard(scaling: TargetScaling, times: np.ndarray) -> np.ndarray:
    """A time of 0 becomes minus infinity."""
    return np.where(times > 0, scaling.apply(np.where(times > 0, times, 1)), -np.inf)

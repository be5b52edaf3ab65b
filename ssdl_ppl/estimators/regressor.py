"""The scikit-learn regressor."""

from dataclasses import astuple, dataclass
from functools import partial
from typing import Any, Literal, Self, cast, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from ssdl_ppl._runtime import checks, row_checks
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.members import fitted_record
from ssdl_ppl.estimators.rows import checked_rows
from ssdl_ppl.estimators.tabular import keep_rows
from ssdl_ppl.estimators.tasks import Task, regression_task
from ssdl_ppl.explain.targets import Numbers
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.posterior import summaries
from ssdl_ppl.posterior.posterior import Posterior, bnn_of
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.tables.scaling import TargetScaling


@dataclass(eq=False, repr=False, kw_only=True)
class SparseBNNRegressor(RegressorMixin, SparseEstimator):
    """The posterior of a sparse network with a gate on each column. It standardises inside.

    X is an array of finite numbers, or a DataFrame, which may also hold text, categories, booleans,
    dates and missing values.

    The fit builds one `SparseBNN`, and pools short Markov chains, each of which starts from a quick
    guide. It adds chains until another seed would give the same answers, to within `precision`.

    Parameters
    ----------
    hidden : "auto" or sequence of int
        The hidden widths; by default (16, 16), or (32, 16) above 4,000 rows. A very faint
        signal in more than 2,000 rows gets (4,).
    n_active : "auto" or int
        With "auto" each coefficient is active with probability ½. An integer S asks for the paper's
        prior, which has exactly S, has no gates or additive path, and takes the table as it is.
    likelihood_power : float
        α > 0. Above 1 the posterior is cold, which comes with a `TheoryWarning`.
    slab : GaussianSlab, LaplaceSlab, StudentTSlab or UniformSlab, optional
        In standardised units; by default `GaussianSlab("learned")`, or 1 under the paper's prior.
    activation : "auto" or str
        By default "silu", and "relu" under the paper's prior.
    likelihood : Likelihood, optional
        For a network whose S is "auto" it follows the target: `NegativeBinomial` for a count,
        `Bounded` for a share or a percentage, `Hurdle` for many zeros, `Positive` for a skewed
        amount, and else `HeteroscedasticMixture`.
        Other models take `Normal()`, or `NegativeBinomial` with an exposure. An `sd` or `scale` is
        in the target's units. A count is not standardised, and its intervals are whole numbers.
        Your own `Gibbs` loss sees the standardised target.
    method : {"auto", "svi", "mcmc"}
        With "svi", guides are used alone. With "mcmc", chains start from the prior and run until
        they agree, which makes a slow reference. "auto" runs the short chains, but uses guides
        alone under the paper's prior or a `UniformSlab`.
    n_members : "auto" or int
        The most chains; by default as many as a minute or two of work allow. Of guides there are
        exactly so many, by default 4, and with "mcmc" so many runs of `fit_mcmc`, by default 1.
    n_steps : int
        The effort. The steps of a guide and the first length of a chain are in proportion to it.
    mcmc_options : dict, optional
        Arguments for `fit_mcmc`. The short chains take `n_warmup`, `n_draws`, `thinning` and
        `target_accept`.
    random_state : int, RandomState or None
    n_jobs : int, optional
        How many members are fitted at once; by default one per core.
    verbose : bool, optional
        Whether to show progress. By default a terminal or a notebook does.
    target_transform : None or "log"
        With "log" the members model log y, with Gaussian noise. Results stay in the units of y.
    repeats : {"keep", "drop"}
        With "drop", rows that are exact copies of an earlier one are left out.
    weighting : {"auto", "counts", "relative"}
        What `sample_weight` means. As counts, a weight of 2 is the row twice. Relative weights are
        scaled to add up to Kish's effective number of rows, (Σw)² / Σw². With "auto", fractional
        weights are relative, and whole numbers with a mean of at most 5 are counts. Larger whole
        numbers could be either, and are refused.
    precision : float
        The `monte_carlo_error` to reach. Each inclusion's error must be within 0.28 times this.
    always_include : sequence of str or int
        Columns whose gates are open and whose lines are not shrunk, such as a treatment.
    monotonic_cst : dict or array, optional
        From names, or for every column: 1 if the mean must rise with it, -1 if it must fall, or 0.
        The default activation is then "softplus".

    Attributes
    ----------
    posteriors_ : list
        The members, in standardised units.
    likelihood_ : Likelihood
        The law of the target that the fit used.
    feature_inclusion_, feature_inclusion_se_ : arrays of shape (features,)
        The posterior probability that the law of y depends on each column, and its Monte Carlo
        error.
    diagnostics_ : Diagnostics
        `monte_carlo_error`, `converged`, `max_rhat`, `min_ess`, `inclusion_spread`, and the
        `method`, which is "svi+mcmc" for the short chains, "mcmc", or "svi" if no chains ran.
    feature_importances_ : array of shape (features,)
        The `importance` in `summary()`.
    group_sd_ : DataFrame
        After a fit with groups, a row for each grouping: the `estimate` of its sd, and the `lower`
        and `upper` ends of a 90% interval. It is in the target's units, or on the scale of the
        logarithm or the log odds where the likelihood has such a link.
    feature_range_ : array of shape (2, features)
        The least and the greatest training value of each input; for a date, in days since 1970.
    provenance_ : dict
        The target's name, the number of rows, and notes on the columns. It is saved too.
    certified_loss_ : ZeroOneLoss, ClippedSquaredLoss or None
        The loss that `certify` has bounded. `predict` then gives what the bound is for: a
        classifier's majority vote, or the mean of predictions that are clipped to `y_range`.
    input_names_, encoded_names_ : lists of str
        The names of X's columns, and of the inputs that the model sees.

    Examples
    --------
    A linear model with two active coefficients. The methods' examples use this `regressor`, `X`
    and `y`.

    >>> import numpy as np
    >>> from ssdl_ppl import SparseBNNRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100)
    >>> regressor = SparseBNNRegressor((), 2, n_members=1, n_steps=1000, random_state=0).fit(X, y)
    >>> regressor.feature_inclusion_.round(1).tolist()
    [1.0, 1.0, 0.0]
    """

    kind = "regressor"
    target_transform: str | None = None

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        groups: TableLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Self:
        """Fit the posterior.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
        groups : labels of shape (rows,) or (rows, groupings), optional
            Each group gets an intercept, and each grouping an sd. A row without a label is a group
            by itself. Nested groups need labels that no other outer group uses.
        sample_weight : array of shape (rows,), optional
            How much each row counts, as `weighting` reads it. A weight of 0 leaves it out.
        exposure : array of shape (rows,), optional
            For a count: the time or size over which it was counted, which multiplies its mean.

        Returns
        -------
        self

        Examples
        --------
        >>> from sklearn.base import clone
        >>> clone(regressor).fit(X, -y).predict([[1, 0, 0]]).round().tolist()
        [-2.0]
        """
        return self._fit(X, y, groups, RowArguments(sample_weight, exposure), regression_task)

    @classmethod
    def of_posterior(cls, posterior: Posterior, X: TableLike, y: ArrayLike) -> Self:
        """Wrap the posterior of a `SparseBNN` that was fitted to X and y, both standardised.

        Parameters
        ----------
        posterior : Posterior
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
            With X, in the original units.

        Returns
        -------
        SparseBNNRegressor
            Fitted. It takes and gives values in the units of X and y.

        Examples
        --------
        >>> wrapped = SparseBNNRegressor.of_posterior(regressor.posteriors_[0], X, y)
        >>> wrapped.predict([[1, 0, 0]]).round().tolist()
        [2.0]
        """
        model, rows = bnn_of(posterior), checked_rows(X, y)
        scaling = TargetScaling.of(y := rows.y.astype(np.float64))
        names = ("hidden", "n_active", "likelihood_power", "slab", "activation")
        self = cls(n_members=1, random_state=posterior.seed)
        self.set_params(**{name: getattr(model, name) for name in names})
        self.likelihood = model.likelihood.rescaled(1 / scaling.scale)
        task = Task(rows, model.likelihood, Numbers(scaling=scaling), y)
        keep_rows(self, rows)
        self._keep(fitted_record(task, [posterior], Mixture.of([posterior], posterior.seed or 0)))
        return self

    @overload
    def predict(
        self,
        X: TableLike,
        return_std: Literal[False] = False,
        *,
        exposure: ArrayLike | None = None,
        groups: TableLike | None = None,
    ) -> np.ndarray: ...
    @overload
    def predict(
        self,
        X: TableLike,
        return_std: Literal[True],
        *,
        exposure: ArrayLike | None = None,
        groups: TableLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray]: ...
    @overload
    def predict(
        self,
        X: TableLike,
        return_std: bool,
        *,
        exposure: ArrayLike | None = None,
        groups: TableLike | None = None,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]: ...
    def predict(
        self,
        X: TableLike,
        return_std: bool = False,
        *,
        exposure: ArrayLike | None = None,
        groups: TableLike | None = None,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The predictive mean and, if asked, the predictive sd, which includes the noise.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        return_std : bool
        exposure : float or array of shape (rows,), optional
            For a count; by default 1.
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        mean : array of shape (rows,)
        sd : array of shape (rows,)
            Only with `return_std`.

        Examples
        --------
        >>> mean, sd = regressor.predict([[1, 0, 0], [0, 1, 0]], return_std=True)
        >>> mean.round().tolist(), sd.shape
        ([2.0, -1.0], (2,))
        """
        X, scaling = self._design(X, groups, exposure), self._target.scaling
        if return_std:
            self._fitted.require_density("return_std")
        moments = partial(self._summarised, summaries.mean_and_sd, log_units=scaling.log_units)
        mean, sd = moments(points := self._fitted.for_points(X)).T
        if return_std and points is not X:
            sd = moments(X)[:, 1]
        if (loss := self.certified_loss_) is not None:
            limits = scaling.apply(np.array(astuple(loss)))
            mean = self._summarised(summaries.clipped_mean, X, limits=limits)
        mean, sd = scaling.undo_mean(mean), sd if scaling.is_log else sd * abs(scaling.scale)
        return (mean, sd) if return_std else mean

    def predict_interval(
        self,
        X: TableLike,
        level: float = 0.95,
        noise: bool = True,
        *,
        exposure: ArrayLike | None = None,
        groups: TableLike | None = None,
    ) -> np.ndarray:
        """Central intervals of the predictive law.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        level : float
            The probability inside an interval, in (0, 1).
        noise : bool
            If False, the intervals are for the mean of y.
        exposure : float or array of shape (rows,), optional
            For a count; by default 1.
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        array of shape (rows, 2)
            The lower and upper ends.

        Examples
        --------
        >>> regressor.predict_interval([[1, 0, 0]]).round().tolist()
        [[1.0, 3.0]]
        """
        X, levels = self._design(X, groups, exposure), summaries.central_levels(level)
        if not noise:
            bounds = self._target.of_means(
                self.fitted_.mixture, summaries.mean_quantiles, X, levels=levels
            )
        else:
            self._fitted.require_density("An interval with noise")
            bounds = self._target.scaling.undo(
                self._summarised(summaries.quantiles, X, levels=levels)
            )
        return bounds if self._target.scaling.scale > 0 else bounds[:, ::-1]

    def sample_predictive(
        self,
        X: TableLike,
        n_draws: int,
        noise: bool = True,
        *,
        seed: int = 0,
        exposure: ArrayLike | None = None,
        groups: TableLike | None = None,
    ) -> np.ndarray:
        """Joint draws of y. Within a draw, all rows share one network.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        n_draws : int
        noise : bool
            If False, the draws are of the mean of y.
        seed : int
        exposure : float or array of shape (rows,), optional
            For a count; by default 1.
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        array of shape (n_draws, rows)

        Examples
        --------
        >>> regressor.sample_predictive(X, 5).shape
        (5, 100)
        """
        X = self._design(X, groups, exposure)
        n_draws = checks.whole_number("n_draws", n_draws)
        options: dict[str, Any] = {"seed": seed, "n_draws": n_draws, "noise": noise}
        arguments = summaries.draws, X, np.arange(len(X))
        if not noise:
            return self._target.of_means(self.fitted_.mixture, *arguments, **options).T
        self._fitted.require_density("A draw with noise")
        return self._target.scaling.undo(self._summarised(*arguments, **options).T)

    def log_predictive_density(
        self,
        X: TableLike,
        y: ArrayLike,
        *,
        exposure: ArrayLike | None = None,
        groups: TableLike | None = None,
    ) -> np.ndarray:
        """Each row's log density in the target's units, with the untempered likelihood.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
        exposure : float or array of shape (rows,), optional
            For a count. It must be given if the fit had one.
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> near, far = regressor.log_predictive_density([[1, 0, 0], [1, 0, 0]], [2.0, 4.0])
        >>> bool(near > far)
        True
        """
        self._fitted.require_exposure(exposure)
        X = self._design(X, groups, exposure)
        self._fitted.require_density("log_predictive_density")
        scaled, log_slope = self._target.standardised(self.fitted_.law, self._targets(y, len(X)))
        return self._summarised(summaries.log_density, X, scaled) + log_slope

    def score(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
        groups: TableLike | None = None,
    ) -> float:
        """R² of the predictive mean.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional
        exposure : float or array of shape (rows,), optional
            For a count. It must be given if the fit had one.
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        float

        Examples
        --------
        >>> regressor.score(X, y) > 0.9
        True
        """
        self._fitted.require_exposure(exposure)
        mean = self.predict(X, exposure=exposure, groups=groups)
        weights = None if sample_weight is None else row_checks.weights(sample_weight, len(mean))
        return float(r2_score(y, mean, sample_weight=weights))

    @property
    def _target(self) -> Numbers:
        return cast(Numbers, self._fitted.target)

    def _targets(self, y: ArrayLike, n_rows: int) -> np.ndarray:
        y = checks.targets(y, n_rows)
        if y.ndim != 1:
            raise InputError(f"y must have shape ({n_rows},), not {y.shape}.")
        # A law that was chosen on the data gives a new y outside its support a density of 0.
        if self.likelihood is not None and self.likelihood_.target not in ("amount", "bounded"):
            self.likelihood_.check_targets(y)
        return y

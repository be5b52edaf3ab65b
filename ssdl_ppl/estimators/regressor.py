"""The scikit-learn regressor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any, Literal, Self, overload

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from ssdl_ppl._runtime import checks, row_checks
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators import likelihood_choice
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.defaults import Auto, has_spare_coefficients
from ssdl_ppl.estimators.likelihood_choice import ScaledTarget
from ssdl_ppl.estimators.tabular import RandomStateLike
from ssdl_ppl.estimators.training import Split, Training
from ssdl_ppl.io.storage import Record
from ssdl_ppl.likelihoods import (
    Bounded,
    HeteroscedasticNormal,
    Hurdle,
    Likelihood,
    NegativeBinomial,
    Normal,
)
from ssdl_ppl.likelihoods.base import check_likelihood
from ssdl_ppl.models.activations import Activation
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.models.slabs.base import Slab
from ssdl_ppl.pac_bayes.losses import CertifiedLoss, ClippedSquaredLoss
from ssdl_ppl.posterior import summaries
from ssdl_ppl.posterior.posterior import Posterior, bnn_of
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.tables import data_warnings, pilot_regression
from ssdl_ppl.tables.design import Design
from ssdl_ppl.tables.scaling import TargetScaling


class SparseBNNRegressor(RegressorMixin, SparseEstimator):
    """The posterior of a sparse network with a gate on each column. It standardises inside.

    X is an array of finite numbers, or a DataFrame, which may also hold text, categories, booleans,
    dates and missing values.

    The fit builds one `SparseBNN`, and pools short Markov chains, each of which starts from a quick
    guide. It adds chains until another seed would give the same answers, to within `precision`.

    Parameters
    ----------
    hidden : "auto" or sequence of int
        The hidden widths; by default (16, 16), or (32, 16) above 4,000 rows.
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
        alone under the paper's prior or a `UniformSlab`, and above 50,000 rows.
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

    Attributes
    ----------
    posteriors_ : list
        The members, in standardised units.
    weights_ : array of shape (members,)
        They are equal.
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
    feature_range_ : array of shape (2, features)
        The least and the greatest training value of each input; for a date, in days since 1970.
    provenance_ : dict
        The target's name, the number of rows, and notes on the columns. It is saved too.
    certified_loss_ : ZeroOneLoss, ClippedSquaredLoss or None
        The loss that `certify` has bounded. `predict` then gives what the bound is for: a
        classifier's majority vote, or the mean of predictions that are clipped to `y_range`.
    n_active_ : int
        The largest S among the members, or the number that their prior expects.
    path_ : DataFrame
        Each member's S, its ELBO if it is a guide, and a leave-one-out score.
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

    def __init__(
        self,
        hidden: Sequence[int] | Auto = "auto",
        n_active: int | Auto = "auto",
        *,
        likelihood_power: float = 0.99,
        slab: Slab | None = None,
        activation: Activation = "auto",
        likelihood: Likelihood | None = None,
        method: str = "auto",
        n_members: int | Auto = "auto",
        n_steps: int = 6000,
        mcmc_options: dict[str, object] | None = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
        target_transform: str | None = None,
        repeats: str = "keep",
        weighting: str = "auto",
        precision: float = 0.25,
    ) -> None:
        super().__init__(
            hidden,
            n_active,
            likelihood_power=likelihood_power,
            slab=slab,
            activation=activation,
            likelihood=likelihood,
            method=method,
            n_members=n_members,
            n_steps=n_steps,
            mcmc_options=mcmc_options,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
            repeats=repeats,
            weighting=weighting,
            precision=precision,
        )
        self.target_transform = target_transform

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Self:
        """Fit the posterior.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
        groups : array of shape (rows,), optional
            Rows with one label are left out together in `path_`.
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
        training = self._screened(X, y, groups, RowArguments(sample_weight, exposure))
        y = checks.targets(training.y, len(training.y)).astype(np.float64)
        is_foretold = likelihood_choice.foretold(training, y)
        scaled, is_robust = self._scaled(training, y, is_foretold)
        is_outlier = likelihood_choice.is_outlier(y if is_robust else scaled.values) & ~is_foretold
        is_outlier &= exposure is None  # A large count may just have had a large exposure.
        data_warnings.of_outlying_targets(is_outlier, training.labels, is_absorbed=is_robust)
        inputs = pilot_regression.with_value_effects(
            training.inputs, training.codes, training.given.plain_target(y), training.weights
        )
        with jax.enable_x64(jax.config.jax_enable_x64 or scaled.needs_float64):
            self._fit_members(training._replace(inputs=inputs), scaled.values, scaled.likelihood)
        self._y_scaling = scaled.scaling
        self._learn_explanations(training.codes, y, training.weights, training.given.exposure)
        self._warn_unless_converged()
        return self

    def _scaled(
        self, training: Training, y: np.ndarray, is_foretold: np.ndarray
    ) -> tuple[ScaledTarget, bool]:
        """The target with its law, and whether that law absorbs outliers."""
        likelihood, given = self._checked_likelihood(), training.given
        is_log = self.target_transform is not None
        is_open = self.likelihood is None and not is_log
        is_automatic = is_open and has_spare_coefficients(self.get_params(deep=False))
        has_exposure = is_open and given.exposure is not None
        if has_exposure or (is_automatic and likelihood_choice.is_count(training, y)):
            likelihood = NegativeBinomial()
        elif is_automatic:
            return likelihood_choice.chosen(y, training.weights, training.target, is_foretold), True
        return likelihood_choice.under(likelihood, y, given, is_log=is_log), False

    def _checked_likelihood(self) -> Likelihood:
        likelihood = Normal() if self.likelihood is None else check_likelihood(self.likelihood)
        if likelihood.target == "label":
            raise InputError(f"{likelihood!r} is for class labels. Use SparseBNNClassifier.")
        likelihood_choice.check_variance(likelihood)
        if self.target_transform not in (None, "log"):
            raise InputError(
                f"target_transform must be None or 'log', not {self.target_transform!r}."
            )
        if self.target_transform and not isinstance(likelihood, Normal | HeteroscedasticNormal):
            raise InputError(f"target_transform='log' needs Gaussian noise, not {likelihood!r}.")
        return likelihood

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
        model, self = bnn_of(posterior), cls(n_members=1, random_state=posterior.seed)
        training = self._training(X, y, None)
        y = training.y.astype(np.float64)
        self._y_scaling = TargetScaling.of(y)
        names = ("hidden", "n_active", "likelihood_power", "slab", "activation")
        self.set_params(**{name: getattr(model, name) for name in names})
        self.likelihood = model.likelihood.rescaled(1 / self._y_scaling.scale)
        self._learn_inputs(training)
        self._adopt([posterior], Mixture.of([posterior], posterior.seed or 0))
        self._learn_explanations(training.codes, y)
        return self

    @overload
    def predict(
        self, X: TableLike, return_std: Literal[False] = False, *, exposure: ArrayLike | None = None
    ) -> np.ndarray: ...
    @overload
    def predict(
        self, X: TableLike, return_std: Literal[True], *, exposure: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]: ...
    @overload
    def predict(
        self, X: TableLike, return_std: bool, *, exposure: ArrayLike | None = None
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]: ...
    def predict(
        self, X: TableLike, return_std: bool = False, *, exposure: ArrayLike | None = None
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The predictive mean and, if asked, the predictive sd, which includes the noise.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        return_std : bool
        exposure : float or array of shape (rows,), optional
            For a count; by default 1.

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
        X, scaling = self._exposed(X, exposure), self._y_scaling
        if return_std:
            self._require_density("return_std")
        moments = partial(self._summarised, summaries.mean_and_sd, log_units=scaling.log_units)
        mean, sd = moments(points := self._for_points(X)).T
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

        Returns
        -------
        array of shape (rows, 2)
            The lower and upper ends.

        Examples
        --------
        >>> regressor.predict_interval([[1, 0, 0]]).round().tolist()
        [[1.0, 3.0]]
        """
        X, levels = self._exposed(X, exposure), summaries.central_levels(level)
        if not noise:
            bounds = self._of_means(self._mixture, summaries.mean_quantiles, X, levels=levels)
        else:
            self._require_density("An interval with noise")
            bounds = self._y_scaling.undo(self._summarised(summaries.quantiles, X, levels=levels))
        return bounds if self._y_scaling.scale > 0 else bounds[:, ::-1]

    def sample_predictive(
        self,
        X: TableLike,
        n_draws: int,
        noise: bool = True,
        *,
        seed: int = 0,
        exposure: ArrayLike | None = None,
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

        Returns
        -------
        array of shape (n_draws, rows)

        Examples
        --------
        >>> regressor.sample_predictive(X, 5).shape
        (5, 100)
        """
        X = self._exposed(X, exposure)
        n_draws = checks.whole_number("n_draws", n_draws)
        options: dict[str, Any] = {"seed": seed, "n_draws": n_draws, "noise": noise}
        arguments = summaries.draws, X, np.arange(len(X))
        if not noise:
            return self._of_means(self._mixture, *arguments, **options).T
        self._require_density("A draw with noise")
        return self._y_scaling.undo(self._summarised(*arguments, **options).T)

    def log_predictive_density(
        self, X: TableLike, y: ArrayLike, *, exposure: ArrayLike | None = None
    ) -> np.ndarray:
        """Each row's log density in the target's units, with the untempered likelihood.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
        exposure : float or array of shape (rows,), optional
            For a count. It must be given if the fit had one.

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> near, far = regressor.log_predictive_density([[1, 0, 0], [1, 0, 0]], [2.0, 4.0])
        >>> bool(near > far)
        True
        """
        self._require_exposure(exposure)
        X = self._exposed(X, exposure)
        self._require_density("log_predictive_density")
        y = self._targets(y, len(X))
        density = self._summarised(summaries.log_density, X, self._y_scaling.apply(y))
        return density + self._log_slope(y)

    def score(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
    ) -> float:
        """R² of the predictive mean.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional
        exposure : float or array of shape (rows,), optional
            For a count. It must be given if the fit had one.

        Returns
        -------
        float

        Examples
        --------
        >>> regressor.score(X, y) > 0.9
        True
        """
        self._require_exposure(exposure)
        mean = self.predict(X, exposure=exposure)
        weights = None if sample_weight is None else row_checks.weights(sample_weight, len(mean))
        return float(r2_score(y, mean, sample_weight=weights))

    def _log_slope(self, y: np.ndarray) -> np.ndarray:
        """A hurdle's zeros have a probability, which no change of units alters."""
        is_atom = (y == 0) & isinstance(self.likelihood_, Hurdle)
        return np.where(is_atom, 0, self._y_scaling.log_slope(y))

    def _of_means(
        self,
        mixture: Mixture,
        summary: Callable[..., jax.Array],
        X: Design,
        per_row: np.ndarray | None = None,
        **options: Any,
    ) -> np.ndarray:
        """A summary of E[y | x, θ], in the user's units."""
        scaling = self._y_scaling
        return scaling.undo_mean(
            mixture.map_rows(summary, X, per_row, log_units=scaling.log_units, **options)
        )

    def _targets(self, y: ArrayLike, n_rows: int) -> np.ndarray:
        y = checks.targets(y, n_rows)
        if y.ndim != 1:
            raise InputError(f"y must have shape ({n_rows},), not {y.shape}.")
        # A law that was chosen on the data gives a new y outside its support a density of 0.
        if self.likelihood is not None and self.likelihood_.target not in ("amount", "bounded"):
            self.likelihood_.check_targets(y)
        return y

    def _expected(self, mixture: Mixture, X: Design) -> np.ndarray:
        return self._of_means(mixture, summaries.means, X)[..., None]

    def _per_draw(
        self, mixture: Mixture, X: Design, y: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        density, replicates = super()._per_draw(mixture, X, self._y_scaling.apply(y), seed)
        return density + self._log_slope(y)[:, None], self._y_scaling.undo(replicates)

    def _output_units(self, posterior: Posterior | None = None) -> tuple[float, float]:
        if isinstance(law := self._mixture.members[0].likelihood, Bounded):
            return law.centre, law.spread
        shift, scale = self._y_scaling.centre, self._y_scaling.scale
        if posterior is not None and self._y_scaling.is_log:
            given = getattr(bnn_of(posterior).likelihood, "sd", 0)
            sd = posterior.sample(200).get("noise_sd", given)
            shift += scale**2 * np.mean(np.square(sd)) / 2
        return shift + math.log(getattr(law, "base_rate", 1)), scale

    @property
    def _link(self) -> str:
        links = {"count": "exp", "bounded": "logistic"}
        plain = "exp" if self._y_scaling.is_log else "identity"
        return links.get(self._mixture.members[0].likelihood.target, plain)

    def _certified_task(self, split: Split) -> tuple[np.ndarray, CertifiedLoss]:
        y, limits = (np.array(values, float) for values in (split.bound_rows[1], split.y_range))
        return self._y_scaling.apply(y), ClippedSquaredLoss(*self._y_scaling.apply(limits))

    def to_record(self) -> Record:
        record, loss = super().to_record(), self.certified_loss_
        output_range = None if loss is None else np.array(astuple(loss))
        return record | {"y_scaling": vars(self._y_scaling), "output_range": output_range}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = super().from_record(record)
        self._y_scaling = TargetScaling(**record["y_scaling"])
        limits = record["output_range"]
        self.certified_loss_ = None if limits is None else ClippedSquaredLoss(*limits.tolist())
        return self

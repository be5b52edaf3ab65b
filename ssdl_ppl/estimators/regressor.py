"""The scikit-learn regressor."""

import math
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import validate_data

from ssdl_ppl import checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators import summaries
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.members import Members
from ssdl_ppl.estimators.recipes import Style
from ssdl_ppl.estimators.scaling import Scaling
from ssdl_ppl.likelihoods import HeteroscedasticStudentT, Normal
from ssdl_ppl.likelihoods.base import check_likelihood
from ssdl_ppl.storage import Record


class SparseBNNRegressor(RegressorMixin, SparseEstimator):
    """A weighted mixture of sparse Bayesian networks. It standardises inside.

    Each member is a tempered posterior with exactly S active coefficients. Its S and its weight
    are chosen on a held-out fifth of the rows, and it then finishes training on all of them. With
    `hidden` and an integer `n_active` given and `n_members=1`, the fit is one posterior.

    Parameters
    ----------
    hidden : "auto" or sequence of int
        The hidden widths. With "auto" the members differ in them.
    n_active : "auto" or int
        S. With "auto" each member tries a halving path of values.
    likelihood_power : float
        α, in (0, 1].
    slab : GaussianSlab or UniformSlab, optional
        In standardised units; by default `GaussianSlab(1.0)`.
    activation : "auto" or str
        With "auto" the members differ in it, and a single member of given `hidden` has "relu".
    likelihood : Likelihood, optional
        By default `Normal()`, which learns the noise. An `sd` or `scale` is in the target's
        units. With `Poisson()` the target is not standardised, and intervals are whole numbers.
        Your own `Gibbs` loss sees the standardised target.
    method : {"svi", "mcmc"}
        With "mcmc" the members are exact posteriors from `fit_mcmc`; by default there is one, with
        6 tanh units. SVI still makes the choices on the held-out rows.
    n_members : "auto" or int
    n_steps : int
        The steps of each member's first fit. Warm starts take 30% as many.
    mcmc_options : dict, optional
        Arguments for `fit_mcmc`, such as `n_draws` or `max_work`.
    random_state : int, RandomState or None
    n_jobs : int, optional
        How many members are fitted at once; by default one per core.
    verbose : bool, optional
        Whether to show progress. By default a terminal or a notebook gets a bar.

    Attributes
    ----------
    posteriors_ : list
        The members, in standardised units.
    weights_ : array of shape (members,)
    feature_inclusion_ : array of shape (features,)
        The probability that active weights join each input to the output.
    feature_range_ : array of shape (2, features)
        The least and the greatest training value of each input.
    n_active_ : int
    path_ : DataFrame
    """

    kind = "regressor"

    _output_range: Any = None
    """Set by `certify`, whose bound is for predictions clipped to the target's range."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the members. Rows with one label in `groups` stay on one side of the inner split."""
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        y = checks.targets(y, len(X)).astype(np.float64)
        likelihood = Normal() if self.likelihood is None else check_likelihood(self.likelihood)
        if likelihood.target == "label":
            raise InputError(f"{likelihood!r} is for class labels. Use SparseBNNClassifier.")
        if (getattr(likelihood, "df", None) or math.inf) <= 2:
            raise InputError(f"{likelihood!r} has no finite variance. Give a df above 2.")
        scaling = Scaling.of_target(y) if likelihood.target == "real" else Scaling(0.0, 1.0)
        y, likelihood = scaling.apply(y), likelihood.rescaled(scaling.scale)
        varying = likelihood if self.likelihood else HeteroscedasticStudentT(4, _resolution(y) / 2)
        style = partial(Style, (16, 16), "silu")
        styles = [style(varying), style(likelihood, is_broad=True), style(), style(varying)]
        self._fit_members(X, y, likelihood, styles, groups)
        self._y_scaling, self._output_range = scaling, None
        return self

    def _keep_certified(self, posterior: Any, seed: int, y_range: tuple[float, float]) -> None:
        super()._keep_certified(posterior, seed, y_range)
        self._output_range = np.array(y_range)

    @classmethod
    def of_posterior(cls, posterior: Any, X: Any, y: Any) -> Self:
        """Wrap the posterior of a `SparseBNN` that was fitted to X and y, both standardised.

        The result takes and gives values in the units of X and y, as a fitted regressor does.
        """
        model, self = posterior.model, cls(n_members=1, random_state=posterior.seed)
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        self._y_scaling = Scaling.of_target(y)
        names = ("hidden", "n_active", "likelihood_power", "slab", "activation")
        self.set_params(**{name: getattr(model, name) for name in names})
        self.likelihood = model.likelihood.rescaled(1 / self._y_scaling.scale)
        self._learn_inputs(X)
        self._adopt(Members([posterior], np.ones(1), []), posterior.seed or 0)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean and, if asked, the predictive sd, which includes the noise."""
        X = self._standardised(X)
        if return_std:
            self._require_density("return_std")
        mean, sd = self._mixture.map_rows(summaries.mean_and_sd, X).T
        if self._output_range is not None:
            limits = self._y_scaling.apply(self._output_range)
            mean = self._mixture.map_rows(summaries.clipped_mean, X, limits=limits)
        mean, sd = self._y_scaling.undo(mean), sd * self._y_scaling.scale
        return (mean, sd) if return_std else mean

    def predict_interval(self, X: Any, level: float = 0.95, noise: bool = True) -> np.ndarray:
        """Central quantiles of the predictive law, (rows, 2); without `noise`, of the mean."""
        X, tail = self._standardised(X), (1 - checks.fraction("level", level)) / 2
        if noise:
            self._require_density("An interval with noise")
        summary = summaries.quantiles if noise else summaries.mean_quantiles
        bounds = self._mixture.map_rows(summary, X, levels=np.array([tail, 1 - tail]))
        return self._y_scaling.undo(bounds)

    def sample_predictive(
        self, X: Any, n_draws: int, noise: bool = True, *, seed: int = 0
    ) -> np.ndarray:
        """Joint draws of y, of shape (n_draws, rows); without `noise`, of its mean."""
        X = self._standardised(X)
        if noise:
            self._require_density("A draw with noise")
        options = {"seed": seed, "n_draws": checks.whole_number("n_draws", n_draws), "noise": noise}
        draws = self._mixture.map_rows(summaries.draws, X, np.arange(len(X)), **options)
        return self._y_scaling.undo(draws.T)

    def log_predictive_density(self, X: Any, y: Any) -> np.ndarray:
        """Each row's log density in the target's units, with the untempered likelihood."""
        X = self._standardised(X)
        self._require_density("log_predictive_density")
        y = checks.targets(y, len(X))
        self._mixture.members[0].likelihood.check_targets(y)
        if y.ndim != 1:
            raise InputError(f"y must have shape ({len(X)},), not {y.shape}.")
        density = self._mixture.map_rows(summaries.log_density, X, self._y_scaling.apply(y))
        return density - math.log(self._y_scaling.scale)

    def to_record(self) -> Record:
        record = super().to_record()
        return record | {"y_scaling": vars(self._y_scaling), "output_range": self._output_range}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = super().from_record(record)
        self._y_scaling = Scaling(**record["y_scaling"])
        self._output_range = record.get("output_range")
        return self


def _resolution(y: np.ndarray) -> float:
    """How far a typical row's target is from the nearest other value."""
    values, places = np.unique(y, return_inverse=True)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    return float(np.median(np.minimum(gaps[:-1], gaps[1:])[places].clip(max=1)))

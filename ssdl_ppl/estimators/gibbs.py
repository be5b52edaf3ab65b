"""The linear PAC-Bayes classifier."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl._runtime.jobs import one_blas_thread
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import Record, TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators import tabular
from ssdl_ppl.estimators.defaults import RandomStateLike
from ssdl_ppl.estimators.rows import checked_rows
from ssdl_ppl.io import storage
from ssdl_ppl.io.storage import labels_from_record, labels_to_record
from ssdl_ppl.pac_bayes import solvers, tuning
from ssdl_ppl.pac_bayes.fit import LinearFit, LinearFitter, with_draws
from ssdl_ppl.pac_bayes.gaussian_guide import COVARIANCES, LOSSES, Gaussian, Rows
from ssdl_ppl.tables import labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_FITTED = [f"{name}_" for name in LinearFit._fields if name != "guide"]


@dataclass(eq=False, repr=False)
class GibbsClassifier(ClassifierMixin, BaseEstimator):
    """A linear classifier of two classes, from the Gibbs posterior N(0, ϑI) × exp(-λ mean loss).

    It standardises inside, adds an intercept, and predicts with the posterior's mean.

    Parameters
    ----------
    loss : {"hinge", "zero_one"}
        With the hinge loss VB is convex. With the 0-1 loss it is annealed along a rising λ.
    method : {"vb", "smc", "langevin"}
        A Gaussian guide, or draws from the exact posterior, with the λ and ϑ that VB chose.
        "langevin" needs the hinge loss.
    covariance : {"isotropic", "diagonal", "full"}
    inverse_temperature, prior_variance : float, "auto", "cv", "bound" or "theory"
        λ and ϑ. "auto" is "cv", five-fold cross-validation. If either is "bound", the search
        raises λ until the empirical bound first rises instead. "theory" is √(nd) and 1/√d.
    random_state : int, RandomState or None
    solver : {"lbfgs", "projected", "stochastic"}
        For the hinge loss. Projected gradient, on all rows or on batches, is far slower than
        L-BFGS, but comes with the guarantee `optimisation_gap_`.
    n_steps : int
        Of projected gradient.
    n_draws : int
        Of the samplers.
    verbose : bool, optional
        Whether to show progress. By default a terminal or a notebook does.

    Attributes
    ----------
    coef_, intercept_ : arrays of shapes (1, features) and (1,)
        The posterior's mean, in the units of X, for the columns in `encoded_names_`.
    classes_ : array of shape (2,)
    inverse_temperature_, prior_variance_ : float
    bound_history_ : array
        The guide's empirical bound on the 0-1 risk at δ = 0.05, after each iteration or each λ of
        the annealing. These rows also set the scaling, so it is no certificate: use `certify`.
    guide_ : Gaussian
        Its `mean` and Cholesky `factor`, in standardised units with the intercept last.
    elbo_ : float
        The guide's -λ × risk - KL.
    optimisation_gap_ : float or None
        After projected gradient, the most by which risk + KL/λ can exceed its minimum.
    draws_ : array of shape (n_draws, features + 1), or None
    log_evidence_ : float or None
        After SMC, the log normaliser, which `elbo_` bounds from below.

    Examples
    --------
    The methods' examples use this `classifier`, `X` and `y`.

    >>> import numpy as np
    >>> from ssdl_ppl import GibbsClassifier
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = np.where(2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100) > 0, "high", "low")
    >>> classifier = GibbsClassifier(random_state=0).fit(X, y)
    >>> classifier.coef_.shape, bool(classifier.score(X, y) > 0.9)
    ((1, 3), True)
    """

    kind = "gibbs_classifier"
    loss: str = "hinge"
    method: str = "vb"
    covariance: str = "isotropic"
    inverse_temperature: float | str = "auto"
    prior_variance: float | str = "auto"
    random_state: RandomStateLike = None
    _: KW_ONLY
    solver: str = "lbfgs"
    n_steps: int = 10_000
    n_draws: int = 1000
    verbose: bool | None = None

    def fit(self, X: TableLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Choose λ and ϑ, unless they are given, and fit the posterior.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
            Labels of two classes.
        groups : array of shape (rows,), optional
            Rows with one label stay in one fold.

        Returns
        -------
        self

        Examples
        --------
        >>> fixed = GibbsClassifier(inverse_temperature=20.0, prior_variance=1.0).fit(X, y)
        >>> fixed.classes_.tolist(), float(fixed.inverse_temperature_)
        (['high', 'low'], 20.0)
        """
        self._check_settings()
        table = checked_rows(X, y, groups)
        classes, numbers = labels.learn_two_classes(table.y)
        rows = Rows(_with_ones(table.inputs.standardised(table.codes)), 2.0 * numbers - 1)
        seed, groups = tabular.seed_of(self.random_state), table.given.groups
        groups = None if groups is None else groups[:, 0]
        settings, rng = (self.inverse_temperature, self.prior_variance), np.random.default_rng(seed)
        total = 1 + (self.method != "vb")
        with progress_bar("Fitting", total, show=self.verbose) as advance, one_blas_thread():
            choice = tuning.choose(
                rows, self.loss, self.covariance, settings, groups, seed, advance
            )
            criterion = choice.criterion(rows, self.loss)
            fit = self._fitter.fit(criterion, choice.n_tried, rng)
            if self.method != "vb":
                fit = with_draws(fit, criterion, self.method, self.n_draws, rng, advance)
        tabular.keep_rows(self, table)
        self._adopt(fit)
        self.classes_ = classes
        return self

    @property
    def _fitter(self) -> LinearFitter:
        return LinearFitter(self.covariance, self.solver, self.n_steps)

    def _adopt(self, fit: LinearFit) -> None:
        for name, value in fit._asdict().items():
            setattr(self, f"{name}_", value)

    def _check_settings(self) -> None:
        checks.one_of("loss", self.loss, LOSSES)
        checks.one_of("method", self.method, ("vb", "smc", "langevin"))
        checks.one_of("covariance", self.covariance, COVARIANCES)
        checks.one_of("solver", self.solver, solvers.SOLVERS)
        limits.effort("n_steps", self.n_steps, "steps")
        limits.effort("n_draws", self.n_draws, "steps", 10)
        if self.loss == "zero_one" and self.method == "langevin":
            raise InputError("The 0-1 loss has no gradient for Langevin steps. Use method='smc'.")
        if self.loss == "zero_one" and self.solver != "lbfgs":
            raise InputError(f"solver={self.solver!r} needs a convex loss. Use loss='hinge'.")

    def _design(self, X: TableLike) -> np.ndarray:
        return _with_ones(tabular.standardised(self, X))

    @property
    def _mean(self) -> np.ndarray:
        check_is_fitted(self)
        return self.guide_.mean if self.draws_ is None else self.draws_.mean(0)

    @property
    def input_names_(self) -> list[str]:
        """The columns' names, or x0, x1, ... if they had none."""
        return self.inputs_.names

    @property
    def encoded_names_(self) -> list[str]:
        """Those of the columns that the model sees, where a category has one for each level."""
        return self.inputs_.design_names

    @property
    def coef_(self) -> np.ndarray:
        return self._mean[None, :-1] / self.inputs_.scaling.scale

    @property
    def intercept_(self) -> np.ndarray:
        return self._mean[-1] - self.coef_ @ self.inputs_.scaling.centre

    def decision_function(self, X: TableLike) -> np.ndarray:
        """The posterior mean of θ·x.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)

        Returns
        -------
        array of shape (rows,)
            At least 0 for the second of `classes_`.

        Examples
        --------
        >>> np.sign(classifier.decision_function([[2, 0, 0], [-2, 0, 0]])).tolist()
        [-1.0, 1.0]
        """
        return self._design(X) @ self._mean

    def predict(self, X: TableLike) -> np.ndarray:
        """The class that the posterior's mean gives; for a Gaussian guide, also the majority vote.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> classifier.predict([[2, 0, 0], [-2, 0, 0]]).tolist()
        ['high', 'low']
        """
        is_second = self.decision_function(X) >= 0
        return self.classes_[is_second.astype(int)]

    def vote_share(self, X: TableLike) -> np.ndarray:
        """The share of the posterior that predicts the second class. It is not calibrated.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> classifier.vote_share([[2, 0, 0], [-2, 0, 0]]).round(1).tolist()
        [0.0, 1.0]
        """
        design = self._design(X)
        if self.draws_ is None:
            return ndtr(design @ self._mean / self.guide_.sds(Rows(design, np.empty(0))))
        return np.array([np.mean(self.draws_ @ row >= 0) for row in design])

    def plot_bound(self) -> "Figure":
        """Draw `bound_history_` against the iterations.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> classifier.plot_bound().axes[0].get_ylabel()
        'empirical bound on the error rate'
        """
        from ssdl_ppl.analysis.figures import plot_bound

        check_is_fitted(self)
        if self.loss == "zero_one":
            return plot_bound(self.bound_history_, "annealing step")
        if self.solver == "lbfgs":
            return plot_bound(self.bound_history_, "iteration")
        return plot_bound(self.bound_history_, "iteration", self.n_steps)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def save(self, path: storage.PathLike) -> None:
        """Write one file, which `ssdl_ppl.load` opens without the table data.

        Parameters
        ----------
        path : str or path

        Examples
        --------
        >>> import tempfile
        >>> from ssdl_ppl import load
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     classifier.save(f"{folder}/fit.ssdl")
        ...     loaded = load(f"{folder}/fit.ssdl")
        >>> np.array_equal(loaded.predict(X), classifier.predict(X))
        True
        """
        record = tabular.table_record(self) | {name: getattr(self, name) for name in _FITTED}
        record |= {"classes": labels_to_record(self.classes_), "guide": vars(self.guide_)}
        storage.write(path, self.kind, record)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = tabular.restored(cls, record)
        for name in _FITTED:
            setattr(self, name, record[name])
        self.classes_ = labels_from_record(record["classes"])
        self.guide_ = Gaussian(**record["guide"])
        return self


def _with_ones(X: np.ndarray) -> np.ndarray:
    return np.column_stack([X, np.ones(len(X))])

"""The scikit-learn classifier."""

from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.defaults import Params
from ssdl_ppl.estimators.rows import Rows
from ssdl_ppl.estimators.tasks import Task, classification_task
from ssdl_ppl.explain.fitted import Fitted
from ssdl_ppl.explain.targets import Classes
from ssdl_ppl.likelihoods import Ordinal
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.posterior import summaries
from ssdl_ppl.tables import labels


class SparseBNNClassifier(ClassifierMixin, SparseEstimator):
    """The posterior of a sparse Bayesian network, for two or more classes with any labels.

    It is fitted as `SparseBNNRegressor` is, and has the same arguments and attributes but for:

    Parameters
    ----------
    likelihood : Likelihood, optional
        By default `Bernoulli()` for two classes and `Categorical` for more, or `Ordinal` if y is an
        ordered categorical. With `Gibbs`, for two classes, `predict_proba` gives the networks'
        shares of the vote, which are not calibrated.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        Sorted, as scikit-learn expects.
    ordered_classes_ : array of shape (classes,), or None
        Under `Ordinal`, the same from the lowest to the highest.

    Examples
    --------
    The methods' examples use this `classifier`, `X` and `y`. Those of the methods that it shares
    with `SparseBNNRegressor` use that class's.

    >>> import numpy as np
    >>> from ssdl_ppl import SparseBNNClassifier
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = np.where(2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100) > 0, "high", "low")
    >>> classifier = SparseBNNClassifier((), 2, n_members=1, n_steps=1000, random_state=0).fit(X, y)
    >>> sorted(classifier.select_features())
    ['x0', 'x1']
    """

    kind = "classifier"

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
        y : array of shape (rows,)
            Labels of two or more classes. An ordered categorical of three or more is ordinal.
        groups, sample_weight : arrays of shape (rows,), optional
            As for `SparseBNNRegressor`.

        Returns
        -------
        self

        Examples
        --------
        >>> from sklearn.base import clone
        >>> clone(classifier).fit(X, y == "high").classes_.tolist()
        [False, True]
        """

        def task_of(rows: Rows, params: Params) -> Task:
            return classification_task(rows, labels.order_of(y), params)

        return self._fit(X, y, groups, RowArguments(sample_weight), task_of)

    def _keep(self, fitted: Fitted) -> None:
        super()._keep(fitted)
        self._labels = cast(Classes, fitted.target).labels
        self.classes_ = np.sort(self._labels)
        self.ordered_classes_ = self._labels if isinstance(fitted.law, Ordinal) else None

    def _targets(self, y: ArrayLike, n_rows: int) -> np.ndarray:
        numbers = labels.class_numbers(self._labels, y, n_rows)
        if (numbers < 0).any():
            unseen = np.ravel(y)[numbers < 0].tolist()[0]
            raise InputError(f"y holds {unseen!r}, which is none of {self.classes_.tolist()}.")
        return numbers

    def predict_proba(self, X: TableLike, *, groups: TableLike | None = None) -> np.ndarray:
        """Each class's predictive probability.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        array of shape (rows, classes)
            In the order of `classes_`.

        Examples
        --------
        >>> classifier.predict_proba([[2, 0, 0], [-2, 0, 0]]).round(1).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        X = self._design(X, groups)
        shares = self._summarised(summaries.probabilities, X, n_classes=len(self.classes_))
        return shares[:, self._labels.argsort()]

    def predict(self, X: TableLike, *, groups: TableLike | None = None) -> np.ndarray:
        """The likeliest class. After `certify`, the class that most networks vote for.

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
        >>> classifier.predict([[2, 0, 0], [-2, 0, 0]]).tolist()
        ['high', 'low']
        """
        check_is_fitted(self)
        summary = summaries.probabilities if self.certified_loss_ is None else summaries.vote_shares
        shares = self._summarised(summary, self._design(X, groups), n_classes=len(self.classes_))
        return self._labels[shares.argmax(1)]

    def sample_predictive(
        self,
        X: TableLike,
        n_draws: int,
        noise: bool = True,
        *,
        seed: int = 0,
        groups: TableLike | None = None,
    ) -> np.ndarray:
        """Joint draws of the labels. Within a draw, all rows share one network.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        n_draws : int
        noise : bool
            If False, a draw is the class that its network finds likeliest.
        seed : int
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        array of shape (n_draws, rows)

        Examples
        --------
        >>> classifier.sample_predictive([[2, 0, 0], [-2, 0, 0]], 2, noise=False).tolist()
        [['high', 'low'], ['high', 'low']]
        """
        X = self._design(X, groups)
        options = {"seed": seed, "n_draws": checks.whole_number("n_draws", n_draws), "noise": noise}
        numbers = self._summarised(summaries.draws, X, np.arange(len(X)), **options)
        return self._labels[numbers.T.astype(int)]

    def log_predictive_density(
        self, X: TableLike, y: ArrayLike, *, groups: TableLike | None = None
    ) -> np.ndarray:
        """The log probability of each row's label, with the untempered likelihood.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
            Labels among `classes_`.
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> scores = classifier.log_predictive_density([[2, 0, 0], [2, 0, 0]], ["high", "low"])
        >>> np.exp(scores).round(1).tolist()
        [1.0, 0.0]
        """
        X = self._design(X, groups)
        self._fitted.require_density("log_predictive_density")
        return self._summarised(summaries.log_density, X, self._targets(y, len(X)))

    def score(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: TableLike | None = None,
    ) -> float:
        """The share of the rows whose class is predicted.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

        Returns
        -------
        float

        Examples
        --------
        >>> classifier.score(X, y) > 0.8
        True
        """
        return float(accuracy_score(y, self.predict(X, groups=groups), sample_weight=sample_weight))

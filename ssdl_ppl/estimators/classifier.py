"""The scikit-learn classifier."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.defaults import has_spare_coefficients
from ssdl_ppl.estimators.training import Split
from ssdl_ppl.io.storage import Record, labels_from_record, labels_to_record
from ssdl_ppl.likelihoods import Bernoulli, Categorical, Likelihood, Ordinal
from ssdl_ppl.likelihoods.base import check_likelihood
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.pac_bayes.losses import CertifiedLoss, ZeroOneLoss
from ssdl_ppl.posterior import summaries
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.tables import labels, pilot_regression
from ssdl_ppl.tables.design import Design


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
    _link = "softmax"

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
        training, order = (
            self._screened(X, y, groups, RowArguments(sample_weight)),
            labels.order_of(y),
        )
        classes, numbers = labels.learn_classes(training.y)
        likelihood = self._likelihood_for(len(classes), is_ordered=order is not None)
        if isinstance(likelihood, Ordinal) and order is not None:
            classes, numbers = labels.in_order(classes, numbers, order)
        elif isinstance(likelihood, Ordinal) and isinstance(classes[0], str):
            raise InputError(
                f"{likelihood!r} needs the order of {classes.tolist()}. Pass y as "
                "pandas.Categorical(y, categories=[...], ordered=True)."
            )
        inputs = pilot_regression.with_value_effects(
            training.inputs, training.codes, numbers, training.weights, is_label=True
        )
        training = training._replace(inputs=inputs)
        self._fit_members(training, numbers, likelihood)
        self._learn_classes(classes)
        self._learn_explanations(training.codes, numbers, training.weights)
        self._warn_unless_converged()
        return self

    def _learn_classes(self, classes: np.ndarray) -> None:
        self._labels, self.classes_ = classes, np.sort(classes)
        self.ordered_classes_ = classes if isinstance(self.likelihood_, Ordinal) else None

    def _likelihood_for(self, n_classes: int, *, is_ordered: bool) -> Likelihood:
        if self.likelihood is None and is_ordered and n_classes > 2:
            return Ordinal(n_classes, has_spare_coefficients(self.get_params(deep=False)))
        if self.likelihood is None:
            return Bernoulli() if n_classes == 2 else Categorical(n_classes)
        likelihood = check_likelihood(self.likelihood)
        n_modelled = getattr(likelihood, "n_classes", max(likelihood.n_outputs, 2))
        if likelihood.target != "label" or n_modelled != n_classes:
            raise InputError(f"y has {n_classes} classes, which {likelihood!r} does not model.")
        return likelihood

    def _targets(self, y: ArrayLike, n_rows: int) -> np.ndarray:
        numbers = labels.class_numbers(self._labels, y, n_rows)
        if (numbers < 0).any():
            unseen = np.ravel(y)[numbers < 0].tolist()[0]
            raise InputError(f"y holds {unseen!r}, which is none of {self.classes_.tolist()}.")
        return numbers

    def _expected(self, mixture: Mixture, X: Design) -> np.ndarray:
        return mixture.map_rows(summaries.probabilities_by_draw, X, n_classes=len(self.classes_))

    def _certified_task(self, split: Split) -> tuple[np.ndarray, CertifiedLoss]:
        y = split.bound_rows[1]
        return labels.class_numbers(self._labels, y, len(y)), ZeroOneLoss()

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Each class's predictive probability.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)

        Returns
        -------
        array of shape (rows, classes)
            In the order of `classes_`.

        Examples
        --------
        >>> classifier.predict_proba([[2, 0, 0], [-2, 0, 0]]).round(1).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        X = self._design(X)
        shares = self._summarised(summaries.probabilities, X, n_classes=len(self.classes_))
        return shares[:, self._labels.argsort()]

    def predict(self, X: TableLike) -> np.ndarray:
        """The likeliest class. After `certify`, the class that most networks vote for.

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
        check_is_fitted(self)
        summary = summaries.probabilities if self.certified_loss_ is None else summaries.vote_shares
        shares = self._summarised(summary, self._design(X), n_classes=len(self.classes_))
        return self._labels[shares.argmax(1)]

    def sample_predictive(
        self, X: TableLike, n_draws: int, noise: bool = True, *, seed: int = 0
    ) -> np.ndarray:
        """Joint draws of the labels. Within a draw, all rows share one network.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        n_draws : int
        noise : bool
            If False, a draw is the class that its network finds likeliest.
        seed : int

        Returns
        -------
        array of shape (n_draws, rows)

        Examples
        --------
        >>> classifier.sample_predictive([[2, 0, 0], [-2, 0, 0]], 2, noise=False).tolist()
        [['high', 'low'], ['high', 'low']]
        """
        X = self._design(X)
        options = {"seed": seed, "n_draws": checks.whole_number("n_draws", n_draws), "noise": noise}
        numbers = self._summarised(summaries.draws, X, np.arange(len(X)), **options)
        return self._labels[numbers.T.astype(int)]

    def log_predictive_density(self, X: TableLike, y: ArrayLike) -> np.ndarray:
        """The log probability of each row's label, with the untempered likelihood.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
            Labels among `classes_`.

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> scores = classifier.log_predictive_density([[2, 0, 0], [2, 0, 0]], ["high", "low"])
        >>> np.exp(scores).round(1).tolist()
        [1.0, 0.0]
        """
        X = self._design(X)
        self._require_density("log_predictive_density")
        return self._summarised(summaries.log_density, X, self._targets(y, len(X)))

    def to_record(self) -> Record:
        record = super().to_record()
        return record | {
            "classes": labels_to_record(self._labels),
            "by_vote": self.certified_loss_ is not None,
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = super().from_record(record)
        self._learn_classes(labels_from_record(record["classes"]))
        self.certified_loss_ = ZeroOneLoss() if record["by_vote"] else None
        return self

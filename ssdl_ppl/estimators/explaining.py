"""Which inputs a sparse estimator uses, and what it keeps for its explanations."""

from collections.abc import Callable
from dataclasses import astuple
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ssdl_ppl._runtime import checks, row_checks
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.tabular import TableEstimator
from ssdl_ppl.explain import inclusion
from ssdl_ppl.explain.distillation import anchors_near
from ssdl_ppl.explain.expectations import Expectations
from ssdl_ppl.explain.importance import Losses, permutation_importance, prediction_losses
from ssdl_ppl.explain.inclusion import column_draws
from ssdl_ppl.explain.shapley import log_odds
from ssdl_ppl.explain.sketch import Sketch, representatives, sampled_rows
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.row_arguments import check_takes_exposure
from ssdl_ppl.pac_bayes.losses import CertifiedLoss, ClippedSquaredLoss
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.tables.design import Design
from ssdl_ppl.tables.imputation import Imputation
from ssdl_ppl.tables.ranges import Ranges
from ssdl_ppl.tables.weights import mean_and_sd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# How many draws and rows an explanation uses. More are slower, and less noisy.
_IMPORTANCE_DRAWS = 48
"""An importance needs only the mean prediction, but needs it again for every shuffle."""
_ROWS_AT_FIT = 512
"""For `feature_importances_`, which every fit pays for."""
_MOST_ROWS = 4000
"""For `importance`, the columns' correlations, the points of `to_sparse`, and a background."""
_LEAST_EXPORTED_INCLUSION = 0.05
"""`to_sparse` leaves out the inputs that are less likely than this."""


class _Summary(pd.DataFrame):
    """Printed with every column, of which pandas would hide some in a narrow terminal."""

    def __repr__(self) -> str:
        table = self.rename_axis(columns=None).to_string(max_rows=pd.get_option("display.max_rows"))
        return f"{self.columns.name}\n{table}"


class Explaining(TableEstimator):
    """Subclasses say what their targets are, through the methods that raise here.

    The examples here use the `regressor`, `X` and `y` of `SparseBNNRegressor`'s example.
    """

    posteriors_: list[Posterior]
    weights_: np.ndarray
    feature_inclusion_: np.ndarray
    feature_importances_: np.ndarray
    certified_loss_: CertifiedLoss | None
    n_jobs: int | None
    _mixture: Mixture
    _labels: np.ndarray
    """A classifier's classes as its likelihood numbers them, which for `Ordinal` is in order."""
    _imputation: Imputation | None
    _correlated: np.ndarray
    _anchors: dict[str, np.ndarray] | None
    """Where `to_sparse` matches the predictions. Files before format 3 have none."""
    _sketch: Sketch | None
    """Nor do they have this."""

    @property
    def _link(self) -> str:
        raise NotImplementedError

    def _targets(self, y: ArrayLike, n_rows: int) -> np.ndarray:
        """A user's y, checked, as numbers in its own units or as class numbers."""
        raise NotImplementedError

    def _expected(self, mixture: Mixture, X: Design) -> np.ndarray:
        """For standardised X: (rows, draws, 1) means in y's units, or class probabilities."""
        raise NotImplementedError

    def _design(self, X: TableLike) -> Design:
        codes = self._codes(X)
        return Design.of(codes, self._inputs, self._imputation, self.feature_inclusion_ > 0)

    def _for_points(self, X: Design) -> Design:
        """Under a logarithmic link the steepest draws would decide a far row's prediction."""
        is_exponential = self._link == "exp" or self.likelihood_.target == "amount"
        return X.with_levelled_trends() if is_exponential else X

    def _require_exposure(self, exposure: ArrayLike | None) -> None:
        """Before y is compared with predictions, which are otherwise for an exposure of 1."""
        check_is_fitted(self)
        if exposure is None and "exposure" in self.posteriors_[0].context.model_kwargs:
            raise InputError(
                "The model was fitted with an exposure, so give exposure= for these rows too. "
                "scikit-learn's tools pass it on with set_config(enable_metadata_routing=True), "
                "set_fit_request(exposure=True) and set_score_request(exposure=True)."
            )

    def _summarised(
        self,
        summary: Callable[..., jax.Array],
        X: Design,
        per_row: np.ndarray | None = None,
        **options: object,
    ) -> np.ndarray:
        return self._mixture.map_rows(
            summary, X, per_row, show=self._show, n_jobs=self.n_jobs, **options
        )

    def _expectations(self) -> Expectations:
        """They agree with `predict` or `predict_proba`."""
        if not isinstance(loss := self.certified_loss_, ClippedSquaredLoss):
            return Expectations(self._mixture, self._expected)
        return Expectations(self._mixture, lambda *at: self._expected(*at).clip(*astuple(loss)))

    @property
    def _has_density(self) -> bool:
        return self._mixture.members[0].likelihood.has_density

    def _as_explained(self, expected: np.ndarray) -> np.ndarray:
        """Log odds for classes. A Gibbs likelihood has only votes, whose odds are infinite."""
        if expected.shape[-1] == 1:
            return expected
        expected = expected[..., self._labels.argsort()]
        return log_odds(expected) if self._has_density else expected[..., 1:]

    def _losses(
        self, expectations: Expectations, X: Design, y: np.ndarray, is_quick: bool
    ) -> Losses:
        """What an importance is the rise in, for these rows and their `_targets`."""
        return prediction_losses(expectations, X, y, is_quick=is_quick)

    @property
    def _loss_name(self) -> str:
        return "log loss" if hasattr(self, "classes_") else "mean squared error"

    def _column_draws(self) -> np.ndarray:
        return column_draws(self.posteriors_, self._owners, self.n_features_in_)

    @property
    def _owners(self) -> np.ndarray:
        """The table's column for each input, or -1 if the input is constant and cannot act."""
        return np.where(np.isfinite(self._inputs.scaling.scale), self._inputs.owners, -1)

    def _used_columns(self, mixture: Mixture) -> np.ndarray:
        owners = self._owners[np.concatenate([member.used_inputs() for member in mixture.members])]
        return np.unique(owners[owners >= 0])

    def _shuffled_columns(self) -> np.ndarray:
        """The columns that the draws behind an importance use. It is 0 for the others."""
        return self._used_columns(self._mixture.thinned(_IMPORTANCE_DRAWS))

    def _importance(
        self,
        codes: np.ndarray,
        y: np.ndarray,
        exposure: np.ndarray | None,
        rows: np.ndarray,
        rng: np.random.Generator,
        is_quick: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        def design(codes: np.ndarray) -> Design:
            own = None if exposure is None else exposure[rows]
            return Design(self._inputs.standardised(codes), exposure=own)

        few = self._expectations().thinned(_IMPORTANCE_DRAWS)
        losses = self._losses(few, design(codes[rows]), y[rows], is_quick)
        return permutation_importance(
            lambda X: losses(design(X)), codes[rows], self._shuffled_columns(), rng, **options
        )

    def _learn_explanations(
        self,
        codes: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        exposure: np.ndarray | None = None,
    ) -> None:
        """Take from the training rows what is needed to explain the fit without them."""
        weights = np.ones(len(codes)) if weights is None else np.asarray(weights, float)
        rng, encoding = np.random.default_rng(0), self._inputs.encoding
        boosts = _boosts(y, weights, is_label=self.likelihood_.target == "label")
        rows = sampled_rows(codes, weights * boosts, _ROWS_AT_FIT)
        quick: dict[str, Any] = {"is_quick": True, "n_repeats": 1, "level": 0.95}
        table = self._importance(codes, y, exposure, rows, rng, weights=1 / boosts[rows], **quick)
        self.feature_importances_ = table["importance"].to_numpy().clip(0)
        real = self._inputs.standardised(codes[sampled_rows(codes, weights, _MOST_ROWS)])
        self._correlated = inclusion.correlated_pairs(real, self._owners, self.feature_inclusion_)
        probabilities = np.append(self.feature_inclusion_, 0)[self._owners]
        inputs = np.flatnonzero(
            probabilities >= min(_LEAST_EXPORTED_INCLUSION, probabilities.max())
        )
        if (law := self._imputation) is None:
            ranges = Ranges.of_inputs(codes[:, encoding.plain], weights)
            law = Imputation.of(encoding, ranges, codes, self.feature_inclusion_, weights)
        invented = law.invented(np.average(np.isnan(codes), 0, weights), _MOST_ROWS, rng)
        drawn = self._inputs.standardised(invented)
        is_numbered = np.isin(inputs, list(encoding.n_effects))
        self._anchors = {"inputs": inputs, "rows": anchors_near(drawn[:, inputs], is_numbered, rng)}
        few, numbers = self._expectations().thinned(_IMPORTANCE_DRAWS), inputs[~is_numbered]

        def described(X: np.ndarray) -> list[np.ndarray]:
            predictions = self._as_explained(few.pooled(few.at(Design(X))))
            return [X[:, numbers] * probabilities[numbers], predictions]

        background = invented[representatives(described(drawn), described(real))]
        used, likely = self._used_columns(self._mixture), self._owners[inputs]
        self._sketch = Sketch.of(encoding, codes, weights, background, used, likely)

    @property
    def likelihood_(self) -> Likelihood:
        """The law of the target that the fit used, with its settings in the target's units."""
        check_is_fitted(self)
        member = self._mixture.members[int(self.weights_.argmax())]
        return member.likelihood.rescaled(1 / abs(self._output_units()[1]))

    def _output_units(self, posterior: Posterior | None = None) -> tuple[float, float]:
        """The shift and scale from a network's output to the link's argument.

        With a `posterior`, for a network that is its mean and was not fitted to the predictions.
        """
        return 0.0, 1.0

    def summary(self) -> pd.DataFrame:
        """Which inputs act, and how much they matter.

        Returns
        -------
        DataFrame
            A row for each input, the most important first. `inclusion` is the probability that the
            input acts, and `inclusion_se` its Monte Carlo error. `importance` is what the model
            expects of `importance()`, on up to 512 training rows. `credible_set` is its row in
            `credible_sets()`, or -1, and `selected` says whether `select_features()` has it. The
            heading names the target's law, and says if no chains ran.

        Examples
        --------
        >>> regressor.summary()["inclusion"].round(1).to_dict()
        {'x0': 1.0, 'x1': 1.0, 'x2': 0.0}
        """
        check_is_fitted(self)
        sets = self.credible_sets()["columns"]
        numbers = {name: number for number, names in enumerate(sets) for name in names}
        columns = {
            "inclusion": self.feature_inclusion_,
            "importance": self.feature_importances_,
            "inclusion_se": self.feature_inclusion_se_,
            "credible_set": [numbers.get(name, -1) for name in self.input_names_],
            "selected": np.isin(self.input_names_, self.select_features()),
        }
        table = pd.DataFrame(columns, pd.Index(self.input_names_, name="input"))
        table = _Summary(table.sort_values(["importance", "inclusion"], ascending=False))
        table.attrs["method"] = self.diagnostics_.method
        table.attrs["likelihood"] = law = type(self.likelihood_).__name__
        table.columns.name = law + ", guides alone, no chains" * (self.diagnostics_.method == "svi")
        return table

    def credible_sets(self, level: float = 0.95) -> pd.DataFrame:
        """Groups of correlated columns, of which at least one acts with probability `level`.

        Columns that stand in for each other share their inclusion, so that none may look needed
        though one of them surely is. A column that is sure enough alone is a set of its own.

        Parameters
        ----------
        level : float
            In (0, 1).

        Returns
        -------
        DataFrame
            A row for each set, the smallest first: `columns`, a tuple of names, and `probability`.
            No column is in two sets, and any two in a set correlate at 0.5 or more.

        Examples
        --------
        >>> sorted(regressor.credible_sets()["columns"])
        [('x0',), ('x1',)]
        """
        check_is_fitted(self)
        included, level = self._column_draws(), checks.fraction("level", level)
        weights = np.repeat(self.weights_, included[..., 0].size // len(self.weights_))
        included = included.reshape(len(weights), -1)
        weights = weights / weights.sum()
        found = inclusion.credible_sets(included, weights, self._correlated, level)
        rows = [
            (tuple(self.input_names_[j] for j in own), probability) for own, probability in found
        ]
        return pd.DataFrame(rows, columns=["columns", "probability"]).astype({"probability": float})

    def select_features(self, fdr: float = 0.1) -> list[str]:
        """The longest list of columns whose expected share of false discoveries is at most `fdr`.

        Parameters
        ----------
        fdr : float
            In (0, 1).

        Returns
        -------
        list of str
            The likeliest first.

        Examples
        --------
        >>> sorted(regressor.select_features(fdr=0.05))
        ['x0', 'x1']
        """
        check_is_fitted(self)
        chosen = inclusion.selected(self.feature_inclusion_, checks.fraction("fdr", fdr))
        return [self.input_names_[j] for j in chosen]

    def importance(
        self,
        X: TableLike,
        y: ArrayLike,
        *,
        n_repeats: int = 5,
        level: float = 0.95,
        seed: int = 0,
        exposure: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """How much the loss rises when each input is shuffled, best on rows that were not fitted.

        The loss is the mean squared error, or for classes and censored times the log loss, on up
        to 4,000 of the rows. Correlated inputs share their importance.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
        n_repeats : int
            The shuffles of each input.
        level : float
            Of the confidence interval, in (0, 1).
        seed : int
        exposure : float or array of shape (rows,), optional
            For a count. It must be given if the fit had one.

        Returns
        -------
        DataFrame
            A row for each input, the most important first: `importance`, and `lower` and `upper`
            for its sampling error over the rows.

        Examples
        --------
        >>> table = regressor.importance(X, y)
        >>> table.index.tolist(), table.columns.tolist()
        (['x0', 'x1', 'x2'], ['importance', 'lower', 'upper'])
        """
        self._require_exposure(exposure)
        X = self._codes(X)
        if len(X) < 2:
            raise InputError("importance needs at least 2 rows to shuffle.")
        y, level = self._targets(y, len(X)), checks.fraction("level", level)
        n_repeats = checks.whole_number("n_repeats", n_repeats)
        if exposure is not None:
            check_takes_exposure(self.likelihood_)
            exposure = row_checks.exposures(exposure, len(X), allow_zero=True)
        total = max(len(self._shuffled_columns()), 1)
        rng = np.random.default_rng(seed)
        rows = rng.permutation(len(y))[:_MOST_ROWS]
        with progress_bar("Shuffling", total, show=self._show) as advance:
            table = self._importance(
                X, y, exposure, rows, rng, n_repeats=n_repeats, level=level, advance=advance
            )
        table.index = pd.Index(self.input_names_, name="input")
        return table.sort_values("importance", ascending=False, kind="stable")

    def plot_importance(self, X: TableLike, y: ArrayLike, **options: Any) -> "Figure":
        """Draw `importance`.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
        **options
            As in `importance`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> regressor.plot_importance(X, y).axes[0].get_xlabel()
        'rise in mean squared error when shuffled'
        """
        from ssdl_ppl.explain.figures import plot_importance

        return plot_importance(self.importance(X, y, **options), self._loss_name)


def _boosts(y: np.ndarray, weights: np.ndarray, *, is_label: bool) -> np.ndarray:
    """How much likelier each row is to be sampled, so that no rare and large effect is missed."""
    if weights.sum() <= _ROWS_AT_FIT:
        return np.ones(len(y))
    if is_label:
        return 1 + weights.sum() / np.bincount(y, weights)[y] / (y.max() + 1) / 4
    values = y.reshape(len(y), -1)[:, 0]
    mean, sd = mean_and_sd(values, weights)
    return 1 + ((values - mean) / (2 * sd or 1)) ** 2

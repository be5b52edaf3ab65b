"""What a sparse estimator can show of itself."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.tabular import TableEstimator
from ssdl_ppl.explain import inclusion
from ssdl_ppl.explain.distillation import anchors_near
from ssdl_ppl.explain.expectations import Expectations
from ssdl_ppl.explain.importance import permutation_importance
from ssdl_ppl.explain.inclusion import column_draws
from ssdl_ppl.explain.partial_dependence import grid_for, partial_dependence
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.tables.design import Design
from ssdl_ppl.tables.imputation import Imputation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class ExplanationSettings:
    """How many draws and rows an explanation uses. More are slower, and less noisy."""

    importance_draws: int = 48
    """An importance needs only the mean prediction, but needs it again for every shuffle."""
    rows_at_fit: int = 512
    """For `feature_importances_`, which every fit pays for."""
    most_rows: int = 4000
    """For `importance`, the columns' correlations, and the points that `to_sparse` matches."""
    least_exported_inclusion: float = 0.05
    """`to_sparse` leaves out the inputs that are less likely than this."""


SETTINGS = ExplanationSettings()


class Explaining(TableEstimator):
    """Subclasses say what their targets are, through the methods that raise here.

    The examples here use the `regressor`, `X` and `y` of `SparseBNNRegressor`'s example.
    """

    posteriors_: list[Posterior]
    weights_: np.ndarray
    feature_inclusion_: np.ndarray
    feature_importances_: np.ndarray
    n_jobs: int | None
    _mixture: Mixture
    _imputation: Imputation | None
    _correlated: np.ndarray
    _anchors: dict[str, np.ndarray] | None
    """Where `to_sparse` matches the predictions. Files before format 3 have none."""

    def _targets(self, y: ArrayLike, n_rows: int) -> np.ndarray:
        """A user's y, checked, as numbers in its own units or as class numbers."""
        raise NotImplementedError

    def _expected(self, mixture: Mixture, X: Design) -> np.ndarray:
        """For standardised X: (rows, draws, 1) means in y's units, or class probabilities."""
        raise NotImplementedError

    def _design(self, X: TableLike) -> Design:
        codes = self._codes(X)
        return Design.of(codes, self._inputs, self._imputation, self.feature_inclusion_ > 0)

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

    def _expectations(self, n_draws: int | None = None) -> Expectations:
        mixture = self._mixture if n_draws is None else self._mixture.thinned(n_draws)
        return Expectations(
            lambda X: self._expected(mixture, Design(self._inputs.standardised(X))),
            mixture.draw_weights,
        )

    def _column_draws(self) -> np.ndarray:
        return column_draws(self.posteriors_, self._owners, self.n_features_in_)

    @property
    def _owners(self) -> np.ndarray:
        """The table's column for each input, or -1 if the input is constant and cannot act."""
        return np.where(np.isfinite(self._inputs.scaling.scale), self._inputs.owners, -1)

    def _shuffled_columns(self) -> np.ndarray:
        """The columns that the draws behind an importance use. It is 0 for the others."""
        members = self._mixture.thinned(SETTINGS.importance_draws).members
        owners = self._owners[np.concatenate([member.used_inputs() for member in members])]
        return np.unique(owners[owners >= 0])

    def _importance(
        self, X: np.ndarray, y: np.ndarray, most_rows: int, seed: int, **options: Any
    ) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        rows = rng.permutation(len(y))[:most_rows]
        expectations = self._expectations(SETTINGS.importance_draws)
        return permutation_importance(
            expectations, X[rows], y[rows], self._shuffled_columns(), rng, **options
        )

    def _learn_explanations(self, X: np.ndarray, y: np.ndarray) -> None:
        """Take from the training rows what is needed to explain the fit without them."""
        table = self._importance(X, y, SETTINGS.rows_at_fit, 0, n_repeats=1, level=0.95)
        self.feature_importances_ = table["importance"].to_numpy().clip(0)
        rng = np.random.default_rng(0)
        design = self._inputs.standardised(X[rng.permutation(len(X))[: SETTINGS.most_rows]])
        self._correlated = inclusion.correlated_pairs(design, self._owners, self.feature_inclusion_)
        probabilities = np.append(self.feature_inclusion_, 0)[self._owners]
        inputs = np.flatnonzero(
            probabilities >= min(SETTINGS.least_exported_inclusion, probabilities.max())
        )
        is_numbered = np.isin(inputs, list(self._inputs.encoding.n_effects))
        self._anchors = {
            "inputs": inputs,
            "rows": anchors_near(design[:, inputs], is_numbered, rng),
        }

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
            input acts, and `inclusion_se` its Monte Carlo error. `importance` is a quick one, from
            up to 512 training rows; see `importance`. `credible_set` is its row in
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
        table.attrs["method"] = self.diagnostics_.method
        table.attrs["likelihood"] = law = type(self.likelihood_).__name__
        table.columns.name = law + ", guides alone, no chains" * (self.diagnostics_.method == "svi")
        return table.sort_values(["importance", "inclusion"], ascending=False, kind="stable")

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
        self, X: TableLike, y: ArrayLike, *, n_repeats: int = 5, level: float = 0.95, seed: int = 0
    ) -> pd.DataFrame:
        """How much the loss rises when each input is shuffled, best on rows that were not fitted.

        The loss is the mean squared error, or a classifier's log loss, on up to 4,000 of the rows.
        Correlated inputs share their importance.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
        n_repeats : int
            The shuffles of each input.
        level : float
            Of the confidence interval, in (0, 1).
        seed : int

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
        X = self._codes(X)
        if len(X) < 2:
            raise InputError("importance needs at least 2 rows to shuffle.")
        y, level = self._targets(y, len(X)), checks.fraction("level", level)
        n_repeats = checks.whole_number("n_repeats", n_repeats)
        total = max(len(self._shuffled_columns()), 1)
        with progress_bar("Shuffling", total, show=self._show) as advance:
            table = self._importance(
                X, y, SETTINGS.most_rows, seed, n_repeats=n_repeats, level=level, advance=advance
            )
        table.index = pd.Index(self.input_names_, name="input")
        return table.sort_values("importance", ascending=False, kind="stable")

    def partial_dependence(
        self, X: TableLike, column: str | int, *, n_points: int = 25, level: float = 0.95
    ) -> pd.DataFrame:
        """The prediction as one input varies, averaged over up to 200 rows of X.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        column : str or int
            A name, or a position from 0.
        n_points : int
            The most values of the input. Of a category, the commonest levels are shown.
        level : float
            Of the credible band, in (0, 1).

        Returns
        -------
        DataFrame
            A row for each point: the input's `value`, the `mean`, and the band's `lower` and
            `upper`. A classifier's has these for each `label`.

        Examples
        --------
        >>> curve = regressor.partial_dependence(X, "x0", n_points=3)
        >>> (np.diff(curve["mean"]) / np.diff(curve["value"])).round().tolist()
        [2.0, 2.0]
        """
        X, n_points = self._codes(X), checks.whole_number("n_points", n_points, minimum=2)
        position, level = self._position(column), checks.fraction("level", level)
        own = self._inputs.encoding.columns[position]
        grid = grid_for(own, X[:, position], n_points)
        tables = partial_dependence(self._expectations(), X, position, grid, level)
        tables = [table.assign(value=own.values(grid)) for table in tables]
        if len(tables) == 1:
            return tables[0]
        pairs = zip(tables, self.classes_, strict=True)
        return pd.concat([table.assign(label=label) for table, label in pairs], ignore_index=True)

    def _position(self, column: object) -> int:
        if isinstance(column, str) and column in self.input_names_:
            return self.input_names_.index(column)
        if isinstance(column, Integral) and 0 <= int(column) < self.n_features_in_:
            return int(column)
        raise InputError(
            f"column must be a name or lie in 0..{self.n_features_in_ - 1}, not {column!r}."
        )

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

        loss = "log loss" if hasattr(self, "classes_") else "mean squared error"
        return plot_importance(self.importance(X, y, **options), loss)

    def plot_partial_dependence(self, X: TableLike, column: str | int, **options: Any) -> "Figure":
        """Draw `partial_dependence`, above marks where the input's deciles lie.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        column : str or int
            A name, or a position from 0.
        **options
            As in `partial_dependence`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> regressor.plot_partial_dependence(X, 0, n_points=3).axes[0].get_xlabel()
        'x0'
        """
        from ssdl_ppl.explain.figures import plot_effect

        table, position = self.partial_dependence(X, column, **options), self._position(column)
        own, codes = self._inputs.encoding.columns[position], self._codes(X)[:, position]
        deciles = None
        if own.kind != "category":
            deciles = own.values(np.nanquantile(codes, np.arange(1, 10) / 10))
        return plot_effect(table, own.name, deciles)

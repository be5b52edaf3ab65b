"""What each input does to a sparse estimator's predictions: in one row, and on average."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ssdl_ppl._runtime import checks, own_warnings
from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import DataWarning, InputError
from ssdl_ppl.estimators.explaining import Explaining
from ssdl_ppl.explain import effect_table
from ssdl_ppl.explain.explanation import Explanation
from ssdl_ppl.explain.partial_dependence import grid_for, partial_dependence
from ssdl_ppl.explain.shapley import Shapley
from ssdl_ppl.explain.sketch import twins_of
from ssdl_ppl.tables.design import Design
from ssdl_ppl.tables.encoding import table_of
from ssdl_ppl.tables.inputs import has_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_SILENT_GAMES = 500
"""Each compares a row with a background row. More take long enough to show their progress."""


class ShowingEffects(Explaining):
    """The examples here use the `regressor`, `X` and `y` of `SparseBNNRegressor`'s example."""

    @property
    def _quantity(self) -> str:
        """What `_as_explained` gives, in words."""
        if hasattr(self, "classes_"):
            return "log odds" if self._has_density else "share of the vote"
        target = self.provenance_.get("target")
        return f"predicted {target}" if target else "prediction"

    def explain(
        self, X: TableLike, background: TableLike | None = None, *, level: float = 0.95
    ) -> Explanation:
        """Why each row gets its prediction: every column's Shapley contribution, with an interval.

        Contributions are in the target's units, or for a classifier in log odds. They add up to
        the prediction less the mean prediction over the background.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        background : array or DataFrame of shape (other rows, features), optional
            The rows to compare with; by default 100 drawn ones that stand for the training rows.
            Above 100 the time grows with their number.
        level : float
            Of the credible intervals, in (0, 1).

        Returns
        -------
        Explanation

        Examples
        --------
        >>> explanation = regressor.explain([[1, 1, 1]], background=[[0, 0, 0]])
        >>> explanation.values.round().tolist()
        [[2.0, -1.0, 0.0]]
        """
        design, level = self._for_points(self._design(X)), checks.fraction("level", level)
        expectations, (others, baseline) = self._expectations(), self._background(background)
        shapley = Shapley(
            expectations, self._as_explained, others, self._owners, self.n_features_in_
        )

        def of_row(row: int) -> np.ndarray:
            values, by_draw = shapley.of_row(design, row)
            lower, upper = expectations.interval(by_draw, level)
            advance(1)
            # A column that few draws use has the central interval [0, 0], which misses its mean.
            return np.array([values, np.minimum(lower, values), np.maximum(upper, values)])

        is_long = len(design) * shapley.n_games > _MOST_SILENT_GAMES
        with progress_bar(
            "Explaining", len(design), show=self._show if is_long else False
        ) as advance:
            rows = run_all(of_row, range(len(design)), self.n_jobs, local=True)
        predictions = shapley.predictions(design)
        base_values = np.tile(shapley.base_value, (len(design), 1))
        arrays = [*np.stack(rows, axis=1), base_values, predictions]
        n_outputs, classes = predictions.shape[1], getattr(self, "classes_", None)
        values, lower, upper, base_values, predictions = (
            own[..., 0] if n_outputs == 1 else own for own in arrays
        )
        labels = None if classes is None else classes[-n_outputs:]
        about = self._cells(X), level, self._quantity, labels, baseline
        return Explanation(values, lower, upper, base_values, predictions, *about)

    def _background(self, given: TableLike | None) -> tuple[Design, str]:
        """The rows that an explanation compares with, and what to call their mean."""
        if given is not None:
            try:
                return self._for_points(self._design(given)), "the background's average"
            except ValueError as error:
                raise InputError(f"background must be a table like X. {error}") from None
        encoding = self._inputs.encoding
        if self._sketch is None:
            own_warnings.warn(
                "This model's file has no background, so each row is compared with one "
                "typical row. Give some rows as background, or fit it again.",
                DataWarning,
            )
            typical = [
                [np.argmax(own.shares[:-1]) if own.levels else own.fill for own in encoding.columns]
            ]
            return Design(self._inputs.standardised(np.array(typical, float))), "a typical row"
        codes = self._sketch.background_codes(encoding)
        # These rows are not the user's to mend.
        with own_warnings.held_back(DataWarning):
            is_used = self.feature_inclusion_ > 0
            return Design.of(codes, self._inputs, self._imputation, is_used), "the training average"

    def _cells(self, X: TableLike) -> pd.DataFrame:
        """The model's columns of X, as the user gave them."""
        X, names = checks.as_pandas(X), self.input_names_
        table = table_of(X, None if self._inputs.is_named and has_names(X) else names)
        cells = table.cells.reindex(columns=[table.find(name) or name for name in names])
        index = X.index if isinstance(X, pd.DataFrame) else cells.index
        return cells.set_axis(names, axis=1).set_axis(index)

    def partial_dependence(
        self,
        X: TableLike,
        column: str | int,
        *,
        n_points: int = 25,
        level: float = 0.95,
        move_twins: bool = True,
    ) -> pd.DataFrame:
        """The prediction as one input varies, averaged over all the rows of X.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        column : str or int
            A name, or a position from 0.
        n_points : int
            The most values of the input. Of a category, the commonest levels are shown.
        level : float
            Of the credible band, in (0, 1).
        move_twins : bool
            Whether the column's near twins move with it, as they do in the training rows.

        Returns
        -------
        DataFrame
            A row for each point: the input's `value`, the `mean`, and the band's `lower` and
            `upper`. A classifier's has these for each `label`. A category's levels come with the
            largest mean first, and with their `count` of training rows. A twin that moved has its
            values in `with NAME`. In `attrs`, `twins` and `omitted` list the twins and the levels
            that are left out, and `notes` says the same in sentences.

        Examples
        --------
        >>> curve = regressor.partial_dependence(X, "x0", n_points=3)
        >>> (np.diff(curve["mean"]) / np.diff(curve["value"])).round().tolist()
        [2.0, 2.0]
        """
        X, n_points = self._codes(X), checks.whole_number("n_points", n_points, minimum=2)
        position, level = self._position(column), checks.fraction("level", level)
        columns, counts = self._inputs.encoding.columns, None
        if columns[position].kind == "category":
            counts = self._level_counts(position)
            grid = effect_table.commonest_levels(counts, n_points)
        else:
            grid = grid_for(columns[position], X[:, position], n_points)
        twins = twins_of(self._sketch, self._inputs.encoding, position, X).along(columns, grid)
        expectations = self._expectations()
        settings = {position: grid} | (twins if move_twins else {})
        mean, curves = partial_dependence(
            expectations, self._inputs, X, settings, self.n_jobs, self._show
        )
        return effect_table.tabulated(
            [mean, *expectations.interval(curves, level)],
            [(columns[j], codes) for j, codes in settings.items()],
            [columns[j].name for j in twins],
            counts,
            getattr(self, "_labels", None),
        )

    def _level_counts(self, position: int) -> np.ndarray:
        encoding = self._inputs.encoding
        if self._sketch is not None:
            return self._sketch.counts_of(encoding, position)
        return np.round(np.multiply(encoding.columns[position].shares, self.provenance_["n_rows"]))

    def _position(self, column: object) -> int:
        if isinstance(column, str) and column in self.input_names_:
            return self.input_names_.index(column)
        if isinstance(column, Integral) and 0 <= int(column) < self.n_features_in_:
            return int(column)
        raise InputError(
            f"column must be a name or lie in 0..{self.n_features_in_ - 1}, not {column!r}."
        )

    def plot_partial_dependence(self, X: TableLike, column: str | int, **options: Any) -> "Figure":
        """Draw `partial_dependence` and its notes, with the input's deciles or its levels' counts.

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
            deciles = own.values(np.nanquantile(codes, np.arange(1, 10) / 10, method="nearest"))
        return plot_effect(table, own.name, f"mean {self._quantity}", deciles)

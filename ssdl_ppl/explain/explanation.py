"""The result of an estimator's `explain`."""

from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.explain.wording import cell_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Each column's Shapley contribution to each row's prediction. `explain` makes one.

    For three classes or more, every array has a further last axis, in the order of `labels`.

    Attributes
    ----------
    values : array of shape (rows, columns)
        The contributions. A row's add up to its prediction less its base value.
    lower, upper : arrays of shape (rows, columns)
        The ends of each contribution's credible interval.
    base_values : array of shape (rows,)
        The mean prediction over the background, which is the same for every row.
    predictions : array of shape (rows,)
        What is explained: the result of `predict`, or the log odds of `predict_proba`.
    data : DataFrame of shape (rows, columns)
        The rows that are explained.
    columns : list of str
    level : float
        The intervals' probability.
    quantity : str
        What the predictions are: "log odds", "share of the vote", or the target's name.
    labels : array, or None for a regression
        The classes that are explained. Of two, it is only the second.
    baseline : str
        What the base value is of, in words.

    Examples
    --------
    The methods' examples use this `explanation`.

    >>> import numpy as np
    >>> from ssdl_ppl import SparseBNNRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100)
    >>> regressor = SparseBNNRegressor((), 2, n_members=1, n_steps=1000, random_state=0).fit(X, y)
    >>> explanation = regressor.explain([[1, 1, 1]], background=[[0, 0, 0]])
    >>> explanation
    Explanation(1 row(s), 3 columns)
    """

    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    base_values: np.ndarray
    predictions: np.ndarray
    data: pd.DataFrame
    level: float
    quantity: str
    labels: np.ndarray | None
    baseline: str

    def __repr__(self) -> str:
        return f"Explanation({len(self.data)} row(s), {len(self.columns)} columns)"

    @property
    def columns(self) -> list[str]:
        return list(self.data.columns)

    def to_frame(self) -> pd.DataFrame:
        """The contributions as a long table, with each row's largest first.

        Returns
        -------
        DataFrame
            `row` is the label in X's index, and `value` the cell. They are followed by the
            `contribution` with its `lower` and `upper`, and by the row's `base_value` and
            `prediction`. A classifier's table also has the class, as `label`.

        Examples
        --------
        >>> explanation.to_frame().set_index("column")["contribution"].round().to_dict()
        {'x0': 2.0, 'x1': -1.0, 'x2': 0.0}
        """
        values, lower, upper = np.atleast_3d(self.values, self.lower, self.upper)
        order = np.argsort(-np.abs(values), axis=1, kind="stable").swapaxes(1, 2)
        (rows, outputs, _), columns = np.indices(order.shape).reshape(3, -1), order.ravel()
        cells = rows, columns, outputs
        table = {
            "row": self.data.index.to_flat_index()[rows],
            **({} if self.labels is None else {"label": self.labels[outputs]}),
            "column": np.array(self.columns, object)[columns],
            "value": self.data.to_numpy(object)[rows, columns],
            "contribution": values[cells],
            "lower": lower[cells],
            "upper": upper[cells],
            "base_value": self.base_values.reshape(len(values), -1)[rows, outputs],
            "prediction": self.predictions.reshape(len(values), -1)[rows, outputs],
        }
        return pd.DataFrame(table).infer_objects()

    def plot(self, row: int = 0, *, label: object = None, n_columns: int = 10) -> "Figure":
        """Draw a waterfall from the base value to one row's prediction.

        Parameters
        ----------
        row : int
            A position among the rows that were explained, from 0.
        label : optional
            Of three classes or more, the one to draw. By default it is the row's likeliest.
        n_columns : int
            The most columns that get a bar each. The others share one.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> [text.get_text() for text in explanation.plot(0).axes[0].get_yticklabels()][1:-1]
        ['x0 = 1', 'x1 = 1']
        """
        from ssdl_ppl.explain.waterfall import plot_waterfall

        n_rows, n_columns = len(self.data), checks.whole_number("n_columns", n_columns)
        if not isinstance(row, Integral) or not -n_rows <= row < n_rows:
            raise InputError(f"row must be a position in 0..{n_rows - 1}, not {row!r}.")
        labels = [] if self.labels is None else self.labels.tolist()
        if label is not None and label not in labels:
            raise InputError(f"label must be one of the explained {labels}, not {label!r}.")
        output = int(np.argmax(self.predictions[row])) if label is None else labels.index(label)
        values, lower, upper = np.atleast_3d(self.values, self.lower, self.upper)
        parts = {"contribution": values, "lower": lower, "upper": upper}
        table = pd.DataFrame({name: own[row, :, output] for name, own in parts.items()})
        cells = [cell_text(own.iloc[row], own) for _, own in self.data.items()]
        table = table.assign(column=self.columns, value=cells)
        return plot_waterfall(
            table,
            float(np.ravel(self.base_values[row])[output]),
            self.baseline,
            f"{self.quantity} of {labels[output]}" if labels else self.quantity,
            self.level,
            n_columns,
            is_log_odds=bool(labels) and self.quantity == "log odds",
        )

    def to_shap(self) -> Any:
        """The same figures for the plots of the package `shap`, which must be installed.

        Returns
        -------
        shap.Explanation
            With the intervals as its `lower_bounds` and `upper_bounds`.

        Examples
        --------
        >>> import shap  # doctest: +SKIP
        >>> shap.plots.waterfall(explanation.to_shap()[0])  # doctest: +SKIP
        """
        try:
            import shap
        except ImportError as error:
            raise ImportError("to_shap needs the package shap: pip install shap") from error
        return shap.Explanation(
            self.values,
            self.base_values,
            self.data.to_numpy(),
            feature_names=self.columns,
            output_names=list(map(str, self.labels)) if self.values.ndim == 3 else None,  # type: ignore[arg-type]
            lower_bounds=self.lower,
            upper_bounds=self.upper,
        )

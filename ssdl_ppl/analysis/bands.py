"""Credible bands of f along one input."""

from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.analysis.sources import N_DRAWS, Fit, draws_of
from ssdl_ppl.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_bands(
    posteriors: Mapping[str, Fit],
    X: TableLike,
    *,
    data: tuple[TableLike, ArrayLike] | None = None,
    column: int | str = 0,
    level: float = 0.95,
    output: int = 0,
    axes: "Axes | None" = None,
    model_kwargs: Mapping[str, object] | None = None,
) -> "Figure":
    """Draw each posterior's mean of f and its credible band, over the data.

    The bands are of f, and leave out the noise of y.

    Parameters
    ----------
    posteriors : mapping
        From labels to anything that `compare` takes.
    X : array or DataFrame of shape (rows, features)
        Usually a grid along `column`, in any order. Other columns that vary make the bands jagged.
    data : (X, y), optional
        Drawn as points.
    column : int or str
        The position or name of the input on the horizontal axis.
    level : float
        The probability in each band, which has equal tails.
    output : int
        Which to draw, if f has several.
    axes : matplotlib.axes.Axes, optional
        By default those of a new figure.
    model_kwargs : mapping, optional
        As for `compare`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from ssdl_ppl import SparseBNN, fit_svi
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100)
    >>> model = SparseBNN(3, (), 2, likelihood_power=0.99)
    >>> fit = fit_svi(model, X, y, n_steps=1000, progress=False)
    >>> grid = np.linspace([-3, 0, 0], [3, 0, 0], 100)
    >>> plot_bands({"SVI": fit}, grid, data=(X, y)).axes[0].get_ylabel()
    'f: mean and 95% band'
    """
    import matplotlib.pyplot as plt

    if not isinstance(posteriors, Mapping) or not posteriors:
        raise InputError("posteriors must map labels to posteriors, as in {'SVI': fit}.")
    tail = (1 - checks.fraction("level", level)) / 2
    x, x_name = _column(X, column, "X")
    points = None if data is None else _points(data, X, column, x_name)
    order, curves = np.argsort(x, kind="stable"), []
    for label, fit in posteriors.items():
        f = draws_of(fit, f"posteriors[{label!r}]", X, N_DRAWS, 0, model_kwargs).f
        if checks.whole_number("output", output, minimum=0) >= f.shape[3]:
            raise InputError(f"output is {output}, but {label!r} has {f.shape[3]} output(s).")
        f = f[:, :, order, output]
        curves.append((f.mean((0, 1)), *np.quantile(f, [tail, 1 - tail], (0, 1))))

    axes = axes or plt.subplots(figsize=(7, 4.4), layout="constrained")[1]
    lines = []
    for label, (mean, lower, upper) in zip(posteriors, curves, strict=True):
        lines += axes.plot(x[order], mean, label=str(label))
        colour = lines[-1].get_color()
        # Edges keep a band readable where others cover it.
        style = {"facecolor": (colour, 0.15), "edgecolor": (colour, 0.7), "linewidth": 0.7}
        axes.fill_between(x[order], lower, upper, **style)  # type: ignore[arg-type]
    if points is not None:
        axes.scatter(*points, s=10, color="0.15", linewidths=0, zorder=3)
    axes.set_xlabel(x_name, parse_math=False)
    axes.set_ylabel(f"f: mean and {100 * level:g}% band")
    for text in axes.legend(lines, list(map(str, posteriors)), frameon=False).get_texts():
        text.set_parse_math(False)
    return cast("Figure", axes.figure)


def _column(X: TableLike, column: int | str, name: str) -> tuple[np.ndarray, str]:
    """Its values and its name."""
    table = checks.as_pandas(X)
    if len(shape := np.shape(table)) != 2:
        raise InputError(f"{name} must have shape (rows, features), not {shape}.")
    names = [str(c) for c in getattr(table, "columns", (f"x{j}" for j in range(shape[1])))]
    number = names.index(column) if column in names else column
    if not isinstance(number, Integral) or not -len(names) <= int(number) < len(names):
        raise InputError(
            f"column must be the name or position of one of the {len(names)} column(s) of {name}, "
            f"not {column!r}."
        )
    values = np.asarray(table)[:, int(number)]
    return checks.finite_array(f"{name}'s column {column!r}", values), names[int(number)]


def _points(
    data: object, grid: TableLike, column: int | str, x_name: str
) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise InputError("data must be a pair, (X, y).")
    X, names = checks.as_pandas(data[0]), getattr(checks.as_pandas(grid), "columns", ())
    # Columns are matched by name if both tables have the name, and otherwise by position.
    if x_name in getattr(X, "columns", ()):
        column = x_name
    elif column in names:
        column = list(names).index(column)
    x, _ = _column(X, column, "data's X")
    y = checks.targets(data[1], len(x))
    if y.ndim != 1:
        raise InputError(f"data's y must have shape ({len(x)},), not {y.shape}.")
    return x, y

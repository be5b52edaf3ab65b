"""How the mean prediction over some rows changes when a column goes from one value to another."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from ssdl_ppl._runtime.own_warnings import held_back
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl.errors import DataWarning, InputError
from ssdl_ppl.explain.fitted import Fitted
from ssdl_ppl.tables.cells import label_of
from ssdl_ppl.tables.encoding import UNSEEN, table_of

_BLOCK_ROWS = 4096
"""Their predictions under every draw are in memory at once."""
_MOST_SUBGROUPS = 20
"""Each pair of them gets a row."""


def code_of(fitted: Fitted, position: int, value: object) -> float:
    encoding = fitted.inputs.encoding
    if (column := encoding.columns[position]).kind == "unused":
        raise InputError(f"{column.name!r} was left out of the fit, so it has no effect.")
    table = table_of(pd.DataFrame({column.name: [value]}))
    (code,) = replace(encoding, columns=(column,)).codes(table)[0]
    if np.isnan(code) or (column.kind == "category" and code == UNSEEN):
        known = f" Its levels include {list(column.levels[:8])}." * bool(column.levels)
        raise InputError(f"{value!r} is no value of {column.name!r}.{known}")
    return float(code)


def parts_of(weights: np.ndarray, values: pd.Series | None) -> dict[str, np.ndarray]:
    """The rows' shares in "all", and in each subgroup, such as "sex = f". The gaps make one too."""
    parts = {"all": weights}
    if values is not None:
        parts |= {name: weights * is_in for name, is_in in _subgroups_of(values).items()}
    return {name: own / own.sum() for name, own in parts.items() if own.any()}


def _subgroups_of(values: pd.Series) -> dict[str, np.ndarray]:
    numbers, levels = pd.factorize(values, sort=values.dtype != object, use_na_sentinel=False)
    if len(levels) > _MOST_SUBGROUPS:
        raise InputError(
            f"by={values.name!r} makes {len(levels)} subgroups; the limit is {_MOST_SUBGROUPS}. "
            "Add a column of bands to X, as pandas.cut makes, and give its name."
        )
    names = ["missing" if pd.isna(level) else label_of(level) for level in levels]
    order = np.argsort(names) if values.dtype == object else range(len(names))
    return {f"{values.name} = {names[k]}": numbers == k for k in order}


def contrast_table(
    fitted: Fitted,
    codes: np.ndarray,
    groups: pd.DataFrame | None,
    position: int,
    values: tuple[float, float],
    parts: dict[str, np.ndarray],
    is_ratio: bool,
    level: float,
    show: bool | None,
) -> pd.DataFrame:
    shares, show = np.array(list(parts.values())), show if len(codes) > _BLOCK_ROWS else False
    with progress_bar("Contrasting", 2 * len(codes), show=show) as advance:

        def means(value: float) -> np.ndarray:
            """Of shape (parts, draws, outputs)."""
            (moved := codes.copy())[:, position] = value
            fitted.design(moved)  # For its warning of far and unknown cells, once.
            total = np.zeros(())
            for start in range(0, len(codes), _BLOCK_ROWS):
                rows = slice(start, start + _BLOCK_ROWS)
                with held_back(DataWarning):
                    X = fitted.design(moved[rows], None, None if groups is None else groups[rows])
                by_draw = fitted.expectations.at(replace(fitted.for_points(X), is_averaged=True))
                total = total + np.tensordot(shares[:, rows], by_draw, 1)
                advance(len(X))
            return total

        before, after = map(means, values)
    if is_ratio and not ((before * after) > 0).all():
        raise InputError("A ratio needs means of one sign in every draw. Use scale='difference'.")
    compared, sign = (np.divide, "/") if is_ratio else (np.subtract, "-")
    changes = dict(zip(parts, compared(after, before), strict=True))
    for first, second in combinations(list(parts)[1:], 2):
        changes[f"({second}) {sign} ({first})"] = compared(changes[second], changes[first])

    draws, expectations = np.array(list(changes.values())), fitted.expectations
    lower, upper = expectations.interval(draws, level)
    # A ratio's mean would change with the direction in which it is taken.
    estimates = expectations.interval(draws, 0)[0] if is_ratio else expectations.pooled(draws)
    # A draw that does not use the column differs only by rounding.
    is_positive = draws - is_ratio > 1e-12 * (1 if is_ratio else np.abs(before).max())
    columns = {"estimate": estimates, "lower": lower, "upper": upper}
    columns["probability_positive"] = expectations.pooled(is_positive).clip(max=1)
    index, labels = pd.Index(changes, name="rows"), fitted.target.labels
    if labels is None or (len(labels) == 2):
        output = 0 if labels is None else labels.argsort()[1]
        return pd.DataFrame({name: x[:, output] for name, x in columns.items()}, index)
    tables = [
        pd.DataFrame({name: x[:, k] for name, x in columns.items()} | {"label": label}, index)
        for k, label in enumerate(labels)
    ]
    return pd.concat(tables)

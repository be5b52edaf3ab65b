"""Partial dependence as a table, which says what moved and what it leaves out."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ssdl_ppl.explain.wording import count_text, listed
from ssdl_ppl.tables.encoding import Column

_MISSING = "(missing)"


def commonest_levels(counts: np.ndarray, n_levels: int) -> np.ndarray:
    """Their codes. Being missing, whose count is the last, is a level if training had it."""
    codes = np.append(np.arange(len(counts) - 1.0), np.nan)[: len(counts) - (counts[-1] == 0)]
    return codes[np.sort(np.argsort(-counts[: len(codes)], kind="stable")[:n_levels])]


def tabulated(
    band: Sequence[np.ndarray],
    moved: Sequence[tuple[Column, np.ndarray]],
    twins: list[str],
    counts: np.ndarray | None,
    classes: np.ndarray | None,
) -> pd.DataFrame:
    """`band` is the mean and its ends, each (points, outputs). The column itself leads `moved`."""
    (column, grid), *others = moved
    beside = {f"with {own.name}": values_of(own, codes) for own, codes in others}
    order, omitted, notes = np.arange(len(grid)), [], []
    if twins:
        notes.append(_twin_note(twins, have_moved=bool(others)))
    if counts is not None:
        places = np.nan_to_num(grid, nan=len(counts) - 1).astype(int)
        beside = {"count": counts[places].astype(float if (counts % 1).any() else int)} | beside
        # Of three classes or more, the one that varies most sets the order.
        leading = np.ptp(band[0], axis=0).argmax() if band[0].shape[1] > 2 else -1
        order = np.argsort(-band[0][:, leading], kind="stable")
        rest = np.argsort(-counts, kind="stable")
        rest = rest[~np.isin(rest, places) & (counts[rest] > 0)]
        if omitted := values_of(column, rest).tolist():
            notes.append(
                f"Not shown: the {len(rest):,} rarest of {len(rest) + len(grid):,} levels, with "
                f"{count_text(counts[rest].sum())} training row(s): {listed(omitted)}."
            )
    tables = []
    for output, (mean, lower, upper) in enumerate(np.moveaxis(np.array(band), 2, 0)):
        own = {"value": values_of(column, grid), "mean": mean, "lower": lower, "upper": upper}
        label = {} if classes is None else {"label": classes[output]}
        tables.append(pd.DataFrame(own | label | beside).iloc[order])
    table = pd.concat(tables, ignore_index=True)
    table.attrs = {"twins": twins, "omitted": omitted, "notes": notes}
    if omitted:
        # A printed table does not show its attrs.
        table.columns.name = f"{len(grid):,} of {len(grid) + len(omitted):,} levels"
    return table


def values_of(column: Column, codes: np.ndarray) -> np.ndarray:
    if column.kind != "category":
        return column.values(codes)
    return np.array([*column.levels, _MISSING], object)[np.nan_to_num(codes, nan=-1).astype(int)]


def _twin_note(twins: list[str], *, have_moved: bool) -> str:
    if have_moved:
        return f"Moved together with its near twin{'s' * (len(twins) > 1)} {listed(twins)}."
    return (
        f"Moved without its near twin{'s' * (len(twins) > 1)} {listed(twins)}, which makes rows "
        "unlike those that were fitted."
    )

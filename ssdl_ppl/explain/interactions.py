"""Which pairs of columns act together.

Two rows trade one column, the other, and both. For a sum of a part without the first column and a
part without the second, the alternating sum of the four predictions is 0. A quarter of its mean
square is the variance that needs both: the total interaction index of Liu and Owen (2006).
"""

from itertools import combinations

import numpy as np
import pandas as pd

from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.own_warnings import held_back
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl.errors import DataWarning, InputError
from ssdl_ppl.explain.fitted import Fitted
from ssdl_ppl.tables.design import Design

_N_PAIRS_OF_ROWS = 1024
"""They give a share to within about a tenth of itself."""
_N_DRAWS = 100
"""Enough for an interval. The time is in proportion to them, and to the pairs of columns."""
_LEAST_INCLUSION = 0.5
"""A column counts as included if it is likelier to act than not."""


def interaction_table(
    fitted: Fitted,
    codes: np.ndarray | None,
    level: float,
    n_jobs: int | None,
    show: bool | None,
    most_columns: int | None = None,
) -> pd.DataFrame:
    """With `most_columns`, only so many of the most important are paired."""
    codes = fitted.sketch.background_codes(fitted.inputs.encoding) if codes is None else codes
    if len(codes) < 2:
        raise InputError("interactions needs at least 2 rows. Give them as X.")
    few, rng = fitted.expectations.thinned(_N_DRAWS), np.random.default_rng(0)
    # Each column is drawn by itself, so that the variance has the parts that the index assumes.
    first, second = np.take_along_axis(
        codes[None], rng.integers(len(codes), size=(2, _N_PAIRS_OF_ROWS, codes.shape[1])), 1
    )

    def predicted(*traded: int) -> np.ndarray:
        """(rows, draws, outputs), with the prediction as one more draw."""
        rows = first.copy()
        rows[:, list(traded)] = second[:, list(traded)]
        by_draw, pooled = few.with_predictions(Design(fitted.inputs.standardised(rows)))
        values = fitted.as_explained(np.concatenate([by_draw, pooled[:, None]], axis=1))
        return np.log(values) if fitted.link == "exp" else values

    def shares(pair: tuple[int, int]) -> np.ndarray:
        joint = usual - single[pair[0]] - single[pair[1]] + predicted(*pair)
        advance(1)
        return ((joint**2).mean(0).sum(-1) / 4 / variance).clip(max=1)

    order = np.argsort(-fitted.importances, kind="stable")
    columns = sorted(order[fitted.inclusion[order] > _LEAST_INCLUSION][:most_columns].tolist())
    pairs = list(combinations(columns, 2))
    show = show if len(pairs) > 20 else False
    with progress_bar("Pairing", len(pairs), show=show) as advance, held_back(DataWarning):
        usual, single = predicted(), {j: predicted(j) for j in columns}
        variance = usual.var(0).sum(-1).clip(np.finfo(float).tiny)
        found = np.reshape(run_all(shares, pairs, n_jobs, local=True), (-1, len(variance)))
    share, names = (
        found[:, -1],
        np.array(fitted.inputs.names, object)[np.array(pairs, int).reshape(-1, 2)],
    )
    lower, upper = few.interval(found[:, :-1], level) if pairs else (share, share)
    # Draws differ in their interactions, which partly cancel in the prediction.
    ends = {"lower": np.minimum(lower, share), "upper": np.maximum(upper, share)}
    table = pd.DataFrame({"first": names[:, 0], "second": names[:, 1], "share": share, **ends})
    return table.sort_values("share", ascending=False, ignore_index=True)

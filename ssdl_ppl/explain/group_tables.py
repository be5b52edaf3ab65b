"""What a fit has learned of its groups, in the target's units or on the scale of its link."""

import numpy as np
import pandas as pd

from ssdl_ppl.explain.fitted import Fitted
from ssdl_ppl.likelihoods import Hurdle


def sd_table(fitted: Fitted, level: float) -> pd.DataFrame:
    names = pd.DataFrame({"grouping": fitted.required_groupings().names})
    draws = fitted.mixture.groups
    assert draws is not None
    sds = draws.sds * np.abs(_units(fitted))
    return _tabulated(fitted, names, np.median(sds, 0), sds, level).set_index("grouping")


def effect_table(fitted: Fitted, level: float) -> pd.DataFrame:
    groupings = fitted.required_groupings()
    groups = {
        "grouping": np.repeat(groupings.names, groupings.n_groups),
        "group": [label for labels in groupings.labels for label in labels],
        "rows": np.concatenate(groupings.sizes),
    }
    draws = fitted.mixture.groups
    assert draws is not None
    effects = draws.effects * _units(fitted)
    table = _tabulated(fitted, pd.DataFrame(groups), effects.mean(0), effects, level)
    return table[table["group"] != ""].reset_index(drop=True)


def _units(fitted: Fitted) -> np.ndarray:
    scale = fitted.target.output_units(fitted.law)[1]
    return np.array([scale, 1] if isinstance(fitted.law, Hurdle) else [scale])


def _tabulated(
    fitted: Fitted, about: pd.DataFrame, estimates: np.ndarray, draws: np.ndarray, level: float
) -> pd.DataFrame:
    """If the groups move several outputs, a column names each row's."""
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], 0)
    outputs = ["size", "not zero"] if fitted.target.labels is None else fitted.target.labels
    tables = [
        about.assign(estimate=estimates[:, k], lower=lower[:, k], upper=upper[:, k]).assign(
            **({"output": outputs[k]} if draws.shape[2] > 1 else {})
        )
        for k in range(draws.shape[2])
    ]
    return pd.concat(tables)

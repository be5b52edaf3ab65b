"""Nothing in the rows of a certificate's bound decides which columns there are, or their kinds."""

import numpy as np
import pandas as pd

from ssdl_ppl.cli.certified_table import read_for_certificate
from ssdl_ppl.cli.options import Columns, Reading
from ssdl_ppl.estimators.certification import PRIOR_SHARE, split_rows


def test_the_priors_rows_alone_choose_and_type_the_columns(tmp_path):
    rng = np.random.default_rng(0)
    is_prior = np.isin(range(100), split_rows(100, PRIOR_SHARE, 3)[0])
    x, names = rng.normal(size=100).round(3), [f"n{i}" for i in range(100)]
    table = pd.DataFrame(
        {
            "x": x,
            "constant_there": np.where(is_prior, 0, x),
            "id_elsewhere": np.where(is_prior, np.where(x > 0, "a", "b"), names),
            "id_there": np.where(is_prior, names, "a"),
            "labels_there": np.where(is_prior, np.resize(["p", "q", "r", "7"], 100), "7"),
            "y": np.where(x > 0, "yes", "no"),
        }
    )
    without_target = table[:5].assign(y="")
    pd.concat([without_target, table], ignore_index=True).to_csv(path := tmp_path / "table.csv")
    data, prior_rows = read_for_certificate(path, Reading(), Columns("y"), None, 3)
    assert np.array_equal(np.sort(prior_rows), np.flatnonzero(is_prior))
    kinds = {"x": "float64", "id_elsewhere": "category", "labels_there": "category"}
    assert data.X.dtypes.astype(str).to_dict() == kinds
    assert data.X.assign(y=data.y).to_numpy().tolist() == table[[*kinds, "y"]].to_numpy().tolist()

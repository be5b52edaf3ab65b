"""`ssdl compare`."""

import json

import numpy as np
import pandas as pd
import pytest
from support import ssdl


@pytest.mark.slow
def test_the_compare_command(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        rng.normal(size=(40, 1)) + 0.6 * rng.normal(size=(40, 3)), columns=["a", "$x_{1$", "c"]
    )
    X.assign(y=X @ [1, -0.5, 0] + rng.normal(size=40)).to_csv(tmp_path / "table.csv", index=False)
    settings = ["max_rows=30", "max_inputs=2", "hidden=()", "n_draws=500", "n_particles=128"]
    options = [part for setting in settings for part in ("--set", setting)]
    command = [
        "compare",
        tmp_path / "table.csv",
        "--target",
        "y",
        "--out",
        tmp_path / "out",
        *options,
    ]
    status, out, err = ssdl(*command)
    assert status == 0
    assert "hidden=(), tanh, 2 of 3 coefficients" in err
    assert "30 of 40 rows" in err
    assert "moments/full" in out
    worst = pd.read_csv(tmp_path / "out" / "comparison.csv").iloc[-1]
    assert f"{worst.worst_sd_ratio:.2f} in row {worst.worst_sd_row}" in out
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "comparison.csv",
        "comparison.png",
        "mcmc.nc",
        "smc.nc",
        "svi_diagonal.nc",
        "svi_full.nc",
    ]
    fits = json.loads(ssdl(*command, "--json")[1])["fits"]
    assert fits[0]["mean_error"] < 0.3
    assert all(fit["elbo_gap"] > 0 for fit in fits[1:])

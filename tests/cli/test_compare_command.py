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


@pytest.mark.slow
def test_guides_and_chains_are_timed_on_the_defaults_model(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["a", "b", "y"])
    X.assign(y=X["a"] + X["y"]).to_csv(tmp_path / "t.csv", index=False)
    options = "--target y --default-model --set hidden=() --set n_steps=1500 --json"
    out = ssdl("compare", tmp_path / "t.csv", "--out", tmp_path, *options.split())[1]
    errors = {fit["method"]: fit["mean_error"] for fit in json.loads(out)["fits"]}
    assert errors["16 chains"] < min(errors["1 chain"], 0.15)
    assert len(errors) == len(pd.read_csv(tmp_path / "effort.csv")) == 6
    assert (tmp_path / "effort.png").stat().st_size > 0

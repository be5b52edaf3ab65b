"""Jobs on a real Dask cluster, which the tests start on loopback."""

import json
import subprocess
import sys
import threading
import time

import joblib
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support import ssdl, tiny_case, two_hinges

from ssdl_ppl import SparseBNNRegressor, fit_mcmc

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    local = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "address.json",
    ]
    roles = [["scheduler", "--port", "0"], *[["worker", "--no-nanny", "--nthreads", "2"]] * 2]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *role, *local], cwd=folder)
        for role in roles
    ]
    try:
        with distributed.Client(scheduler_file=str(folder / "address.json"), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def count_tasks(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


@pytest.mark.slow
def test_members_and_chains_equal_the_local_ones(cluster):
    client, (X, y) = cluster[0], two_hinges(600, 0)

    def fit():
        regressor = SparseBNNRegressor((8,), activation="relu", n_members=2, random_state=0)
        chains = fit_mcmc(*tiny_case("a")[:3], n_chains=2, n_draws=500, progress=False)
        return regressor.fit(X, y).predict(X), chains.draws["slab"]

    with joblib.parallel_config(backend="dask"):
        remote = fit()
    assert count_tasks(client) >= 6
    for there, here in zip(remote, fit(), strict=True):
        assert_array_equal(there, here)


@pytest.mark.exhaustive
def test_a_search_survives_a_killed_worker_and_equals_the_serial_one(cluster, tmp_path):
    (client, workers), (X, y) = cluster, two_hinges(1000, 0)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    options = ["--set", "hidden=8", "--set", "n_active=2,5,10,20,40", "--json"]
    command = ["select", tmp_path / "t.csv", "--target", "y", "--out", tmp_path / "model", *options]
    finished_at_kill = []

    def kill_a_worker_after_the_first_fit():
        deadline = time.monotonic() + 240
        while not list(tmp_path.glob("fits/*_S*.ssdl")) and time.monotonic() < deadline:
            time.sleep(0.02)
        workers[0].kill()
        finished_at_kill.append(len(list(tmp_path.glob("fits/*_S*.ssdl"))))

    killer = threading.Thread(target=kill_a_worker_after_the_first_fit, daemon=True)
    killer.start()
    tasks_before = count_tasks(client)
    status, out, _ = ssdl(
        *command, "--scheduler", client.scheduler.address, "--folder", tmp_path / "fits"
    )
    assert status == 0
    assert 1 <= finished_at_kill[0] < 5
    assert len(client.nthreads()) == 1
    assert count_tasks(client) >= tasks_before + 9
    assert json.loads(out) == json.loads(ssdl(*command, "--jobs", "1")[1])

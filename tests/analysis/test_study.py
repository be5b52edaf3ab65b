"""`run_study`, mostly with methods that draw from a closed form, and so compile nothing."""

import threading
import time
from dataclasses import replace
from functools import partial

import joblib
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ssdl_ppl import (
    ConvergenceWarning,
    MismatchWarning,
    SparseBNN,
    compare,
    fit_smc,
    fit_svi,
    likelihoods,
    run_study,
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = X @ [1, -0.5, 0] + RNG.normal(size=40)
TEST = RNG.normal(size=(3, 3))
MODEL = SparseBNN(3, (), 4, likelihood_power=0.5, likelihood=likelihoods.Normal(1))
MODELS = {0.5: MODEL, "α/1": replace(MODEL, likelihood_power=1.0)}


def exact(model, X, y, seed, shrink=1.0):
    design, power = np.column_stack([X, np.ones(len(X))]), model.likelihood_power
    covariance = np.linalg.inv(np.eye(4) + power * design.T @ design)
    mean, rng = power * covariance @ design.T @ y, np.random.default_rng(seed)
    theta = rng.multivariate_normal(mean, shrink**2 * covariance, 1000)
    return theta[:, :3] @ TEST.T + theta[:, 3:]


def study(methods, **options):
    defaults = {"models": MODELS, "X": X, "y": Y, "X_test": TEST, "reference": exact}
    return run_study(methods=methods, **defaults | {"progress": False} | options)


def logged(log, shrink=1.0):
    def method(model, X, y, seed):
        log.append((model.likelihood_power, seed))
        return exact(model, X, y, seed, shrink)

    return method


def test_a_row_for_each_cell_with_failures_among_them(capsys):
    def fragile(model, X, y, seed):
        return exact(model, X, y, seed) if seed == 1 else 1 / 0

    references = []
    methods = {"narrow": partial(exact, shrink=0.5), "fragile": fragile, "empty": lambda *_: None}
    table = study(methods, reference=logged(references), seeds=(2, 1), progress=True)
    assert sorted(references) == [(0.5, 0), (1.0, 0)]
    cells = [(model, method, seed) for model in MODELS for method in methods for seed in (2, 1)]
    assert list(zip(table.model, table.method, table.seed, strict=True)) == cells
    direct = compare(exact(MODEL, X, Y, 2, 0.5), exact(MODEL, X, Y, 0), TEST).to_frame()
    assert set(table) == {
        "model",
        "method",
        "error",
        "fit",
        "reference_fit",
        "reference_rhat",
        *direct,
    }
    for column in ("mean_error", "worst_sd_ratio", "noise_floor"):
        assert table[column][0] == direct[column][0]
    assert_allclose(table.sd_ratio[table.method == "narrow"], 0.5, atol=0.05)
    assert table.error[:4].tolist() == [None, None, "ZeroDivisionError: division by zero", None]
    assert table.error[4].endswith("not NoneType.")
    assert (table.error.isna() == (table.seconds > 0)).all()
    assert "Study: 100%" in capsys.readouterr().err


def test_a_failed_reference_fails_only_its_models_rows():
    def reference(model, X, y, seed):
        assert model.likelihood_power < 1, "too cold"
        return exact(model, X, y, seed)

    errors = study({"exact": exact}, reference=reference).error
    assert errors[0] is None
    assert errors[1].startswith("The reference failed. AssertionError: too cold")


def test_an_interrupted_study_resumes(tmp_path):
    calls, references = [], []

    def method(model, X, y, seed):
        calls.append(seed)
        if len(calls) == 3:
            raise KeyboardInterrupt
        if len(calls) == 4:
            raise MemoryError
        return exact(model, X, y, seed)

    options = {"reference": logged(references), "seeds": (1, 2), "n_jobs": 1}
    again = partial(study, {"exact": method}, folder=tmp_path / "new" / "folder", **options)
    with pytest.raises(KeyboardInterrupt):
        again()
    assert again().error.notna().tolist() == [False, False, True, False]
    table = again()
    pd.testing.assert_frame_equal(again(), table)
    assert (calls, len(references)) == ([1, 2, 1, 1, 2, 1], 2)
    times = ["seconds", "reference_seconds"]
    fresh = study({"exact": exact}, seeds=(1, 2))
    pd.testing.assert_frame_equal(table.drop(columns=times), fresh.drop(columns=times))
    next((tmp_path / "new" / "folder").glob("0.5_exact_2_*")).write_bytes(b"cut short")
    assert again().error.isna().all()
    assert calls[6:] == [2]


@pytest.mark.parametrize(
    "change",
    [
        {"models": {"m": replace(MODEL, likelihood_power=0.6)}},
        {"models": {"m": replace(MODEL, likelihood=likelihoods.Normal(2))}},
        {"X": X + 1e-9},
        {"y": Y[::-1]},
        {"X_test": -TEST},
        {"seeds": [1]},
        {"reference": partial(exact, shrink=0.9)},
        {"shrink": 0.9},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_change_reuses_no_stale_row(change, tmp_path):
    def n_fits(shrink=1.0, **options):
        calls = []
        options = {"models": {"m": MODEL}, "folder": tmp_path} | options
        study({"method": logged(calls, shrink)}, **options)
        return len(calls)

    assert [n_fits(), n_fits(), n_fits(**change)] == [1, 0, 1]


def test_methods_run_at_once_unless_they_use_numpyro():
    barrier = threading.Barrier(2, timeout=30)

    def meeting(model, X, y, seed):
        barrier.wait()
        return exact(model, X, y, seed)

    def traced(model, X, y, seed):
        with numpyro.handlers.trace() as trace:
            numpyro.deterministic("f", exact(model, X, y, seed))
            time.sleep(0.1)
        return trace["f"]["value"]

    table = study({"meeting": meeting, "traced": traced}, seeds=[1], n_jobs=2)
    assert table.error.tolist() == [None] * 4
    assert table.mean_error[::2].tolist() == table.mean_error[1::2].tolist()


def test_our_fitters_serve_as_they_are(tmp_path):
    methods = {
        "svi": partial(fit_svi, n_starts=1),
        "short": partial(fit_svi, n_starts=1, n_steps=20),
        "cold": lambda _, X, y, seed: fit_svi(MODELS["α/1"], X, y, n_starts=1, progress=False),
    }
    options = {"models": {"m": MODEL}, "reference": partial(fit_smc, n_particles=256), "X_test": X}
    for _ in range(2):
        with (
            pytest.warns(ConvergenceWarning, match="1 of 3 fits have not converged, by 'short'"),
            pytest.warns(MismatchWarning, match="fits by 'cold'"),
        ):
            table = study(methods, folder=tmp_path, seeds=[3], **options)
        design = np.column_stack([X, np.ones(40)])
        precision = np.eye(4) + 0.5 * design.T @ design
        kl = (np.log(np.diag(precision)).sum() - np.linalg.slogdet(precision)[1]) / 2
        assert abs(table.elbo_gap[0] - kl) < 0.05 + 3 * table.elbo_gap_se[0]
        assert table.mismatch[2] == "α (1 against 0.5)"


def test_finished_references_serve():
    references = {label: exact(model, X, Y, 0) for label, model in MODELS.items()}
    assert study({"exact": exact}, reference=references).mean_error.tolist() == [0, 0]


@pytest.mark.exhaustive
def test_processes_give_what_threads_do(tmp_path):
    methods = {"svi": lambda *args: fit_svi(*args[:3], seed=args[3], n_starts=1, progress=False)}
    options = {"reference": partial(fit_smc, n_particles=256), "X_test": X}
    with joblib.parallel_config(backend="loky", n_jobs=2):
        table = study(methods, folder=tmp_path, **options)
    columns = ["mean_error", "elbo_gap"]
    assert_allclose(table[columns], study(methods, **options)[columns], rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": [MODEL]}, "models must be a dict"),
        ({"methods": {}}, "at least one entry"),
        ({"methods": {"a": "svi"}}, r"methods\['a'\] must be callable"),
        ({"reference": {0.5: None}}, "a fit for each of the labels"),
        ({"seeds": 5}, r"such as range\(5\)"),
        ({"seeds": (1, 1)}, "none twice"),
        ({"X_test": TEST[:, :2]}, r"X_test must have shape \(rows, 3\)"),
        ({"y": Y[1:]}, "40 rows but y"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"folder": __file__}, "Cannot make the folder"),
    ],
)
def test_a_mistake_is_named_before_any_fit(options, message):
    calls = []
    with pytest.raises(ValueError, match=message):
        study(**{"methods": {"a": exact}, "reference": logged(calls)} | options)
    assert not calls

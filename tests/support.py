"""Reference values and small problems that several test files use."""

import contextlib
import io
import itertools
import json
import math
import sys
from functools import cache
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import TraceGraph_ELBO
from scipy import stats

from ssdl_ppl import GaussianSlab, SparseBNN, UniformSlab, likelihoods, sparse_network
from ssdl_ppl.cli import main
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.posterior.context import FitContext
from ssdl_ppl.posterior.reports import EvidenceReport
from ssdl_ppl.posterior.results import SMCPosterior
from ssdl_ppl.posterior.stored_draws import StoredDraws

GOLDEN, FILES = (Path(__file__).parent / name for name in ("golden", "files"))
EQUAL_ONLY_IN_LAW = {
    "check_sample_weight_equivalence_on_dense_data": "It wants the same draws, to seven digits."
}
"""Weights and repeated rows give one posterior, which tests/estimators/test_weights.py checks."""


@cache
def _formulas():
    return json.loads((GOLDEN / "formulas.json").read_text())["formulas"]


def golden(name):
    """Run a test on the `given` inputs and `expected` values of each case of a formula."""
    cases = [(case["inputs"], case["expected"]) for case in _formulas()[name]["cases"]]
    return pytest.mark.parametrize(("given", "expected"), cases)


def tiny_case(letter):
    """A model small enough for its posterior to be known: the model, X, y and the truth."""
    cases = json.loads((GOLDEN / "tiny_posterior.json").read_text())["cases"]
    (case,) = (case for case in cases if case["name"][0] == letter)
    slab = case["slab"]
    model = SparseBNN(
        case["d"],
        case["hidden"],
        case["S"],
        likelihood_power=case["alpha"],
        slab=GaussianSlab(slab["scale"]) if slab["kind"] == "gaussian" else UniformSlab(slab["B"]),
        likelihood=likelihoods.Normal(case["sigma"]),
    )
    return model, np.array(case["x"]), np.array(case["y"]), case


def standardised(values):
    return (values - values.mean(0)) / values.std(0)


def friedman(n_rows, n_features, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, n_features))
    f = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
    return X, f + 10 * X[:, 3] + 5 * X[:, 4] + rng.normal(size=n_rows)


def two_hinges(n_rows, seed):
    """Five coefficients of a ReLU network make this exactly, from three inputs of ten."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 10))
    f = 2 * np.maximum(X[:, 0] - X[:, 1], 0) - 1.5 * np.maximum(X[:, 2], 0)
    return X, f + rng.normal(0, 0.2, n_rows)


def grouped_model(X, y=None, *, group, n_groups):
    """A user's own model: one of four coefficients is active, beside an effect for each group."""
    with numpyro.plate("groups", n_groups):
        effect = numpyro.sample("effect", dist.Normal(0, 2))
    f = sparse_network("net", X, hidden=(), n_active=1) + effect[group]
    numpyro.deterministic("f", f)
    with numpyro.plate("rows", len(X)), numpyro.handlers.scale(scale=0.5):
        numpyro.sample("y", dist.Normal(f, 0.5), obs=y)


def with_draws(model, thetas, X, y, model_kwargs=None, **latents):
    """The posterior that a sampler would give, had it drawn these values."""
    problem = Problem.of(model, X, y, model_kwargs)
    (network,) = (structure := problem.structure()).networks
    draws = {network.site("slab"): thetas, network.site("mask"): (thetas != 0).astype(int)}
    source = StoredDraws(structure, {name: x[None] for name, x in (draws | latents).items()})
    report = EvidenceReport(np.zeros(2))
    return SMCPosterior(FitContext.of(problem).at_fit(X), source, report)


def grouped_data(slope=1.5):
    rng = np.random.default_rng(0)
    X, group = rng.normal(size=(60, 3)), np.arange(60) % 3
    y = slope * X[:, 1] + np.array([-2.0, 0.0, 3.0])[group] + rng.normal(0, 0.5, 60)
    return X, y, {"group": group, "n_groups": 3}


def assert_numpyro_elbo_agrees(posterior, *args, **kwargs):
    def elbo(key):
        loss = TraceGraph_ELBO().loss
        return -loss(key, posterior.params, posterior.model, posterior.guide, *args, **kwargs)

    values = jax.jit(jax.vmap(elbo))(jax.random.split(jax.random.key(0), 8000))
    assert abs(values.mean() + posterior.elbo_credit - posterior.elbo) < 3 * np.hypot(
        stats.sem(values), posterior.elbo_se
    )


def ssdl(*arguments):
    """The exit status, standard output and standard error of a command."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["ssdl", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    return stop.value.code, out.getvalue(), err.getvalue()


def noisy_halfspace(n_rows, n_features, seed):
    """Labels 0 and 1 from the sign of x·truth + N(0, 0.5²), with x ~ N(0, I) and ‖truth‖ = 1."""
    rng = np.random.default_rng(seed)
    X, truth = rng.normal(size=(n_rows, n_features)), np.full(n_features, n_features**-0.5)
    return X, (X @ truth + rng.normal(0, 0.5, n_rows) > 0).astype(int), truth


def exact_shapley(predict, row, background):
    """By the definition, from every coalition of the columns. `predict` maps rows to arrays."""
    n = len(row)
    coalitions = list(itertools.product([False, True], repeat=n))
    predicted = predict(np.vstack([np.where(own, row, background) for own in coalitions]))
    parts = np.split(predicted, len(coalitions))
    worth = {own: part.mean(0) for own, part in zip(coalitions, parts, strict=True)}
    return np.array(
        [
            sum(
                (worth[(*own[:j], True, *own[j + 1 :])] - worth[own]) / math.comb(n - 1, sum(own))
                for own in coalitions
                if not own[j]
            )
            / n
            for j in range(n)
        ]
    )


def mixed_frame(n_rows, seed):
    """Text, a flag, dates, gaps and useless columns. Four columns act, and the noise has sd 0.2."""
    rng = np.random.default_rng(seed)
    soil, days = rng.integers(3, size=n_rows), rng.integers(1500, size=n_rows)
    X = pd.DataFrame(
        {
            "id": np.arange(n_rows),
            "$x_{1$": rng.normal(size=n_rows),
            "<script>": np.array(["=1+1", "clay", "$砂_{$"])[soil],
            "watered": rng.random(n_rows) < 0.5,
            "sown": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "noise": rng.normal(size=n_rows),
            "site": "north",
            "remark": [f"seen by observer number {i}" for i in range(n_rows)],
        }
    )
    is_missing = rng.random(n_rows) < 0.1
    y = np.where(is_missing, 2, X["$x_{1$"]) + np.array([0, 3, 1])[soil] + X["watered"]
    X.loc[is_missing, "$x_{1$"] = np.nan
    return X, (y + np.sin(2 * np.pi * days / 365.25) + rng.normal(0, 0.2, n_rows)).rename("yield")

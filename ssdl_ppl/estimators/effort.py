"""Error against time, for guides and for chains, on the default regressor's own model."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd
from numpy.typing import ArrayLike

from ssdl_ppl._runtime.own_warnings import held_back
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.analysis.comparison import compare_draws
from ssdl_ppl.analysis.function_draws import FunctionDraws
from ssdl_ppl.errors import ConvergenceWarning, InputError
from ssdl_ppl.estimators.defaults import model_for
from ssdl_ppl.estimators.regressor import SparseBNNRegressor
from ssdl_ppl.estimators.rows import prepared_rows
from ssdl_ppl.estimators.tasks import regression_task
from ssdl_ppl.mcmc.many_chains import fit_many_chains
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.row_arguments import NO_ARGUMENTS
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.svi.fit import fit_svi, with_expected_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHAIN_COUNTS = (1, 4, 16)
_REFERENCE_CHAINS, _REFERENCE_LENGTH = 32, 4
"""Twice the most chains that are compared with it, each so many times as long."""
_N_DRAWS, _MOST_ROWS = 2000, 500
"""Of f, for each fit. Their noise is far below any fit's error."""
_UNREACHABLE = 1e-6
"""A precision at which every chain that is allowed is run."""


def error_against_time(
    estimator: SparseBNNRegressor, X: TableLike, y: ArrayLike, seed: int = 0
) -> pd.DataFrame:
    """A row for each fit, against many longer chains, whose diagnostics are in its `attrs`."""
    params = estimator.get_params(deep=False)
    task = regression_task(prepared_rows(X, y, None, NO_ARGUMENTS, params), params)
    rows, n_steps = task.rows, estimator.n_steps
    model = model_for(rows.inputs, rows.codes, rows.given, task.likelihood, params)
    if model.active_share is None:
        raise InputError("This comparison is of the default's prior. Leave out n_active.")
    problem = Problem.observed(model, rows.inputs.standardised(rows.codes), rows.y, None)
    shown, data = problem.X[:: -(-problem.n_rows // _MOST_ROWS)], (problem.X, problem.targets)

    def chains(count: int, length: int = 1, own_seed: int = seed) -> Posterior:
        n_draws = max(length * n_steps // 45, 4)  # With a length of 1, as the default has at most.
        effort = n_steps, count, _UNREACHABLE, own_seed
        return fit_many_chains(problem, *effort, None, False, n_draws=n_draws)

    def draws_of(fit: Posterior) -> FunctionDraws:
        f = fit.sample_outputs(shown, _N_DRAWS).reshape(1, _N_DRAWS, len(shown), -1)
        return FunctionDraws(
            f[..., :1], fit.label, "none", inclusion=fit.feature_inclusion, verdict=""
        )

    options: dict[str, Any] = {"n_steps": n_steps, "seed": seed, "progress": False}
    guides = partial(fit_svi, with_expected_count(problem)[0].model, *data, **options)
    methods: dict[str, Callable[[], Posterior]] = {
        "one guide": partial(guides, n_starts=1),
        "mixture of 4": partial(guides, n_components=4),
        "best guide": partial(fit_svi, model, *data, quality="best", n_components=4, **options),
        **{f"{count} chain{'s' * (count > 1)}": partial(chains, count) for count in _CHAIN_COUNTS},
    }
    found = []
    with (
        progress_bar("Comparing", 2 + len(methods), show=estimator.verbose) as advance,
        held_back(ConvergenceWarning),
    ):
        # These two also compile nearly all that the others need.
        reference = chains(_REFERENCE_CHAINS, _REFERENCE_LENGTH, seed + 1)
        guides(n_starts=1, n_steps=10)
        exact = draws_of(reference)
        advance(2)
        for name, method in methods.items():
            started, fit = time.perf_counter(), method()
            row = {"method": name, "seconds": time.perf_counter() - started}
            result = compare_draws(draws_of(fit), exact, shown)
            measures = "mean_error", "sd_ratio", "worst_sd_ratio", "inclusion_error"
            found.append(row | {measure: getattr(result, measure) for measure in measures})
            advance(1)
    table = pd.DataFrame(found)
    table.attrs["reference"] = str(reference.report)
    return table


def plot_error_against_time(table: pd.DataFrame) -> "Figure":
    import matplotlib.pyplot as plt

    titles = {
        "mean_error": "Error of the mean, in posterior sds",
        "sd_ratio": "Median ratio of the sds",
        "inclusion_error": "Largest error of an inclusion",
    }
    figure, panels = plt.subplots(1, 3, figsize=(11, 3.8), sharex=True, layout="constrained")
    for axes, (measure, title) in zip(panels, titles.items(), strict=True):
        for row in table.itertuples():
            marker = "o" if "chain" in row.method else "s"
            axes.plot(row.seconds, getattr(row, measure), marker, markersize=8, label=row.method)
        axes.axhline(float(measure == "sd_ratio"), color="0.5", linewidth=1)
        axes.set(title=title, xlabel="seconds", xscale="log")
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter=plt.NullFormatter())
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False
    )
    return figure

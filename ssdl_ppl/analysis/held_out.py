"""How well a posterior predicts rows that it has not seen."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.quantities import SEED_ENTRY, replicate_of

SCORES = ("rmse", "log_density", "coverage")
_N_DRAWS = 2000
"""The noise of so many replicates adds a fortieth of a percent to the RMSE."""


def held_out_scores(
    posterior: Posterior, X: TableLike, y: ArrayLike, model_kwargs: Mapping[str, object] | None
) -> dict[str, float]:
    """`coverage` is of central 95% intervals. A loss gives no law of y, and so no scores."""
    if not posterior.structure.has_density:
        return {}
    problem, rng = posterior.problem(X, y, model_kwargs), np.random.default_rng(0)
    sites = posterior.source.draw(rng, _N_DRAWS) | {SEED_ENTRY: rng.integers(2**31, size=_N_DRAWS)}
    replicates, truth = posterior.source.evaluate(replicate_of, problem, sites), problem.targets
    lower, upper = np.quantile(replicates, (0.025, 0.975), axis=0)
    return {
        "rmse": float(np.sqrt(np.mean((replicates.mean(0) - truth) ** 2))),
        "log_density": float(
            posterior.log_predictive_density(X, y, model_kwargs=model_kwargs).mean()
        ),
        "coverage": float(np.mean((lower <= truth) & (truth <= upper))),
    }

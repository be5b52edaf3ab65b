"""A table of results that survives an interrupted run."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from ssdl_ppl.io.storage import replacing


def resumed(path: Path, jobs: list[dict], measure: Callable[..., dict]) -> pd.DataFrame:
    """A row for each job, with `measure(**job)` and its seconds. Those in `path` are reused."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    wanted = []
    for job in jobs:
        row = next((row for row in rows if job.items() <= row.items()), None)
        if row is None:
            started = time.perf_counter()
            found = measure(**job)
            rows.append(row := job | {"seconds": time.perf_counter() - started} | found)
            shown = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in row.items())
            print(*shown, file=sys.stderr, flush=True)
            with replacing(path) as temporary:
                pd.DataFrame(rows).to_csv(temporary, index=False)
        wanted.append(row)
    return pd.DataFrame(wanted)


def sampling_facts(estimator) -> dict:
    """How many chains a default fit ran, and how precise it says that it is."""
    return {
        "n_chains": len(estimator.posteriors_),
        "max_rhat": estimator.diagnostics_.max_rhat,
        "monte_carlo_error": estimator.diagnostics_.monte_carlo_error,
        "inclusion_error": estimator.feature_inclusion_se_.max(),
    }

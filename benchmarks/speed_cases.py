"""One measurement for speed.py, printed as JSON: speed_cases.py DATA_FOLDER CASE ARGUMENT..."""

import gc
import importlib
import json
import resource
import sys
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import psutil
from peers import peer_scores
from problems import load_split
from sklearn.neural_network import MLPRegressor

from ssdl_ppl import SparseBNN, SparseBNNRegressor, fit_svi

FOLDER = Path(sys.argv[1])


def timed(function, *arguments, **options):
    started = time.perf_counter()
    result = function(*arguments, **options)
    return result, {"seconds": time.perf_counter() - started}


def sparse_table(n_rows, n_features, seed=0):
    """The function of `bai`: five inputs matter, two of them only through their product."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (int(n_rows), int(n_features)))
    f = 7 * X[:, 1] / (1 + X[:, 0] ** 2) + 5 * np.sin(X[:, 2] * X[:, 3]) + 2 * X[:, 4]
    return X, f + rng.normal(size=len(X))


def scores(estimator, X, y):
    return {
        "rmse": np.sqrt(np.mean((estimator.predict(X) - y) ** 2)),
        "log_density": estimator.log_predictive_density(X, y).mean(),
    }


def found(inclusion):
    return {"least_true": inclusion[:5].min(), "most_false": inclusion[5:].max()}


def peer(method, name):
    if package := {"bart": "bartz.BART", "bde": "bde"}.get(method):
        importlib.import_module(package)
    result, row = timed(peer_scores, method, *load_split(FOLDER, name, 0), 0)
    return row | {key: result[key] for key in ("rmse", "log_density")}


def default(name, **settings):
    X, y, *test = load_split(FOLDER, name, 0)
    estimator = SparseBNNRegressor(random_state=0, **settings)
    # The peers' times include their predictions.
    result, row = timed(lambda: scores(estimator.fit(X, y), *test))
    return row | result


def single(name):
    return default(name, hidden=(32, 32), n_active=150, n_members=1)


def scale(n_rows, n_features):
    estimator, row = timed(
        SparseBNNRegressor(random_state=0).fit, *sparse_table(n_rows, n_features)
    )
    test = sparse_table(2000, n_features, seed=1)
    return row | scores(estimator, *test) | found(estimator.feature_inclusion_)


def wide():
    """T = 1,002,871 and S = 5,000."""
    (X, y), (new_X, new_y) = sparse_table(5000, 20), sparse_table(2000, 20, seed=1)
    model = SparseBNN(20, (990, 990), 5000, likelihood_power=0.99)
    posterior, row = timed(fit_svi, model, X / X.std(), y / y.std(), n_steps=2000, progress=False)
    mean = y.std() * posterior.sample_outputs(new_X / X.std(), 20).mean(0)
    row |= {"elbo": posterior.elbo, "elbo_se": posterior.elbo_se, "T": model.n_coefficients}
    return row | {"rmse": np.sqrt(np.mean((mean - new_y) ** 2))}


def intervals(n_rows):
    estimator = SparseBNNRegressor(random_state=0).fit(*sparse_table(2000, 20))
    X, y = sparse_table(n_rows, 20, seed=1)
    bounds, row = timed(estimator.predict_interval, X)
    return row | {"coverage95": np.mean((bounds[:, 0] < y) & (y < bounds[:, 1]))}


def points(method):
    """Seconds per network on a million rows: the best of three."""
    X, y = sparse_table(2000, 20)
    if method == "mlp":
        model, n_networks = MLPRegressor(hidden_layer_sizes=(16, 16), random_state=0).fit(X, y), 1
    else:
        model = SparseBNNRegressor(random_state=0).fit(X, y).to_sparse()
        n_networks = len(model.networks)
    X = sparse_table(1_000_000, 20, seed=1)[0]
    return {"seconds": min(timed(model.predict, X)[1]["seconds"] for _ in range(3)) / n_networks}


def repeat(n_fits):
    """Default fits to new tables of one shape."""
    compiled, sizes, seconds = [], [], []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(len(sizes))

    jax.monitoring.register_event_duration_secs_listener(listen)
    for seed in range(int(n_fits)):
        X, y = sparse_table(300, 10, seed)
        estimator, row = timed(SparseBNNRegressor(random_state=seed).fit, X, y)
        estimator.predict_interval(X)
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss / 1e6)
        seconds.append(row["seconds"])
    return {
        "seconds": np.median(seconds),
        "later_compilations": np.count_nonzero(compiled),
        "mb_since_fifth": sizes[-1] - sizes[4],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    row = globals()[sys.argv[2]](*sys.argv[3:])
    unit = 1 if sys.platform == "darwin" else 1024
    row["gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    row = {name: round(float(value), 3) for name, value in row.items()}
    print(json.dumps(row | {"device": jax.devices()[0].device_kind}))

"""Counts, censored times and ordered classes, beside the regressions that are usual for them.

python benchmarks/outcomes.py DATA [--problems NAME ...] [--folds 0 1 2 3]

DATA has the folders everyday/outcomes and everyday/classification. Fold k holds out every fourth
row from row k. The peers need statsmodels and lifelines.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import mean_poisson_deviance

from ssdl_ppl import SparseBNNClassifier, SparseBNNRegressor, SparseBNNSurvival

SETTINGS = {"random_state": 0, "verbose": False}


def read(folder, name):
    return pd.read_csv(folder / "everyday" / f"{name}.csv", keep_default_na=False, na_values=[""])


def indicators(X, *, constant=True):
    design = pd.get_dummies(X, drop_first=True).astype(float)
    design = (design - design.mean()) / design.std()
    return design.assign(constant=1.0) if constant else design


def split(n_rows, fold):
    is_test = np.arange(n_rows) % 4 == fold
    return ~is_test, is_test


def car_claims(folder, fold):
    import statsmodels.api as sm

    X = read(folder, "outcomes/car_claims")
    y, exposure = X.pop("numclaims"), X.pop("exposure")
    (train, test), design = split(len(X), fold), indicators(X)
    fit = SparseBNNRegressor(**SETTINGS).fit(X[train], y[train], exposure=exposure[train])
    mean = fit.predict(X[test], exposure=exposure[test])
    glm = sm.GLM(y[train], design[train], sm.families.Poisson(), exposure=exposure[train]).fit()
    peer = glm.predict(design[test], exposure=exposure[test])
    return {
        "deviance": mean_poisson_deviance(y[test], mean),
        "deviance, Poisson GLM": mean_poisson_deviance(y[test], peer),
        "total over the GLM's": mean.sum() / peer.sum(),
        "doubled exposure": np.max(fit.predict(X[test], exposure=2 * exposure[test]) / mean),
    }


def doctor_visits(folder, fold):
    import statsmodels.api as sm

    X = read(folder, "outcomes/doctor_visits")
    y = X.pop("visits")
    (train, test), design = split(len(X), fold), indicators(X)
    fit = SparseBNNRegressor(**SETTINGS).fit(X[train], y[train])
    peer = sm.NegativeBinomial(y[train], design[train]).fit(maxiter=500, disp=False)
    size = 1 / peer.params["alpha"]
    law = stats.nbinom(size, size / (size + peer.predict(design[test])))
    return {
        "log density": fit.log_predictive_density(X[test], y[test]).mean(),
        "log density, negative binomial regression": law.logpmf(y[test]).mean(),
        "above the 95% interval": np.mean(y[test] > fit.predict_interval(X[test])[:, 1]),
    }


def breast_survival(folder, fold):
    import lifelines

    X = read(folder, "outcomes/breast_survival")
    y = pd.DataFrame({"event": X.pop("status"), "time": X.pop("rfstime")})
    (train, test), table = split(len(X), fold), indicators(X, constant=False).join(y)
    fit = SparseBNNSurvival(**SETTINGS).fit(X[train], y[train])
    cox = lifelines.CoxPHFitter().fit(table[train], "time", "event")
    scores = {
        "concordance": fit.score(X[test], y[test]),
        "concordance, Cox": cox.score(table[test], "concordance_index"),
        "log density": fit.log_predictive_density(X[test], y[test]).mean(),
    }
    for name in ("Weibull", "LogNormal", "LogLogistic"):
        peer = getattr(lifelines, f"{name}AFTFitter")().fit(table[train], "time", "event")
        scores[f"log density, {name}"] = peer.score(table[test])
    return scores


def simulated_survival(folder, fold):
    """Weibull times with a curved effect. Half are censored, by independent times of their law."""
    rng = np.random.default_rng(fold)
    X = rng.normal(size=(2000, 5))
    median = 100 * np.exp(0.6 * X[:, 0] + 0.5 * np.sin(2 * X[:, 1]))
    times = median * rng.weibull(1.5, len(X)) / np.log(2) ** (1 / 1.5)
    ends, (train, test) = rng.permutation(times), split(len(X), fold)
    y = pd.DataFrame({"event": times <= ends, "time": np.minimum(times, ends)})
    fit = SparseBNNSurvival(**SETTINGS).fit(X[train], y[train])
    return {
        "censored": 1 - y["event"].mean(),
        "median over the true one": stats.gmean(fit.predict(X[test]) / median[test]),
    }


def job_length(folder, fold):
    X, levels = read(folder, "classification/job_length"), ["VF", "F", "M", "L"]
    y = X.pop("target")
    ordered, (train, test) = y.astype(pd.CategoricalDtype(levels, True)), split(len(X), fold)
    is_at_most = ordered[test].cat.codes.to_numpy()[:, None] <= np.arange(len(levels) - 1)
    scores = {}
    for name, target in (("ordered", ordered), ("unordered", y)):
        fit = SparseBNNClassifier(**SETTINGS).fit(X[train], target[train])
        chances = pd.DataFrame(fit.predict_proba(X[test]), columns=fit.classes_)[levels]
        errors = chances.to_numpy().cumsum(1)[:, :-1] - is_at_most
        scores[f"ranked probability score, {name}"] = np.mean(errors**2)
    return scores


PROBLEMS = {
    problem.__name__: problem
    for problem in (car_claims, doctor_visits, breast_survival, simulated_survival, job_length)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--folds", nargs="+", type=int, default=range(4))
    options = parser.parse_args()
    for name in options.problems:
        scores = {}
        for fold in options.folds:
            started = time.process_time()
            scores[fold] = PROBLEMS[name](options.data, fold)
            scores[fold]["CPU seconds"] = time.process_time() - started
        table = pd.DataFrame(scores).rename_axis(columns=name)
        print(table.assign(mean=table.mean(axis=1)).round(4).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()

"""Whether groups, contrasts, interactions and monotone columns give the right answers.

    python benchmarks/questions.py OUT_FOLDER [--only schools studies ...] [--runs N]

Every table is simulated, but for Grunfeld's, which comes with statsmodels.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from results import resumed
from scipy.special import expit

from ssdl_ppl import SparseBNNRegressor

SCHOOL_SD = 0.7


def covers(bounds, truth):
    return np.mean((bounds[:, 0] <= truth) & (truth <= bounds[:, 1]))


def schools(seed):
    """40 schools of 20 pupils. Two of four pupils' columns act, and none of six schools' do."""
    rng = np.random.default_rng(seed)
    traits, effects = rng.normal(size=(1040, 6)), rng.normal(0, SCHOOL_SD, 1040)

    def pupils(school):
        own = rng.normal(size=(len(school), 4))
        y = own[:, 0] + np.sin(1.5 * own[:, 1]) + effects[school] + rng.normal(size=len(school))
        return np.c_[own, traits[school]], y, school

    fit = SparseBNNRegressor(random_state=seed).fit(*pupils(np.repeat(range(40), 20)))
    row = {"idle_inclusion": fit.feature_inclusion_[4:].mean()}
    for name, school in (("known", np.repeat(range(40), 25)), ("new", np.arange(40, 1040))):
        X, y, _ = pupils(school)
        row[f"{name}_cover90"] = covers(fit.predict_interval(X, 0.9, groups=school), y)
    return row | {"holds_sd": covers(fit.group_sd_[["lower", "upper"]].to_numpy(), SCHOOL_SD)}


def firms(seed):
    """Investment on a firm's value and capital, all as logarithms, against statsmodels."""
    import statsmodels.api as sm

    table = sm.datasets.grunfeld.load_pandas().data
    X, y, firm = np.log(table[["value", "capital"]]), np.log(table["invest"]), table["firm"]
    usual = sm.MixedLM(y, sm.add_constant(X), firm).fit().cov_re.iloc[0, 0] ** 0.5
    fits = (SparseBNNRegressor(hidden, random_state=seed) for hidden in ("auto", ()))
    network, linear = (fit.fit(X, y, firm).group_sd_["estimate"].item() for fit in fits)
    return {"sd": network, "linear_sd": linear, "mixedlm_sd": usual}


def many_groups(seed):
    """20,000 rows, of 5,000 groups or of none."""
    rng = np.random.default_rng(seed)
    X, group = rng.normal(size=(20_000, 10)), rng.integers(5000, size=20_000)
    y = (
        X[:, 0] * X[:, 1]
        + np.abs(X[:, 2])
        + rng.normal(0, 0.5, 5000)[group]
        + rng.normal(size=20_000)
    )
    row = {}
    for name, groups in (("seconds_with", group), ("seconds_without", None)):
        started = time.perf_counter()
        SparseBNNRegressor(random_state=seed).fit(X, y, groups)
        row[name] = time.perf_counter() - started
    return row


def study(seed, n_rows=500, difference=0.0):
    """The treatment is the first column. It is likelier where the target would be high anyway."""
    rng = np.random.default_rng(seed)
    X = np.c_[rng.random(n_rows) < 0.5, rng.normal(size=(n_rows, 18))]
    faint = X[:, 4:9] @ np.full(5, 0.15)
    prognosis = X[:, 1] + np.sin(1.5 * X[:, 2]) + 0.5 * (np.abs(X[:, 3]) - 0.8) + faint
    treated = rng.random(n_rows) < expit(prognosis + 1.5 * faint)
    effects = 0.5 + difference * (X[:, 0] - X[:, 0].mean())
    return np.c_[treated, X], prognosis + effects * treated + rng.normal(size=n_rows)


def studies(seed):
    X, y = study(seed)
    fit = SparseBNNRegressor(always_include=[0], random_state=seed).fit(X, y)
    found = fit.contrast(X, 0, 0, 1, level=0.9)
    error = found["estimate"].item() - 0.5
    holds = covers(found[["lower", "upper"]].to_numpy(), 0.5)
    return {"error": error, "squared_error": error**2, "holds_effect": holds}


def bart_studies(seed):
    from peers import bart

    X, y = study(seed)
    both = np.vstack([np.c_[np.full(len(X), t), X[:, 1:]] for t in (0, 1)])
    error = np.diff(bart(X, y, both, seed)[0].mean(0).reshape(2, -1).mean(1)).item() - 0.5
    return {"error": error, "squared_error": error**2}


def subgroups(seed):
    """2,000 rows, in which the effect differs by 0.5 between the second column's two values."""
    X, y = study(seed, 2000, 0.5)
    fit = SparseBNNRegressor(always_include=[0], random_state=seed).fit(X, y)
    return {"difference": fit.contrast(X, 0, 0, 1, by=1)["estimate"].iloc[-1]}


def interactions(seed):
    """Friedman's function of 500 rows and ten columns, and the same made additive."""
    rng = np.random.default_rng(seed)
    X, noise = rng.random((500, 10)), rng.normal(size=500)
    rest = 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4] + noise
    joint, additive = (
        SparseBNNRegressor(random_state=seed).fit(X, rest + y).interactions()
        for y in (10 * np.sin(np.pi * X[:, 0] * X[:, 1]), 5 * np.sin(np.pi * X[:, :2]).sum(1))
    )
    return {
        "is_first": tuple(joint.iloc[0, :2]) == ("x0", "x1"),
        "first_share": joint["share"][0],
        "second_share": joint["share"][1],
        "additive_share": additive["share"][0],
    }


MONOTONE = {
    "step": lambda X: np.tanh(2 * X[:, 0]) - 0.3 * X[:, 1],
    "joint": lambda X: np.tanh(2 * X[:, 0]) - np.logaddexp(X[:, 1] + X[:, 2], 0) / 2,
    "lines": lambda X: 0.5 * X[:, 0] - 0.3 * X[:, 1] + np.sin(X[:, 2]),
    "convex": lambda X: np.exp(X[:, 0]) / 3 - np.log(X[:, 1] + 2.1) / 2,
}


def monotone(seed):
    """60 rows of five columns. Each truth rises in the first, and falls in the second."""
    rng, row = np.random.default_rng([1, seed]), {}
    X, noise = rng.uniform(-2, 2, (2060, 5)), rng.normal(0, 0.5, 60)
    for shape, truth in MONOTONE.items():
        for name, signs in (("with", [1, -1, 0, 0, 0]), ("without", None)):
            fit = SparseBNNRegressor(monotonic_cst=signs, random_state=seed)
            errors = fit.fit(X[:60], truth(X[:60]) + noise).predict(X[60:]) - truth(X[60:])
            row[f"{shape}_{name}"] = np.sqrt(np.mean(errors**2))
    return row


RUNS = {
    schools: 20,
    firms: 1,
    many_groups: 1,
    studies: 50,
    bart_studies: 50,
    subgroups: 10,
    interactions: 3,
    monotone: 10,
}


def main() -> None:
    parts = {part.__name__: part for part in RUNS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.only:
        jobs = [{"seed": seed} for seed in range(options.runs or RUNS[parts[name]])]
        table: pd.DataFrame = resumed(options.out / f"{name}.csv", jobs, parts[name])
        print(name, table.iloc[:, 1:].astype(float).agg(["mean", "min", "max"]).T, sep="\n")


if __name__ == "__main__":
    main()

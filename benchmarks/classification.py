"""Test errors of the classifiers and their peers, certificates, and bounds against iterations.

python benchmarks/classification.py DATA_FOLDER OUT_FOLDER [--sets pima] [--methods hinge svm]

Finished fits are kept in OUT_FOLDER/classification.csv, so an interrupted run resumes.
"""

import argparse
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from problems import load_split
from results import resumed
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from ssdl_ppl import GibbsClassifier, SparseBNNClassifier, certify
from ssdl_ppl.estimators.scores import classification_scores

SETS = ["pima", "german_credit", "dna", "spect", "spectf", "glass"]
SETS += ["indian_liver", "breast_cancer", "adult"]
MOST_ROWS_FOR_SLOW_METHODS = 10_000


def svm(random_state: int):
    search = GridSearchCV(SVC(), {"C": [0.3, 1, 3, 10]}, cv=3)
    return make_pipeline(StandardScaler(), search)


def logistic(random_state: int):
    return make_pipeline(StandardScaler(), LogisticRegressionCV(scoring="neg_log_loss"))


METHODS = {
    "hinge": partial(GibbsClassifier, "hinge"),
    "zero_one": partial(GibbsClassifier, "zero_one"),
    "smc": partial(GibbsClassifier, "zero_one", "smc"),
    "svm": svm,
    "logistic": logistic,
    "majority": DummyClassifier,
    "sparse": SparseBNNClassifier,
}
CERTIFIED = {
    "hinge_certificate": partial(GibbsClassifier, "hinge"),
    "sparse_certificate": partial(SparseBNNClassifier, hidden=(16,), n_members=1),
}


def measure(folder: Path, name: str, split: int, method: str) -> dict:
    X, y, X_test, y_test = load_split(folder, name, split)
    if method in ("smc", "svm") and len(y) > MOST_ROWS_FOR_SLOW_METHODS:
        return {}
    if method in METHODS:
        return classification_scores(METHODS[method](random_state=split).fit(X, y), X_test, y_test)
    certificate = certify(CERTIFIED[method](), X, y)
    scores = classification_scores(certificate.estimator, X_test, y_test)
    return scores | {"bound": certificate.bound, "kl": certificate.kl}


def plot_bounds(folder: Path, out: Path) -> None:
    figure, panels = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for name, axes in zip(("pima", "adult"), panels, strict=True):
        X, y = load_split(folder, name, 0)[:2]
        for solver in ("projected", "stochastic", "lbfgs"):
            fit = GibbsClassifier("hinge", "vb", "isotropic", "theory", "theory", 0, solver=solver)
            bounds = fit.fit(X, y).bound_history_
            last = len(bounds) - 1 if solver == "lbfgs" else fit.n_steps
            axes.plot(np.linspace(0, last, len(bounds)), bounds, label=solver)
        axes.set_xscale("symlog", linthresh=10)
        axes.set(title=name, xlabel="iteration", ylabel="empirical bound", xlim=(0, None))
    panels[1].legend(title="Solver", frameon=False)
    figure.savefig(out / "bounds.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--methods", nargs="+", default=[*METHODS, *CERTIFIED])
    parser.add_argument("--splits", nargs="+", type=int, default=range(5))
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    jobs = [
        {"name": name, "split": split, "method": method}
        for name, split, method in product(options.sets, options.splits, options.methods)
        # One split serves for SMC, for a certificate, and for adult's 15,060 test rows.
        if split == 0 or (method in METHODS and method != "smc" and name != "adult")
    ]
    table = resumed(options.out / "classification.csv", jobs, partial(measure, options.folder))
    is_fit = table["method"].isin(METHODS)
    for title, rows, column in (
        ("Error, mean over splits", table[is_fit], "error"),
        ("Error, split 0", table[table["split"] == 0], "error"),
        ("Log loss", table[table["method"].isin(["sparse", "logistic"])], "log_loss"),
        ("Certificates", table[~is_fit], "bound"),
    ):
        if len(rows) and column in rows:
            summary = rows.pivot_table(column, "name", "method", sort=False)
            print(f"\n{title}\n{summary.round(4).to_string()}")
    if {"pima", "adult"} <= set(options.sets) and "hinge" in options.methods:
        plot_bounds(options.folder, options.out)


if __name__ == "__main__":
    main()

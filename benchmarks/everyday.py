"""The defaults on tables with categories, gaps and skew, beside CatBoost and a linear model.

python benchmarks/everyday.py DATA_FOLDER OUT_FOLDER [--tables ames] [--folds 0] [--methods ssdl]

The folder holds regression/NAME.csv and classification/NAME.csv, each with a column `target`. Fold
k tests on every fourth row from row k. CatBoost needs the extra: pip install ".[peers]". Finished
fits are kept in OUT_FOLDER/everyday.csv, so an interrupted run resumes.
"""

import argparse
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from problems import load_fold
from results import resumed, sampling_facts
from scipy.stats import gmean
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from ssdl_ppl import SparseBNNClassifier, SparseBNNRegressor
from ssdl_ppl.estimators.scores import regression_scores


def ssdl(is_regression: bool, text: list[str]):
    return (SparseBNNRegressor if is_regression else SparseBNNClassifier)(random_state=0)


def linear(is_regression: bool, text: list[str]):
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    logistic = LogisticRegressionCV(scoring="neg_log_loss", max_iter=500)
    return make_pipeline(
        make_column_transformer((levels, text), remainder=numbers),
        RidgeCV(np.logspace(-4, 4, 33)) if is_regression else logistic,
    )


def catboost(is_regression: bool, text: list[str]):
    from catboost import CatBoostClassifier, CatBoostRegressor

    trees = CatBoostRegressor if is_regression else CatBoostClassifier
    return make_pipeline(
        FunctionTransformer(lambda X: X.fillna(dict.fromkeys(text, ""))),
        trees(cat_features=text, one_hot_max_size=64, verbose=False, allow_writing_files=False),
    )


METHODS = {method.__name__: method for method in (linear, catboost, ssdl)}


def measure(paths: dict[str, Path], name: str, fold: int, method: str) -> dict:
    X, y, is_test = load_fold(paths[name], fold)
    is_regression = paths[name].parent.name == "regression"
    model = METHODS[method](is_regression, list(X.select_dtypes(exclude=["number", "bool"])))
    model.fit(X[~is_test], y[~is_test])
    X, y = X[is_test], y[is_test]
    facts = sampling_facts(model) if method == "ssdl" else {}
    if not is_regression:
        return facts | {"loss": log_loss(y, model.predict_proba(X), labels=model.classes_)}
    if method != "ssdl":
        return {"loss": root_mean_squared_error(y, model.predict(X))}
    scores = regression_scores(model, X, y)
    return {"loss": scores.pop("rmse"), "law": type(model.likelihood_).__name__} | scores | facts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--folds", nargs="+", type=int, default=range(4))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tasks = (options.folder / task for task in ("regression", "classification"))
    paths = {path.stem: path for task in tasks for path in sorted(task.glob("*.csv"))}
    cases = product(options.folds, options.tables or paths, options.methods)
    jobs = [{"name": name, "fold": fold, "method": method} for fold, name, method in cases]
    rows = resumed(options.out / "everyday.csv", jobs, partial(measure, paths))
    table = rows.pivot_table("loss", "name", "method", sort=False)
    if "ssdl" in table and table.shape[1] > 1:
        table["ratio"] = table["ssdl"] / table.drop(columns="ssdl").min(axis=1)
        print(f"Geometric mean of the ratios: {gmean(table['ratio']):.3f}")
    if "coverage95" in rows:
        table["coverage95"] = rows.groupby("name")["coverage95"].mean()
    print(table.to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    main()

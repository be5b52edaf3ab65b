"""How right and how quick `explain` and `partial_dependence` are, against `predict` alone.

python benchmarks/explanations.py DATA_FOLDER OUT_FOLDER [--tables ames churn] [--folds 0]

The folder and the folds are those of everyday.py. Fits are kept in OUT_FOLDER as NAME_foldK.ssdl,
and results in explanations.csv, so an interrupted run resumes. Times are CPU seconds.
"""

import argparse
import time
import warnings
from functools import partial
from itertools import permutations, product
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from results import resumed

import ssdl_ppl
from ssdl_ppl.explain import shapley


def timed(call, *arguments, **options):
    started = time.process_time()
    return call(*arguments, **options), time.process_time() - started


def predicted(model, X: pd.DataFrame) -> np.ndarray:
    return model.predict_proba(X)[:, 1] if hasattr(model, "classes_") else model.predict(X)


def explained(model, X: pd.DataFrame) -> np.ndarray:
    if not hasattr(model, "classes_"):
        return model.predict(X)
    return np.diff(np.log(model.predict_proba(X)))[:, 0]


def dependence(model, X: pd.DataFrame, columns: list[str]) -> dict:
    """At three points of each curve, the distance from the mean prediction, in band widths."""
    misses, own_seconds, plain_seconds = [], [], []
    for column in columns:
        table, seconds = timed(model.partial_dependence, X, column)
        table = table[table["label"] == model.classes_[1]] if "label" in table else table
        own_seconds.append(seconds / len(table))
        for _, point in table.iloc[[0, len(table) // 2, -1]].iterrows():
            twins = {name: point[f"with {name}"] for name in table.attrs["twins"]}
            values, seconds = timed(predicted, model, X.assign(**{column: point["value"]}, **twins))
            misses.append(abs(values.mean() - point["mean"]) / (point["upper"] - point["lower"]))
            plain_seconds.append(seconds)
    return {
        "dependence_miss": max(misses),
        "point_seconds": np.mean(own_seconds),
        "point_seconds_by_predict": np.mean(plain_seconds),
    }


def five_column_miss(model, row: pd.DataFrame, others: pd.DataFrame, columns: list[str]) -> float:
    """The background differs from the row in five columns, whose 120 orders give the truth."""
    others = others.assign(**row.drop(columns=columns).iloc[0])
    worth = {}
    for has in product([False, True], repeat=5):
        own = [column for column, is_in in zip(columns, has, strict=True) if is_in]
        worth[frozenset(own)] = explained(model, others.assign(**row[own].iloc[0])).mean()
    exact = pd.Series(0.0, row.columns)
    for order, place in product(permutations(columns), range(5)):
        gain = worth[frozenset(order[: place + 1])] - worth[frozenset(order[:place])]
        exact[order[place]] += gain / 120
    return np.abs(model.explain(row, others).values[0] - exact).max() / exact.abs().max()


def contributions(model, X: pd.DataFrame) -> dict:
    """Of three rows. The reference for their random orders has ten times as many."""
    many = X.iloc[np.arange(5000) % len(X)]
    model.explain(X[:1]), predicted(model, many[:200])  # Both compile.
    rows, seconds = zip(*(timed(model.explain, X[i : i + 1]) for i in range(3)), strict=True)
    values = np.vstack([row.values for row in rows])
    totals = values.sum(1) + rows[0].base_values
    with mock.patch.object(shapley, "_N_ORDERS", 10 * shapley._N_ORDERS):
        reference = model.explain(X[:3])
    largest = np.argsort(-np.abs(reference.values))[:, :10]
    errors, widths = (
        np.take_along_axis(own, largest, 1)
        for own in (np.abs(values - reference.values), reference.upper - reference.lower)
    )
    return {
        "sum_miss": np.abs(totals / explained(model, X[:3]) - 1).max(),
        "median_order_error": np.median(errors / widths),
        "largest_order_error": (errors / widths).max(),
        "row_seconds": max(seconds),
        "predict_5000_seconds": timed(predicted, model, many)[1],
    }


def measure(folder: Path, out: Path, name: str, fold: int) -> dict:
    (path,) = folder.glob(f"*/{name}.csv")
    X = pd.read_csv(path, keep_default_na=False, na_values=[""])
    y, is_test = X.pop("target"), np.arange(len(X)) % 4 == fold
    if not (saved := out / f"{name}_fold{fold}.ssdl").exists():
        is_regression = path.parent.name == "regression"
        kind = ssdl_ppl.SparseBNNRegressor if is_regression else ssdl_ppl.SparseBNNClassifier
        kind(random_state=0).fit(X[~is_test], y[~is_test]).save(saved)
    model, test = ssdl_ppl.load(saved).set_params(n_jobs=1), X[is_test]
    columns = model.summary().index[:5].tolist()
    exact = {"five_column_miss": five_column_miss(model, test[:1], test[1:21], columns)}
    return dependence(model, X[~is_test], columns) | exact | contributions(model, test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tables", nargs="+", default=["ames", "churn"])
    parser.add_argument("--folds", nargs="+", type=int, default=range(4))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    jobs = [{"name": name, "fold": fold} for fold, name in product(options.folds, options.tables)]
    job = partial(measure, options.folder, options.out)
    rows = resumed(options.out / "explanations.csv", jobs, job).drop(columns=["fold", "seconds"])
    print("The largest over the folds:")
    print(rows.groupby("name").max().T.to_string(float_format="{:.2g}".format))


if __name__ == "__main__":
    main()

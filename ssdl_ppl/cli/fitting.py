"""`ssdl fit` and `ssdl demo`."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_diabetes

from ssdl_ppl import storage
from ssdl_ppl.cli import terminal
from ssdl_ppl.cli.settings import parse_settings
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.classifier import SparseBNNClassifier
from ssdl_ppl.estimators.regressor import SparseBNNRegressor
from ssdl_ppl.estimators.scores import scores_of
from ssdl_ppl.estimators.weighting import held_out_split
from ssdl_ppl.likelihoods import Normal
from ssdl_ppl.tables.design import TrainingData, training_data
from ssdl_ppl.tables.reading import read_table

_DIABETES_NAMES = {
    "bp": "blood_pressure",
    "s1": "total_cholesterol",
    "s2": "ldl",
    "s3": "hdl",
    "s4": "cholesterol_to_hdl",
    "s5": "log_triglycerides",
    "s6": "blood_sugar",
    "target": "progression",
}


def read_training_data(
    path: Path,
    target: str,
    use: Sequence[str] | None,
    drop: Sequence[str] | None,
    group: str | None,
    out: Path | None,
    task: str | None = "regression",
) -> TrainingData:
    if out is not None and out.resolve() == path.resolve():
        raise InputError(f"--out would overwrite the table {path}.")
    data = training_data(
        read_table(path), target, use=use or (), drop=drop or (), group=group, task=task
    )
    for message in data.notes:
        terminal.note(message)
    return data


def fit(data: TrainingData, out: Path, settings: Sequence[str], seed: int, as_json: bool) -> None:
    storage.check_writable(out)
    is_regression = data.task == "regression"
    kind = SparseBNNRegressor if is_regression else SparseBNNClassifier
    estimator = kind(random_state=seed, verbose=True)
    estimator.set_params(**parse_settings(settings, estimator.get_params()))
    terminal.note_device()
    scores = _held_out_scores(clone(estimator), data, seed)
    terminal.note(f"Fitting all {len(data.y)} rows.")
    estimator.fit(data.X, data.y, data.groups).save(out)
    terminal.note(f"Saved {out}")
    if as_json:
        result = {
            "task": data.task,
            "target": data.y.name,
            "n_rows": len(data.y),
            **(
                {"target_mean": float(data.y.mean())}
                if is_regression
                else {"classes": data.y.value_counts().sort_index().to_dict()}
            ),
            "features": dict(zip(data.X, estimator.feature_inclusion_.tolist(), strict=True)),
            "n_active": estimator.n_active_,
            "held_out": scores,
        }
        print(json.dumps(result, indent=2))
    else:
        _show(estimator, scores)


def demo(out: Path | None, seed: int) -> None:
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
        storage.check_writable(out / "diabetes.ssdl")
    table = load_diabetes(as_frame=True, scaled=False).frame.rename(columns=_DIABETES_NAMES)
    data = TrainingData(table.drop(columns="progression"), table["progression"], None, [])
    print(
        f"Diabetes progression after one year: {len(table)} patients, {data.X.shape[1]} inputs\n"
        "(Efron, Hastie, Johnstone and Tibshirani, 2004, as bundled with scikit-learn).",
        flush=True,
    )
    terminal.note_device()
    # A light fit, with one kind of noise, keeps a first run, which compiles, under a minute.
    estimator = SparseBNNRegressor(
        likelihood=Normal(), n_members=4, n_steps=3000, random_state=seed, verbose=True
    )
    _show(estimator, _held_out_scores(estimator, data, seed))
    if out is not None:
        estimator.save(out / "diabetes.ssdl")
        with storage.replacing(out / "diabetes.csv") as temporary:
            table.to_csv(temporary, index=False)
        terminal.note(f"Saved. Next: ssdl predict {out / 'diabetes.ssdl'} {out / 'diabetes.csv'}")


def _held_out_scores(
    estimator: SparseEstimator, data: TrainingData, seed: int
) -> dict[str, float] | None:
    """Fit `estimator` to part of the rows, and score it on the rest."""
    split = held_out_split(len(data.y), data.groups, seed)
    if split is None:
        terminal.note("There are too few rows or groups to hold any out.")
        return None
    train, test = split
    if data.task == "classification" and data.y.iloc[train].nunique() < data.y.nunique():
        # A class that the fit has never seen would have no probability to score.
        is_unseen = ~data.y.iloc[test].isin(data.y.iloc[train]).to_numpy()
        units = np.arange(len(data.y)) if data.groups is None else data.groups
        moves = np.isin(units[test], units[test[is_unseen]])
        train, test = np.append(train, test[moves]), test[~moves]
    if not len(test):
        terminal.note("Every class is too rare to hold any rows out.")
        return None
    terminal.note(f"Fitting {len(train)} rows, with {len(test)} held out.")
    groups = None if data.groups is None else data.groups[train]
    estimator.fit(data.X.iloc[train], data.y.iloc[train], groups)
    return scores_of(estimator, data.X.iloc[test], data.y.iloc[test])


def _show(estimator: SparseEstimator, scores: dict[str, float] | None) -> None:
    rows = []
    for posterior, weight in zip(estimator.posteriors_, estimator.weights_, strict=True):
        (network,) = posterior.structure.networks
        shape = network.architecture
        widths = "-".join(map(str, shape.hidden)) or "none"
        active = f"{network.n_active} of {network.n_coefficients}"
        noise = type(posterior.model.likelihood).__name__  # type: ignore[attr-defined]
        rows.append((f"{widths} {shape.activation}", noise, active, f"{weight:.2f}"))
    header = ("Hidden units", "Likelihood", "Active", "Weight")
    terminal.show_table("Networks in the mixture", header, rows)
    if scores is not None:
        terminal.show_scores(scores)
    terminal.show_inputs(estimator.summary())

"""`ssdl certify`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ssdl_ppl._runtime import checks
from ssdl_ppl.cli import terminal
from ssdl_ppl.cli.settings import parse_settings
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.certification import certify
from ssdl_ppl.estimators.classifier import SparseBNNClassifier
from ssdl_ppl.estimators.gibbs import GibbsClassifier
from ssdl_ppl.estimators.regressor import SparseBNNRegressor
from ssdl_ppl.pac_bayes.gaussian_guide import LOSSES
from ssdl_ppl.tables.training import TrainingData


def run(
    data: TrainingData,
    model: str | None,
    out: Path | None,
    pairs: Sequence[str],
    as_json: bool,
    **options: Any,
) -> None:
    is_binary = data.task == "classification" and data.y.nunique() == 2
    model = checks.one_of("--model", model or ("hinge" if is_binary else "sparse"), _MODELS)
    estimator = _estimator(model, data, options["y_range"])
    estimator.set_params(verbose=True)
    estimator.set_params(**parse_settings(pairs, estimator.get_params()))
    terminal.note_device()
    certificate = certify(estimator, data.X, data.y, **options)
    if out is not None:
        certificate.estimator.provenance_ = data.description() | {"certificate": str(certificate)}
        certificate.estimator.save(out)
        terminal.note(f"Saved the certified model to {out}")
    if as_json:
        figures = {name: value for name, value in vars(certificate).items() if name != "estimator"}
        result = {"task": data.task, "model": model, "statement": str(certificate)} | figures
        print(json.dumps(result, indent=2))
        return
    print(certificate)
    rows = [
        ("Model", "sparse network" if model == "sparse" else f"linear, {model} loss"),
        ("Rows that set the prior", str(certificate.n_prior_rows)),
        ("Rows of the bound", str(certificate.n_rows)),
        ("Mean loss on those", f"{certificate.empirical_risk:.4f}"),
        ("KL to the prior", f"{certificate.kl:.2f}"),
        ("Bound", f"{certificate.bound:.4f}"),
    ]
    terminal.show_table("What it rests on", ("", ""), rows)


_MODELS = (*LOSSES, "sparse")


def _estimator(model: str, data: TrainingData, y_range: Any) -> Any:
    if data.task == "classification":
        return SparseBNNClassifier() if model == "sparse" else GibbsClassifier(loss=model)
    if y_range is None:
        raise InputError(
            f"{data.y.name!r} holds numbers, so give --y-range LOW HIGH with limits that are known "
            "without these rows, or --task classification."
        )
    if model != "sparse":
        raise InputError(f"--model {model} is a classifier, but the task is regression.")
    return SparseBNNRegressor()

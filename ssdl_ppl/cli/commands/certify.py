"""`ssdl certify`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ssdl_ppl.cli import terminal
from ssdl_ppl.cli.options import (
    AsJson,
    Columns,
    Reading,
    Seed,
    TablePath,
    Task,
    settings_option,
    with_option_sets,
)
from ssdl_ppl.cli.settings import parse_settings
from ssdl_ppl.errors import InputError

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from ssdl_ppl.estimators.certification import Certificate
    from ssdl_ppl.tables.training import TrainingData


@with_option_sets
def certify(
    table: TablePath,
    columns: Columns,
    reading: Reading,
    task: Task = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="KIND",
            help="hinge or zero_one for a linear classifier, or sparse for the network. By "
            "default hinge for two classes.",
        ),
    ] = None,
    y_range: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="For regression: limits known in advance."),
    ] = None,
    delta: Annotated[
        float, typer.Option(metavar="P", help="The probability that the certificate is false.")
    ] = 0.05,
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Save the certified model here.")
    ] = None,
    settings: Annotated[list[str] | None, settings_option("An estimator argument.")] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Fit a model, and bound its error on new rows by a theorem. The rows must be independent."""
    from ssdl_ppl._runtime import checks
    from ssdl_ppl.cli import files
    from ssdl_ppl.cli.certified_table import read_for_certificate
    from ssdl_ppl.estimators import certification
    from ssdl_ppl.pac_bayes.gaussian_guide import LOSSES

    files.check_outputs([out], [table])
    task = task or ("regression" if y_range else None)
    data, prior_rows = read_for_certificate(table, reading, columns, task, seed)
    is_binary = data.task == "classification" and data.y.iloc[prior_rows].nunique() <= 2
    default = "hinge" if is_binary else "sparse"
    model = checks.one_of("--model", model or default, (*LOSSES, "sparse"))
    estimator = _estimator(model, data, y_range)
    estimator.set_params(verbose=True)
    estimator.set_params(**parse_settings(settings or [], estimator.get_params()))
    terminal.note_device()
    certificate = certification.certify(
        estimator, data.X, data.y, y_range=y_range, delta=delta, seed=seed
    )
    if out is not None:
        certificate.estimator.provenance_ = data.description() | {"certificate": str(certificate)}
        certificate.estimator.save(out)
        terminal.note(f"Saved the certified model to {out}")
    if as_json:
        figures = {name: value for name, value in vars(certificate).items() if name != "estimator"}
        result = {"task": data.task, "model": model, "statement": str(certificate)} | figures
        print(json.dumps(result, indent=2))
    else:
        _show(certificate, model)


def _estimator(
    model: str, data: "TrainingData", y_range: tuple[float, float] | None
) -> "BaseEstimator":
    from ssdl_ppl.estimators.classifier import SparseBNNClassifier
    from ssdl_ppl.estimators.gibbs import GibbsClassifier
    from ssdl_ppl.estimators.regressor import SparseBNNRegressor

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


def _show(certificate: "Certificate", model: str) -> None:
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

"""Opening saved files."""

from typing import Any

from ssdl_ppl._runtime.types import Model
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.classifier import SparseBNNClassifier
from ssdl_ppl.estimators.gibbs import GibbsClassifier
from ssdl_ppl.estimators.regressor import SparseBNNRegressor
from ssdl_ppl.io import storage
from ssdl_ppl.models.sparse_model import SparseModel
from ssdl_ppl.posterior.records import KINDS, posterior_from_record


def load(path: storage.PathLike, model: Model | None = None) -> Any:
    """Open a posterior or an estimator that `.save(path)` wrote. This runs no code from the file.

    Parameters
    ----------
    path : path
    model : callable, optional
        Needed for a posterior of your own model, because a model is code.
    """
    kind, record = storage.read(path)
    if kind in KINDS:
        return posterior_from_record(kind, record, model)
    for estimator in (SparseBNNRegressor, SparseBNNClassifier, GibbsClassifier, SparseModel):
        if kind == estimator.kind:
            return estimator.from_record(record)
    raise InputError(f"{path} holds a {kind}, not a fitted posterior or estimator.")

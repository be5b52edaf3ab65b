"""Opening saved files."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from ssdl_ppl._runtime.types import Model
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.classifier import SparseBNNClassifier
from ssdl_ppl.estimators.gibbs import GibbsClassifier
from ssdl_ppl.estimators.regressor import SparseBNNRegressor
from ssdl_ppl.estimators.survival import SparseBNNSurvival
from ssdl_ppl.io import storage
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models import records
from ssdl_ppl.models.sparse_model import SparseModel
from ssdl_ppl.posterior.records import KINDS, posterior_from_record

_CLASSES = (
    SparseBNNRegressor,
    SparseBNNClassifier,
    SparseBNNSurvival,
    GibbsClassifier,
    SparseModel,
)
LOADABLE = (*KINDS, *(saved.kind for saved in _CLASSES))


def load(
    path: storage.PathLike,
    model: Model | None = None,
    *,
    likelihood: records.OwnLikelihood | Sequence[records.OwnLikelihood] | None = None,
) -> Any:
    """Open a posterior or an estimator that `.save(path)` wrote. This runs no code from the file.

    Parameters
    ----------
    path : str or path
    model : callable, optional
        Needed for a posterior of your own model, because a model is code.
    likelihood : subclass of Likelihood, or an instance or a list of them, optional
        Needed for a fit with your own likelihood. The file has the class's name and the values of
        its attributes. If one of those is a function or another object, pass an instance.

    Returns
    -------
    Posterior, estimator or SparseModel
        Whichever was saved.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> from ssdl_ppl import SparseBNN, fit_svi
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 4))
    >>> y = X[:, 2] + rng.normal(0, 0.1, 100)
    >>> model = SparseBNN(4, (), 1, likelihood_power=0.9)
    >>> posterior = fit_svi(model, X, y, n_starts=1, progress=False)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     posterior.save(path := pathlib.Path(folder, "fit.ssdl"))
    ...     again = load(path)
    >>> again.model == model, again.elbo == posterior.elbo
    (True, True)
    """
    kind, record = storage.read(path)
    # With the user's code, an error is more likely to be its own than the file's.
    with storage.naming_damage(path) if model is None and likelihood is None else nullcontext():
        if likelihood is not None:
            record = records.with_own_likelihoods(record, _by_name(likelihood))
        if kind in KINDS:
            return posterior_from_record(kind, record, model)
        for saved in _CLASSES:
            if kind == saved.kind:
                return saved.from_record(record)
    raise InputError(f"{path} holds a {kind}, not a fitted posterior or estimator.")


def _by_name(likelihoods: Any) -> dict[str, records.OwnLikelihood]:
    given = {}
    for item in likelihoods if isinstance(likelihoods, list | tuple) else [likelihoods]:
        cls = item if isinstance(item, type) else type(item)
        if not issubclass(cls, Likelihood):
            raise InputError(f"likelihood must be a subclass of Likelihood, not {item!r}.")
        given[cls.__name__] = item
    return given

"""Sparse Bayesian neural networks on NumPyro.

Names are imported on first use, so that the command line starts without JAX.
"""

from importlib import import_module
from typing import Any

from ssdl_ppl._version import __version__

_SUBPACKAGES = ("distributions", "likelihoods", "theory")
_HOMES = {
    "ApproximationWarning": "errors",
    "ConvergenceWarning": "errors",
    "DataWarning": "errors",
    "DivergenceError": "errors",
    "GaussianSlab": "models.slabs",
    "GibbsClassifier": "estimators.gibbs",
    "InputGates": "models.gates",
    "LevelEffects": "models.levels",
    "LinearGibbs": "gibbs.model",
    "Schedule": "inference.schedule",
    "SparseBNN": "models.bnn",
    "SparseBNNClassifier": "estimators.classifier",
    "SparseBNNRegressor": "estimators.regressor",
    "SparseELBO": "inference.loss",
    "SparseModel": "models.portable",
    "SparseNUTS": "inference.sampling.stock",
    "SpikeSlabGuide": "guides.spike_slab",
    "TemperingWarning": "errors",
    "TheoryWarning": "errors",
    "UniformSlab": "models.slabs",
    "as_posterior": "inference.variational",
    "certify": "certificates.certificate",
    "compare": "analysis.comparison",
    "fit_mcmc": "mcmc.fit",
    "fit_smc": "inference.smc",
    "fit_svi": "inference.svi",
    "load": "loading",
    "loo": "analysis.leave_one_out",
    "select_architecture": "analysis.selection",
    "sparse_network": "models.network",
}

__all__ = ["__version__", *_SUBPACKAGES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)

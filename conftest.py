"""Gives a method's doctest the objects that the example of its class builds.

This file is loaded before tests/conftest.py, which sets up JAX, so it must not import JAX.
"""

import doctest
import functools
import pkgutil

import pytest

_REGRESSOR = "ssdl_ppl:SparseBNNRegressor"
_EXAMPLE_FOR = {
    "SparseEstimator": _REGRESSOR,
    "SparseBNNRegressor": _REGRESSOR,
    "SparseBNNClassifier": "ssdl_ppl:SparseBNNClassifier",
    "SparseBNNSurvival": "ssdl_ppl:SparseBNNSurvival",
    "GibbsClassifier": "ssdl_ppl:GibbsClassifier",
    "Explanation": "ssdl_ppl:Explanation",
    "Posterior": "ssdl_ppl:Posterior",
    "Diagnostics": "ssdl_ppl.posterior.diagnostics:Diagnostics",
    "Comparison": "ssdl_ppl.analysis.comparison:Comparison",
    "Selection": "ssdl_ppl.analysis.selection:Selection",
}
"""For the class that defines a method, the class whose example the method's continues."""


@functools.cache
def _built_by(path):
    names = {}
    for example in doctest.DocTestParser().get_examples(pkgutil.resolve_name(path).__doc__):
        exec(example.source, names)
    return names


@pytest.fixture(autouse=True)
def _class_example(request, doctest_namespace):
    is_doctest = isinstance(request.node, pytest.DoctestItem)
    path = is_doctest and _EXAMPLE_FOR.get(request.node.name.rpartition(".")[0].split(".")[-1])
    if not path:
        yield
        return
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    doctest_namespace.update(_built_by(path))
    yield
    doctest_namespace.clear()
    plt.close("all")

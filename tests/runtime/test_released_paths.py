"""What a program written against the first release imports."""

from importlib import import_module

import pytest

import ssdl_ppl

HOMES = {
    "analysis.comparison": "compare",
    "analysis.leave_one_out": "loo",
    "analysis.selection": "select_architecture",
    "certificates.certificate": "certify",
    "errors": "ApproximationWarning ConvergenceWarning DivergenceError "
    "TemperingWarning TheoryWarning",
    "estimators.classifier": "SparseBNNClassifier",
    "estimators.gibbs": "GibbsClassifier",
    "estimators.regressor": "SparseBNNRegressor",
    "gibbs.model": "LinearGibbs",
    "guides.spike_slab": "SpikeSlabGuide",
    "inference.loss": "SparseELBO",
    "inference.mcmc": "fit_mcmc",
    "inference.sampling.stock": "SparseNUTS",
    "inference.schedule": "Schedule",
    "inference.smc": "fit_smc",
    "inference.svi": "fit_svi",
    "inference.variational": "as_posterior",
    "loading": "load",
    "models.bnn": "SparseBNN",
    "models.network": "sparse_network",
    "models.portable": "SparseModel",
    "models.slabs": "GaussianSlab UniformSlab",
}


@pytest.mark.parametrize("module", HOMES)
def test_a_public_name_imports_from_its_released_module(module):
    for name in HOMES[module].split():
        assert getattr(import_module(f"ssdl_ppl.{module}"), name) is getattr(ssdl_ppl, name)


def test_what_the_released_scripts_import():
    from ssdl_ppl.inference import compaction
    from ssdl_ppl.storage import replacing

    from ssdl_ppl.analysis.figures import plot_comparisons
    from ssdl_ppl.estimators.scores import classification_scores, regression_scores

    assert all(map(callable, (plot_comparisons, classification_scores, regression_scores)))
    assert replacing is import_module("ssdl_ppl.io.storage").replacing
    assert compaction is import_module("ssdl_ppl.svi.compaction")


def test_a_module_that_never_was_is_not_found():
    with pytest.raises(ModuleNotFoundError):
        import_module("ssdl_ppl.inference.nothing")

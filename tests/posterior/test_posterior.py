"""A posterior's class has only the attributes that its fitter gives."""

import numpy as np
import pytest
from support import FILES

import ssdl_ppl

OF_A_GUIDE = {"elbo", "elbo_se", "kl", "guide", "history", "training"}
OF_A_SAMPLER = {"draws", "pooled", "sample_stats"}
OF_SMC = {"log_evidence", "log_evidence_se", "run_log_evidence"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("v1_moments_full", OF_A_GUIDE),
        ("v1_mcmc", OF_A_SAMPLER | {"diagnostics"}),
        ("v1_smc", OF_A_SAMPLER | OF_SMC),
        ("v2_default_regressor", OF_A_GUIDE - {"kl", "guide"}),
        ("v3_regressor", OF_A_SAMPLER | {"diagnostics"}),
    ],
)
def test_each_kind_has_its_own_attributes_before_and_after_saving(name, expected, tmp_path):
    opened = ssdl_ppl.load(FILES / f"{name}.ssdl")
    posterior = getattr(opened, "posteriors_", [opened])[0]
    posterior.save(tmp_path / "again")
    again = ssdl_ppl.load(tmp_path / "again")
    names = OF_A_GUIDE | OF_A_SAMPLER | OF_SMC | {"diagnostics", "weights"}
    for own in (posterior, again):
        assert isinstance(own, ssdl_ppl.Posterior)
        assert names & set(dir(own)) == expected
        assert all(hasattr(own, name) for name in dir(own))
    np.testing.assert_equal(again.sample(5), posterior.sample(5))
    assert again.convergence_problem() == posterior.convergence_problem()
    assert (again.start and again.start.elbo) == (posterior.start and posterior.start.elbo)

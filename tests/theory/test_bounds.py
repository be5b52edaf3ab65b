import math

import numpy as np
import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st
from scipy.special import rel_entr
from support import golden

from ssdl_ppl import theory
from ssdl_ppl.pac_bayes.gaussian_guide import Gaussian, Rows


@golden("vc_bound")
def test_vc_bound(given, expected):
    assert theory.vc_bound(*given.values()) == pytest.approx(expected["excess_risk"], rel=1e-12)


@golden("pac_bayes_linear_bound")
def test_empirical_and_oracle_bounds(given, expected):
    (risk, *terms), size = list(given.values())[:5], {"loss_range": given["C"]}
    found = [
        theory.empirical_bound(risk, *terms, **size),
        theory.empirical_bound(risk, *terms, **size, as_published=True),
        theory.gibbs_oracle_bound(0, *terms, **size),
    ]
    assert found == pytest.approx(list(expected.values()), rel=1e-12)


@golden("gaussian_linear_classifier")
def test_gaussian_risks_and_kl(given, expected):
    factor = np.linalg.cholesky(given["cov"])
    scales = {"isotropic": np.array(factor[0, 0]), "diagonal": factor.diagonal(), "full": factor}
    guide = Gaussian(np.array(given["mu"]), scales[given["family"]])
    rows = Rows(np.array(given["x"]), np.array(given["y"]))
    prior = Gaussian.round(np.zeros(len(factor)), given["prior_variance"])
    found = [guide.risk(rows, "zero_one"), guide.risk(rows, "hinge"), guide.kl(prior)]
    assert found == pytest.approx(list(expected.values()), abs=1e-12)


@golden("kl_inverse")
def test_kl_inverse(given, expected):
    assert theory.kl_inverse(given["q"], given["c"]) == pytest.approx(expected["p"], rel=1e-12)


@golden("pac_bayes_kl_certificate")
def test_certificate(given, expected):
    draws = (given[name] for name in ("mc_risk", "n_draws", "delta_mc", "n_guides"))
    risk = theory.sampled_risk_bound(*draws)
    bound = theory.kl_bound(
        risk, given["kl"], given["n"], given["delta"], log_prior=given["log_prior"]
    )
    assert [risk, bound] == pytest.approx(list(expected.values()), rel=1e-12)


def test_the_ends_of_the_kl_bound():
    assert theory.kl_bound(0, 0, 1000, 0.05) == pytest.approx(0.00712, abs=5e-6)
    assert [theory.kl_bound(0, kl, 1000) for kl in (1e6, math.inf)] == [1, 1]
    with pytest.raises(ValueError, match="kl must be at least 0"):
        theory.kl_bound(0, math.nan, 1000)


@for_all(st.floats(0, 1), st.floats(1e-6, 50))
def test_the_inverse_is_rounded_upward(risk, most):
    p = theory.kl_inverse(risk, most)
    assert p == 1 or rel_entr(risk, p) + rel_entr(1 - risk, 1 - p) > most


def test_excess_risks_equal_their_printed_forms():
    n, d, c, delta = 400, 4, 2.0, 0.1
    assert theory.zero_one_excess_risk(n, d, c, delta) == pytest.approx(
        0.1 * (math.log(1600 * math.e**2) + 2) + math.log(20) / 20
    )
    assert theory.hinge_excess_risk(n, d, c, delta, gap=0.5) == pytest.approx(
        0.5 + 0.1 * math.log(100) + (1.25 + 4 * math.log(20)) / 40
    )

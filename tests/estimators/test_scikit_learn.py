"""scikit-learn's own checks, on the default's chains. A linear model compiles soonest."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator
from support import EQUAL_ONLY_IN_LAW

from ssdl_ppl import SparseBNNClassifier, SparseBNNRegressor, SparseBNNSurvival


class AllObserved(SparseBNNSurvival):
    """The checks know only plain targets, which this takes as the logarithms of observed times."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, _times(y), sample_weight=sample_weight)

    def score(self, X, y):
        return super().score(X, _times(y))


def _times(y):
    if y is None:
        return None
    times = np.exp(np.asarray(y, float).ravel())
    return np.rec.fromarrays([np.ones(len(times), bool), times], names="event,time")


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        SparseBNNRegressor,
        SparseBNNClassifier,
        pytest.param(AllObserved, marks=pytest.mark.exhaustive),
    ],
)
@pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")
def test_scikit_learns_checks(kind):
    estimator = kind(hidden=(), n_members=1, n_steps=600, mcmc_options={"n_draws": 20})
    check_estimator(estimator, expected_failed_checks=EQUAL_ONLY_IN_LAW)

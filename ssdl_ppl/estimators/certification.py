"""`certify`: its checks and its split of the rows. The bounds are in `pac_bayes`."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.classifier import SparseBNNClassifier
from ssdl_ppl.estimators.gibbs import GibbsClassifier
from ssdl_ppl.estimators.regressor import SparseBNNRegressor
from ssdl_ppl.estimators.training import Split
from ssdl_ppl.likelihoods import Likelihood, Ordinal
from ssdl_ppl.likelihoods.base import has_point_prediction
from ssdl_ppl.pac_bayes.certificate import Certificate
from ssdl_ppl.tables import labels

type Certifiable = GibbsClassifier | SparseBNNClassifier | SparseBNNRegressor

PRIOR_SHARE = 0.5
"""More rows give a better prior, and leave a looser bound."""
_FEWEST_ROWS = 8
"""Maurer's inequality needs this many."""


def certify(
    estimator: Certifiable,
    X: TableLike,
    y: ArrayLike,
    *,
    delta: float = 0.05,
    seed: int = 0,
    y_range: tuple[float, float] | None = None,
    prior_share: float = PRIOR_SHARE,
) -> Certificate:
    """Fit a clone of `estimator`, and bound its error on new rows by the PAC-Bayes-kl theorem.

    A random part of the rows sets all that must not depend on the others: the scaling, the
    classes, the architecture and the prior. The guide then learns from the other rows, which the
    bound is computed on. The rows must be independent. Fix every argument before you see the
    result: the best of k certificates holds only with probability 1 - k × `delta`.

    Parameters
    ----------
    estimator : GibbsClassifier, SparseBNNClassifier or SparseBNNRegressor
        With a variational `method`.
    X : array or DataFrame of shape (rows, features)
    y : array of shape (rows,)
    delta : float
        The probability that anything certified is false.
    seed : int
        Of the split and the draws, and of the fit if the estimator has no `random_state`.
    y_range : (low, high)
        For a regressor: limits that no target can pass, known without looking at these rows.
    prior_share : float
        The share of the rows that set the prior.

    Returns
    -------
    Certificate
        The `bound` and the `vote_bound`, what they were computed from, and the fitted `estimator`.

    Examples
    --------
    >>> import numpy as np
    >>> from ssdl_ppl import GibbsClassifier, certify
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = np.where(2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100) > 0, "high", "low")
    >>> certificate = certify(GibbsClassifier(), X, y)
    >>> certificate.n_rows, bool(certificate.empirical_risk < certificate.bound < 0.5)
    (50, True)
    """
    delta, share = checks.fraction("delta", delta), checks.fraction("prior_share", prior_share)
    _check_estimator(estimator)
    X = checks.as_pandas(X)
    X = X if hasattr(X, "iloc") else checks.inputs(X)
    n_rows, target, y = len(X), getattr(y, "name", None), labels.as_vector(y, len(X))
    y_range = _checked_range(estimator, y, y_range)
    first, second, rng = split_rows(n_rows, share, seed)
    n_prior = len(first)
    if y_range is None:
        is_linear = isinstance(estimator, GibbsClassifier)
        numbers = (labels.learn_two_classes if is_linear else labels.learn_classes)(y)[1]
        if np.ptp(numbers[first]) == 0:
            raise InputError(f"The {n_prior} rows that set the prior hold only one class of y.")
    fitted = clone(estimator)
    if fitted.random_state is None:
        fitted.set_params(random_state=seed)
    split = Split(X, y, first, second, target if isinstance(target, str) else None, y_range)
    bound, risk, kl = fitted._fit_certified(split, delta, rng)
    # A vote is wrong only if half the draws are; and the squared loss is convex.
    vote_bound = min(2 * bound, 1.0) if y_range is None else bound
    return Certificate(bound, vote_bound, risk, kl, delta, len(second), n_prior, y_range, fitted)


def split_rows(
    n_rows: int, prior_share: float, seed: int
) -> tuple[np.ndarray, np.ndarray, np.random.Generator]:
    """The prior's rows, the bound's rows, and the generator for the draws that follow."""
    n_prior = round(prior_share * n_rows)
    if min(n_prior, n_rows - n_prior) < _FEWEST_ROWS:
        raise InputError(
            f"A certificate needs {_FEWEST_ROWS} rows for the prior and {_FEWEST_ROWS} for the "
            f"bound, but {n_rows} rows give {n_prior} and {n_rows - n_prior}."
        )
    # Not stratified, because then the labels would decide which rows the bound sees.
    rng = np.random.default_rng(checks.whole_number("seed", seed, minimum=0))
    first, second = np.split(rng.permutation(n_rows), [n_prior])
    return first, second, rng


def _check_estimator(estimator: object) -> None:
    if not isinstance(estimator, GibbsClassifier | SparseBNNClassifier | SparseBNNRegressor):
        raise InputError(
            "certify takes a GibbsClassifier, SparseBNNClassifier or SparseBNNRegressor, "
            f"not {estimator!r}."
        )
    if getattr(estimator, "target_transform", None):
        raise InputError("To certify a logarithm, pass it as y, without target_transform.")
    if getattr(getattr(estimator, "slab", None), "is_learned", False):
        raise InputError("A certificate needs a slab whose scale is fixed, not learned.")
    if isinstance(getattr(estimator, "likelihood", None), Ordinal):
        raise InputError("A certificate bounds the error of unordered classes. Leave out Ordinal.")
    law = getattr(estimator, "likelihood", None)
    if isinstance(law, Likelihood) and law.target != "real" and not has_point_prediction(law):
        raise InputError(f"A certificate is for point_prediction, which {law!r} lacks.")
    if estimator.method in ("mcmc", "smc", "langevin"):
        raise InputError(
            f"method={estimator.method!r} gives draws, whose KL to the prior is unknown. "
            "A certificate needs the default, variational method."
        )


def _checked_range(
    estimator: Certifiable, y: np.ndarray, y_range: object
) -> tuple[float, float] | None:
    if not isinstance(estimator, SparseBNNRegressor):
        if y_range is not None:
            raise InputError("y_range is for a regressor. A classifier's loss is bounded already.")
        return None
    if y_range is None:
        raise InputError(
            "A regressor needs y_range=(low, high): limits on the target that are known without "
            "looking at these rows. An unbounded loss has no certificate."
        )
    limits, values = checks.finite_array("y_range", y_range), checks.finite_array("y", y)
    if limits.shape != (2,) or limits[0] >= limits[1]:
        raise InputError(f"y_range must be (low, high) with low < high, not {y_range!r}.")
    if values.min() < limits[0] or values.max() > limits[1]:
        raise InputError(
            f"y runs from {values.min():g} to {values.max():g}, outside y_range={y_range!r}."
        )
    return float(limits[0]), float(limits[1])

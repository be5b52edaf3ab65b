"""`certify`: its checks and its split of the rows. The bounds are in `pac_bayes`."""

from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators.base import SparseEstimator
from ssdl_ppl.estimators.classifier import SparseBNNClassifier
from ssdl_ppl.estimators.defaults import papers_params
from ssdl_ppl.estimators.gibbs import GibbsClassifier
from ssdl_ppl.estimators.regressor import SparseBNNRegressor
from ssdl_ppl.estimators.tabular import codes_of, range_of, standardised
from ssdl_ppl.explain.fitted import Predictor, column_draws
from ssdl_ppl.explain.importance import Observed
from ssdl_ppl.explain.recording import recorded
from ssdl_ppl.explain.targets import Classes
from ssdl_ppl.likelihoods import Likelihood, Ordinal
from ssdl_ppl.likelihoods.base import has_point_prediction
from ssdl_ppl.pac_bayes.certificate import Bound, Certificate
from ssdl_ppl.pac_bayes.gaussian_guide import Rows
from ssdl_ppl.pac_bayes.linear_certificate import certify_linear
from ssdl_ppl.pac_bayes.losses import CertifiedLoss, ClippedSquaredLoss, ZeroOneLoss
from ssdl_ppl.pac_bayes.network_certificate import certify_network
from ssdl_ppl.tables import data_warnings, labels
from ssdl_ppl.tables.copies import is_copy
from ssdl_ppl.tables.inputs import Inputs

type Certifiable = GibbsClassifier | SparseBNNClassifier | SparseBNNRegressor
type _Part = tuple[TableLike, np.ndarray]
"""Some rows' X and y."""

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
    prior_rows, bound_rows = ((_safe_indexing(X, rows), y[rows]) for rows in (first, second))
    if isinstance(fitted, GibbsClassifier):
        bound, risk, kl = _certified_linear(fitted, prior_rows, bound_rows, delta, rng)
    else:
        bound, risk, kl = _certified_network(fitted, prior_rows, bound_rows, y_range, delta, rng)
    codes = codes_of(fitted, X)
    advice = "The certificate holds only if they are independent rows."
    data_warnings.of_copies(is_copy([*codes.T, y]).sum(), advice)
    fitted.feature_range_ = range_of(codes)
    fitted.provenance_ |= {"n_rows": n_rows, "target": target if isinstance(target, str) else None}
    # A vote is wrong only if half the draws are; and the squared loss is convex.
    vote_bound = min(2 * bound, 1.0) if y_range is None else bound
    return Certificate(bound, vote_bound, risk, kl, delta, len(second), n_prior, y_range, fitted)


def _certified_linear(
    estimator: GibbsClassifier, prior: _Part, unseen: _Part, delta: float, rng: np.random.Generator
) -> Bound:
    estimator.fit(*prior)
    X, y = estimator._design(unseen[0]), unseen[1]
    rows = Rows(X, 2.0 * labels.class_numbers(estimator.classes_, y, len(y)) - 1)
    bound, fit = certify_linear(
        estimator.guide_, rows, estimator.loss, estimator._fitter, delta, rng
    )
    estimator._adopt(fit)
    return bound


def _certified_network(
    estimator: SparseEstimator,
    prior: _Part,
    unseen: _Part,
    y_range: tuple[float, float] | None,
    delta: float,
    rng: np.random.Generator,
) -> Bound:
    """Fit one guide under the paper's prior to some rows, and continue it on the others."""
    params, n_rows = estimator.get_params(deep=False), len(prior[1])
    n_inputs = len(Inputs.learn(prior[0])[0].encoding.owners)
    estimator.set_params(**papers_params(params, n_rows, n_inputs)).fit(*prior)
    estimator.set_params(**params)
    first, X, y = estimator.fitted_, standardised(estimator, unseen[0]), unseen[1]
    loss: CertifiedLoss = ZeroOneLoss()
    if y_range is None:
        task = labels.class_numbers(cast(Classes, first.target).labels, y, len(y)), loss
    else:
        loss, scaled = ClippedSquaredLoss(*y_range), first.target.scaling.apply
        task = scaled(np.array(y, float)), ClippedSquaredLoss(*scaled(np.array(y_range)))
    show = estimator.verbose
    bound, posterior, mixture = certify_network(first.posteriors[0], X, *task, delta, rng, show)
    inclusion = column_draws([posterior], first.inputs).mean((0, 1))
    target = replace(first.target, certified_loss=loss)
    known = Observed(codes_of(estimator, prior[0]), estimator._targets(prior[1], n_rows))
    estimator._keep(
        recorded(
            Predictor(first.inputs, target, [posterior], mixture, inclusion, None, None), known
        )
    )
    return bound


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

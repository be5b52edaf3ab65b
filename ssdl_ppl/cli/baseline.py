"""The linear model that a fit is compared with. Its ridge penalty is chosen by cross-validation."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor, RidgeCV
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from ssdl_ppl.estimators import measures
from ssdl_ppl.tables.encoding import MOST_INDICATORS, Encoding, table_of
from ssdl_ppl.tables.times import CensoredTimes
from ssdl_ppl.tables.training import TrainingData

_PENALTIES = (0.1, 1, 10, 100, 1000, 10_000)
"""Prior precisions of a standardised coefficient, from hardly any to nearly decisive."""
_N_FOLDS = 3
"""More would choose the penalty a little better, in proportionally more time."""
_MOST_TUNING_ROWS = 5000
"""On a longer table the penalty matters little."""
_MOST_CELLS = 20_000_000
"""Of the design. Beyond it a random part of the rows is fitted, which bounds the time."""


class _Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    exposure: np.ndarray

    def at(self, rows: np.ndarray | slice) -> "_Rows":
        return _Rows(*(values[rows] for values in self))


type _Fit = Callable[[_Rows, _Rows, float], np.ndarray]
"""From rows to fit, rows to predict and a penalty, to the predictions."""


def linear_predictions(
    outcome: str, train: TrainingData, test: TrainingData, classes: np.ndarray | None
) -> np.ndarray:
    """For `test`: means, class probabilities, or for survival a number that rises with the time."""
    fitted, new = _designs(train, test, classes)
    if outcome == "number":
        ridge = RidgeCV(np.geomspace(1e-3, 1e5, 17))
        return ridge.fit(fitted.X, fitted.y, fitted.weights / fitted.weights.mean()).predict(new.X)
    # The weakest penalty may converge slowly, and many rare classes look like numbers.
    # These products are small, and on a busy machine threads would mostly wait for each other.
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        threadpool_limits(1),
    ):
        warnings.filterwarnings("ignore", "The number of unique classes")
        if classes is not None:
            return _tuned(_logistic(len(classes)), measures.log_loss, fitted, new)
        if outcome == "count":
            return _tuned(_poisson, measures.poisson_deviance, fitted, new)
        return _tuned(_cox, lambda y, x, weights: _cox_loss(y, -x, weights)[0], fitted, new)


def constant_predictions(
    outcome: str, test: TrainingData, classes: np.ndarray | None
) -> np.ndarray:
    """The best that a model without inputs could do on these rows: their own average."""
    y, weights, exposure = _outcomes(test, classes)
    if classes is not None:
        return np.tile(np.bincount(y, weights, len(classes)) / weights.sum(), (len(y), 1))
    return exposure * (1 if outcome == "survival" else weights @ y / (weights @ exposure))


def _outcomes(data: TrainingData, classes: np.ndarray | None) -> tuple[np.ndarray, ...]:
    ones = np.ones(len(data.y))
    given = (ones if values is None else values for values in (data.weights, data.exposure))
    return data.truth(classes), *given


def _designs(
    train: TrainingData, test: TrainingData, classes: np.ndarray | None
) -> tuple[_Rows, _Rows]:
    """Numbers are standardised, gaps filled and flagged, and a category has indicators."""
    encoding = Encoding.of(table_of(train.X), with_effects=True)
    width = len(encoding.owners) + MOST_INDICATORS * len(encoding.n_effects)
    order = np.random.default_rng(0).permutation(len(train.y))
    train = train.of_rows(order[: max(_MOST_CELLS // width, _MOST_TUNING_ROWS)])
    X, new_X = (encoding.design(encoding.codes(table_of(own.X))) for own in (train, test))
    is_indicator = np.isin(X, (0, 1)).all(0)
    is_level = np.isin(range(X.shape[1]), list(encoding.n_effects))
    commonest = OneHotEncoder(max_categories=MOST_INDICATORS, handle_unknown="infrequent_if_exist")
    # Indicators keep their scale, so that the penalty holds a rare level near the average.
    steps = make_column_transformer(
        (StandardScaler(), ~is_indicator & ~is_level),
        (commonest, is_level),
        remainder=StandardScaler(with_std=False),
        sparse_threshold=0,
    ).fit(X)
    return (
        _Rows(steps.transform(X), *_outcomes(train, classes)),
        _Rows(steps.transform(new_X), *_outcomes(test, classes)),
    )


def _tuned(
    fit: _Fit, loss: Callable[[np.ndarray, np.ndarray, np.ndarray], float], rows: _Rows, new: _Rows
) -> np.ndarray:
    few = rows.at(slice(_MOST_TUNING_ROWS))
    folds = np.arange(len(few.y)) % _N_FOLDS
    splits = [(few.at(folds != k), few.at(folds == k)) for k in np.unique(folds)]

    def total_loss(penalty: float) -> float:
        return sum(loss(out.y, fit(own, out, penalty), out.weights) for own, out in splits)

    return fit(rows, new, min(_PENALTIES, key=total_loss))


def _logistic(n_classes: int) -> _Fit:
    def fit(rows: _Rows, new: _Rows, penalty: float) -> np.ndarray:
        probabilities, seen = np.zeros((len(new.X), n_classes)), np.unique(rows.y)
        if len(seen) == 1:
            probabilities[:, seen] = 1
        else:
            # The penalty's argument differs between versions, so the weights are scaled instead.
            weights = rows.weights / (penalty * rows.weights.mean())
            model = LogisticRegression(max_iter=300).fit(rows.X, rows.y, weights)
            probabilities[:, seen] = model.predict_proba(new.X)
        return probabilities

    return fit


def _poisson(rows: _Rows, new: _Rows, penalty: float) -> np.ndarray:
    if not rows.y.any():
        return np.zeros(len(new.X))
    # Rates, weighted by their exposure, have the likelihood of counts with that offset.
    unit = rows.exposure.mean()
    model = PoissonRegressor(alpha=penalty / len(rows.y), max_iter=300, tol=1e-6)
    model.fit(rows.X, rows.y * unit / rows.exposure, rows.weights * rows.exposure)
    return model.predict(new.X) * new.exposure / unit


def _cox(rows: _Rows, new: _Rows, penalty: float) -> np.ndarray:
    weights = rows.weights / rows.weights.mean()

    def objective(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = _cox_loss(rows.y, rows.X @ slopes, weights)
        return loss + penalty * slopes @ slopes / 2, rows.X.T @ gradient + penalty * slopes

    return -new.X @ minimize(objective, np.zeros(rows.X.shape[1]), jac=True, method="L-BFGS-B").x


def _cox_loss(y: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Minus the log partial likelihood, with Breslow's rule for ties, and its gradient."""
    sets, events = (
        CensoredTimes(y["event"], y["time"], y["entry"]).risk_sets(),
        weights * y["event"],
    )
    risks = (risks - risks.max()).clip(-300)
    hazards = weights * np.exp(risks)
    at_risk = sets.totals(hazards)
    cumulative = np.append(0, (np.bincount(sets.last, events) / at_risk).cumsum())
    exposed = cumulative[sets.last + 1] - cumulative[sets.first]
    return events @ (np.log(at_risk[sets.last]) - risks), hazards * exposed - events

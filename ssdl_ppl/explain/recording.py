"""Taking from the training rows what is needed to explain a fit without them."""

import numpy as np

from ssdl_ppl.explain.distillation import anchors_near
from ssdl_ppl.explain.fitted import Fitted, Predictor
from ssdl_ppl.explain.importance import FEW_DRAWS, Observed, expected_importances
from ssdl_ppl.explain.inclusion import correlated_pairs
from ssdl_ppl.explain.sketch import Sketch, representatives, sampled_rows
from ssdl_ppl.tables.design import Design
from ssdl_ppl.tables.imputation import Imputation
from ssdl_ppl.tables.ranges import Ranges

_N_ROWS = 4000
"""Real ones for the columns' correlations, and drawn ones for the anchors and the background."""
_LEAST_EXPORTED_INCLUSION = 0.05
"""`to_sparse` leaves out the inputs that are less likely than this."""


def recorded(fitted: Predictor, data: Observed, weights: np.ndarray | None = None) -> Fitted:
    codes, encoding, owners = data.codes, fitted.inputs.encoding, fitted.inputs.acting_owners
    weights = np.ones(len(codes)) if weights is None else np.asarray(weights, float)
    importances = expected_importances(fitted, data, weights, rng := np.random.default_rng(0))
    real = fitted.inputs.standardised(codes[sampled_rows(codes, weights, _N_ROWS)])
    correlated = correlated_pairs(real, owners, fitted.inclusion)

    if (law := fitted.imputation) is None:
        ranges = Ranges.of_inputs(codes[:, encoding.plain], weights)
        law = Imputation.of(encoding, ranges, codes, fitted.inclusion, weights)
    invented = law.invented(np.average(np.isnan(codes), 0, weights), _N_ROWS, rng)
    drawn = fitted.inputs.standardised(invented)
    probabilities = np.append(fitted.inclusion, 0)[owners]
    inputs = np.flatnonzero(probabilities >= min(_LEAST_EXPORTED_INCLUSION, probabilities.max()))
    is_numbered = np.isin(inputs, list(encoding.n_effects))
    anchors = {"inputs": inputs, "rows": anchors_near(drawn[:, inputs], is_numbered, rng)}

    few, numbers = fitted.expectations.thinned(FEW_DRAWS), inputs[~is_numbered]

    def described(X: np.ndarray) -> list[np.ndarray]:
        predictions = fitted.as_explained(few.pooled(few.at(Design(X))))
        return [X[:, numbers] * probabilities[numbers], predictions]

    background = invented[representatives(described(drawn), described(real))]
    used = fitted.used_columns(fitted.mixture)
    sketch = Sketch.of(encoding, codes, weights, background, used, owners[inputs])
    return Fitted(
        **vars(fitted),
        importances=importances,
        correlated=correlated,
        anchors=anchors,
        sketch=sketch,
    )

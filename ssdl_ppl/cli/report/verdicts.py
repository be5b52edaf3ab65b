"""A model and its held-out scores in plain words."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import stats

from ssdl_ppl.likelihoods import HeteroscedasticMixture, Hurdle, Likelihood, Positive

_TAIL_PROBABILITY = 0.025
"""A count this far into either tail is not put down to chance."""
_LAWS: dict[type, str] = {
    HeteroscedasticMixture: "The noise is taken to be symmetric, and may have heavy tails.",
    Positive: "The target is taken to be a skewed amount, so no interval crosses zero.",
    Hurdle: "The target can be exactly zero, so the model gives that a probability of its own.",
}


def of_likelihood(likelihood: Likelihood) -> str | None:
    """For the laws that the default chooses between."""
    return _LAWS.get(type(likelihood))


def of_regression(scores: Mapping[str, float]) -> str:
    error, spread = scores["rmse"], scores["target_sd"]
    if spread == 0:
        return f"The target does not vary on these rows, and a typical error is {error:.3g}."
    opening = f"A typical error is {error:.3g}, where the target varies by {spread:.3g}"
    if error >= spread:
        return f"{opening}: the model does no better than one average for every row."
    explained = math.floor(1000 * (1 - (error / spread) ** 2)) / 10
    return f"{opening}: the model accounts for {explained:g}% of its variance."


def of_classification(scores: Mapping[str, float]) -> str:
    error, majority = scores["error"], scores["majority_error"]
    closing = "" if error < majority else " So it does no better than that."
    return (
        f"The model names the wrong class for {error:.1%} of the rows. Always naming the commonest "
        f"class would be wrong for {majority:.1%}.{closing}"
    )


def of_coverage(scores: Mapping[str, float]) -> str:
    coverage, n_rows = scores["coverage95"], int(scores["n_rows"])
    opening = f"The 95% intervals hold the true value for {coverage:.1%} of the rows"
    if "expected95" in scores:
        opening += f" (with their bounds, they should for {scores['expected95']:.1%})"
    return opening + _binomial_test(
        round(coverage * n_rows),
        n_rows,
        scores.get("expected95", 0.95),
        "so they are too narrow: trust them less than they claim",
        "so they are on the wide side",
    )


def of_confidence(confidence: np.ndarray, is_right: np.ndarray) -> str:
    opening = (
        f"On average the model is {confidence.mean():.1%} sure of the class that it names, and "
        f"it is right for {is_right.mean():.1%} of the rows"
    )
    return opening + _binomial_test(
        int(is_right.sum()),
        len(is_right),
        min(float(confidence.mean()), 1),
        "so it is overconfident",
        "so it is underconfident",
    )


def _binomial_test(count: int, n_rows: int, probability: float, if_few: str, if_many: str) -> str:
    """The end of a sentence, by where `count` lies in Binomial(n_rows, probability)."""
    law = stats.binom(n_rows, probability)
    if law.cdf(count) < _TAIL_PROBABILITY:
        return f", {if_few}."
    if law.sf(count - 1) < _TAIL_PROBABILITY:
        return f", {if_many}."
    return f", which is as close as {n_rows} rows can tell."

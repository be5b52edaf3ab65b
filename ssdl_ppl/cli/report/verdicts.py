"""A model and its held-out scores in plain words."""

from collections.abc import Mapping, Sequence

import numpy as np

from ssdl_ppl.cli.readable import number, percent
from ssdl_ppl.cli.report.calibration import Calibration
from ssdl_ppl.cli.summaries import score_text
from ssdl_ppl.estimators.measures import MEASURES, leading_measure
from ssdl_ppl.likelihoods import (
    Bounded,
    HeteroscedasticMixture,
    Hurdle,
    Likelihood,
    LogTime,
    NegativeBinomial,
    Ordinal,
    Positive,
)

_LAWS: dict[type, str] = {
    HeteroscedasticMixture: "The noise is taken to be symmetric, and may have heavy tails.",
    Positive: "The target is taken to be a skewed amount, so no interval crosses zero.",
    Bounded: "The target is taken to lie between two limits, so no interval crosses them.",
    Hurdle: "The target can be exactly zero, so the model gives that a probability of its own.",
    NegativeBinomial: "The target is taken to be a count that may vary more than a Poisson one.",
    Ordinal: "The classes are taken to be in order, along one scale.",
    LogTime: "The inputs may change both the median and the spread of the time to the event.",
}
_OPENINGS = {
    "rmse": "Its typical error is {}",
    "deviance": "Its Poisson deviance, where lower is better, is {}",
    "concordance": "Its concordance, where 0.5 is guessing and 1 is perfect, is {}",
    "auc": "Its AUC, where 0.5 is guessing and 1 is perfect, is {}",
    "rps": "Its ranked probability score, where lower is better, is {}",
    "error": "It names the wrong class for {} of the rows",
}
_SUBJECTS = {"intervals": "intervals", "events": "stated risks"}
_FAULTS = {
    "intervals": ("too narrow", "wider than they need be"),
    "positive class": ("too high", "too low"),
    "named class": ("overconfident", "underconfident"),
    "events": ("too high", "too low"),
}
"""What a share below its band means, and one above it."""


def of_likelihood(likelihood: Likelihood) -> str | None:
    """For the laws that the default chooses between."""
    return _LAWS.get(type(likelihood))


def of_accuracy(scores: Mapping[str, float]) -> tuple[str, str]:
    """A headline, and the figures behind it."""
    if (name := leading_measure(scores)) is None:
        return "The held-out rows cannot say.", "None of them outlived another's event."
    own, linear, constant = (scores[prefix + name] for prefix in ("", "linear_", "constant_"))
    if abs(scores["gain"]) <= 1.96 * scores["gain_se"]:
        headline = "It is not clearly better or worse than a linear model."
    else:
        headline = f"It predicts {'better' if scores['gain'] > 0 else 'worse'} than a linear model."
    detail = _OPENINGS[name].format(score_text(name, own))
    detail += f", against {score_text(name, linear)} for the linear model."
    if MEASURES[name].sign * (own - constant) <= 0:
        headline = "It does no better than a model without inputs."
        detail += f" Without inputs the figure is {score_text(name, constant)}."
    elif name == "rmse":
        explained = percent(np.floor(1000 * (1 - (own / constant) ** 2)) / 1000)
        detail += f" It accounts for {explained} of the target's variance."
    return headline, detail


def of_gain(scores: Mapping[str, float]) -> str:
    gain, margin = scores["gain"], 1.96 * scores["gain_se"]
    if not margin:
        return ""
    factor, unit = (100, " percentage points") if leading_measure(scores) == "error" else (1, "")
    middle, low, high = (
        number(factor * value, 2, like=factor * margin)
        for value in (gain, gain - margin, gain + margin)
    )
    return f"Its gain over the linear model is {middle}{unit} (95% interval {low} to {high})."


def of_calibration(points: Calibration, evidence: str, label: str) -> tuple[str, str]:
    """A headline, and the point of the figure that says most. `label` is any positive class."""
    subject = f"Its {_SUBJECTS.get(points.kind, 'probabilities')} are"
    stated, sides = points.stated.clip(1e-9, 1 - 1e-9), points.sides
    distances = np.abs(points.found - stated) * np.sqrt(points.sizes / (stated * (1 - stated)))
    worst = int(np.argmax(distances * (sides != 0 if sides.any() else 1)))
    point = _of_point(points, worst, label)
    if not sides.any():
        headline = f"{subject} honest, as far as {evidence} can tell."
        if points.kind == "intervals":
            return headline, _of_point(points, -1, label)
        return headline, f"Even the largest departure is within chance. {point}"
    faults = [
        fault for side, fault in zip((-1, 1), _FAULTS[points.kind], strict=True) if side in sides
    ]
    if len(faults) == 2:
        headline = f"{subject} {faults[0]} in places, and {faults[1]} in others."
    else:
        headline = f"{subject} {faults[0]}{'' if sides.all() else ' in places'}."
    n_outside = np.count_nonzero(sides)
    point += f" Chance does not explain {n_outside} of the {len(sides)} checks."
    if points.kind == "intervals" and worst != len(sides) - 1:
        point += f" {_of_point(points, -1, label)}"
    return headline, point


def _of_point(points: Calibration, place: int, label: str) -> str:
    stated, found = percent(points.stated[place]), percent(points.found[place])
    if points.kind == "positive class":
        return f"Of the rows given about {stated} for {label}, {found} were {label}."
    if points.kind == "named class":
        return f"Where it was about {stated} sure of the class, it was right for {found}."
    if points.kind == "events":
        return f"By the time that it gave a row a {stated} risk, {found} had had the event."
    level = points.levels[place]
    atoms = f" (with their bounds, they should for {stated})" * bool(points.stated[place] != level)
    return f"The {level:.0%} intervals hold the true value for {found} of the rows{atoms}."


def of_drivers(leaders: Sequence[str], n_selected: int, n_inputs: int) -> tuple[str, str]:
    """`leaders` are the most important of the selected inputs."""
    if not leaders:
        return "No input clearly matters.", f"The data select none of the {n_inputs:,} inputs."
    names = " and ".join(filter(None, (", ".join(leaders[:-1]), leaders[-1])))
    headline = f"The most important {'inputs are' if leaders[1:] else 'input is'} {names}."
    return headline, f"The data select {n_selected:,} of the {n_inputs:,} inputs."

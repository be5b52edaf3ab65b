"""The second step of a fit: the law of the target, and the units in which the model sees it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators import likelihood_choice
from ssdl_ppl.estimators.defaults import Params, has_spare_coefficients, monotone_signs
from ssdl_ppl.estimators.rows import Rows
from ssdl_ppl.explain.targets import Classes, Numbers, Target, Times
from ssdl_ppl.likelihoods import (
    Bernoulli,
    Categorical,
    HeteroscedasticNormal,
    Likelihood,
    NegativeBinomial,
    Normal,
    Ordinal,
)
from ssdl_ppl.likelihoods.base import check_likelihood
from ssdl_ppl.tables import data_warnings, labels, pilot_regression
from ssdl_ppl.tables.inputs import Inputs

_MOST_DISCRETE_VALUES = 20
"""Of a target. With more, different rows seldom agree in it and in every input."""


class Task(NamedTuple):
    rows: Rows
    """Their `y` and `given` are in the model's units."""
    likelihood: Likelihood
    target: Target
    observed: np.ndarray
    """y, as the `target` takes it."""


def regression_task(rows: Rows, params: Params) -> Task:
    y, given = checks.targets(rows.y, len(rows.y)).astype(np.float64), rows.given
    likelihood, is_log = _regression_likelihood(params), params["target_transform"] is not None
    is_open = params["likelihood"] is None and not is_log
    is_chosen = is_open and has_spare_coefficients(params)
    has_exposure = given.exposure is not None
    if (is_open and has_exposure) or (is_chosen and likelihood_choice.is_count(rows, y)):
        likelihood, is_chosen = NegativeBinomial(), False
    is_foretold = likelihood_choice.foretold(rows, y)
    if is_chosen:
        scaled = likelihood_choice.chosen(y, rows.weights, rows.target, is_foretold)
    else:
        scaled = likelihood_choice.under(likelihood, y, given, is_log=is_log)
    if not has_exposure:  # A large count may just have had a large exposure.
        is_far = likelihood_choice.is_outlier(y if is_chosen else scaled.values) & ~is_foretold
        data_warnings.of_outlying_targets(is_far, rows.labels, is_absorbed=is_chosen)
    if scaled.likelihood.target != "count":
        _warn_of_copies(rows)
    rows = _with_final_inputs(rows, params, given.plain_target(y))._replace(y=scaled.values)
    return Task(rows, scaled.likelihood, Numbers(scaling=scaled.scaling), y)


def _regression_likelihood(params: Params) -> Likelihood:
    given, transform = params["likelihood"], params["target_transform"]
    likelihood = Normal() if given is None else check_likelihood(given)
    if likelihood.target == "label":
        raise InputError(f"{likelihood!r} is for class labels. Use SparseBNNClassifier.")
    _check_variance(likelihood)
    if transform not in (None, "log"):
        raise InputError(f"target_transform must be None or 'log', not {transform!r}.")
    if transform and not isinstance(likelihood, Normal | HeteroscedasticNormal):
        raise InputError(f"target_transform='log' needs Gaussian noise, not {likelihood!r}.")
    return likelihood


def classification_task(rows: Rows, order: list[object] | None, params: Params) -> Task:
    """`order` has the levels of an ordered categorical."""
    classes, numbers = labels.learn_classes(rows.y)
    likelihood = _class_likelihood(len(classes), params, is_ordered=order is not None)
    if isinstance(likelihood, Ordinal) and order is not None:
        classes, numbers = labels.in_order(classes, numbers, order)
    elif isinstance(likelihood, Ordinal) and isinstance(classes[0], str):
        raise InputError(
            f"{likelihood!r} needs the order of {classes.tolist()}. Pass y as "
            "pandas.Categorical(y, categories=[...], ordered=True)."
        )
    rows = _with_final_inputs(rows, params, numbers, is_label=True)._replace(y=numbers)
    return Task(rows, likelihood, Classes(labels=classes), numbers)


def _class_likelihood(n_classes: int, params: Params, *, is_ordered: bool) -> Likelihood:
    if params["likelihood"] is None and is_ordered and n_classes > 2:
        return Ordinal(n_classes, has_spare_coefficients(params))
    if params["likelihood"] is None:
        return Bernoulli() if n_classes == 2 else Categorical(n_classes)
    likelihood = check_likelihood(params["likelihood"])
    n_modelled = getattr(likelihood, "n_classes", max(likelihood.n_outputs, 2))
    if likelihood.target != "label" or n_modelled != n_classes:
        raise InputError(f"y has {n_classes} classes, which {likelihood!r} does not model.")
    return likelihood


def survival_task(rows: Rows, params: Params) -> Task:
    time, given = rows.y, rows.given
    if not (given.event & (time > 0)).any():
        raise InputError("y has no event after time 0, so nothing shows when events happen.")
    shortest = float(time[time > 0].min() / 2)
    data_warnings.of_zero_times(time == 0, shortest, rows.labels)
    time = np.where(time > 0, time, shortest)
    if params["likelihood"] is None and has_spare_coefficients(params):
        scaled = likelihood_choice.for_times(time, given)
    else:
        scaled = likelihood_choice.under(_time_likelihood(params), time, given, is_log=True)
    _warn_of_copies(rows)
    target = Times(scaling=scaled.scaling, shortest=shortest)
    late = target.standard_times(given.entry) if given.entry.any() else None
    rows = _with_final_inputs(rows, params, given.plain_target(scaled.values))
    rows = rows._replace(y=scaled.values, given=given._replace(entry=late))
    return Task(rows, scaled.likelihood, target, np.c_[time, given.event, given.entry])


def _time_likelihood(params: Params) -> Likelihood:
    given = params["likelihood"]
    likelihood = Normal() if given is None else check_likelihood(given)
    if likelihood.target != "real" or not likelihood.has_density:
        raise InputError(
            f"{likelihood!r} is no law for the logarithm of a time. Use one of real values, "
            "such as likelihoods.LogTime() or Normal()."
        )
    _check_variance(likelihood)
    return likelihood


def _with_final_inputs(
    rows: Rows, params: Params, y: np.ndarray, *, is_label: bool = False
) -> Rows:
    """With any level effects for a number's values, and with monotone columns kept in order."""
    signs = monotone_signs(rows.inputs, params)
    about = rows.inputs, rows.codes, y, rows.weights
    # A number that is the same throughout each group would get that group's effect twice.
    without = [j for j in rows.inputs.encoding.plain if signs[j] or _marks_groups(rows, j)]
    inputs = pilot_regression.with_value_effects(*about, is_label=is_label, without=without)
    if inputs.ranges is None or not signs.any():
        return rows._replace(inputs=inputs)
    codes, plain, ranges = rows.codes.copy(), inputs.encoding.plain, inputs.ranges
    is_monotone, numbers = signs[plain] != 0, codes[:, plain]
    codes[:, plain] = np.where(
        ranges.is_gross_outlier(numbers) & is_monotone, ranges.medians, numbers
    )
    about_table = inputs.encoding, codes, inputs.is_named
    ranges = replace(ranges, is_monotone=is_monotone)
    inputs = Inputs.of(*about_table, is_robust=True, weights=rows.weights, ranges=ranges)
    return rows._replace(inputs=inputs, codes=codes)


def _marks_groups(rows: Rows, column: int) -> bool:
    values, groups = pd.Series(rows.codes[:, column]), rows.given.groups
    return groups is not None and any(values.groupby(own).nunique().max() < 2 for own in groups.T)


def _warn_of_copies(rows: Rows) -> None:
    if (rows.y % 1).any() or len(pd.unique(rows.y)) > _MOST_DISCRETE_VALUES:
        advice = "Each counts as evidence; if they were pasted by mistake, set repeats='drop'."
        data_warnings.of_copies(rows.is_copy.sum(), advice)


def _check_variance(likelihood: Likelihood) -> None:
    if (getattr(likelihood, "df", None) or np.inf) <= 2:
        raise InputError(f"{likelihood!r} has no finite variance. Give a df above 2.")

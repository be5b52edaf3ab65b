"""The design that a DataFrame becomes."""

import numpy as np
import pandas as pd
import pytest

from ssdl_ppl.tables.encoding import Encoding, table_of


def design(training, new=None):
    encoding = Encoding.of(table_of(pd.DataFrame(training)))
    values = encoding.design(encoding.codes(table_of(pd.DataFrame(new or training))))
    return pd.DataFrame(values, columns=encoding.names).to_dict("list")


def test_the_design_of_gaps_and_categories():
    training = {"x": [1, None, 3, 8], "c": ["b", "a", "a", "c"], "s": ["m", None, "m", "m"]}
    new = {"s": ["m", None, "f"], "c": ["B", None, "z"], "x": [None, 2, 0], "extra": [0, 0, 0]}
    assert design(training, new) == {
        "x": [3, 2, 0],
        "x is missing": [1, 0, 0],
        "c = a": [0, 0.5, 0.5],
        "c = b": [1, 0.25, 0.25],
        "c = c": [0, 0.25, 0.25],
        "s is missing": [0, 1, 0.25],
    }


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.array([1, None, 3], "Int64"), [1, 2, 3]),
        (pd.array([True, None, False], "boolean"), [1, 0.5, 0]),
        (np.array([True, None, False]), [1, 0.5, 0]),
        (np.array([1.5, "?", "2.5"], object), [1.5, 2, 2.5]),
        (pd.to_timedelta([12, 24, 36], "h"), [0.5, 1, 1.5]),
        (pd.to_datetime(["1970-01-02 01:00+01:00"] * 3), [1, 1, 1]),
        (["1970-01-01", "1970-01-02", "NA"], [0, 1, 0.5]),
    ],
)
def test_other_dtypes(values, expected):
    assert design({"x": values})["x"] == expected


@pytest.mark.parametrize(
    ("dates", "cycles"),
    [
        (pd.date_range("2020", periods=900), ["season", "weekday"]),
        (pd.date_range("2020", periods=200, freq="W"), ["season"]),
        (pd.date_range("2020", periods=90, freq="h"), ["time of day"]),
        (pd.to_datetime(["2020-11-02", "2021-11-22", "2022-11-14"]), []),
    ],
)
def test_a_date_gets_the_cycles_that_it_goes_round(dates, cycles):
    assert Encoding.of(table_of(pd.DataFrame({"x": dates}))).columns[0].cycles == cycles


def test_a_level_that_looks_like_a_gap_is_remembered():
    assert design({"c": ["+", "-", "-"]}, {"c": ["-"]}) == {"c = -": [1]}
    assert design({"c": pd.Categorical(["EU", "NA"])}, {"c": ["NA"]}) == {"c = NA": [1]}


@pytest.mark.parametrize("training", [["yes", "no"], ["Y", "N"], [True, False], ["TRUE", "FALSE"]])
@pytest.mark.parametrize("new", [["Yes", "No"], ["true", "false"], [True, False], [1, 0]])
def test_any_words_for_true_and_false_match(training, new):
    assert design({"c": training}, {"c": new}) == design({"c": training})


def test_a_new_short_year_lies_near_the_training_dates():
    days = design({"born": ["1921-03-14", "1935-03-14"]}, {"born": ["03/14/21", "03/14/35"]})
    assert days["born"] == design({"born": ["1921-03-14", "1935-03-14"]})["born"]


def test_a_category_of_numbers_is_matched_however_it_is_typed():
    training = {"c": pd.Categorical([1, 2, 3])}
    assert design(training, {"c": [2.0]}) == design(training, {"c": ["2"]})
    assert design(training, {"c": [2]}) == {"c = 1": [0], "c = 2": [1], "c = 3": [0]}

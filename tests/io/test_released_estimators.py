"""Estimators that were saved in formats 3 to 5, and what they said of four rows then."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import FILES

import ssdl_ppl

pytestmark = pytest.mark.filterwarnings("ignore::ssdl_ppl.DataWarning")

ANSWERS = json.loads((FILES / "expected_answers.json").read_text())
# An ordinary row, one in the long tail, one far outside, and one with unknown cells.
ROWS = pd.DataFrame(
    {
        "size": [1.0, 7, 60, 2],
        "dose": [0.5, -1, 0, np.nan],
        "site": ["a", "b", "c", "new"],
        "twin": [1.0, -2, 0, 3],
    }
)


@pytest.mark.parametrize("name", ANSWERS)
def test_it_answers_as_it_did_even_after_another_save(name, tmp_path):
    ssdl_ppl.load(FILES / f"{name}.ssdl").save(tmp_path / "again")
    opened, expected = ssdl_ppl.load(tmp_path / "again"), dict(ANSWERS[name])
    base_values = np.sort(opened.explain(ROWS[:1]).base_values.ravel())
    assert_allclose(base_values, expected.pop("base_value"), rtol=1e-6)
    for method, values in expected.items():
        assert_allclose(getattr(opened, method)(ROWS), values, rtol=1e-6, atol=1e-9)
    assert opened.partial_dependence(ROWS, "dose").attrs["twins"] == ["twin"]


def test_the_default_of_format_3_is_still_the_default_when_fitted_again():
    opened = ssdl_ppl.load(FILES / "v3_default_regressor.ssdl")
    assert (opened.method, opened.precision) == ("auto", 0.25)
    assert np.isnan(opened.diagnostics_.monte_carlo_error)


def test_a_file_of_format_5_knows_its_groups():
    opened = ssdl_ppl.load(FILES / "v5_grouped_regressor.ssdl")
    north, south = (opened.predict(ROWS, groups=[name] * 4) for name in ("north", "south"))
    assert_allclose(north - south, 3, atol=0.3)

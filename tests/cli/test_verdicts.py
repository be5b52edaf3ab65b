"""The report's sentences about coverage."""

import pytest

from ssdl_ppl.cli.report import verdicts


@pytest.mark.parametrize(
    ("coverage", "n_rows", "words"),
    [(0.9, 40, "as close as 40 rows"), (0.9, 400, "too narrow"), (0.99, 400, "wide side")],
)
def test_coverage_is_compared_with_chance(coverage, n_rows, words):
    assert words in verdicts.of_coverage({"coverage95": coverage, "n_rows": n_rows})


@pytest.mark.parametrize(("coverage", "words"), [(0.98, "as close as"), (0.95, "too narrow")])
def test_coverage_is_compared_with_what_an_atom_adds(coverage, words):
    scores = {"coverage95": coverage, "expected95": 0.975, "n_rows": 1000}
    assert words in verdicts.of_coverage(scores)

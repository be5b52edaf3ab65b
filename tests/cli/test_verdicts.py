"""The report's headlines, and the numbers that they share with its figures."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ssdl_ppl.cli import readable
from ssdl_ppl.cli.report import figures, verdicts
from ssdl_ppl.cli.report.calibration import Calibration, of_probabilities, of_risks
from ssdl_ppl.cli.report.held_out_sections import threshold_rows
from ssdl_ppl.cli.report.images import blank, tidy_ticks
from ssdl_ppl.cli.report.survival import kaplan_meier


def intervals(found, n_rows, stated=(0.5, 0.95)):
    sizes = np.full(2, n_rows, float)
    return Calibration("intervals", np.array(stated), np.array(found), sizes, (0.5, 0.95))


@pytest.mark.parametrize(
    ("points", "words"),
    [
        (intervals((0.5, 0.9), 40), "honest, as far as"),
        (intervals((0.5, 0.9), 400), "too narrow in places."),
        (intervals((0.4, 0.9), 400), "too narrow."),
        (intervals((0.5, 0.99), 400), "wider than they need be"),
        (intervals((0.6, 0.95), 400), "wider than they need be"),
        (intervals((0.6, 0.9), 400), "too narrow in places, and wider"),
        (intervals((0.7, 0.98), 1000, (0.7, 0.975)), "honest, as far as"),
        (intervals((0.7, 0.95), 1000, (0.7, 0.975)), "too narrow"),
    ],
)
def test_the_headline_on_coverage_says_what_the_figure_marks(points, words):
    assert words in verdicts.of_calibration(points, "rows", "")[0]
    figure = figures.calibration(points, "")
    assert ("beyond chance" in figure.axes[0].get_legend_handles_labels()[1]) != ("honest" in words)
    plt.close(figure)


def test_honest_probabilities_seldom_raise_an_alarm_and_sharpened_ones_do():
    rng, alarms, ones = np.random.default_rng(0), [], np.ones(600)
    for _ in range(200):
        odds = np.exp(rng.normal(-1, 1.5, 600))
        y = rng.random(600) < odds / (1 + odds)
        stated = (own / (1 + own) for own in (odds, odds**2))
        alarms.append([of_probabilities("positive class", p, y, ones).sides.any() for p in stated])
    honest, sharpened = np.mean(alarms, axis=0)
    assert honest < 0.05 + 2 * (0.05 * 0.95 / 200) ** 0.5
    assert sharpened > 0.95


def test_risks_are_checked_through_censoring():
    rng, alarms = np.random.default_rng(0), []
    for _ in range(200):
        rate, limit = np.exp(rng.normal(size=300)), rng.exponential(size=300)
        time = np.minimum(rng.exponential(1 / rate), limit)
        risks = (-np.expm1(-factor * rate * time) for factor in (1, 0.6))
        alarms.append([of_risks(own, time < limit, np.ones(300)).sides.any() for own in risks])
    honest, too_low = np.mean(alarms, axis=0)
    assert honest < 0.05 + 2 * (0.05 * 0.95 / 200) ** 0.5
    assert too_low > 0.95


def test_weighted_kaplan_meier_is_scipys_on_repeated_rows():
    rng = np.random.default_rng(0)
    time, event, weights = rng.integers(20, size=50), rng.random(50) < 0.6, rng.integers(1, 4, 50)
    repeated = stats.CensoredData.right_censored(time.repeat(weights), ~event.repeat(weights))
    at = np.arange(-1, 22, 0.5)
    assert_allclose(kaplan_meier(time, event, weights, at), stats.ecdf(repeated).sf.evaluate(at))


@pytest.mark.parametrize(
    ("own", "gain_se", "words"),
    [
        (25_640, 1000, "better than a linear"),
        (25_640, 3000, "not clearly better or worse"),
        (35_000, 1000, "worse than a linear"),
        (90_000, 1000, "no better than a model without inputs"),
    ],
)
def test_a_gain_counts_only_beyond_chance(own, gain_se, words):
    scores = {"n_rows": 50, "rmse": own, "linear_rmse": 30_000, "constant_rmse": 80_000}
    headline, detail = verdicts.of_accuracy(scores | {"gain": 30_000 - own, "gain_se": gain_se})
    assert words in headline
    assert f"{round(own, -2):,}, against 30,000" in detail


def test_a_threshold_counts_rows_by_their_weights():
    probabilities, y = np.array([0.05, 0.4, 0.5, 0.8]), np.array([False, True, False, True])
    rows = {row[0]: row[1:] for row in threshold_rows(probabilities, y, np.array([4, 3, 2, 1]))}
    assert rows["50%"] == ["30.0%", "33.3%", "25.0%", "33.3%"]
    assert rows["90%"] == ["0.0%", "none flagged", "0.0%", "0.0%"]


def test_numbers_are_written_for_people():
    values = [25_640.3, 999.7, 0.000012345, -3.14159, 0, 2e20]
    written = ["25,600", "1,000", "0.0000123", "-3.14", "0", "2.00 × 10^20"]
    assert list(map(readable.number, values)) == written
    assert [readable.plain(x) for x in (1_234_567, 2.5, 100)] == ["1,234,567", "2.5", "100"]
    shares = [0, 1e-5, 0.256, 0.99999, 1]
    assert list(map(readable.percent, shares)) == ["0.0%", "<0.1%", "25.6%", ">99.9%", "100.0%"]


def test_ticks_are_written_in_full_and_never_touch():
    figure, axes = blank((4, 3))
    axes.plot([1e8, 9e8], [2001, 2003])
    tidy_ticks(figure)
    labels = axes.get_xticklabels()
    boxes = [label.get_window_extent() for label in labels]
    assert len(labels) >= 2
    assert all(label.get_text().endswith("00,000,000") for label in labels)
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
    plt.close(figure)

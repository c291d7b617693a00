import numpy as np
import pytest

from farm.report import numbers
from farm.report.document import Histogram, Interval, Table
from farm.report.tables import shown_columns


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (numbers.number(1234.56), "1,235"),
        (numbers.number(500.0), "500"),
        (numbers.number(0.000012), "1.20e-05"),
        (numbers.number(-0.01, 1), "0.0"),
        (numbers.number(float("nan")), "n/a"),
        (numbers.estimate(487.2345, 485.11, 489.33), "487.2 (95% CI 485.1 to 489.3)"),
        (numbers.estimate(9420.4, 9300.1, 9540.7), "9,420 (95% CI 9,300 to 9,541)"),
        (numbers.estimate(3.5, None, None), "3.5"),
        (numbers.percent(0.99996), "99.996%"),
        (numbers.percent(1e-6), "0.0001%"),
        (numbers.percent(1), "100%"),
        (numbers.count(1000, "policy", "policies"), "1,000 policies"),
        (numbers.compact(999_600), "1M"),
        (numbers.duration(59.7), "1 min 0 s"),
        (numbers.duration(3599.8), "1 h 0 min"),
        (numbers.duration(100_000), "1 d 4 h"),
    ],
)
def test_formats(text, expected):
    assert text == expected


def column_texts(*rows):
    return [column.cells for column in shown_columns(Table("", [""] * len(rows[0]), rows))]


def test_a_mean_has_the_digits_of_its_interval():
    assert column_texts([499.9876, Interval(499.975, 500.0)]) == [["499.988"], ["499.975 to 500.000"]]


def test_a_column_never_rounds_a_small_value_to_zero():
    assert column_texts([1234.5], [0.02]) == [["1,234.50", "0.02"]]
    assert column_texts([np.float32(12.5)], [3e-7], [np.nan]) == [["12.5", "3.00e-07", "n/a"]]


@pytest.mark.parametrize("seed", range(40))
def test_a_histogram_counts_every_value_once(seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([1, 2, 30, 2000])
    values = rng.standard_cauchy(size) * 10.0 ** rng.integers(-14, 9) + rng.choice([0, -1e6])
    (bins,) = Histogram.of("", {"": [*(values.round() if seed % 2 else values), np.nan]}).series
    assert bins.total == size
    assert bins.below + bins.above <= 0.05 * size
    assert len(bins.heights) <= 62
    assert (np.diff(bins.edges) > 0).all()


def test_whole_numbers_fill_their_bins_evenly():
    (bins,) = Histogram.of("", {"": np.arange(1, 501)}).series
    assert set(bins.heights[1:]) == {bins.edges[1] - bins.edges[0]}
    assert bins.edges[-1] == 500.5

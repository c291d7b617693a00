"""Success rates: of one policy, of a pair, and under --precision."""

import numpy as np
import pytest
from scipy import stats

from farm.stats.moments import Moments
from farm.stats.paired import paired_difference, paired_differences
from farm.stats.precision import next_look
from farm.stats.summary import summarize


def outcomes(successes, count):
    return np.repeat([1.0, 0.0], [successes, count - successes])


@pytest.mark.parametrize("count", [30, 31, 50, 100, 300])
def test_the_interval_of_a_rate_covers_from_1_to_99_percent(count):
    ends = np.array([summarize(outcomes(k, count), rate=True).ci for k in range(count + 1)])
    for rate in np.arange(1, 100) / 100:
        covers = (ends[:, 0] <= rate) & (rate <= ends[:, 1])
        assert stats.binom.pmf(np.arange(count + 1), count, rate)[covers].sum() >= 0.95


@pytest.mark.parametrize("successes", [0, 7, 30])
def test_it_is_the_exact_interval_also_at_the_ends(successes):
    expected = stats.binomtest(successes, 30).proportion_ci()
    assert summarize(outcomes(successes, 30), rate=True).ci == pytest.approx(tuple(expected))


@pytest.mark.parametrize("count", [30, 200])
@pytest.mark.parametrize(
    "rates", [(0.01, 0.01), (0.99, 0.9), (0.5, 0.5), (0.99, 0.01), (1, 0.97), (0.7, 0.4)]
)
def test_the_difference_of_two_rates_is_covered(rates, count):
    rng = np.random.default_rng(0)
    a, b = (1.0 * (rng.random((2000, count)) < rate) for rate in rates)
    gaps = paired_differences(a - b, 0.95, rate=True)
    assert np.mean([gap.ci[0] <= rates[0] - rates[1] <= gap.ci[1] for gap in gaps]) >= 0.93


def test_two_perfect_rates_may_still_differ():
    low, high = paired_difference(np.ones(30), np.ones(30), rate=True).ci
    assert low == -high < -0.05


@pytest.mark.parametrize("rate", [0.01, 0.5, 1])
def test_a_precision_is_that_of_the_exact_interval(rate):
    values = 1.0 * (np.random.default_rng(1).random(20_000) < rate)
    count = 0
    while look := next_look(values[:count], 0.01, len(values), rate=True):
        count = look
    assert np.ptp(summarize(values[:count], rate=True).ci) <= 0.02


def test_pairs_as_arrays_have_the_figures_of_each_alone():
    rng = np.random.default_rng(2)
    rows = rng.lognormal(0, 2, (40, 150)) * rng.choice([-1e-200, 1, 1e200], (40, 1))
    rows[rng.random(rows.shape) < 0.1] = np.nan
    for row, gap in zip(rows, paired_differences(rows, 0.999), strict=True):
        alone = Moments.of(row[~np.isnan(row)])
        assert (gap.count, gap.caveat) == (alone.count, alone.caveat("difference"))
        assert (gap.difference, *gap.ci) == pytest.approx((alone.mean, *alone.interval(0.999)), 1e-9, 0)

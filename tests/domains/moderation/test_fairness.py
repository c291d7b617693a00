import numpy as np
import pytest
from scipy import stats

from farm.domains.moderation.fairness import BanTally


def tally(threads, languages, banned):
    result = BanTally(3)
    result.add(*map(np.array, (threads, languages)), np.array(banned, bool))
    return result


@pytest.mark.parametrize(("mixed", "count"), [(False, 600), (True, 80), (False, 80)])
def test_intervals_cover_the_true_ratio_when_bans_come_in_runs(mixed, count):
    source, shares, risks = np.random.default_rng(0), np.array([0.7, 0.2, 0.1]), np.array([0.1, 0.25, 0.1])
    truth, threads = risks / (shares @ risks), np.repeat(np.arange(count), 12)
    covered, widths = np.zeros(3), []
    for _ in range(200):
        languages = source.choice(3, len(threads), p=shares)
        languages = languages if mixed else languages[threads]
        banned = (source.random(count)[threads] < risks[languages]) & (source.random(len(threads)) < 0.5)
        found = tally(threads, languages, banned)
        low, high = np.array([found.ratio(n).ci if (languages == n).any() else (0, 9) for n in range(3)]).T
        covered += (low <= truth) & (truth <= high)
        widths.append(high[1] - low[1])
    assert (covered >= 185).all()
    assert count < 600 or np.median(widths) < 1.5


def test_with_one_message_a_thread_the_interval_is_clopper_and_pearsons():
    found = tally(range(1000), [0] * 900 + [1] * 100, [1] * 30 + [0] * 870 + [1] * 10 + [0] * 90).ratio(1)
    assert (found.ratio, found.flagged) == (2.5, True)
    assert found.ci == pytest.approx(10 * np.array(stats.binomtest(10, 40).proportion_ci()))


def test_the_ends_of_the_range():
    assert tally([0, 1], [0, 1], [0, 0]).ratio(0).ratio is None
    assert tally([0, 1], [0, 0], [0, 1]).ratio(0).ci == (1, 1)
    found = tally([0, 1, 2], [0, 0, 1], [1, 0, 0])
    assert (found.ratio(0).ratio, found.ratio(0).flagged) == (1.5, False)
    assert found.ratio(1).ci[0] == 0 and found.ratio(1).ci[1] > 1.5

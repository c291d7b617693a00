import numpy as np
import pytest

from farm.stats.sequential import decide, looks

MOST = 3200


def crashing(rng, chance):
    return rng.normal(200, 1, MOST) - 300 * (rng.random(MOST) < chance)


# Each gives a new and an old policy, where the new is worse by exactly the tolerance.
WORSE_BY_THE_TOLERANCE = {
    "normal": (2, lambda rng: (rng.normal(98, 10, MOST), rng.normal(100, 10, MOST))),
    "a long lower tail": (0.2, lambda rng: (-1.2 * rng.exponential(1, MOST), -rng.exponential(1, MOST))),
    "crashes more often": (6, lambda rng: (crashing(rng, 0.03), crashing(rng, 0.01))),
    "a first crash": (3, lambda rng: (crashing(rng, 0.01), crashing(rng, 0))),
    "a perfect old one": (5, lambda rng: (500.0 - 500 * (rng.random(MOST) < 0.01), np.full(MOST, 500.0))),
    "rates": (0.05, lambda rng: (1.0 * (rng.random(MOST) < 0.75), 1.0 * (rng.random(MOST) < 0.8))),
    "rates near 1": (0.02, lambda rng: (1.0 * (rng.random(MOST) < 0.98), np.ones(MOST))),
}


@pytest.mark.parametrize("case", WORSE_BY_THE_TOLERANCE)
def test_a_policy_worse_by_the_tolerance_rarely_passes(case):
    tolerance, draw = WORSE_BY_THE_TOLERANCE[case]
    rng = np.random.default_rng(0)
    verdicts = [decide(*draw(rng), -tolerance, MOST, rate=True).verdict for _ in range(300)]
    assert verdicts.count("pass") <= 0.05 * len(verdicts)
    assert verdicts.count("fail") <= 0.05 * len(verdicts)


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.99])
def test_a_rate_that_is_just_at_the_bar_rarely_passes(rate):
    samples = 1.0 * (np.random.default_rng(1).random((300, 800)) < rate)
    assert np.mean([decide(each, None, rate, 800, rate=True).verdict == "pass" for each in samples]) <= 0.05


def test_the_clearer_the_case_the_sooner_it_stops():
    rng = np.random.default_rng(2)
    old = rng.normal(100, 10, MOST)
    noise = rng.normal(0, 10, MOST)
    better, same, worse = (decide(old + shift + noise, old, -2, MOST) for shift in (50, 0, -50))
    assert [each.verdict for each in (better, same, worse)] == ["pass", "pass", "fail"]
    assert max(better.episodes, worse.episodes) <= 100 < same.episodes < MOST
    assert better.mean == pytest.approx(50 + noise[: better.episodes].mean())


def test_it_waits_for_the_next_look_and_decides_as_if_never_interrupted():
    new, old = np.random.default_rng(3).normal(0, 1, (2, MOST))
    whole = decide(new, old, -0.3, MOST)
    waiting = decide(new[: whole.episodes - 1], old, -0.3, MOST)
    assert (waiting.over, waiting.episodes) == (False, whole.episodes)
    assert decide(new[: whole.episodes], old[: whole.episodes], -0.3, MOST) == whole


def test_an_episode_with_no_score_never_passes():
    new = np.full(100, 1000.0)
    new[3] = np.nan
    decision = decide(new, np.zeros(100), 0, 100)
    assert (decision.verdict, decision.over) == ("undecided", True)


def test_the_looks_share_five_percent():
    assert sum(1 - level for _, level in looks(10**9)) < 0.05
    assert [episodes for episodes, _ in looks(130)] == [25, 50, 100, 130]


def test_other_known_scores_show_how_bad_an_episode_can_be():
    same = np.random.default_rng(4).normal(0, 1, MOST)
    assert (
        decide(same, same, -1, MOST).episodes < decide(same, same, -1, MOST, known=np.array([-100])).episodes
    )

"""The intervals of a method whose runs each had the best of several equal checkpoints picked."""

import numpy as np
import pytest

from farm.stats import across_runs
from farm.stats.summary import summarize

CHECKPOINTS, EPISODES = 5, 100


def normal(between_runs, luck):
    def draw(rng, runs):
        shared = luck * rng.normal(size=(2, 1, 1, EPISODES))
        own = rng.normal(size=(2, runs, CHECKPOINTS, EPISODES))
        return shared + own + between_runs * rng.normal(size=(runs, 1, 1))

    return draw, 0, False


def successes(rate, shared):
    def draw(rng, runs):
        luck = rng.random((2, 1, 1, EPISODES) if shared else (2, runs, CHECKPOINTS, EPISODES))
        return np.broadcast_to(1.0 * (luck < rate), (2, runs, CHECKPOINTS, EPISODES))

    return draw, rate, True


CASES = {
    "runs differ": normal(3, 0),
    "runs are equal": normal(0, 0),
    "runs share their luck": normal(0, 10),
    "the same failures": successes(0.99, shared=True),
    "the same coin": successes(0.5, shared=True),
    "their own failures": successes(0.9, shared=False),
}


def coverage(case, runs, trials):
    """Of the first pick's interval, the method's mean's, and its interquartile mean's."""
    draw, truth, rate = CASES[case]
    rng = np.random.default_rng(0)
    hits = np.zeros(3)
    for _ in range(trials):
        choosing, fresh = draw(rng, runs)
        picks = fresh[np.arange(runs), choosing.mean(axis=-1).argmax(axis=-1)]
        errors = across_runs.episode_errors(picks, rate)
        intervals = [summarize(picks[0], rate).ci] + [
            across_runs.small_sample_aggregate(statistic, [picks.mean(axis=-1)], errors).ci
            for statistic in (across_runs.mean, across_runs.interquartile_mean)
        ]
        hits += [low <= truth <= high for low, high in intervals]
    return hits / trials


@pytest.mark.parametrize("case", CASES)
def test_intervals_after_a_pick_cover(case):
    of_run, *of_method = coverage(case, 3, 400)
    assert min(of_method) >= 0.93
    assert of_run >= 0.93 or case == "runs differ"

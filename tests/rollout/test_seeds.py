import numpy as np

from farm.seeds import HELD_OUT, MOST_EPISODES, SEED_COUNT, episode_seeds


def test_seeds_fit_in_31_bits_and_never_repeat():
    for run in (0, 1, 2, 12345, SEED_COUNT - 1):
        seeds = episode_seeds(run, 0, 100_000)
        assert 0 <= seeds.min() <= seeds.max() < 2**31
        assert len(np.unique(seeds)) == len(seeds)
        assert np.array_equal(seeds[500:700], episode_seeds(run, 500, 700))


def test_runs_0_and_1_share_no_seed_even_at_the_limit():
    first, second = (int(episode_seeds(run, 0, 1)[0]) for run in (0, 1))
    assert min((first - second) % SEED_COUNT, (second - first) % SEED_COUNT) >= HELD_OUT + MOST_EPISODES

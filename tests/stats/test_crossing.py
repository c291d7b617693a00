import functools

import numpy as np
import pytest
from scipy.special import ndtri

from farm.stats.crossing import search

PLACES = 2048
SCAN = range(0, PLACES + 1, 256)
MOST = 400

# Each gives the level, and scores from the distance past the true crossing and an episode's luck.
CURVES = {
    "slope": (0, lambda past, luck: luck - 4 * past),
    "skewed": (0, lambda past, luck: np.exp(luck) - np.exp(0.5) + 6 * past),
    "cliff": (0, lambda past, luck: luck - 3 * np.tanh(200 * past)),
    "rate": (0.9, lambda past, luck: (luck > 8 * past + ndtri(0.1)).astype(float)),
    "rare crash": (490.4, lambda past, luck: np.where(luck > 10 * past + ndtri(0.02), 500.0, 20.0)),
}


def sampler(score, generator, shared):
    """Real episodes lie between sharing all their luck across places and sharing none."""
    common = generator.standard_normal(MOST)

    @functools.cache
    def at(place):
        return score(place / PLACES, common if shared else generator.standard_normal(MOST))

    return lambda place, episodes: at(place)[:episodes]


@pytest.mark.parametrize("curve", CURVES)
def test_the_interval_covers_for_half_the_episodes_of_as_precise_a_grid(curve):
    level, score = CURVES[curve]
    generator = np.random.default_rng(0)
    covered, widths, costs, grid_widths = [], [], [], []
    for trial in range(30):
        true = generator.uniform(0.2, 0.8)
        scores = sampler(lambda x, luck, true=true: score(x - true, luck), generator, trial % 2)
        found = search(SCAN, level, MOST, scores)
        (crossing,) = found.crossings
        covered.append(crossing.low <= true * PLACES <= crossing.high)
        assert crossing.low <= crossing.estimate <= crossing.high
        widths.append(crossing.high - crossing.low)
        costs.append(sum(found.episodes.values()))
        grid = np.linspace(0, PLACES, 2 * costs[-1] // MOST + 1).round().astype(int).tolist()
        grid_widths.append(grid_width(grid, level, scores))
    assert np.mean(covered) >= 0.93
    assert np.mean(widths) < np.mean(grid_widths)


def grid_width(grid, level, scores):
    """Between the nearest places whose plain 95% intervals lie on either side of the level."""
    margins = np.array([scores(place, MOST) - level for place in grid])
    means, errors = margins.mean(axis=1), 1.96 * margins.std(axis=1) / MOST**0.5
    sides = np.sign(means) * (abs(means) > errors)
    return grid[np.flatnonzero(sides != sides[-1])[-1] + 1] - grid[np.flatnonzero(sides != sides[0])[0] - 1]


def test_no_crossing_and_several():
    def crossings(score, seed):
        return search(SCAN, 0, MOST, sampler(score, np.random.default_rng(seed), False)).crossings

    assert crossings(lambda x, luck: luck + 1 + x, 0) == []
    assert sum(bool(crossings(lambda x, luck: luck, seed)) for seed in range(30)) == 0
    rising, falling = crossings(lambda x, luck: luck + 2 - 8 * abs(x - 0.5), 0)
    assert (rising.falls, falling.falls) == (False, True)
    assert rising.low <= 512 <= rising.high < falling.low <= 1536 <= falling.high


def test_it_waits_for_episodes_and_ignores_places_that_only_fail():
    assert search([0, 8], 0, 100, lambda place, episodes: None).over is False
    found = search([0, 8], 0, 100, lambda place, n: np.full(n, np.nan if place == 4 else 4.5 - place))
    assert [(each.low, each.high) for each in found.crossings] == [(3, 5)]

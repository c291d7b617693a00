"""Measures the breaking point's interval on simulated scores, whose true crossing is known.

Each trial also runs two even grids with twice the search's episodes. One takes the nearest values that are
significantly on either side, as the search does. The other joins its points' confidence limits by straight
lines, which assumes a smooth curve. It fails if the search covers under 93%, or is wider than the first grid.

python benchmarks/breaking_point.py
"""

import functools
import sys
from collections.abc import Callable

import click
import numpy as np
from scipy.special import ndtri

from farm.stats.crossing import search

PLACES = 2048
LEAST_COVERAGE = 0.93
# Each gives the level, and falling scores from the distance past the true crossing and an episode's luck.
CURVES = {
    "slope": (0, lambda past, luck: luck - 4 * past),
    "skewed": (0, lambda past, luck: np.exp(luck) - np.exp(0.5) - 6 * past),
    "cliff": (0, lambda past, luck: luck - 3 * np.tanh(200 * past)),
    "success rate": (0.9, lambda past, luck: (luck > 8 * past + ndtri(0.1)).astype(float)),
    "rare crash": (490.4, lambda past, luck: np.where(luck > 10 * past + ndtri(0.02), 500.0, 20.0)),
}


def grid_intervals(margins_at: Callable[[int], np.ndarray], points: int) -> list[tuple[float, float]]:
    grid = np.linspace(0, PLACES, points).round().astype(int)
    margins = np.array([margins_at(place) for place in grid.tolist()])
    errors = 1.96 * margins.std(axis=1) / margins.shape[1] ** 0.5
    lows, highs = margins.mean(axis=1) - errors, margins.mean(axis=1) + errors
    left = max(0, np.flatnonzero(lows <= 0)[0] - 1)
    right = min(points - 1, np.flatnonzero(highs >= 0)[-1] + 1)
    joined_low = np.interp(0, -lows[left : left + 2], grid[left : left + 2])
    joined_high = np.interp(0, -highs[right - 1 : right + 1], grid[right - 1 : right + 1])
    return [(grid[left], grid[right]), (joined_low, joined_high)]


def trial(curve: str, episodes: int, seed: int) -> list[float]:
    """The search's episodes, then for it and each grid whether it covers, and its width."""
    level, score = CURVES[curve]
    generator = np.random.default_rng(seed)
    true, common = generator.uniform(0.2, 0.8) * PLACES, generator.standard_normal(episodes)

    @functools.cache
    def scores(place: int) -> np.ndarray:
        # Real episodes lie between sharing all their luck across values and sharing none.
        return score((place - true) / PLACES, common if seed % 2 else generator.standard_normal(episodes))

    found = search(range(0, PLACES + 1, 256), level, episodes, lambda place, count: scores(place)[:count])
    spent = sum(found.episodes.values())
    own = [(each.low, each.high) for each in found.crossings] if len(found.crossings) == 1 else [(0, 0)]
    intervals = own + grid_intervals(lambda place: scores(place) - level, round(2 * spent / episodes))
    return [
        spent,
        *(each for low, high in intervals for each in (low <= true <= high, (high - low) / PLACES)),
    ]


@click.command(help=__doc__)
@click.option("--trials", default=500, show_default=True, help="For each curve.")
@click.option("--episodes", default=1000, show_default=True, help="The most at one value.")
def main(trials: int, episodes: int) -> None:
    print(f"{'':24}{'search':>16}{'grid':>16}{'joined grid':>16}")
    print(f"{'curve':14}{'episodes':>10}" + "  covers   width" * 3)
    missed = []
    for curve in CURVES:
        spent, *figures = np.mean([trial(curve, episodes, seed) for seed in range(trials)], axis=0)
        print(f"{curve:14}{spent:10,.0f}" + "".join(f"{figure:8.1%}" for figure in figures))
        if figures[0] < LEAST_COVERAGE or figures[1] > figures[3]:
            missed.append(curve)
    if missed:
        sys.exit(f"The search missed a target on: {', '.join(missed)}.")


if __name__ == "__main__":
    main()

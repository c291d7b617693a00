"""How often the 95% intervals of tournament ratings hold the true strengths of synthetic players.

python benchmarks/ratings.py [--leagues 1000]
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).absolute().parent.parent))
from tests.stats.test_ratings import coverage

# Players, the standard deviation of their Elo ratings, games in each seating, and how the games go.
LEAGUES = [
    (5, 150, 100, {}),
    (5, 150, 10, {}),
    (6, 150, 1, {}),
    (4, 500, 100, {}),
    (5, 150, 40, {"shared_luck": True}),
    (4, 100, 30, {"draws": 0.8}),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leagues", type=int, default=1000)
    leagues = parser.parse_args().leagues
    print("players  spread  games  covered")
    for players, spread, games, options in LEAGUES:
        share = coverage(players, spread, games, leagues, np.random.default_rng(1), **options)
        print(f"{players:7}  {spread:6}  {games:5}  {share:7.1%}  {' '.join(options)}")


if __name__ == "__main__":
    main()

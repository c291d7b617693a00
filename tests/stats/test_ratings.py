import itertools
import math

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from farm.stats.ratings import ELO, Pairing, Ratings, counted_games


def simulate(strengths, advantage, games, rng, shared_luck=False, draws=0.0):
    """Synthetic players of known strength. A draw takes equally from wins and losses, so the means hold."""
    luck = rng.random(games)
    pairings = []
    for first, second in itertools.permutations(range(len(strengths)), 2):
        chance = expit((strengths[first] - strengths[second] + advantage) / ELO)
        drawn = draws * min(chance, 1 - chance)
        rolls = luck if shared_luck else rng.random(games)
        scores = ((rolls < chance - drawn) * 1.0 + (rolls < chance + drawn)) / 2
        pairings.append(Pairing((first, second), (0, 1), scores, games))
    return pairings


def coverage(players, spread, games, leagues, rng, **options):
    """The share of intervals, of ratings and of the first seat's advantage, that hold the truth."""
    covered = []
    for _ in range(leagues):
        strengths = rng.normal(0, spread, players)
        ratings = Ratings(simulate(strengths, 60, games, rng, **options), players)
        estimates = [*map(ratings.of, range(players)), ratings.first_seat()]
        truths = [*(strengths - strengths.mean()), 60]
        covered += [each.ci[0] <= truth <= each.ci[1] for each, truth in zip(estimates, truths, strict=True)]
    return np.mean(covered)


def test_intervals_cover_the_true_strengths():
    """Each share alone has a standard error of up to 2 points. benchmarks/ratings.py runs many more."""
    rng = np.random.default_rng(0)
    shares = [
        coverage(5, 150, 50, 100, rng),
        coverage(3, 400, 10, 100, rng),
        coverage(6, 150, 1, 60, rng),
        coverage(5, 150, 40, 100, rng, shared_luck=True),
        coverage(4, 100, 30, 100, rng, draws=0.8),
    ]
    assert 0.93 <= np.mean(shares) < 0.98 and min(shares) >= 0.9


def test_the_fit_is_the_maximum_of_firths_penalised_likelihood():
    pairings = simulate([0, 300, -200, 900], 50, 6, np.random.default_rng(1))
    design = np.array(
        [[*(np.eye(4)[each.players[0]] - np.eye(4)[each.players[1]])[1:], 1] for each in pairings]
    )
    wins = np.array([each.scores.sum() for each in pairings])

    def loss(parameters):
        chances = expit(design @ parameters)
        information = design.T @ (design * (6 * chances * (1 - chances))[:, None])
        return -(
            wins @ np.log(chances) + (6 - wins) @ np.log1p(-chances) + np.linalg.slogdet(information)[1] / 2
        )

    ratings = Ratings(pairings, 4)
    ours = [*(ratings.difference(player, 0).value for player in (1, 2, 3)), ratings.first_seat().value]
    assert ours == pytest.approx(ELO * minimize(loss, np.zeros(4)).x, abs=0.05)


def test_an_unbeaten_player_has_a_finite_rating_and_repeats_add_nothing():
    def league(games, counted):
        pairs = itertools.permutations(range(12), 2)
        return Ratings(
            [Pairing(pair, (0, 1), np.full(games, pair[0] > pair[1], float), counted) for pair in pairs], 12
        )

    best = league(1, 1).of(11)
    assert 0 < best.value < math.inf and best.ci[0] < best.value < best.ci[1] < math.inf
    assert league(1000, 1).of(11) == best
    assert best.value < league(1000, 1000).of(11).value < math.inf


def test_what_the_games_leave_open_has_no_estimate():
    scores = np.array([1, 0, 1, np.nan])
    ratings = Ratings([Pairing((0, 1), (0, 1), scores, 3), Pairing((1, 0), (0, 1), scores, 3)], 3)
    assert ratings.of(0).value == pytest.approx(0, abs=1e-6) and ratings.of(2).ci is None
    assert Ratings([Pairing((0, 1), (0, 1), scores, 3)], 2).of(0).ci is None
    assert Ratings([], 2).of(0).ci is None


def test_only_games_without_any_chance_count_once():
    assert counted_games(np.full(1000, 7)) == 1
    assert counted_games(np.arange(1000) % 9) == 1000
    assert counted_games(np.arange(1000) % 7, openings=np.arange(1000) % 7) == 7
    assert counted_games(np.arange(1000) % 14, openings=np.arange(1000) % 7) == 1000
    assert counted_games(np.zeros(0)) == 0

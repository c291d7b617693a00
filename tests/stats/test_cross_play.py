import nashpy
import numpy as np
import pytest

from farm.stats.cross_play import cycles, nash_weights

ROCK_PAPER_SCISSORS = np.array([[0.0, -1, 1], [1, 0, -1], [-1, 1, 0]])


def random_margins(players, rng):
    table = rng.normal(size=(players, players))
    return table - table.T


def with_copy(margins, player):
    order = [*range(len(margins)), player]
    return margins[order][:, order]


@pytest.mark.parametrize("players", [2, 3, 4, 5, 6])
def test_weights_agree_with_nashpy_and_a_copy_changes_no_average(players):
    rng = np.random.default_rng(players)
    for _ in range(4):
        margins = random_margins(players, rng)
        weights = nash_weights(margins)
        assert weights == pytest.approx(next(nashpy.Game(margins).vertex_enumeration())[0], abs=1e-7)
        for player in range(players):
            grown = with_copy(margins, player)
            shared = nash_weights(grown)
            assert (grown @ shared)[:-1] == pytest.approx(margins @ weights, abs=1e-7)
            assert shared[[player, -1]] == pytest.approx(weights[player] / 2, abs=1e-6)


def test_of_many_equilibria_the_most_even_is_taken():
    assert nash_weights(np.zeros((4, 4))) == pytest.approx(0.25)
    assert nash_weights(with_copy(ROCK_PAPER_SCISSORS, 2)) == pytest.approx([1 / 3, 1 / 3, 1 / 6, 1 / 6])
    # The first two tie. The third beats any mixture with less than three quarters of the first.
    assert nash_weights(np.array([[0.0, 0, 1], [0, 0, -3], [-1, 3, 0]])) == pytest.approx([0.75, 0.25, 0])


def test_no_player_beats_the_mixture_in_a_league_full_of_ties():
    rng = np.random.default_rng(0)
    for players in (5, 8, 12, 20, 40) * 6:
        margins = np.sign(np.round(random_margins(players, rng) / 3))
        assert (margins @ nash_weights(margins)).max() < 1e-7


def test_cycles():
    assert cycles(ROCK_PAPER_SCISSORS > 0) == [[0, 2, 1]]
    assert cycles(np.triu(np.ones((5, 5), bool), 1)) == []
    beats = np.zeros((8, 8), bool)
    beats[[0, 1, 2, 3, 4, 5, 6, 3, 7], [1, 2, 3, 0, 5, 6, 4, 4, 0]] = True
    assert cycles(beats) == [[0, 1, 2, 3], [4, 5, 6]]

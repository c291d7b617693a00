"""Episodes that repeat each other are no new evidence to a check, a race or a precision."""

import numpy as np
import pytest

from farm.stats.precision import next_look
from farm.stats.sequential import decide
from tests.games.plain import quick
from tests.games.toys import FirstLegal
from tests.jobs.compare.games import BANDIT, agents

FIRST, LAST = "tests.games.toys:FirstLegal", f"{__name__}:LastLegal"
GAME = {"env": "classic/tictactoe_v3", "seats": {"player_2": FIRST}}


class LastLegal(FirstLegal):
    """It loses to `FirstLegal`, by never completing a line of its own."""

    def choose(self, observation):
        return next(move for move in (8, 7, 5, 3, 6, 4, 2, 1, 0) if observation["action_mask"][move])


@pytest.fixture
def call(pool, tmp_path, monkeypatch):
    return lambda method, *arguments, **options: quick(pool, method, tmp_path, monkeypatch)(
        *arguments, **options
    )


def test_one_game_passes_no_check(call):
    result = call("check", FIRST, at_least=0.5, **GAME)
    assert (result.verdict, result.episodes, result.difference) == ("undecided", 200, 0.5)
    assert "played one game 200 times" in result.document().answer


def test_one_game_wins_no_race(call):
    result = call("compare", [FIRST, LAST], race=True, episodes=40, **GAME)
    assert [each.mean for each in result.results] == [1, -1]
    assert result.pick and result.winner is None


def test_one_game_reaches_no_precision(call):
    result = call("evaluate", FIRST, precision=0.001, **GAME)
    assert result.episodes == 200
    assert "its games repeat each other" in " ".join(result.warnings)
    assert "resume" not in " ".join(result.warnings)


def test_a_check_warns_of_an_environment_with_no_randomness(call):
    result = call("check", *agents(3), env=BANDIT, at_least=0)
    assert "one episode repeated" in " ".join(result.warnings)


def test_repeats_widen_the_intervals_that_decide_when_to_stop():
    scores = np.tile([0.0, 2.0], 100)
    half = [lambda played: played // 2]
    plain, halved = (decide(scores, None, 1, 200, counters=counters).ci for counters in ((), half))
    assert np.ptp(halved) == pytest.approx(np.ptp(plain) * 2**0.5, rel=0.02)
    assert next_look(scores, 0.15, 10**6) is None
    assert next_look(scores, 0.15, 10**6, counters=half) == 400
